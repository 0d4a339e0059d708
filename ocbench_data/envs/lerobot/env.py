"""Our batched environment in the form that LeRobot evaluates policies in. It does not import LeRobot.

LeRobot loads this file by its path and calls `vector_env_fns` and `sim_settings`. It fixes all three names.
"""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from ocbench_data.actions import get_action_space
from ocbench_data.envs.batched import BatchedEnv
from ocbench_data.envs.seeds import Seed, given_seeds
from ocbench_data.errors import UsageError, require_within
from ocbench_data.seeds import episode_seed
from ocbench_data.store.manifest import SPLITS
from ocbench_data.store.schema import CAMERAS
from ocbench_data.tasks.observation import OBJECTS, PROPRIOCEPTION
from ocbench_data.tasks.registry import get_task

PREVIEW_RESOLUTION = 96
"""The side [pixels] of the image that a state-based task adds, as LeRobot's videos show the first image observed."""
CONTROL_MODES = {"joint_delta": "delta", "joint_position": "position", "end_effector_pose": "eef_pose"}
"""LeRobot's name for each of our action spaces."""

Observation = dict[str, Any]


class LeRobotVectorEnv(gymnasium.vector.VectorEnv):
    """Runs `num_envs` copies of a task, which stand still once they have finished, until the next `reset`.

    An observation matches what `ocb-export --lerobot` writes. It has a row per environment under each of these keys:

    - `agent_pos`: the 19 entries of the state that describe the robot.
    - `environment_state`: the other entries. A visual task has none.
    - `pixels`: (H, W, 3) uint8 images by camera. A state-based task has only `preview`, which policies do not use.

    Args:
        task: The task's id.
        num_envs: The number of environments.
        action_space: The name of the action space.
        resolution: The side of a visual task's images [pixels].
        seed: Chooses the start states. Episode i starts as it does in `ocb-eval` with this seed.
        split: `eval` for those start states, or `train` or `val` for those of a dataset generated with this seed.
        video_episodes: How many episodes of a state-based task, from the first, have a `preview` that is not black.
        **options: `backend` and `device`, as in `BatchedEnv`.
    """

    def __init__(
        self,
        task: str,
        num_envs: int,
        *,
        action_space: str = "joint_delta",
        resolution: int = 224,
        seed: int = 0,
        split: str = "eval",
        video_episodes: int = 10,
        **options: Any,
    ) -> None:
        require_within("seed", seed, 0)
        require_within("video_episodes", video_episodes, 0)
        if split not in ("eval", *SPLITS):
            raise UsageError(f"unknown split {split!r}: choose eval, train or val")
        self._is_visual = get_task(task).visual
        side = resolution if self._is_visual else PREVIEW_RESOLUTION
        self.batch = BatchedEnv(task, num_envs, autoreset=False, action_space=action_space, resolution=side, **options)
        self.num_envs, self._seed, self._split, self._video_episodes = num_envs, seed, split, video_episodes
        self._cameras = CAMERAS if self._is_visual else ("preview",)
        self._images = np.zeros((num_envs, len(self._cameras), side, side, 3), np.uint8)
        self._is_drawn = np.zeros(num_envs, bool)
        self._first_seed: int | None = None
        self._next_episode = 0

        # LeRobot reads these three.
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED, "render_fps": self.batch.task.fps}
        self.task_description = self.batch.task.goal
        self._max_episode_steps = self.batch.max_episode_steps

        spaces: dict[str, Any] = {
            "agent_pos": Box(-np.inf, np.inf, (OBJECTS,), np.float32),
            "pixels": Dict({camera: Box(0, 255, (side, side, 3), np.uint8) for camera in self._cameras}),
        }
        if not self._is_visual:
            spaces["environment_state"] = Box(-np.inf, np.inf, (self.batch.states().shape[1] - OBJECTS,), np.float32)
        actions = get_action_space(action_space)
        self.single_observation_space = Dict(spaces)
        self.single_action_space = Box(np.array(actions.low, np.float32), np.array(actions.high, np.float32))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Seed = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict[str, Any]]:
        """Start an episode in every environment.

        LeRobot seeds its episodes with consecutive numbers, from its `--seed` on. So a seed serves only to number the
        episode: the first one ever given is episode 0. An environment without a seed takes the next episode.
        """
        episodes = [self._episode_number(given) for given in given_seeds(seed, self.num_envs)]
        self._is_drawn = np.array([self._is_visual or episode < self._video_episodes for episode in episodes])
        self._images[:] = 0
        self.batch.reset([episode_seed(self._seed, self._split, episode) for episode in episodes], draw=False)
        return self._observe(), {"is_success": np.zeros(self.num_envs, bool)}

    def step(self, actions: np.ndarray) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        """Apply (num_envs, action size) actions. `info["is_success"]` says which episodes have succeeded."""
        step = self.batch.step(actions, draw=False)
        reward, terminated, truncated, success = (
            tensor.numpy(force=True) for tensor in (step.reward, step.terminated, step.truncated, step.success)
        )
        observation = self._observe()
        self._is_drawn &= ~(terminated | truncated)  # a finished environment keeps its last images
        return observation, reward, terminated, truncated, {"is_success": success}

    def _episode_number(self, seed: int | None) -> int:
        if seed is not None and self._first_seed is None:
            self._first_seed = seed - self._next_episode
        episode = self._next_episode if seed is None or self._first_seed is None else seed - self._first_seed
        self._next_episode = episode + 1
        return episode

    def _observe(self) -> Observation:
        if self._is_drawn.any():
            images = self.batch.render(np.flatnonzero(self._is_drawn).tolist(), for_video=not self._is_visual)
            self._images[self._is_drawn] = images[:, : len(self._cameras)].numpy(force=True)
        states = self.batch.states().numpy(force=True)
        observation = {
            "agent_pos": states[:, :OBJECTS],
            "pixels": {camera: self._images[:, index].copy() for index, camera in enumerate(self._cameras)},
        }
        return observation if self._is_visual else observation | {"environment_state": states[:, OBJECTS:]}


def task_names(task: str) -> list[str]:
    """Return the ids in the value of `--env.task`, which separates them with commas."""
    return [name.strip() for name in task.split(",")]


def vector_env_fns(task: str, n_envs: int, **options: Any) -> dict[str, dict[int, Callable[[], LeRobotVectorEnv]]]:
    """Return a function that builds the environment of each task. LeRobot sees each as a suite with one task, 0."""
    return {name: {0: functools.partial(LeRobotVectorEnv, name, n_envs, **options)} for name in task_names(task)}


def sim_settings(task: str, action_space: str = "joint_delta", **_: Any) -> dict[str, Any]:
    """Return what LeRobot records about a task's robot and its control."""
    return {
        "fps": get_task(task).fps,
        "control_mode": CONTROL_MODES[action_space],
        "robot_type": "ur5e",
        "state_names": PROPRIOCEPTION,
        "action_names": list(get_action_space(action_space).names),
    }
