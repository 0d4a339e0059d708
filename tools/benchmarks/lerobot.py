"""Items per CPU-second on block-single-task1: whole conversion commands, and both loaders on the same episodes.

The larger inputs repeat the smaller ones' episodes. Images are 224 pixels wide, from three cameras, and LeRobot reads
them from our H.264 export. A sample has a chunk of 25 actions. Neither loader has worker processes.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

from check_lerobot import ask_lerobot
from common import run_command
from torch.utils.data import DataLoader

from benchmarks import Config, Row, endless, ocb_gen
from ocbench_data import ChunkDataset, DatasetWriter, load_dataset

CHUNK_LENGTH = 25
SECONDS = 3.0


def cpu_rate(work: Callable[[], object], size: int) -> float:
    """Return the items per CPU-second, of all threads, that `work` handles if each call handles `size` items."""
    work()
    began, calls = time.process_time(), 0
    while time.process_time() - began < SECONDS:
        work()
        calls += 1
    return calls * size / (time.process_time() - began)


def repeat(dataset: Path, times: int, out: Path) -> None:
    """Write a dataset that holds another's episodes several times over."""
    demos = load_dataset(dataset)
    episodes = [(demos[index], demos.labels(index)) for index in range(len(demos))]
    with DatasetWriter(out, demos.task, features=demos.features) as writer:
        for episode, labels in episodes * times:
            writer.add_episode(episode, **labels)


def conversions(dataset: Path, kind: str, *flags: object) -> Iterator[Row]:
    """Export a dataset to `DATASET-KIND-lerobot`, import that to `DATASET-KIND`, and yield the steps per CPU-second."""
    exported, imported = f"{dataset}-{kind}-lerobot", f"{dataset}-{kind}"
    export = run_command("ocb-export", dataset, "--lerobot", exported, "--outcomes", "all", "--workers", 1, *flags)
    import_ = run_command("ocb-import", exported, "--out", imported)
    steps = int(load_dataset(imported).lengths.sum())
    yield Row(f"export, {steps:,} steps of {kind}", steps / export.cpu)
    yield Row(f"import, {steps:,} steps of {kind}", steps / import_.cpu)


def loaders(config: Config, imported: Path, kind: str, batch_size: int) -> Iterator[Row]:
    """Yield the samples per CPU-second of our loader on an imported dataset, beside LeRobot's on its source."""
    peer, theirs = "", 0.0
    if config.lerobot:
        request = {"root": f"{imported}-lerobot", "chunk_length": CHUNK_LENGTH, "batch_size": batch_size}
        answer = ask_lerobot(config.lerobot, "loader_rate", seconds=SECONDS, **request)
        peer, theirs = "LeRobot" + (f" with {answer['decoder']}" if kind == "images" else ""), answer["rate"]
    chunks = ChunkDataset(load_dataset(imported), CHUNK_LENGTH)
    stock = endless(DataLoader(chunks, batch_size, shuffle=True, drop_last=True))
    yield Row(
        f"{kind}, `batches({batch_size})`", cpu_rate(chunks.batches(batch_size).__next__, batch_size), peer, theirs
    )
    yield Row(f"{kind}, stock DataLoader", cpu_rate(stock, batch_size), peer, theirs)


def run(config: Config, scratch: Path) -> Iterator[Row]:
    small, large = scratch / "small", scratch / "large"
    ocb_gen(small, "block-single-task1", 20)
    repeat(small, 50, large)
    for dataset in (small, large):
        yield from conversions(dataset, "states with sentences")
    yield from conversions(large, "states", "--no-subtasks")
    yield from loaders(config, scratch / "large-states", "states", 256)

    yield from conversions(small, "drawn images", "--observations", "images", "--episodes", 1, "--no-subtasks")
    repeat(scratch / "small-drawn images", 4, scratch / "frames")
    yield from conversions(scratch / "frames", "images")
    yield from loaders(config, scratch / "frames-images", "images", 32)
