"""The Gymnasium environments, single and vector. Each wraps a `BatchedEnv`, and takes and returns NumPy arrays."""

from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space

from ocbench_data.envs.batched import BatchedEnv, terminated_and_truncated
from ocbench_data.envs.seeds import Seed, filled_seeds, first_seed, given_seeds
from ocbench_data.envs.spaces import Observation, action_space_of, observation_space_of, row_of, with_sensors
from ocbench_data.envs.time_limit import TimeLimitLink
from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.view.sensors import checked_sensors

Info = dict[str, Any]


class SingleEnv(gymnasium.Env):
    """One environment of a task. `gymnasium.make("ocbench/TASK-v0", ...)` makes it, and passes these options on.

    Args:
        task: The task's id.
        render_mode: With `rgb_array`, `render` returns the three cameras' images side by side.
        backend: The physics engine. `mujoco` is the faster for one environment.
        sensors: Any of `rgb`, `depth`, `segmentation`, `intrinsics` and `extrinsics`. An observation is then a
            dictionary of these and the task's own observation, which is under `state`, or `rgb` in a visual task.
        **options: Those of `BatchedEnv`, such as `action_space` and `resolution`.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012

    def __init__(
        self,
        task: str,
        render_mode: str | None = None,
        backend: str = "mujoco",
        *,
        sensors: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        if options.pop("autoreset", False):
            raise UsageError("a single environment does not reset itself: wrap it in gymnasium.wrappers.Autoreset")
        self.sensors = checked_sensors(sensors)
        self.batch = BatchedEnv(task, 1, backend=backend, autoreset=False, **options)
        self.task, self.render_mode = self.batch.task, render_mode
        self.metadata = self.metadata | {"render_fps": self.task.fps}
        self.observation_space = observation_space_of(self.batch, self.sensors)
        self.action_space = action_space_of(self.batch)
        self._time_limit: TimeLimitLink | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Observation, Info]:
        """Start the episode of a seed, or of a random one, and return its first observation and `info`."""
        seeds = given_seeds(seed, 1)
        super().reset(seed=first_seed(seeds))
        if self._time_limit is None and (link := TimeLimitLink.find(self)):
            self._time_limit, self.batch.max_episode_steps = link, link.max_episode_steps
        observations = self.batch.reset(filled_seeds(seeds, self.np_random))
        return self._observation(observations.cpu().numpy()), _info(int(self.batch.outcomes()))

    def step(self, action: Any) -> tuple[Observation, float, bool, bool, Info]:
        """Take one control step, and return the observation, reward, `terminated`, `truncated` and `info`."""
        if np.shape(action) != (shape := (self.batch.action_size,)):
            raise UsageError(f"an action must have shape {shape}, got {tuple(np.shape(action))}")
        actions = action[None] if isinstance(action, torch.Tensor) else [action]
        observations, rewards, outcomes = self.batch.step_on_host(actions)
        outcome = outcomes.item()
        return self._observation(observations), rewards.item(), *terminated_and_truncated(outcome), _info(outcome)

    def render(self) -> Any:
        """Return an (H, 3 W, 3) picture, or None without a `render_mode`."""
        return _pictures(self.batch)[0] if self.render_mode else None

    def get_state(self) -> dict[str, np.ndarray]:
        """Return a copy of all that the episode's future depends on, for `set_state`."""
        return {name: rows[0] for name, rows in self.batch.get_state().items()}

    def set_state(self, state: Mapping[str, Any]) -> Observation:
        """Go back to what `get_state` returned, or start an episode from a row of a dataset. Return the observation."""
        rows = {name: row[None] if hasattr(row, "shape") else np.asarray(row)[None] for name, row in state.items()}
        observations = self.batch.set_state(rows)
        if self._time_limit is not None:
            self._time_limit.set_elapsed_steps(int(self.batch.sim.state.step.numpy()[0]))
        return self._observation(observations.cpu().numpy())

    def _observation(self, observations: np.ndarray) -> Observation:
        return row_of(with_sensors(self.batch, self.sensors, observations), 0)


class VectorEnv(gymnasium.vector.VectorEnv):
    """Many environments of a task. `gymnasium.make_vec("ocbench/TASK-v0", ...)` makes it, and passes these options on.

    Args:
        task: The task's id.
        num_envs: The number of environments.
        max_episode_steps: As in `BatchedEnv`.
        render_mode: With `rgb_array`, `render` returns each environment's three images side by side.
        autoreset: False is short for `autoreset_mode="Disabled"`.
        autoreset_mode: When a finished environment restarts: `NextStep`, which is the default, `SameStep` or
            `Disabled`, as Gymnasium defines them.
        sensors: As in `SingleEnv`.
        **options: Those of `BatchedEnv`, such as `backend` and `action_space`.
    """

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
        sensors: str | Iterable[str] = (),
        **options: Any,
    ) -> None:
        mode = AutoresetMode(autoreset_mode or (AutoresetMode.NEXT_STEP if autoreset else AutoresetMode.DISABLED))
        if not autoreset and mode != AutoresetMode.DISABLED:
            raise UsageError(f"autoreset=False contradicts autoreset_mode={mode.value}: give only one of them")
        self.sensors = checked_sensors(sensors)
        self.batch = BatchedEnv(
            task, num_envs, autoreset=mode == AutoresetMode.NEXT_STEP, max_episode_steps=max_episode_steps, **options
        )
        self.task, self.num_envs, self.render_mode = self.batch.task, num_envs, render_mode
        self.metadata = self.metadata | {"render_fps": self.task.fps, "autoreset_mode": mode}
        self.single_observation_space = observation_space_of(self.batch, self.sensors)
        self.single_action_space = action_space_of(self.batch)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed: Seed = None, options: Info | None = None) -> tuple[Observation, Info]:
        """Start new episodes, in all environments or in those that `options["reset_mask"]` marks."""
        other_options = dict(options or {})
        mask = other_options.pop("reset_mask", np.ones(self.num_envs, bool))
        if other_options:
            raise UsageError(f"the only option of reset is reset_mask, got {', '.join(other_options)}")
        seeds = given_seeds(seed, self.num_envs)
        super().reset(seed=first_seed(seeds))
        observations = self.batch.reset(filled_seeds(seeds, self.np_random), mask=mask).cpu().numpy()
        info = _vector_info(self.batch.outcomes().cpu().numpy(), np.array(mask))
        return with_sensors(self.batch, self.sensors, observations), info

    def step(self, actions: Any) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, Info]:
        """Take one control step, and return the observations, rewards, `terminated`, `truncated` and `info`."""
        own_observations, rewards, outcomes = self.batch.step_on_host(actions)
        observations = with_sensors(self.batch, self.sensors, own_observations)
        terminated, truncated = terminated_and_truncated(outcomes)
        ended, final = terminated | truncated, {}
        if self.metadata["autoreset_mode"] == AutoresetMode.SAME_STEP and ended.any():
            final_observations = np.full(self.num_envs, None, object)
            for env in np.flatnonzero(ended).tolist():
                final_observations[env] = row_of(observations, env)
            final = {"final_obs": final_observations, "final_info": _vector_info(outcomes, ended)}
            final |= {f"_{key}": ended.copy() for key in final}
            observations, _ = self.reset(options={"reset_mask": ended})
            outcomes = self.batch.outcomes().cpu().numpy()
        return observations, rewards, terminated, truncated, _vector_info(outcomes, np.ones_like(ended)) | final

    def render(self) -> Any:
        """Return an (H, 3 W, 3) picture for each environment, or None without a `render_mode`."""
        return _pictures(self.batch) if self.render_mode else None

    def get_state(self) -> dict[str, np.ndarray]:
        """Return a copy of all that the episodes' future depends on, with a row per environment, for `set_state`."""
        return self.batch.get_state()

    def set_state(self, state: Mapping[str, Any]) -> Observation:
        """Go back to what `get_state` returned, or start episodes from rows of a dataset. Return the observations."""
        return with_sensors(self.batch, self.sensors, self.batch.set_state(state).cpu().numpy())


def _info(outcome: Any) -> Info:
    """Return the `info` of an `Outcome` code, or of an array of them."""
    return {
        "success": outcome == int(Outcome.SUCCESS),
        "is_success": outcome == int(Outcome.SUCCESS),  # the name that other trainers look for
        "failure": outcome == int(Outcome.FAILURE),
        "healthy": outcome < int(Outcome.UNHEALTHY),
        "broken": outcome == int(Outcome.BROKEN),
    }


def _vector_info(outcomes: np.ndarray, present: np.ndarray) -> Info:
    """Return the `info` of the environments that `present` marks. Gymnasium wants that mask under each `_key`."""
    info = _info(outcomes)
    return {key: value & present for key, value in info.items()} | {f"_{key}": present.copy() for key in info}


def _pictures(batch: BatchedEnv) -> tuple[np.ndarray, ...]:
    """Return each environment's three images side by side. As in the benchmark, a visual task's hide the goal."""
    images = batch.render(for_video=not batch.task.visual).cpu().numpy()
    return tuple(np.concatenate(views, axis=1) for views in images)
