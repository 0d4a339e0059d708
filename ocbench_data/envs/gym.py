"""The Gymnasium environments, single and vector. They take and return NumPy arrays."""

import operator
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from ocbench_data.envs.batched import BatchedEnv
from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.tasks.catalogue import get_task

Info = dict[str, Any]


def _spaces(env: BatchedEnv) -> "tuple[Box[Any], Box[Any]]":
    """Of one environment's observation and action."""
    action = Box(-1, 1, (7,), np.float32)
    if env.task.visual:
        return Box(0, 255, (3, env.resolution, env.resolution, 3), np.uint8), action
    return Box(-np.inf, np.inf, env.states().shape[1:], np.float32), action


def _step(env: BatchedEnv, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
    step = env.step(np.array(actions, np.float32))
    observation, reward, terminated, truncated, outcome = (tensor.cpu().numpy() for tensor in step)
    info = {
        "success": outcome == Outcome.SUCCESS,
        "failure": outcome == Outcome.FAILURE,
        "healthy": outcome < Outcome.UNHEALTHY,
    }
    return observation, reward, terminated, truncated, info


def _side_by_side(images: torch.Tensor) -> np.ndarray:
    return np.concatenate(images.cpu().numpy(), axis=1)


class SingleEnv(gymnasium.Env):
    """One world. Options are those of `BatchedEnv`; the back end defaults to `mujoco`, which suits one world best."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, task: str, render_mode: str | None = None, backend: str = "mujoco", **options: Any) -> None:
        self.batch = BatchedEnv(task, 1, backend=backend, autoreset=False, **options)
        self.task, self.render_mode = self.batch.task, render_mode
        self.metadata = self.metadata | {"render_fps": self.task.fps}
        self.observation_space, self.action_space = _spaces(self.batch)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=None if seed is None else operator.index(seed))  # a dataset's seeds are NumPy integers
        return self.batch.reset(int(self.np_random.integers(2**62)) if seed is None else seed)[0].cpu().numpy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        if np.shape(action) != (7,):
            raise UsageError(f"an action must have shape (7,), got {np.shape(action)}")
        observation, reward, terminated, truncated, info = _step(self.batch, [action])
        return (
            observation[0],
            float(reward[0]),
            bool(terminated[0]),
            bool(truncated[0]),
            {k: bool(v[0]) for k, v in info.items()},
        )

    def render(self) -> Any:
        return _side_by_side(self.batch.render()[0]) if self.render_mode else None

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: rows[0] for name, rows in self.batch.get_state().items()}

    def set_state(self, state: Mapping[str, Any]) -> np.ndarray:
        return self.batch.set_state({name: np.asarray(row)[None] for name, row in state.items()})[0].cpu().numpy()


class VectorEnv(gymnasium.vector.VectorEnv):
    """Many worlds. Options are those of `BatchedEnv`."""

    metadata = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.task = replace(get_task(task), step_limit=max_episode_steps or get_task(task).step_limit)
        self.batch = BatchedEnv(self.task, num_envs, **options)
        self.num_envs, self.render_mode = num_envs, render_mode
        self.metadata = self.metadata | {"render_fps": self.task.fps}
        self.single_observation_space, self.single_action_space = _spaces(self.batch)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: int | list[int] | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        if options:
            raise UsageError(
                f"reset takes no options, got {', '.join(options)}: finished environments reset themselves"
            )
        super().reset(seed=seed[0] if isinstance(seed, list) else seed)
        return self.batch.reset(int(self.np_random.integers(2**62)) if seed is None else seed).cpu().numpy(), {}

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        observation, reward, terminated, truncated, info = _step(self.batch, actions)
        return (
            observation,
            reward,
            terminated,
            truncated,
            info | {f"_{key}": np.ones(self.num_envs, bool) for key in info},
        )

    def render(self) -> Any:
        return tuple(map(_side_by_side, self.batch.render())) if self.render_mode else None

    def get_state(self) -> dict[str, np.ndarray]:
        return self.batch.get_state()

    def set_state(self, state: Mapping[str, Any]) -> np.ndarray:
        return self.batch.set_state(state).cpu().numpy()
