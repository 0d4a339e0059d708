"""Opening, exporting and serving large datasets, made by repeating real block-single-task1 episodes.

Each job has a process of its own, so that its peak memory is its own.
"""

import itertools
import multiprocessing
import re
import resource
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from common import rate

from benchmarks import Config, Row

JOBS = ("open", "statistics", "export", "serve", "serve under a cap")
CAP = 2**30
"""Bytes that the capped process may allocate beyond what it holds after its imports."""


def build(root: Path, steps: int) -> None:
    """Write a dataset of about `steps` steps, in the parts that generation would cut it into."""
    from ocbench_data import GenerationConfig
    from ocbench_data.generate.pool import EpisodeRequest, plan_pool
    from ocbench_data.generate.recipe import blank_manifest
    from ocbench_data.generate.sizes import part_ends
    from ocbench_data.store.writer import Writer

    pool = plan_pool(GenerationConfig(task="block-single-task1", workers=1), 64)
    episodes = [episode for _, episode in pool.run(EpisodeRequest("train", index) for index in range(64))]
    count = steps * len(episodes) // sum(map(len, episodes))
    writer = Writer(root, blank_manifest(pool.task, pool.knobs, 0, pool.backend), {"train": count, "val": 0})
    for first, end in itertools.pairwise([0, *part_ends(pool.task, range(count), ranks=1)]):
        part = writer.begin("train", first)
        for index in range(first, end):
            part.add(episodes[index % len(episodes)])
        writer.stage(part)
        writer.commit()


def run_job(job: str, root: Path) -> dict[str, float]:
    """Return a job's seconds after its imports, and its peak memory.

    The seconds of serving are those up to the first batch, and its rate after that is given too.
    """
    import psutil

    from ocbench_data import load_dataset
    from ocbench_data.store.export import export

    figures = {}
    if job.startswith("serve"):
        import torch

        from ocbench_data import ChunkDataset

        torch.set_num_threads(1)
        if job == "serve under a cap":
            resource.setrlimit(
                resource.RLIMIT_DATA, (psutil.Process().memory_info().data + CAP, resource.RLIM_INFINITY)
            )
    began = time.perf_counter()
    demos = load_dataset(root)
    if job == "open":
        _ = demos.episodes
    elif job == "statistics":
        _ = demos.stats
    elif job == "export":
        export(root)
    else:
        batches = ChunkDataset(demos, 25).batches(1024)
        next(batches)
    figures["seconds"] = time.perf_counter() - began
    if job.startswith("serve"):
        figures["samples/s"] = rate(lambda: next(batches), 1024, seconds=8)
    return figures | {"peak MB": peak_megabytes()}


def peak_megabytes() -> float:
    """Return the most memory that this process has had resident. getrusage would count its parent's too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1e3


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """Call a function in a fresh interpreter, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield each job's figures at each size, beside those at the smallest size."""
    root = scratch / "data"
    smallest: dict[tuple[str, str], float] = {}
    for steps in config.steps:
        in_new_process(build, root, steps)
        for job in JOBS:
            for name, value in in_new_process(run_job, job, root).items():
                peer = (f"{config.steps[0]:,} steps", smallest[job, name]) if (job, name) in smallest else ()
                yield Row(f"{job}, {steps:,} steps: {name}", value, *peer)
                smallest.setdefault((job, name), value)
        shutil.rmtree(root)
