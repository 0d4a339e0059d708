"""Running a fixed sequence of work many times, with its kernel launches replayed from a captured graph.

Launching a kernel from Python takes longer than most of ours run, so replaying a graph is much faster, on a CPU too.
"""

import contextlib
import functools
import gc
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import warp as wp


class Stage(NamedTuple):
    """One piece of the work of a `Program`."""

    run: Callable[[], None]
    """The function that does the work."""
    capturable: bool = True
    """Whether it only launches kernels. If so it is called just once, to capture them, and its arguments are fixed."""


class Program:
    """A callable that runs its stages in order, on Warp's current stream.

    Args:
        stages: The work. Consecutive capturable stages are captured as one graph, without being run.
        device: The Warp device that their kernels run on.
    """

    def __init__(self, stages: Sequence[Stage], device: str) -> None:
        self.calls: list[Callable[[], None]] = []
        for capturable, group in itertools.groupby(stages, key=lambda stage: stage.capturable):
            if not capturable:
                self.calls += [stage.run for stage in group]
                continue
            with (
                _no_garbage_collection(),
                wp.ScopedDevice(device),
                wp.ScopedStream(_capture_stream(device), sync_enter=False),
                wp.ScopedCapture(force_module_load=False) as capture,
            ):
                for stage in group:
                    stage.run()
            self.calls.append(functools.partial(wp.capture_launch, capture.graph))

    def __call__(self) -> None:
        for call in self.calls:
            call()


@functools.cache
def _capture_stream(device: str) -> wp.Stream | None:
    """Return a stream that serves only for captures. The current one may be CUDA's default, which cannot capture."""
    return None if device == "cpu" else wp.Stream(device)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Pause the garbage collector. Freeing an old texture or graph makes CUDA calls that would invalidate a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
