"""One interface for the rollout loop, over our batched environment and over Gymnasium's environments."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from torch import Tensor

from ocbench_data import BatchedEnv
from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.tasks.registry import TASKS, Task

GymnasiumEnvs = gymnasium.Env | VectorEnv | Sequence[gymnasium.Env]


class Worlds(Protocol):
    """Episodes that start together, one to a world. `running` holds the indices of those that have not ended."""

    env: Any
    """The environment behind them."""
    step_limit: int
    action_size: int

    def reset(self, seeds: Sequence[int]) -> None: ...

    def observe(self, running: np.ndarray) -> Tensor:
        """Return an observation for every seed. Only the rows in `running` need to be right."""

    def step(self, actions: Tensor, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply an action for every seed, and return the rewards and `Outcome` codes of the worlds in `running`."""


class BatchedWorlds:
    """The worlds of a `BatchedEnv` that does not reset itself."""

    action_size = 7

    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.step_limit = env, env.task.step_limit

    def reset(self, seeds: Sequence[int]) -> None:
        self.env.reset(seeds, draw=False)

    def observe(self, running: np.ndarray) -> Tensor:
        if not self.env.task.visual:
            return self.env.states()
        drawn = self.env.render(running.tolist())
        images = drawn.new_zeros(self.env.num_envs, *drawn.shape[1:])
        images[torch.from_numpy(running)] = drawn
        return images

    def step(self, actions: Tensor, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = self.env.step(actions, draw=False)
        return step.reward.cpu().numpy()[running], step.outcome.cpu().numpy()[running]


class GymnasiumWorlds:
    """A Gymnasium environment, a list of them or a vector environment, with Box observations and actions."""

    def __init__(self, env: GymnasiumEnvs, task: Task | None) -> None:
        self.env = env
        self.members: list[Any] = list(env) if isinstance(env, list | tuple) else [env]
        self.vector = env if isinstance(env, VectorEnv) else None
        if not self.vector and not (self.members and all(isinstance(one, gymnasium.Env) for one in self.members)):
            raise UsageError(f"env must be a Gymnasium environment, a list of them or a vector one, got {env!r}")
        if len({id(member.unwrapped) for member in self.members}) < len(self.members):
            raise UsageError("the list holds the same environment twice: make each one separately")
        for member in self.members:
            if task and (found := _task_of(member)) and found.name != task.name:
                raise UsageError(
                    f"the model is for {task.name}, and the environment is {found.name}: "
                    f"to run it there on purpose, wrap it as Agent(policy.act, {found.name!r})"
                )
        first = self.members[0]
        self.task = task or _task_of(first)
        self.count = self.vector.num_envs if self.vector else len(self.members)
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
        """Whether an episode has ended with `is_success` or `success` in its info."""

    def reset(self, seeds: Sequence[int]) -> None:
        if self.vector:  # environments beyond the last seed repeat the first, and are ignored
            padded: Any = list(seeds) + [seeds[0]] * (self.count - len(seeds))
            self.observations = self.vector.reset(seed=padded)[0][: len(seeds)]
        else:
            pairs = zip(self.members, seeds, strict=False)
            self.observations = np.stack([member.reset(seed=seed)[0] for member, seed in pairs])

    def observe(self, running: np.ndarray) -> Tensor:
        observations = torch.from_numpy(np.array(self.observations))
        return observations.float() if observations.is_floating_point() else observations

    def step(self, actions: Tensor, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        space = self.action_space
        clipped = np.clip(actions.cpu().numpy(), space.low, space.high).astype(space.dtype)
        if self.vector:
            steps = self._step_vector(self.vector, clipped, running)
        else:
            steps = [self.members[world].step(clipped[world]) for world in running]
            self.observations[running] = [step[0] for step in steps]
        return np.array([step[1] for step in steps], float), np.array([self._outcome(*step) for step in steps])

    def _step_vector(self, env: VectorEnv, actions: np.ndarray, running: np.ndarray) -> list[tuple[Any, ...]]:
        """Step every environment, and return what a single one would have returned for each running world."""
        observations, rewards, terminated, truncated, info = env.step(
            np.resize(actions, (self.count, self.action_size))
        )
        self.observations, ended = observations[: len(actions)], np.asarray(terminated | truncated)
        if env.metadata.get("autoreset_mode") == AutoresetMode.DISABLED and ended.any():
            self.observations = np.array(self.observations)  # the reset may write to the same buffer
            env.reset(options={"reset_mask": ended})
        steps = []
        for world in running:
            source = info.get("final_info", info) if ended[world] else {}
            flags = {key: source[key][world] for key in ("is_success", "success", "broken") if key in source}
            steps.append((self.observations[world], rewards[world], terminated[world], truncated[world], flags))
        return steps

    def _outcome(
        self, observation: np.ndarray, reward: float, terminated: bool, truncated: bool, info: Mapping[str, Any]
    ) -> Outcome:
        if info.get("broken") or not (np.isfinite(observation).all() and np.isfinite(reward)):
            return Outcome.BROKEN
        if not (terminated or truncated):
            return Outcome.RUNNING
        success = info.get("is_success", info.get("success"))
        self.reports_success |= success is not None
        return Outcome.SUCCESS if success else Outcome.FAILURE if terminated else Outcome.TIMEOUT


def _spec_of(env: Any) -> gymnasium.envs.registration.EnvSpec | None:
    """The spec of an environment. Gymnasium's own vector environments give that of their first member."""
    return env.unwrapped.get_attr("spec")[0] if hasattr(env.unwrapped, "get_attr") else env.spec


def _step_limit_of(env: Any) -> int:
    spec = _spec_of(env)
    return (spec and (spec.kwargs.get("max_episode_steps") or spec.max_episode_steps)) or 0


def _task_of(env: Any) -> Task | None:
    """The benchmark's task that an environment runs, if its id is one of ours or of the authors'."""
    spec = _spec_of(env)
    return TASKS.get(spec.name.replace("-cpu-", "-")) if spec else None
