"""Stored steps per CPU-second of the whole `ocb-gen` command. The reference is timed just before and just after."""

import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

from common import Cost, matching_tasks

from benchmarks import FAMILIES, Config, Row, ocb_gen
from ocbench_data import get_task
from ocbench_data.store.manifest import Manifest

ALL_CORES = True


def generate(folder: Path, task: str, episodes: int, *flags: object) -> tuple[int, Cost]:
    """Run `ocb-gen`, and return how many steps it stored and what that cost. The dataset is deleted."""
    cost = ocb_gen(folder, task, episodes, *flags)
    steps = sum(part.steps for part in Manifest.load(folder).parts)
    shutil.rmtree(folder)
    return steps, cost


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield a row per task, the means of the full and the lite tasks, and the gain from a second worker."""
    folder, engine = scratch / "data", ("--backend", "mujoco")
    for name in FAMILIES:
        generate(folder, name, 1, *engine)  # compile the kernels
    rows: dict[str, list[Row]] = {"full": [], "lite": []}
    for task in map(get_task, matching_tasks(config.tasks)):
        episodes = max(1, round(config.seconds * task.fps / task.usual_length))
        before = config.ask("generate", task=task.name, seconds=1)
        steps, cost = generate(folder, task.name, episodes, *engine, "--workers", 1)
        after = config.ask("generate", task=task.name, seconds=1)
        rows["lite" if task.lite else "full"].append(
            row := Row(task.name, steps / cost.cpu, "reference", (before + after) / 2)
        )
        yield row
    for kind, some in rows.items():
        if some:
            ours = statistics.geometric_mean(row.ours for row in some)
            theirs = statistics.geometric_mean(row.theirs for row in some) if config.reference else 0
            yield Row(f"geometric mean of {len(some)} {kind} tasks", ours, "reference", theirs)

    runs = [generate(folder, FAMILIES[0], round(config.seconds / 4), *engine, "--workers", count) for count in (2, 1)]
    two, one = (steps / cost.wall for steps, cost in runs)
    yield Row(f"two workers on {FAMILIES[0]}, per second of wall time", two, "one worker", one)
