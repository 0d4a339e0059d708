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
from ocbench_policies.models.inputs import STATE, Observation

GymnasiumEnvs = gymnasium.Env | VectorEnv | Sequence[gymnasium.Env]
INFO_FLAGS = ("is_success", "success", "broken")
"""The entries of a step's `info` that decide an episode's outcome."""
DATASET_KEYS = {"agent_pos": STATE, "pixels": "observation.image"}
"""What LeRobot's datasets call the parts of its environments' observations. Any other NAME is `observation.NAME`."""


class GymnasiumAdapter:
    """The `EnvAdapter` of one Gymnasium environment, of a list of them, or of a vector environment.

    Args:
        env: It must have a step limit, and flat `Box` actions. Its observations are a `Box`, or a `Dict` of them, whose
            keys are changed to those of a LeRobot dataset.
        task: The task of the model that will play, if it has one. An environment of another task is refused.
        action_space: The name of the model's action space. An environment of the benchmark must take the same.

    Attributes:
        task: As given, or else the benchmark's task that the environment's id names, or None.
        num_envs: How many episodes can be played at once.
        reports_success: Whether any episode so far has ended with `is_success` or `success` in its info.
    """

    def __init__(self, env: GymnasiumEnvs, task: Task | None, action_space: str | None = "joint_delta") -> None:
        self.env = env
        self.vector = env if isinstance(env, VectorEnv) else None
        self.members: list[Any] = [self.vector] if self.vector else _checked_members(env)
        for member in self.members:
            _require_task(member, task)
            _require_action_space(member, action_space)
        first = self.members[0]
        self.task = task or _task_of(first)
        self.num_envs = self.vector.num_envs if self.vector else len(self.members)
        self.action_space = first.single_action_space if self.vector else first.action_space
        observation_space = first.single_observation_space if self.vector else first.observation_space
        spaces = (*_by_dataset_key(observation_space).values(), self.action_space)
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

    def simulator_state(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        raise UsageError("a Gymnasium environment does not give its simulator's state: leave env out to use ours")

    def observe(self, running: np.ndarray) -> Observation:
        keyed = [_by_dataset_key(observation) for observation in self.observations]
        batch = {key: torch.from_numpy(np.stack([entries[key] for entries in keyed])) for key in keyed[0]}
        batch = {key: tensor.float() if tensor.is_floating_point() else tensor for key, tensor in batch.items()}
        return batch if isinstance(self.observations[0], Mapping) else batch[STATE]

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
        self, observation: Any, reward: float, terminated: bool, truncated: bool, info: Mapping[str, Any]
    ) -> Outcome:
        """Return how an episode stands after a step, and note whether the environment reports success."""
        finite = all(np.isfinite(values).all() for values in (*_by_dataset_key(observation).values(), reward))
        if info.get("broken") or not finite:
            return Outcome.BROKEN
        if not (terminated or truncated):
            return Outcome.RUNNING
        success = info.get("is_success", info.get("success"))
        self.reports_success |= success is not None
        if success:
            return Outcome.SUCCESS
        return Outcome.FAILURE if terminated else Outcome.TIMEOUT


def _by_dataset_key(observation: Any) -> dict[str, Any]:
    """Return the parts of an observation, or of its space, under the keys that a LeRobot dataset gives them."""
    if not isinstance(observation, Mapping):
        return {STATE: observation}
    parts: dict[str, Any] = {}
    for name, value in observation.items():
        if isinstance(value, Mapping):
            group = "images" if name == "pixels" else name
            parts |= {f"observation.{group}.{inner}": part for inner, part in value.items()}
        else:
            parts[DATASET_KEYS.get(name, f"observation.{name.removeprefix('observation.')}")] = value
    return parts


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


def _require_action_space(env: Any, action_space: str | None) -> None:
    """Refuse an environment of the benchmark that would misread the model's actions."""
    if action_space and (spec := _spec_of(env)) and _task_of(env):
        taken = getattr(env, "action_space_name", spec.kwargs.get("action_space", "joint_delta"))
        if taken != action_space:
            raise UsageError(
                f"the model gives {action_space} actions, and the environment takes {taken}: "
                f"make it with action_space={action_space!r}"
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
