"""The groups of `bench.py`. Each module has `run(config, scratch)`, which yields rows.

A group is held to one core unless it sets `ALL_CORES`.
"""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args
from unittest import mock

from common import ask_reference, run_command
from tyro.conf import Positional

Group = Literal["generation", "physics", "warp", "envs", "pixels", "loader", "store", "training", "commands"]
GROUPS = get_args(Group)
FAMILIES = ("block-single-task1", "chamber-hard-task2", "switch-5x5-task2", "hanoi-triple-task2", "bowling-task1")


@dataclass(frozen=True)
class Config:
    """Print Markdown tables. All the groups take about 40 minutes."""

    groups: Positional[tuple[Group, ...]] = GROUPS
    reference: Path | None = None
    """The Python of an environment that has the authors' `ocbench`, with OSMesa for the images."""
    tasks: tuple[str, ...] = ("*",)
    """For generation: patterns of task names, such as 'block-*'."""
    seconds: float = 8000
    """For generation: simulated seconds for each task."""
    steps: tuple[int, ...] = (5_000_000, 50_000_000)
    """For store: the sizes of the datasets."""

    def ask(self, function: str, **arguments: Any) -> float:
        """A rate of the authors' package, or 0 without one."""
        return ask_reference(self.reference, function, **{"seconds": 2, **arguments}) if self.reference else 0


class Row(NamedTuple):
    what: str
    ours: float
    peer: str = ""
    theirs: float = 0


def dataset(scratch: Path, task: str, episodes: int) -> Path:
    run_command("ocb-gen", "--task", task, "--episodes", episodes, "--val-episodes", 0, "--out", scratch / task)
    return scratch / task


def endless(loader: Iterable[Any]) -> Callable[[], Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader)).__next__


@contextlib.contextmanager
def physics_clock() -> Iterator[list[float]]:
    """Gives a list of the CPU seconds of each call to MuJoCo, for simulations that are built meanwhile."""
    from ocbench_data.sim import physics_mujoco

    seconds: list[float] = []

    class TimedBatch(physics_mujoco.Batch):
        def step(self, *arguments: Any) -> None:
            began = time.thread_time()
            super().step(*arguments)
            seconds.append(time.thread_time() - began)

    with mock.patch.object(physics_mujoco, "Batch", TimedBatch):
        yield seconds
