"""Environments of the authors' `ocbench` package, which is used if it is installed and is never a dependency."""

import contextlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from ocbench_data.actions import get_action_space
from ocbench_data.errors import UsageError
from ocbench_data.sim.control import to_joint_deltas
from ocbench_data.tasks.registry import Task

MAX_ENVS = 16
"""They step one after another, so more of them only make the policy's batches larger. Each takes 0.4 s to build."""
RESOLUTION = 224
"""The only size at which the authors' package draws images [pixels]."""


@contextlib.contextmanager
def reference_envs(
    task: Task, episodes: int, resolution: int = RESOLUTION, action_space: str | None = None
) -> Iterator[list[gymnasium.Env]]:
    """Make environments on the authors' CPU back end, and close them afterwards.

    Args:
        task: The task that they run.
        episodes: How many episodes will be played. No more environments than that are made.
        resolution: The size of image that the policy needs [pixels], if the task is visual.
        action_space: The space of the policy's actions, if it is not the benchmark's own `joint_delta`.
    """
    try:
        from ocbench import make
    except ImportError as error:
        raise UsageError(f"the reference simulator needs the authors' package ({error}): pip install ocbench") from None
    if task.visual and resolution != RESOLUTION:
        raise UsageError(
            f"the reference draws images of {RESOLUTION} pixels, and the policy was trained on {resolution}: "
            f"train it on data generated with --resolution {RESOLUTION}"
        )
    name = task.name.replace(task.family, f"{task.family}-cpu", 1) + "-v0"
    with contextlib.ExitStack() as stack:
        try:
            envs = [stack.enter_context(make(name)) for _ in range(min(episodes, MAX_ENVS))]
        except gymnasium.error.UnregisteredEnv:
            raise UsageError(f"the authors' package has no {name}: leave --simulator out") from None
        if action_space and action_space != "joint_delta":
            envs = [ConvertedActions(env, task, action_space) for env in envs]
        yield envs


class ConvertedActions(gymnasium.Wrapper):
    """Lets one of the authors' environments, which take joint deltas, take the actions of another space."""

    def __init__(self, env: gymnasium.Env, task: Task, action_space: str) -> None:
        super().__init__(env)
        space = get_action_space(action_space)
        self.fps, self.action_space_name = task.fps, space.name
        self.action_space = gymnasium.spaces.Box(np.array(space.low, np.float32), np.array(space.high, np.float32))

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(**options)
        self.qpos = np.array(info["qpos"])
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        step = super().step(to_joint_deltas(action, self.action_space_name, self.fps, qpos=self.qpos))
        self.qpos = np.array(step[-1]["qpos"])
        return step
