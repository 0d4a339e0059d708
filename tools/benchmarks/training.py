"""Samples per second at the paper's preset, lite on a CPU and full on a GPU, beside PyTorch with a stock DataLoader."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import torch
from common import rate
from torch.utils.data import DataLoader

from benchmarks import Config, Row, endless, ocb_gen
from ocbench_data import ChunkDataset, get_task, load_dataset
from ocbench_policies.algorithms.cloning import BehaviorCloning
from ocbench_policies.algorithms.optimization import OptimizerSettings, supports_bf16
from ocbench_policies.heads import head_names
from ocbench_policies.models.policy import Architecture, Policy
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.ranks import rank_device

STEPS_PER_WAIT, SECONDS = 5, 6


def compare(head: str, chunks: ChunkDataset, device: torch.device) -> Iterator[Row]:
    task = get_task(chunks.demos.task.name)
    preset = TrainConfig(preset="paper", policy=head).with_preset(task, on_gpu=False)
    size, batches = preset.batch_size, chunks.batches(preset.batch_size, device)
    architecture = Architecture(
        task=task.name, head=head, width=preset.width, depth=8, chunk_length=task.chunk_length, state_size=28
    )
    learner = BehaviorCloning(Policy(architecture))
    learner.prepare(OptimizerSettings(device=device, learning_rate=1e-4, compile=True, bf16=supports_bf16(device)))
    plain, pull = Policy(architecture).to(device), endless(DataLoader(chunks, size, shuffle=True, drop_last=True))
    optimizer = torch.optim.Adam(plain.parameters(), 1e-4)

    def ours() -> float:
        for batch in itertools.islice(batches, STEPS_PER_WAIT):
            loss = learner.update(batch)
        return float(loss)

    def eager() -> None:
        batch = pull()
        optimizer.zero_grad()
        plain(batch["observation.state"].to(device), batch["action"].to(device)).backward()
        optimizer.step()

    speed = rate(ours, STEPS_PER_WAIT * size, SECONDS)
    yield Row(f"{head} [{preset.width}] x 8, batches of {size}", speed, "eager float32", rate(eager, size, SECONDS))
    if head == "flow":
        yield Row("loading alone", rate(batches.__next__, size, 1), "training flow", speed)


def run(config: Config, scratch: Path) -> Iterator[Row]:
    device = rank_device()
    torch.set_num_threads(1)
    task = "block-single-task1" if device.type == "cuda" else "block-lite-single-task1"
    ocb_gen(scratch, task, 100)
    chunks = ChunkDataset(load_dataset(scratch))
    for head in head_names():
        yield from compare(head, chunks, device)
