"""The interface of a physics back end, and the choice of a back end and a device.

There are two back ends: `mujoco`, which is MuJoCo on the CPU, and `warp`, which is MuJoCo Warp on a GPU or a CPU.
"""

import functools
import logging
from typing import Protocol

import numpy as np
import warp as wp

from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import usable_memory
from ocbench_data.sim.devices import gpu_problem, usable_gpus
from ocbench_data.sim.warp_startup import start_warp


class Physics(Protocol):
    """A physics engine that is bound to a `State`, which it reads and updates in place."""

    capturable: bool
    """Whether `step` only launches kernels, so that it can be part of a captured graph."""

    def step(self) -> None:
        """Advance the worlds that `State.moving` marks by one control step, which is several physics steps."""

    def save(self) -> np.ndarray:
        """Return what the engine remembers beyond the `State`, with a row per world."""

    def can_restore(self, saved: np.ndarray) -> bool:
        """Return whether `save` could have returned this array."""

    def restore(self, saved: np.ndarray) -> None:
        """Take back what `save` returned. The caller restores the `State` first."""


def choose_backend(backend: str, device: str | None = None) -> tuple[str, str]:
    """Return the back end to use, `mujoco` or `warp`, and the name of its Warp device.

    Args:
        backend: `mujoco`, `warp` or `auto`, which is `warp` on a GPU and `mujoco` on the CPU.
        device: Such as `cpu`, `cuda` or `cuda:1`. The default is the first usable GPU, or else the CPU. If a GPU is
            then present but unusable, a warning says why.
    """
    if backend not in ("auto", "mujoco", "warp"):
        raise UsageError(f"unknown backend {backend!r}: choose auto, mujoco or warp")
    start_warp()
    if backend == "mujoco":
        if device not in (None, "cpu"):
            raise UsageError(f"the mujoco backend runs on the CPU, not on {device!r}: choose the warp backend")
        return backend, "cpu"
    gpus = usable_gpus()
    if device is None and not gpus and (problem := gpu_problem()):
        warn_of_unused_gpu(problem)
    if device in (None, "cuda"):
        device = gpus[0] if gpus else device or "cpu"
    if device != "cpu" and device not in gpus:
        advice = gpu_problem() or f"choose from {', '.join(['cpu', *gpus])}"
        raise UsageError(f"there is no usable device {device!r} here: {advice}")
    return "mujoco" if backend == "auto" and device == "cpu" else "warp", device


@functools.cache
def warn_of_unused_gpu(problem: str) -> None:
    """Log why the simulation runs on the CPU, once for each reason."""
    logging.getLogger(__name__).warning("Simulating on the CPU, because %s.", problem)


def require_room(worlds: int, bytes_per_world: int, device: str) -> None:
    """Refuse a number of worlds that cannot fit in the memory of a Warp device."""
    available = usable_memory() if device == "cpu" else wp.get_device(device).total_memory
    needed = worlds * bytes_per_world
    if 0 < available < needed:  # Warp reports 0 if it cannot tell
        raise UsageError(
            f"{worlds:,} worlds need about {needed / 1e9:.1f} GB, and {device} has {available / 1e9:.1f} GB: "
            f"ask for fewer than {available // bytes_per_world:,} worlds or environments"
        )
