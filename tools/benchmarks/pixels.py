"""Images of 224 x 224 per second, drawn alone and by the whole `ocb-gen` command; then samples per second, loaded."""

import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil
from common import rate
from torch.utils.data import DataLoader

from benchmarks import FAMILIES, Config, Row, ocb_gen
from ocbench_data import BatchedEnv, ChunkDataset, get_task, load_dataset
from ocbench_data.store.schema import CAMERAS

STEPS = 6000
"""About so many steps of each task are generated."""


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield the speeds of drawing, of depth, of `ocb-gen` and of batches, then a DataLoader's memory."""
    for task in FAMILIES:
        env, peer = BatchedEnv(f"visual-{task}", 4), ("reference", config.ask("draw", task=task))
        env.reset(0)
        colour = rate(env.render, len(CAMERAS) * env.num_envs, 2)
        yield Row(f"drawing, {task}", colour, *peer)
        depth = rate(functools.partial(env.sense, ["depth", "segmentation"]), len(CAMERAS) * env.num_envs, 2)
        yield Row(f"depth and segmentation, {task}", depth, "colour", colour)
        cost = ocb_gen(scratch / task, f"visual-{task}", max(1, STEPS // get_task(task).usual_length))
        frames = (np.ceil(load_dataset(scratch / task).lengths / env.task.chunk_length) + 1).sum()  # with the final one
        yield Row(f"`ocb-gen`, visual-{task}", len(CAMERAS) * frames / cost.wall, *peer)

    chunks = ChunkDataset(load_dataset(scratch / FAMILIES[0]))
    yield Row("`batches(64)`", rate(chunks.batches(64).__next__, 64))
    workers, memory = DataLoader(chunks, 16, shuffle=True, num_workers=2, persistent_workers=True), []
    for _ in range(30):
        for _ in workers:
            pass
        memory.append(sum(p.memory_full_info().uss for p in (psutil.Process(), *psutil.Process().children())) / 1e6)
    yield Row("MB with two workers, after epoch 30", memory[-1], "after epoch 3", memory[2])
