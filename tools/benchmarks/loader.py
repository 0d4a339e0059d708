"""Chunks of 25 per second, from 180,000 steps of block-double-task1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import rate
from torch.utils.data import DataLoader

from benchmarks import Config, Row, endless, ocb_gen
from ocbench_data import ChunkDataset, load_dataset


def run(config: Config, scratch: Path) -> Iterator[Row]:
    ocb_gen(scratch, "block-double-task1", 100)
    chunks = ChunkDataset(load_dataset(scratch))
    source, target = np.ones((2, 2**26), np.uint8)
    limit = rate(lambda: np.copyto(target, source), len(source), 1) / sum(rows.nbytes for rows in chunks[0].values())
    for size in (256, 1024, 8192):
        yield Row(f"`batches({size})`", rate(chunks.batches(size).__next__, size, 2), "copying memory", limit)
    yield Row("stock DataLoader", rate(endless(DataLoader(chunks, 256, shuffle=True, drop_last=True)), 256))
