"""How a generation job is cut into parts, and what it will cost in disk space and time."""

import itertools

from ocbench_data.generate.config import GenerationConfig
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import CAMERAS
from ocbench_data.tasks.registry import Task, get_task

SHORTEST_PART, LONGEST_PART = 3000, 50_000
"""The limits on a part's length, in simulated seconds. A part has about 30 files however small it is, and a kill loses
the part that is being made."""
USUAL_PARTS = 8
"""A split is cut into this many parts if those limits allow, so that its first episodes can be used early."""

FULL_STEP_BYTES, LITE_STEP_BYTES = 175, 205
"""The disk space of a step without images. It varies little between tasks, since objects at rest compress well."""
CORE_SPEED, CORE_IMAGES = 350, 200
"""Simulated seconds, and images of 224 x 224, that one core makes in a second."""
GPU_SPEED, GPU_IMAGES = 200_000 / 50, 2000
"""The same for a GPU. The speed is the paper's 200,000 steps at 50 Hz, and neither figure is measured here."""


def part_ends(task: Task, episodes: range, ranks: int) -> list[int]:
    """Cut a range of episodes into parts, and return where each ends.

    The parts differ by at most one episode and their number is a multiple of `ranks`, so that ranks which take them
    in turn get equal shares.
    """
    shortest, longest = (max(1, seconds * task.fps // task.usual_length) for seconds in (SHORTEST_PART, LONGEST_PART))
    size = min(longest, max(shortest, -(-len(episodes) // USUAL_PARTS)))
    count = min(len(episodes), -(-len(episodes) // (size * ranks)) * ranks)
    size, larger = divmod(len(episodes), count)
    return list(itertools.accumulate((size + (part < larger) for part in range(count)), initial=episodes.start))[1:]


def _missing_steps(config: GenerationConfig, stored: Manifest) -> tuple[int, int]:
    """Return about how many steps are still to be simulated, and how many are still to be drawn."""
    task, undrawn = get_task(config.task), 0
    for split, wanted in config.wanted.items() if task.visual else ():
        undrawn += max(0, wanted - sum(part.episodes for part in stored.parts_of(split) if part.has_group("images")))
    return stored.missing(config.wanted) * task.usual_length, undrawn * task.usual_length


def estimated_bytes(config: GenerationConfig, stored: Manifest) -> float:
    """Return about how much disk space it takes to add to `stored` what a config asks for."""
    task, (simulated, drawn) = get_task(config.task), _missing_steps(config, stored)
    state_bytes = LITE_STEP_BYTES if task.lite else FULL_STEP_BYTES
    return simulated * state_bytes + drawn * config.images.bytes_per_step(task.chunk_length)


def estimated_seconds(config: GenerationConfig, stored: Manifest, workers: int, on_gpu: bool) -> float:
    """Return about how long the `workers` of all ranks take to add to `stored` what a config asks for."""
    task, (simulated, drawn) = get_task(config.task), _missing_steps(config, stored)
    speed, image_rate = (GPU_SPEED, GPU_IMAGES) if on_gpu else (CORE_SPEED, CORE_IMAGES)
    return (simulated / task.fps / speed + len(CAMERAS) * drawn / task.chunk_length / image_rate) / workers
