"""Many environments of one task, stepped together on torch tensors."""

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import warp as wp
from numpy.typing import ArrayLike
from torch import Tensor

from ocbench_data.envs.seeds import Seed, filled_seeds, first_seed, given_seeds
from ocbench_data.errors import UsageError, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.sim.devices import usable_gpus
from ocbench_data.sim.physics import require_room, warn_of_unused_gpu
from ocbench_data.tasks.observation import ACTION
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import NO_STEP_LIMIT, Simulation

if TYPE_CHECKING:
    from ocbench_data.view.cameras import Cameras


class Step(NamedTuple):
    """What a step led to, with a row per environment."""

    observation: Tensor
    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    outcome: Tensor
    """An `Outcome` code."""

    @property
    def success(self) -> Tensor:
        return self.outcome == int(Outcome.SUCCESS)


def endings(outcome: Any) -> tuple[Any, Any]:
    """Return `terminated` and `truncated` for an `Outcome` code, or for an array or tensor of them."""
    running, timeout = int(Outcome.RUNNING), int(Outcome.TIMEOUT)
    return (outcome > running) & (outcome != timeout), outcome == timeout


def _warp_device(backend: str, device: str | torch.device | None) -> str | None:
    """Return the device to simulate on, following torch: an unnumbered GPU is its current one."""
    name = None if device is None else str(device)
    if backend == "mujoco" or name == "cpu" or not usable_gpus():
        return name
    if not torch.cuda.is_available():
        problem = "this build of torch cannot use the GPU: install one for CUDA, no newer than the driver supports"
        if name is not None:
            raise UsageError(problem)
        warn_of_unused_gpu(problem)
        return "cpu"
    return f"cuda:{torch.cuda.current_device()}" if name in (None, "cuda") else name


class BatchedEnv:
    """Runs `num_envs` copies of one task on torch tensors.

    With `autoreset`, a finished environment restarts on the next `step` and ignores that action. Without it, a
    finished environment stands still. A visual task observes (3, H, W, 3) bytes: the front, side and wrist images.
    Episodes are truncated after `max_episode_steps`, which is the task's step limit by default, and never if it is -1.
    `sleep` is as in `Simulation`. A deep or pickled copy goes on as the original would.
    """

    def __init__(
        self,
        task: str | Task,
        num_envs: int,
        *,
        backend: str = "auto",
        device: str | torch.device | None = None,
        autoreset: bool = True,
        max_episode_steps: int | None = None,
        sleep: bool = True,
        coverage: float = 1.0,
        resolution: int = 224,
    ) -> None:
        require_within("resolution", resolution, 16, 1024)
        self.num_envs, self.resolution = operator.index(num_envs), resolution
        self._options: dict[str, Any] = {"autoreset": autoreset, "sleep": sleep, "coverage": coverage}
        self.sim = sim = Simulation(
            task, self.num_envs, backend=backend, device=_warp_device(backend, device), **self._options
        )
        self.task, self.device = sim.task, torch.device(sim.device)
        if self.task.visual:
            require_room(self.num_envs, 3 * resolution**2 * 3, sim.device)
        self.max_episode_steps = self.task.step_limit if max_episode_steps is None else max_episode_steps
        # These share memory with the simulation, so they must not depend on torch's settings at this moment.
        with self._in_order_with_torch(), torch.inference_mode(False), self.device:
            self._action, self._states, self._reward, self._status = (
                wp.to_torch(array) for array in (sim.io.action, sim.io.observation, sim.io.reward, sim.state.status)
            )
        self._rng = np.random.default_rng()
        self._started = False

    @property
    def max_episode_steps(self) -> int:
        """The number of steps after which an episode is truncated, or -1 for never."""
        return self._max_episode_steps

    @max_episode_steps.setter
    def max_episode_steps(self, steps: int) -> None:
        if steps != -1:
            require_within("max_episode_steps", steps, 1)
        self.sim.io.max_steps.fill_(NO_STEP_LIMIT if steps == -1 else min(operator.index(steps), NO_STEP_LIMIT))
        self._max_episode_steps = steps

    @functools.cached_property
    def cameras(self) -> "Cameras":
        from ocbench_data.view.cameras import Cameras

        return Cameras(self.task, self.num_envs, self.resolution, self.sim.device)

    def reset(self, seed: Seed = None, *, mask: Tensor | np.ndarray | None = None, draw: bool = True) -> Tensor:
        """Start new episodes, and return every environment's observation.

        Environment i gets `seed + i`, or its own seed from a sequence. Missing seeds are drawn from a generator that
        the last given seed set. With a boolean (num_envs,) `mask`, only the environments that it marks restart.
        """
        seeds = given_seeds(seed, self.num_envs)
        if mask is not None:
            mask = mask.numpy(force=True) if isinstance(mask, Tensor) else np.array(mask)
            if mask.shape != (self.num_envs,) or mask.dtype != bool:
                raise UsageError(f"a reset mask must hold {self.num_envs} booleans, got {mask.dtype} {mask.shape}")
            if not (self._started or mask.all()):
                raise UsageError("reset every environment once before resetting only some")
        if (first := first_seed(seeds)) is not None:
            self._rng = np.random.default_rng(first)
        with self._in_order_with_torch():
            self.sim.reset(filled_seeds(seeds, self._rng), mask)
        self._started = True
        return self.observe(draw)

    def step(self, action: Tensor | ArrayLike, *, draw: bool = True) -> Step:
        """Apply (num_envs, 7) actions, clipped to [-1, 1]. `draw=False` makes a visual task return states this once."""
        action = self._checked(action)
        self._action.copy_(action if isinstance(action, Tensor) else torch.from_numpy(action))
        with self._in_order_with_torch():
            self.sim.step()
        outcome = self.outcomes()
        return Step(self.observe(draw), self._reward.clone(), *endings(outcome), outcome)

    def step_on_host(self, action: Tensor | ArrayLike) -> list[np.ndarray]:
        """Take a step, and return the observation, reward and outcome as NumPy arrays.

        States on the CPU do not pass through torch, whose overhead would slow a single environment.
        """
        if self.sim.device != "cpu" or self.task.visual or isinstance(action, Tensor):
            step = self.step(action)
            return [tensor.numpy(force=True) for tensor in (step.observation, step.reward, step.outcome)]
        actions, states, rewards, outcomes = self._numpy_views
        actions[:] = self._checked(action)
        self.sim.step()
        return [states.copy(), rewards.copy(), outcomes.copy()]

    @functools.cached_property
    def _numpy_views(self) -> list[np.ndarray]:
        return [tensor.numpy() for tensor in (self._action, self._states, self._reward, self._status)]

    def _checked(self, action: Tensor | ArrayLike) -> Tensor | np.ndarray:
        """Return the actions as a tensor or an array, or refuse a step that cannot be taken."""
        if not self._started:
            raise UsageError("call reset or set_state before step")
        action = action.detach() if isinstance(action, Tensor) else np.array(action, np.float32)
        if action.shape != (shape := (self.num_envs, len(ACTION))):
            raise UsageError(f"actions must have shape {shape}, got {tuple(action.shape)}")
        if not (action.isfinite() if isinstance(action, Tensor) else np.isfinite(action)).all():
            raise UsageError("actions must be finite, got NaN or infinity")
        return action

    def observe(self, draw: bool = True) -> Tensor:
        return self.render() if self.task.visual and draw else self.states()

    def states(self) -> Tensor:
        """The state observation, whether or not the task is visual."""
        return self._states.clone()

    def outcomes(self) -> Tensor:
        """Return each environment's present `Outcome` code."""
        return self._status.clone()

    def render(self, envs: Sequence[int] | None = None) -> Tensor:
        """Return the (envs, 3, H, W, 3) images of some environments, or of all. They never leave the device."""
        worlds = np.arange(self.num_envs)[slice(None) if envs is None else [int(env) for env in envs]]
        cameras, size = self.cameras, self.resolution
        images = torch.empty((len(worlds), 3, size, size, 3), dtype=torch.uint8, device=self.device)
        if len(worlds):
            with self._in_order_with_torch():
                cameras.draw_worlds(self.sim.state, worlds, wp.from_torch(images, dtype=wp.vec3ub))
        return images

    def get_state(self) -> dict[str, np.ndarray]:
        """The full state, for `set_state` or the oracle."""
        return self.sim.get_state()

    def set_state(self, state: Mapping[str, Any]) -> Tensor:
        """Go back to a full state, or start episodes from rows of a dataset. Returns the observation."""
        self._restore(state)
        return self.observe()

    def __getstate__(self) -> dict[str, Any]:
        """Compiled graphs and engine handles cannot be copied, so a copy is built anew and given the state."""
        options = self._options | {
            "task": self.task,
            "num_envs": self.num_envs,
            "backend": self.sim.backend,
            "device": self.sim.device,
            "max_episode_steps": self.max_episode_steps,
            "resolution": self.resolution,
        }
        return {"options": options, "rng": self._rng, "state": self.get_state() if self._started else None}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        BatchedEnv.__init__(self, **saved["options"])
        self._rng = saved["rng"]
        if saved["state"] is not None:
            self._restore(saved["state"])

    def _restore(self, state: Mapping[str, Any]) -> None:
        with self._in_order_with_torch():
            self.sim.set_state(state)
        self._started = True

    @contextlib.contextmanager
    def _in_order_with_torch(self) -> Iterator[None]:
        """Run Warp's work after all that torch has queued, and before whatever torch queues next.

        Each library keeps its own stream, and the host waits for neither.
        """
        if self.device.type == "cpu":
            yield
            return
        warp_stream, torch_stream = wp.stream_to_torch(self.sim.device), torch.cuda.current_stream(self.device)
        warp_stream.wait_stream(torch_stream)
        yield
        torch_stream.wait_stream(warp_stream)
