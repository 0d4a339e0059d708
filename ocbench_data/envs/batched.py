"""Many environments of one task, stepped together on torch tensors."""

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import warp as wp
from torch import Tensor

from ocbench_data.errors import UsageError, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.tasks.catalogue import Task
from ocbench_data.tasks.simulation import Simulation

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


class BatchedEnv:
    """With `autoreset`, the step after an episode's last starts a new one and ignores the action.

    Without it, a finished environment stands still. A visual task observes (3, H, W, 3) bytes: the front,
    side and wrist images. `sleep` is as in `Simulation`; with it, stored episodes replay exactly.
    """

    def __init__(
        self,
        task: str | Task,
        num_envs: int,
        *,
        backend: str = "auto",
        device: str | None = None,
        autoreset: bool = True,
        sleep: bool = False,
        coverage: float = 1.0,
        resolution: int = 224,
    ) -> None:
        self.sim = sim = Simulation(
            task, num_envs, backend=backend, device=device, autoreset=autoreset, sleep=sleep, coverage=coverage
        )
        self.task, self.num_envs, self.device = sim.task, num_envs, torch.device(sim.device)
        self.resolution = resolution
        self._action, self._states, self._reward, self._status = (
            wp.to_torch(array) for array in (sim.io.action, sim.io.observation, sim.io.reward, sim.state.status)
        )
        self._started = False

    @functools.cached_property
    def cameras(self) -> "Cameras":
        from ocbench_data.view.cameras import Cameras

        return Cameras(self.task, self.num_envs, self.resolution, self.sim.device)

    def reset(self, seed: int | Sequence[int] | None = None, *, draw: bool = True) -> Tensor:
        """Start every episode. Environment i gets `seed + i`, or its own from a sequence."""
        first = int(np.random.default_rng().integers(2**62)) if seed is None else seed
        seeds = [int(first) + i for i in range(self.num_envs)] if isinstance(first, int | np.integer) else list(first)
        if len(seeds) != self.num_envs:
            raise UsageError(f"expected one seed or {self.num_envs}, got {len(seeds)}")
        for extreme in (min(seeds), max(seeds)):
            require_within("a seed", extreme, 0, 2**64 - 1)
        with self._on_torch_stream():
            self.sim.reset(seeds)
        self._started = True
        return self.observe(draw)

    def step(self, action: Tensor | np.ndarray, *, draw: bool = True) -> Step:
        """Apply (num_envs, 7) actions, clipped to [-1, 1]. `draw=False` makes a visual task return states this once."""
        if not self._started:
            raise UsageError("call reset or set_state before step")
        action = torch.as_tensor(action)
        if action.shape != self._action.shape:
            raise UsageError(f"actions must have shape {tuple(self._action.shape)}, got {tuple(action.shape)}")
        if not action.isfinite().all():
            raise UsageError("actions must be finite, got NaN or infinity")
        self._action.copy_(action.detach())
        with self._on_torch_stream():
            self.sim.step()
        outcome = self._status.clone()
        truncated = outcome == int(Outcome.TIMEOUT)
        return Step(
            self.observe(draw), self._reward.clone(), (outcome > int(Outcome.RUNNING)) & ~truncated, truncated, outcome
        )

    def observe(self, draw: bool = True) -> Tensor:
        return self.render() if self.task.visual and draw else self.states()

    def states(self) -> Tensor:
        """The state observation, whether or not the task is visual."""
        return self._states.clone()

    def render(self, envs: Sequence[int] | None = None) -> Tensor:
        """The (envs, 3, H, W, 3) images of some environments, or of all."""
        chosen = slice(None) if envs is None else list(envs)
        rows = {name: array[chosen] for name, array in self.sim.stored_state().items()}
        return torch.from_numpy(self.cameras.draw(rows)).to(self.device)

    def get_state(self) -> dict[str, np.ndarray]:
        """The full state, for `set_state` or the oracle."""
        return self.sim.get_state()

    def set_state(self, state: Mapping[str, Any]) -> Tensor:
        """Go back to a full state, or start episodes from rows of a dataset. Returns the observation."""
        self.sim.set_state(state)
        self._started = True
        return self.observe()

    def _on_torch_stream(self) -> contextlib.AbstractContextManager[object]:
        if self.device.type == "cpu":
            return contextlib.nullcontext()
        return wp.ScopedStream(wp.stream_from_torch(self.device))
