"""The interface that the two physics engines share, and the program that runs kernels around them."""

import contextlib
import functools
import gc
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import warp as wp

from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import usable_memory
from ocbench_data.sim.devices import gpu_problem, start_warp, usable_gpus


class Physics(Protocol):
    """Advances the worlds of a `State` that are marked `moving` by one control step."""

    capturable: bool
    """Whether `step` only launches kernels, so that it can be part of a graph."""

    def step(self) -> None: ...

    def save(self) -> np.ndarray:
        """Return what the engine remembers beyond the `State`, with a row per world."""

    def can_restore(self, memory: np.ndarray) -> bool:
        """Return whether `save` could have returned this."""

    def restore(self, memory: np.ndarray) -> None: ...


def choose_backend(backend: str, device: str | None = None) -> tuple[str, str]:
    """Settle `auto`, and return the back end with the Warp device that it runs on.

    Without a `device` that is the first usable GPU, or else the CPU. If a GPU is present but unusable, a warning says
    why.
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
    """Say, once, why the work falls to the CPU."""
    logging.getLogger(__name__).warning("Simulating on the CPU, because %s.", problem)


def require_room(worlds: int, bytes_each: int, device: str) -> None:
    """Refuse a number of worlds that cannot fit in the memory of a device."""
    room = usable_memory() if device == "cpu" else wp.get_device(device).total_memory
    if 0 < room < worlds * bytes_each:  # Warp reports 0 if it cannot tell
        raise UsageError(
            f"{worlds:,} worlds need about {worlds * bytes_each / 1e9:.1f} GB, and {device} has {room / 1e9:.1f} GB: "
            f"ask for fewer than {room // bytes_each:,} worlds or environments"
        )


class Stage(NamedTuple):
    """A part of a `Program`."""

    run: Callable[[], None]
    capturable: bool = True


@functools.cache
def _capture_stream(device: str) -> wp.Stream | None:
    """Return a stream that serves only for captures. The current one may be CUDA's default, which cannot capture."""
    return None if device == "cpu" else wp.Stream(device)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Collecting an old texture or graph, of Warp's or of torch's, makes CUDA calls that would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Program:
    """Stages that run in order. Each run of capturable stages is replayed as one graph, on Warp's current stream."""

    def __init__(self, stages: Sequence[Stage], device: str) -> None:
        self.calls: list[Callable[[], None]] = []
        for capturable, run in itertools.groupby(stages, key=lambda stage: stage.capturable):
            if not capturable:
                self.calls += [stage.run for stage in run]
                continue
            with (
                _no_garbage_collection(),
                wp.ScopedDevice(device),
                wp.ScopedStream(_capture_stream(device), sync_enter=False),
                wp.ScopedCapture(force_module_load=False) as capture,
            ):
                for stage in run:
                    stage.run()
            self.calls.append(functools.partial(wp.capture_launch, capture.graph))

    def __call__(self) -> None:
        for call in self.calls:
            call()
