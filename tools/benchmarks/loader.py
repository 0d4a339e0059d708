"""Samples per CPU-second from the loader, in chunks of 25, from 180,000 steps of block-double-task1.

The mixture adds three smaller datasets of other families, whose observations are up to four times as wide.
"""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader

from benchmarks import Config, Row, endless, ocb_gen
from ocbench_data import ChunkDataset, MixedChunks, load_dataset

EPISODES = {"block-double-task1": 100, "chamber-hard-task1": 3, "switch-5x5-task2": 3, "hanoi-triple-task2": 2}
CHUNK_LENGTH = 25
OPTIONS: dict[str, dict[str, Any]] = {
    "subtask, is_mistake, return_to_go, qpos": {"columns": ["subtask", "is_mistake", "return_to_go", "qpos"]},
    "goal, qpos, qvel, return_to_go": {"columns": ["goal", "qpos", "qvel", "return_to_go"]},
    "goal, qpos, qvel and the four keys of `n_step`": {"columns": ["goal", "qpos", "qvel"], "n_step": 200},
    "segments balanced": {"balance": "segment"},
}
ROUNDS, SECONDS_PER_ROUND = 9, 0.04


def rates(calls: Mapping[str, Callable[[], object]], size: int) -> dict[str, float]:
    """Return the median items per CPU-second of calls that each handle `size`. They take turns, to share any noise."""
    measured: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            call()
            began, count = time.process_time(), 0
            while (seconds := time.process_time() - began) < SECONDS_PER_ROUND:
                call()
                count += size
            measured[name].append(count / seconds)
    return {name: statistics.median(values) for name, values in measured.items()}


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield the plain speed beside that of copying memory, and the speed of each feature beside the plain one."""
    for task, episodes in EPISODES.items():
        ocb_gen(scratch / task, task, episodes)
    demos = [load_dataset(scratch / task) for task in EPISODES]
    plain = [ChunkDataset(dataset, CHUNK_LENGTH, success=None) for dataset in demos]
    variants: dict[str, Any] = {
        **{name: ChunkDataset(demos[0], CHUNK_LENGTH, success=None, **options) for name, options in OPTIONS.items()},
        "four tasks mixed equally": MixedChunks(plain, [1] * len(plain)),
    }
    source, target = np.ones((2, 2**26), np.uint8)
    bytes_per_second = rates({"copy": lambda: np.copyto(target, source)}, len(source))["copy"]
    copying = bytes_per_second / sum(rows.nbytes for rows in plain[0][0].values())
    for size in (256, 1024, 8192):
        loaders = {"plain": plain[0]} | variants
        speeds = rates({name: loader.batches(size).__next__ for name, loader in loaders.items()}, size)
        yield Row(f"`batches({size})`", speeds["plain"], "copying memory", copying)
        yield from (Row(f"`batches({size})`, {name}", speeds[name], "plain", speeds["plain"]) for name in variants)
    stock = {"stock DataLoader": plain[0], "stock DataLoader over `a + b`": plain[0] + plain[1]}
    calls = {name: endless(DataLoader(data, 256, shuffle=True, drop_last=True)) for name, data in stock.items()}
    yield from (Row(name, speed) for name, speed in rates(calls, 256).items())
