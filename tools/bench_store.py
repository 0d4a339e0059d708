"""How the time and memory of opening, statistics, export and serving grow with a dataset."""

import itertools
import json
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from common import print_header, print_row, rate

from ocbench_data.cli.command import command

JOBS = ("open", "statistics", "export", "serve", "serve under a cap")


@dataclass(frozen=True)
class Config:
    """Build datasets by repeating real block-single-task1 episodes, and time each job in a process of its own."""

    steps: tuple[int, ...] = (5_000_000, 50_000_000)
    cap: int = 2**30
    """Bytes that the capped process may allocate beyond what it holds after its imports."""
    job: tuple[str, Path] | None = None
    """Run just this job on this dataset, and print its figures."""


def build(root: Path, steps: int) -> None:
    from ocbench_data import GenerationConfig
    from ocbench_data.generate.job import plan_team, step_bytes
    from ocbench_data.generate.recipe import blank_manifest
    from ocbench_data.generate.stream import Ticket
    from ocbench_data.store.parts import LARGEST_PART
    from ocbench_data.store.writer import Writer

    team = plan_team(GenerationConfig(task="block-single-task1", workers=1), 64)
    episodes = [episode for _, episode in team.run(Ticket("train", index) for index in range(64))]
    writer = Writer(root, blank_manifest(team.task, team.knobs, 0, team.backend))
    part = list(
        itertools.islice(
            itertools.cycle(episodes), LARGEST_PART // (team.task.step_limit * step_bytes(writer.manifest))
        )
    )
    while sum(written.steps for written in writer.manifest.parts) < steps:
        first = writer.manifest.episodes("train")
        writer.stage("train", first, part)
        writer.commit({"train": first + len(part), "val": 0})


def run_job(job: str, root: Path, cap: int) -> dict[str, float]:
    """Seconds after the imports (for serving, to the first batch), peak resident memory, and samples per second."""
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
                resource.RLIMIT_DATA, (psutil.Process().memory_info().data + cap, resource.RLIM_INFINITY)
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
        figures["rate"] = rate(lambda: next(batches), 1024, seconds=8)
    return figures | {"peak": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}


@command(Config)
def main(config: Config) -> None:
    if config.job:
        print(json.dumps(run_job(*config.job, config.cap)))
        return
    print_header("Steps", "Job", "Seconds", "Peak MB", "Samples/s")
    for steps in config.steps:
        with tempfile.TemporaryDirectory() as root:
            subprocess.run(
                [
                    sys.executable,
                    "-c",
                    f"import pathlib, bench_store; bench_store.build(pathlib.Path({root!r}), {steps})",
                ],
                cwd=Path(__file__).parent,
                check=True,
            )
            for job in JOBS:
                figures = json.loads(
                    subprocess.check_output([sys.executable, __file__, "--cap", str(config.cap), "--job", job, root])
                )
                print_row([float(steps), job, f"{figures['seconds']:.2f}", figures["peak"], figures.get("rate", "")])


if __name__ == "__main__":
    main()
