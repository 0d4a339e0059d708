"""The interface that the two physics engines share, and the program that runs kernels around them."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import warp as wp

from ocbench_data.errors import UsageError


class Physics(Protocol):
    """Advances the worlds of a `State` that are marked `moving` by one control step."""

    capturable: bool
    """Whether `step` only launches kernels, so that it can be part of a graph."""

    def step(self) -> None: ...

    def save(self) -> np.ndarray:
        """What the engine remembers beyond the `State`, with a row per world."""

    def restore(self, memory: np.ndarray) -> None: ...


@functools.cache
def _start_warp() -> None:
    """Initialise Warp without the complaint that its C library prints on every machine that has no GPU."""
    stderr = os.dup(2)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            wp.init()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)


def choose_backend(backend: str, device: str | None = None) -> tuple[str, str]:
    """Settle `auto`, and return the back end with the Warp device that it runs on."""
    if backend not in ("auto", "mujoco", "warp"):
        raise UsageError(f"unknown backend {backend!r}: choose auto, mujoco or warp")
    _start_warp()
    if backend == "mujoco":
        if device not in (None, "cpu"):
            raise UsageError(f"the mujoco backend runs on the CPU, not on {device!r}: choose the warp backend")
        return backend, "cpu"
    devices = ["cpu", *(str(gpu) for gpu in wp.get_cuda_devices())]
    device = {None: devices[min(1, len(devices) - 1)], "cuda": "cuda:0"}.get(device, device)
    if device not in devices:
        raise UsageError(f"there is no device {device!r} here: choose from {', '.join(devices)}")
    return "mujoco" if backend == "auto" and device == "cpu" else "warp", device


class Stage(NamedTuple):
    """A part of a `Program`."""

    run: Callable[[], None]
    capturable: bool = True


class Program:
    """Stages that run in order. Each run of capturable stages is replayed as one graph."""

    def __init__(self, stages: Sequence[Stage], device: str) -> None:
        self.calls: list[Callable[[], None]] = []
        for capturable, run in itertools.groupby(stages, key=lambda stage: stage.capturable):
            if not capturable:
                self.calls += [stage.run for stage in run]
                continue
            with wp.ScopedDevice(device), wp.ScopedCapture(force_module_load=False) as capture:
                for stage in run:
                    stage.run()
            self.calls.append(functools.partial(wp.capture_launch, capture.graph))

    def __call__(self) -> None:
        for call in self.calls:
            call()
