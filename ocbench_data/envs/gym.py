"""The Gymnasium environments, single and vector. They take and return NumPy arrays."""

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from ocbench_data.envs.batched import BatchedEnv, endings
from ocbench_data.envs.seeds import Seed, filled_seeds, first_seed, given_seeds
from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome

Info = dict[str, Any]


def _spaces(env: BatchedEnv) -> "tuple[Box[Any], Box[Any]]":
    """Of one environment's observation and action."""
    action = Box(-1, 1, (7,), np.float32)
    if env.task.visual:
        return Box(0, 255, (3, env.resolution, env.resolution, 3), np.uint8), action
    return Box(-np.inf, np.inf, env.states().shape[1:], np.float32), action


def _info(outcome: Any) -> Info:
    """Return the `info` of an `Outcome` code, or of an array of them."""
    return {
        "success": outcome == int(Outcome.SUCCESS),
        "is_success": outcome == int(Outcome.SUCCESS),  # the name that other trainers look for
        "failure": outcome == int(Outcome.FAILURE),
        "healthy": outcome < int(Outcome.UNHEALTHY),
        "broken": outcome == int(Outcome.BROKEN),
    }


def _vector_info(outcome: np.ndarray, present: np.ndarray) -> Info:
    """Gymnasium marks, under `_key`, the environments for which `key` is given."""
    info = _info(outcome)
    return {key: value & present for key, value in info.items()} | {f"_{key}": present.copy() for key in info}


def _side_by_side(images: torch.Tensor) -> np.ndarray:
    return np.concatenate(images.cpu().numpy(), axis=1)


def _calling_wrappers(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    """Return the wrappers through which `env` is being called at this moment."""
    wrappers, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "reset":
            caller = frame.f_locals.get("self")
            if isinstance(caller, gymnasium.Wrapper) and caller.unwrapped is env:
                wrappers.append(caller)
    return wrappers


class SingleEnv(gymnasium.Env):
    """One world. Options are those of `BatchedEnv`; the back end defaults to `mujoco`, which suits one world best."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(self, task: str, render_mode: str | None = None, backend: str = "mujoco", **options: Any) -> None:
        if options.pop("autoreset", False):
            raise UsageError("a single environment does not reset itself: wrap it in gymnasium.wrappers.Autoreset")
        self.batch = BatchedEnv(task, 1, backend=backend, autoreset=False, **options)
        self.task, self.render_mode = self.batch.task, render_mode
        self.metadata = self.metadata | {"render_fps": self.task.fps}
        self.observation_space, self.action_space = _spaces(self.batch)
        self._time_limit: Any = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        seeds = given_seeds(seed, 1)
        super().reset(seed=first_seed(seeds))
        if self._time_limit is None:
            self._follow_time_limit()
        observation = self.batch.reset(filled_seeds(seeds, self.np_random))
        return observation[0].cpu().numpy(), _info(int(self.batch.outcomes()))

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, Info]:
        if np.shape(action) != (7,):
            raise UsageError(f"an action must have shape (7,), got {tuple(np.shape(action))}")
        actions = action[None] if isinstance(action, torch.Tensor) else [action]
        observations, rewards, outcomes = self.batch.step_on_host(actions)
        return observations[0], rewards.item(), *endings(outcomes.item()), _info(outcomes.item())

    def render(self) -> Any:
        return _side_by_side(self.batch.render()[0]) if self.render_mode else None

    def get_state(self) -> dict[str, np.ndarray]:
        return {name: rows[0] for name, rows in self.batch.get_state().items()}

    def set_state(self, state: Mapping[str, Any]) -> np.ndarray:
        rows = {name: row[None] if hasattr(row, "shape") else np.asarray(row)[None] for name, row in state.items()}
        observation = self.batch.set_state(rows)
        if self._time_limit is not None:
            self._time_limit._elapsed_steps = int(self.batch.sim.state.step.numpy()[0])
        return observation[0].cpu().numpy()

    def _follow_time_limit(self) -> None:
        """Adopt the `max_episode_steps` of `gymnasium.make`, and keep its `TimeLimit` so that a rewind can set it back.

        `make` passes that argument to the wrapper alone, and gives an environment no link to its wrappers. So they
        are found on the call stack of `reset`. `make` puts its `TimeLimit` directly around its `OrderEnforcing`.
        """
        wrappers = _calling_wrappers(self)
        if inner := next((wrapper for wrapper in wrappers if isinstance(wrapper, OrderEnforcing)), None):
            limits = [wrapper for wrapper in wrappers if isinstance(wrapper, TimeLimit) and wrapper.env is inner]
            self._time_limit = limits[0] if limits else None
            self.batch.max_episode_steps = limits[0]._max_episode_steps if limits else -1


class VectorEnv(gymnasium.vector.VectorEnv):
    """Many worlds. `autoreset_mode` is any of Gymnasium's three, and the other options are those of `BatchedEnv`."""

    metadata = {"render_modes": ["rgb_array"], "autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        num_envs: int = 1,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        *,
        autoreset: bool = True,
        autoreset_mode: AutoresetMode | str | None = None,
        **options: Any,
    ) -> None:
        mode = AutoresetMode(autoreset_mode or (AutoresetMode.NEXT_STEP if autoreset else AutoresetMode.DISABLED))
        if not autoreset and mode != AutoresetMode.DISABLED:
            raise UsageError(f"autoreset=False contradicts autoreset_mode={mode.value}: give only one of them")
        self.batch = BatchedEnv(
            task, num_envs, autoreset=mode == AutoresetMode.NEXT_STEP, max_episode_steps=max_episode_steps, **options
        )
        self.task, self.num_envs, self.render_mode = self.batch.task, num_envs, render_mode
        self.metadata = self.metadata | {"render_fps": self.task.fps, "autoreset_mode": mode}
        self.single_observation_space, self.single_action_space = _spaces(self.batch)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        """Start new episodes, in all environments or in those that `options["reset_mask"]` marks."""
        others = dict(options or {})
        mask = others.pop("reset_mask", np.ones(self.num_envs, bool))
        if others:
            raise UsageError(f"the only option of reset is reset_mask, got {', '.join(others)}")
        seeds = given_seeds(seed, self.num_envs)
        super().reset(seed=first_seed(seeds))
        observation = self.batch.reset(filled_seeds(seeds, self.np_random), mask=mask).cpu().numpy()
        return observation, _vector_info(self.batch.outcomes().cpu().numpy(), np.array(mask))

    def step(self, actions: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        observation, reward, outcome = self.batch.step_on_host(actions)
        terminated, truncated = endings(outcome)
        ended, final = terminated | truncated, {}
        if self.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP and ended.any():
            last = np.full(self.num_envs, None, object)
            for env in np.flatnonzero(ended):
                last[env] = observation[env]
            final = {"final_obs": last, "final_info": _vector_info(outcome, ended)}
            final |= {f"_{key}": ended.copy() for key in final}
            observation, _ = self.reset(options={"reset_mask": ended})
            outcome = self.batch.outcomes().cpu().numpy()
        return observation, reward, terminated, truncated, _vector_info(outcome, np.ones_like(ended)) | final

    def render(self) -> Any:
        return tuple(map(_side_by_side, self.batch.render())) if self.render_mode else None

    def get_state(self) -> dict[str, np.ndarray]:
        return self.batch.get_state()

    def set_state(self, state: Mapping[str, Any]) -> np.ndarray:
        return self.batch.set_state(state).cpu().numpy()
