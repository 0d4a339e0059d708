"""Giving every task a Gymnasium id, `ocbench/TASK-v0`. Importing this loads no simulator."""

import gymnasium

from ocbench_data.tasks.registry import Task, for_every_task, load_families


def register_environments() -> None:
    """Give an id to each task that is registered now, and to each that `register_task` adds later."""
    for_every_task(_register_environment)
    load_families()


def _register_environment(task: Task) -> None:
    gymnasium.register(
        f"ocbench/{task.name}-v0",
        entry_point="ocbench_data.envs.gym:SingleEnv",
        vector_entry_point="ocbench_data.envs.gym:VectorEnv",
        max_episode_steps=task.step_limit,
        kwargs={"task": task.name},
    )
