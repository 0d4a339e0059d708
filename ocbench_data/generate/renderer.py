"""Drawing many stored states in worker processes, and compressing the pictures while the workers go on."""

import contextlib
import functools
import itertools
import queue
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import TypeVar

import numpy as np

from ocbench_data.generate.config import DEFAULT_RESOLUTION
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.runtime.prefetch import prefetched
from ocbench_data.runtime.workers import start_workers
from ocbench_data.store import arrays
from ocbench_data.tasks.registry import Task

CPU_FRAMES, GPU_FRAMES = 8, 256
"""How many states a worker is asked to draw at once. It is fewer above the default resolution."""
ZSTD_LEVELS = (3, 2, 2)
"""The compression of each camera. Level 2 is 2.5 times as fast as 3 and 11% larger. This mix keeps up with a GPU, and
is 7% larger."""
MAX_ENCODERS = 12
"""The most threads that compress what a GPU draws."""

States = dict[str, np.ndarray]
"""The stored arrays that a picture depends on, by key, each with a row per state."""
Sense = Callable[[States, Sequence[str]], dict[str, np.ndarray]]
"""A worker's `Cameras.sense`."""
Result = TypeVar("Result")


class Renderer:
    """A pool of workers that draw the states of one task.

    Args:
        stack: The workers end when this closes.
        task: The task. Workers get the object, since they do not know the id of one that a script has registered.
        resolution: The height and width of a picture [pixels].
        device: The Warp device that the workers draw on.
        workers: Their number. A single one runs in this process.
    """

    def __init__(self, stack: contextlib.ExitStack, task: Task, resolution: int, device: str, workers: int) -> None:
        pixels_per_call = (CPU_FRAMES if device == "cpu" else GPU_FRAMES) * DEFAULT_RESOLUTION**2
        self._states_per_call = max(1, pixels_per_call // max(DEFAULT_RESOLUTION, resolution) ** 2)
        self._threads = workers + (1 if device == "cpu" else min(usable_cores(), MAX_ENCODERS))
        self._idle_workers: queue.SimpleQueue[Sense] = queue.SimpleQueue()
        build = functools.partial(_build_worker, task, self._states_per_call, resolution, device)
        for worker in start_workers(stack, build, workers):
            self._idle_workers.put(worker)

    def readings(self, states: States, sensor: str) -> Iterator[np.ndarray]:
        """Yield what a sensor gives for some states, in order, as (a few states, cameras, ...) arrays."""
        return self._map(functools.partial(self._sense, sensor=sensor), states)

    def encoded_frames(self, states: States, sensor: str) -> Iterator[list[bytes]]:
        """Yield, for each of some states in order, the stored form of a sensor's picture from each camera."""

        def draw_and_encode(some_states: States) -> list[list[bytes]]:
            return [list(map(arrays.encode_image, views, ZSTD_LEVELS)) for views in self._sense(some_states, sensor)]

        with contextlib.closing(self._map(draw_and_encode, states)) as batches:
            yield from itertools.chain.from_iterable(batches)

    def _map(self, work: Callable[[States], Result], states: States) -> Generator[Result, None, None]:
        """Cut the states into batches, and yield the result of `work` on each, computed ahead in threads."""
        size = self._states_per_call
        firsts = range(0, len(states["qpos"]), size)
        batches = ({key: rows[first : first + size] for key, rows in states.items()} for first in firsts)
        return prefetched(work, batches, self._threads)

    def _sense(self, states: States, sensor: str) -> np.ndarray:
        worker = self._idle_workers.get()
        try:
            return worker(states, [sensor])[sensor]
        finally:
            self._idle_workers.put(worker)


def _build_worker(task: Task, states_per_call: int, resolution: int, device: str) -> Sense:
    from ocbench_data.view.cameras import Cameras  # MuJoCo Warp is slow to import, and only the workers need it

    return Cameras(task, states_per_call, resolution, device).sense
