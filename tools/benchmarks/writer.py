"""`DatasetWriter`, `ocb-merge` and `add_column`, in steps per CPU-second, with checks, statistics and card included.

The input repeats 16 real episodes, as `demos[i]` and `demos.labels(i)` give them, with a per-step and a per-episode
column added. Each job has a process of its own, and is timed after its imports.
"""

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import Config, Row
from benchmarks.store import in_new_process, peak_megabytes

STEPS = {"block-double-task1": (1_000_000, 10_000_000), "block-lite-single-task1": (300_000,)}
"""The sizes to write for each task. The second task's episodes are short, which shows the cost of each episode."""
SOURCE_EPISODES = 16


def write(root: Path, task: str, source: Path, steps: int, first: int = 0) -> tuple[float, float]:
    """Write about `steps` steps, starting from episode `first` of `source`. Returns the rate and the peak memory."""
    from ocbench_data import DatasetWriter, load_dataset
    from ocbench_data.generate.recipe import simulated_columns
    from ocbench_data.tasks.registry import get_task

    demos = load_dataset(source)
    episodes = [{**demos[i], **demos.labels(i), "quality": 0.5} for i in range(len(demos))]
    for episode in episodes:
        episode["weight"] = episode["action"].norm(dim=1)
    _ = simulated_columns(get_task(task)), demos.episodes  # these import the simulator and pandas
    began, written, index = time.process_time(), 0, first
    with DatasetWriter(root, task) as writer:
        while written < steps:
            writer.add_episode(episode := episodes[index % len(episodes)])
            written, index = written + len(episode["action"]), index + 1
    return written / (time.process_time() - began), peak_megabytes()


def merge(root: Path, sources: list[Path]) -> tuple[float, float]:
    """Merge datasets, and return the rate and the peak memory."""
    from ocbench_data import load_dataset, merge_datasets

    demos = load_dataset(sources[0])
    _ = demos.episodes, demos.episode(0)  # these import pandas and zarr
    began = time.process_time()
    merge_datasets(sources, root)
    return load_dataset(root).lengths.sum() / (time.process_time() - began), peak_megabytes()


def add_column(root: Path) -> tuple[float, float]:
    """Add a per-step column that is computed from each episode, and return the rate and the peak memory."""
    from ocbench_data import load_dataset

    demos = load_dataset(root)
    _ = demos.episodes, demos[0]  # these import pandas, zarr and torch
    began = time.process_time()
    demos.add_column("speed", lambda episode: episode["qvel"].norm(dim=1))
    return demos.lengths.sum() / (time.process_time() - began), peak_megabytes()


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield the rate and the peak memory of each job, at each size."""
    from ocbench_data import GenerationConfig, generate_dataset

    for task, sizes in STEPS.items():
        source, work = scratch / task, scratch / "work"
        generate_dataset(GenerationConfig(task=task, episodes=SOURCE_EPISODES, val_episodes=0, out=source, workers=1))
        for steps in sizes:
            figures = {
                "write": in_new_process(write, work / "a", task, source, steps),
                "merge": in_new_process(merge, work / "merged", [work / "a", _small_twin(work, task, source)]),
                "add a column to": in_new_process(add_column, work / "a"),
            }
            for job, (rate, megabytes) in figures.items():
                yield Row(f"{job} {steps:,} steps of {task}", rate)
                yield Row(f"{job} {steps:,} steps of {task}: peak MB", megabytes)
            shutil.rmtree(work)


def _small_twin(work: Path, task: str, source: Path) -> Path:
    """Write a dataset of one episode with the same columns, to be merged with the large one."""
    write(work / "b", task, source, steps=1, first=1)
    return work / "b"
