"""Gymnasium ids: `ocbench/<task>-v0` for every task in the catalogue."""

import gymnasium

from ocbench_data.tasks.registry import TASKS


def register_environments() -> None:
    for name, task in TASKS.items():
        gymnasium.register(
            f"ocbench/{name}-v0",
            entry_point="ocbench_data.envs.gym:SingleEnv",
            vector_entry_point="ocbench_data.envs.gym:VectorEnv",
            max_episode_steps=task.step_limit,
            kwargs={"task": name},
        )
