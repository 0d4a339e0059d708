"""Check that our demonstrators succeed as often, and take as long, as the benchmark's own.

Each task is compared with the paper's Table 5 and, where it has been measured, with the CPU back end of the authors'
package ("the reference"). The command exits with 1 if a task matches neither.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from common import ask_reference, matching_tasks, print_header, print_row
from tyro.conf import Positional

from ocbench_data import GenerationConfig, get_task
from ocbench_data.cli.command import command
from ocbench_data.generate.pool import EpisodeRequest, plan_pool

SUCCESS_TOLERANCE, SCORE_TOLERANCE = 7, 5
"""How far the success rate, or bowling's score, may be from its target [percentage points]."""
LENGTH_TOLERANCE = 0.10
"""How far the mean episode length may be from its target, as a fraction of the target."""
REFERENCE_FIGURES = Path(__file__).with_name("reference_figures.json")
"""What `--reference` has measured. The authors' package is too slow to run at every calibration."""


@dataclass(frozen=True)
class Config:
    """Print a Markdown table of demonstrator success and mean length: ours, the authors' package's and the paper's."""

    tasks: Positional[tuple[str, ...]] = ("*",)
    """Patterns of task names, such as 'block-*'."""
    episodes: int = 300
    """How many episodes to play for each task."""
    seed: int = 0
    """The seed from which the episodes' own seeds derive."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    """The physics back end. `auto` is `warp` with a usable GPU, and otherwise `mujoco`."""
    workers: int | None = None
    """How many processes simulate. By default there is one for each core."""
    reference: Path | None = None
    """The Python of an environment that has the authors' `ocbench`. With it, their CPU back end is measured in place
    of ours, and recorded in reference_figures.json for later calibrations."""


class Figures(NamedTuple):
    """A demonstrator's mean score [percent] and episode length [steps], each with its standard error."""

    episodes: int
    score: float
    score_error: float
    length: float
    length_error: float

    @classmethod
    def of(cls, outcomes: Sequence[tuple[float, int]]) -> "Figures":
        """Summarise the return and the length of each episode."""
        table = np.array(outcomes) * (100, 1)
        means, errors = table.mean(axis=0).round(2), (table.std(axis=0) / len(table) ** 0.5).round(2)
        return cls(len(table), means[0], errors[0], means[1], errors[1])

    def cells(self) -> tuple[str, str]:
        """Return the score and the length as cells of a table."""
        return f"{self.score:.1f} ± {self.score_error:.1f}", f"{self.length:.0f} ± {self.length_error:.0f}"


def recorded_figures() -> dict[str, Figures]:
    """Return the reference's figures for each task on which it has been measured."""
    return {name: Figures(**figures) for name, figures in json.loads(REFERENCE_FIGURES.read_text()).items()}


def record_reference(name: str, python: Path, config: Config) -> None:
    """Measure the reference's demonstrator on a task, print its figures and add them to the recorded ones."""
    seeds = [config.seed * config.episodes + index for index in range(config.episodes)]
    theirs = Figures.of(ask_reference(python, "outcomes", task=name, seeds=seeds))
    records = {task: figures._asdict() for task, figures in (recorded_figures() | {name: theirs}).items()}
    REFERENCE_FIGURES.write_text(json.dumps(records, indent=2, sort_keys=True) + "\n")
    print_row([name, *theirs.cells()])


def calibrate(name: str, config: Config) -> bool:
    """Print a task's row, and return whether it is within the tolerance of the paper or of the authors' package."""
    generation = GenerationConfig(task=name, seed=config.seed, backend=config.backend, workers=config.workers)
    requests = (EpisodeRequest("train", index) for index in range(config.episodes))
    played = [(e.reward.sum(), len(e), e.redraws) for _, e in plan_pool(generation, config.episodes).run(requests)]
    ours, task, theirs = Figures.of([row[:2] for row in played]), get_task(name), recorded_figures().get(name)
    points = SCORE_TOLERANCE if task.scored_by_return else SUCCESS_TOLERANCE
    candidates = {"paper": task.paper, "reference": theirs}
    targets = {key: (t.score, t.length) for key, t in candidates.items() if t and t.score is not None and t.length}
    matches = [
        key
        for key, (score, length) in targets.items()
        if abs(ours.score - score) <= points and abs(ours.length / length - 1) <= LENGTH_TOLERANCE
    ]
    columns = zip(ours.cells(), theirs.cells() if theirs else ("", ""), task.paper[1:], strict=True)
    verdict = ", ".join(matches) or ("**neither**" if targets else "no target")
    print_row([name, *(cell for column in columns for cell in column), sum(row[2] for row in played), verdict])
    return bool(matches) or not targets


@command(Config)
def main(config: Config) -> None:
    names = matching_tasks(config.tasks)
    if config.reference:
        print_header("Task", "Success", "Length")
        for name in names:
            record_reference(name, config.reference, config)
        return
    print_header("Task", "Success", "Reference", "Paper", "Length", "Reference", "Paper", "Redrawn", "Matches")
    results = [calibrate(name, config) for name in names]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
