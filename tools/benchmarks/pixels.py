"""Images of 224 x 224 per second, drawn alone and by the whole `ocb-gen` command; then samples of three, loaded."""

from collections.abc import Iterator
from pathlib import Path

import psutil
from common import rate
from torch.utils.data import DataLoader

from benchmarks import FAMILIES, Config, Row, ocb_gen
from ocbench_data import BatchedEnv, ChunkDataset, get_task, load_dataset

STEPS = 6000


def run(config: Config, scratch: Path) -> Iterator[Row]:
    for task in FAMILIES:
        env, peer = BatchedEnv(f"visual-{task}", 4), ("reference", config.ask("draw", task=task))
        env.reset(0)
        yield Row(f"drawing, {task}", rate(env.render, 12, 2), *peer)
        cost = ocb_gen(scratch / task, f"visual-{task}", max(1, STEPS // get_task(task).usual_length))
        frames = (-(-load_dataset(scratch / task).lengths // 25) + 1).sum()
        yield Row(f"`ocb-gen`, visual-{task}", 3 * frames / cost.wall, *peer)

    chunks = ChunkDataset(load_dataset(scratch / FAMILIES[0]))
    yield Row("`batches(64)`", rate(chunks.batches(64).__next__, 64))
    workers, memory = DataLoader(chunks, 16, shuffle=True, num_workers=2, persistent_workers=True), []
    for _ in range(30):
        for _ in workers:
            pass
        memory.append(sum(p.memory_full_info().uss for p in (psutil.Process(), *psutil.Process().children())) / 1e6)
    yield Row("MB with two workers, after epoch 30", memory[-1], "after epoch 3", memory[2])
