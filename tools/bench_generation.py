"""Generation speed: stored steps per CPU-second of the whole `ocb-gen` command, over the authors' loop."""

import json
import statistics
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from common import Cost, ask_reference, matching_tasks, print_header, print_row, run_command
from tyro.conf import Positional

from ocbench_data import get_task
from ocbench_data.cli.command import command


@dataclass(frozen=True)
class Config:
    """Time `ocb-gen` with warm kernels, and the reference just before and just after it."""

    tasks: Positional[tuple[str, ...]] = ("*",)
    """Patterns of task names, such as 'block-*'."""
    reference: Path | None = None
    """The Python of an environment that has the authors' `ocbench`. Without it, only our figures are printed."""
    seconds: float = 8000
    """Simulated seconds to generate for each task."""
    backend: Literal["mujoco", "warp"] = "mujoco"
    workers: tuple[int, ...] = (1,)
    """Give several to see how wall time scales."""


def generate(config: Config, task: str, episodes: int, workers: int) -> tuple[int, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--episodes", episodes, "--val-episodes", 0, "--backend", config.backend, "--workers", workers]
        cost = run_command("ocb-gen", "--task", task, "--out", folder, *flags)
        return json.loads(run_command("ocb-info", folder, "--json").output)["splits"]["train"]["steps"], cost


def reference_rate(config: Config, task: str) -> float:
    return ask_reference(config.reference, "generate", task=task, seconds=1.0) if config.reference else 0.0


@command(Config)
def main(config: Config) -> None:
    print_header("Task", "Workers", "Steps", "Steps/s", "Steps per CPU-second", "Reference", "Ratio")
    ratios: dict[bool, list[float]] = {False: [], True: []}
    warm = set()
    for task in map(get_task, matching_tasks(config.tasks)):
        if (kernels := task.family if config.backend == "mujoco" else task.name) not in warm:
            generate(config, task.name, 1, 1)
            warm.add(kernels)
        episodes = max(1, round(config.seconds * task.fps / task.paper.length))
        for workers in config.workers:
            before = reference_rate(config, task.name)
            steps, cost = generate(config, task.name, episodes, workers)
            after = reference_rate(config, task.name)
            row = [task.name, workers, float(steps), steps / cost.wall, steps / cost.cpu]
            if config.reference:
                ratios[task.lite].append(steps / cost.cpu / ((before + after) / 2))
                row += [(before + after) / 2, f"{ratios[task.lite][-1]:.1f}"]
            print_row(row)
    for lite, values in ratios.items():
        if values:
            mean = statistics.geometric_mean(values)
            print(f"{'lite' if lite else 'full'}: geometric mean {mean:.1f}, least {min(values):.1f}")


if __name__ == "__main__":
    main()
