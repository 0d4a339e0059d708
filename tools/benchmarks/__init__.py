"""The groups of `bench.py`. Each module has `run(config, scratch)`, which yields rows.

A group is held to one core unless it sets `ALL_CORES`.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from common import Cost, ask_reference, run_command
from tyro.conf import Positional

Group = Literal[
    "generation",
    "physics",
    "host",
    "warp",
    "envs",
    "pixels",
    "loader",
    "store",
    "writer",
    "lerobot",
    "training",
    "commands",
]
GROUPS = get_args(Group)
FAMILIES = ("block-single-task1", "chamber-hard-task2", "switch-5x5-task2", "hanoi-triple-task2", "bowling-task1")


@dataclass(frozen=True)
class Config:
    """Print Markdown tables. All the groups take about 40 minutes."""

    groups: Positional[tuple[Group, ...]] = GROUPS
    """Which groups of benchmarks to run."""
    reference: Path | None = None
    """The Python of an environment that has the authors' `ocbench`, with OSMesa for the images."""
    lerobot: Path | None = None
    """The Python of an environment that has LeRobot."""
    baseline: Path | None = None
    """Another checkout of this project. Each group runs there first, and its rows become the peers of ours."""
    tasks: tuple[str, ...] = ("*",)
    """For generation: patterns of task names, such as 'block-*'."""
    seconds: float = 8000
    """For generation: simulated seconds for each task."""
    steps: tuple[int, ...] = (5_000_000, 50_000_000)
    """For store: the sizes of the datasets."""

    def ask(self, function: str, **arguments: Any) -> float:
        """Return a rate that `reference_side.py` measures in the authors' package, or 0 without `--reference`."""
        return ask_reference(self.reference, function, **{"seconds": 2, **arguments}) if self.reference else 0


class Row(NamedTuple):
    """One measurement, in the unit that its group's docstring gives."""

    what: str
    ours: float
    peer: str = ""
    """What ours is compared with, if anything."""
    theirs: float = 0
    """The peer's figure."""


def ocb_gen(folder: Path, task: str, episodes: int, *flags: object) -> Cost:
    """Run `ocb-gen` with no validation episodes, and return what it took."""
    return run_command("ocb-gen", "--task", task, "--out", folder, "--episodes", episodes, "--val-episodes", 0, *flags)


def endless(loader: Iterable[Any]) -> Callable[[], Any]:
    """Return a function that gives a loader's next batch, and starts the loader again whenever it ends."""
    return itertools.chain.from_iterable(itertools.repeat(loader)).__next__
