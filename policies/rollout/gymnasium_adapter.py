"""The rollout loop's adapter for Gymnasium environments, whether ours or anyone's."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from torch import Tensor

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.tasks.registry import TASKS, Task

GymnasiumEnvs = gymnasium.Env | VectorEnv | Sequence[gymnasium.Env]
INFO_FLAGS = ("is_success", "success", "broken")
"""The entries of a step's `info` that decide an episode's outcome."""


class GymnasiumAdapter:
    """The `EnvAdapter` of one Gymnasium environment, of a list of them, or of a vector environment.

    Args:
        env: Its observations and actions must be `Box` spaces, and it must have a step limit.
        task: The task of the model that will play, if it has one. An environment of another task is refused.

    Attributes:
        task: As given, or else the benchmark's task that the environment's id names, or None.
        num_envs: How many episodes can be played at once.
        reports_success: Whether any episode so far has ended with `is_success` or `success` in its info.
    """

    def __init__(self, env: GymnasiumEnvs, task: Task | None) -> None:
        self.env = env
        self.vector = env if isinstance(env, VectorEnv) else None
        self.members = [self.vector] if self.vector else _checked_members(env)
        for member in self.members:
            _require_task(member, task)
        first = self.members[0]
        self.task = task or _task_of(first)
        self.num_envs = self.vector.num_envs if self.vector else len(self.members)
        self.action_space = first.single_action_space if self.vector else first.action_space
        observation_space = first.single_observation_space if self.vector else first.observation_space
        spaces = (observation_space, self.action_space)
        if not all(isinstance(space, gymnasium.spaces.Box) for space in spaces) or len(self.action_space.shape) != 1:
            raise UsageError(f"evaluation needs Box observations and flat Box actions, got {spaces}: add a wrapper")
        self.action_size = self.action_space.shape[0]
        self.step_limit = max(map(_step_limit_of, self.members)) or (self.task.step_limit if self.task else 0)
        if not self.step_limit:
            raise UsageError("the environment declares no step limit: give gymnasium.make a max_episode_steps")
        self.reports_success = False

    def reset(self, seeds: Sequence[int]) -> None:
        if self.vector:  # environments beyond the last seed repeat the first, and are ignored
            padded: Any = list(seeds) + [seeds[0]] * (self.num_envs - len(seeds))
            self.observations = list(iterate(self.vector.observation_space, self.vector.reset(seed=padded)[0]))
            del self.observations[len(seeds) :]
        else:
            self.observations = [member.reset(seed=seed)[0] for member, seed in zip(self.members, seeds, strict=False)]

    def observe(self, running: np.ndarray) -> Tensor:
        observations = torch.from_numpy(np.stack(self.observations))
        return observations.float() if observations.is_floating_point() else observations

    def step(self, actions: Tensor, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        space = self.action_space
        clipped = np.clip(actions.cpu().numpy(), space.low, space.high).astype(space.dtype)
        if self.vector:
            steps = self._step_vector(self.vector, clipped, running)
        else:
            steps = [self.members[index].step(clipped[index]) for index in running]
        for index, step in zip(running, steps, strict=True):
            self.observations[index] = step[0]
        return np.array([step[1] for step in steps], float), np.array([self._outcome(*step) for step in steps])

    def _step_vector(self, env: VectorEnv, actions: np.ndarray, running: np.ndarray) -> list[tuple[Any, ...]]:
        """Step every environment, and return for each running one what its own `step` would have returned."""
        batch, rewards, terminated, truncated, info = env.step(np.resize(actions, (self.num_envs, self.action_size)))
        ended = np.asarray(terminated | truncated)
        observations = copy.deepcopy(list(iterate(env.observation_space, batch)))  # a reset may overwrite the batch
        if env.metadata.get("autoreset_mode") == AutoresetMode.DISABLED and ended.any():
            env.reset(options={"reset_mask": ended})  # in this mode, stepping a finished environment is an error
        steps = []
        for index in running:
            source = info.get("final_info", info) if ended[index] else {}
            flags = {key: source[key][index] for key in INFO_FLAGS if key in source}
            steps.append((observations[index], rewards[index], terminated[index], truncated[index], flags))
        return steps

    def _outcome(
        self, observation: np.ndarray, reward: float, terminated: bool, truncated: bool, info: Mapping[str, Any]
    ) -> Outcome:
        """Return how an episode stands after a step, and note whether the environment reports success."""
        if info.get("broken") or not (np.isfinite(observation).all() and np.isfinite(reward)):
            return Outcome.BROKEN
        if not (terminated or truncated):
            return Outcome.RUNNING
        success = info.get("is_success", info.get("success"))
        self.reports_success |= success is not None
        if success:
            return Outcome.SUCCESS
        return Outcome.FAILURE if terminated else Outcome.TIMEOUT


def _checked_members(env: Any) -> list[Any]:
    """Return an environment, or a sequence of them, as a list of distinct Gymnasium environments."""
    members = list(env) if isinstance(env, list | tuple) else [env]
    if not members or not all(isinstance(member, gymnasium.Env) for member in members):
        raise UsageError(f"env must be a Gymnasium environment, a list of them or a vector one, got {env!r}")
    if len({id(member.unwrapped) for member in members}) < len(members):
        raise UsageError("the list holds the same environment twice: make each one separately")
    return members


def _require_task(env: Any, task: Task | None) -> None:
    """Refuse an environment of the benchmark that runs another task than the model's."""
    found = _task_of(env)
    if task and found and found.name != task.name:
        raise UsageError(
            f"the model is for {task.name}, and the environment is {found.name}: "
            f"to run it there on purpose, wrap it as Agent(policy.act, {found.name!r})"
        )


def _spec_of(env: Any) -> gymnasium.envs.registration.EnvSpec | None:
    """Return the spec of an environment. For Gymnasium's own vector environments it is their first member's."""
    return env.unwrapped.get_attr("spec")[0] if hasattr(env.unwrapped, "get_attr") else env.spec


def _step_limit_of(env: Any) -> int:
    """Return the step limit that an environment declares, or 0 if it declares none."""
    spec = _spec_of(env)
    return (spec and (spec.kwargs.get("max_episode_steps") or spec.max_episode_steps)) or 0


def _task_of(env: Any) -> Task | None:
    """Return the benchmark's task that an environment runs, if its id is one of ours or of the authors'."""
    spec = _spec_of(env)
    return TASKS.get(spec.name.replace("-cpu-", "-")) if spec else None
