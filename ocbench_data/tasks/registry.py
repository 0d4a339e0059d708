"""Every task, with the figures that the paper gives for it. Importing this loads no simulator."""

import difflib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ocbench_data.errors import UsageError


class PaperData(NamedTuple):
    """A row of the paper's Table 5."""

    episodes: int
    score: int | None = None
    """Demonstrator success in percent; in bowling, 100 times the mean return. None if the task is not the paper's."""
    length: int | None = None
    """Mean episode length [steps]."""


@dataclass(frozen=True)
class Task:
    """One task of the benchmark."""

    family: str
    variant: str
    number: int
    size: int
    """How many blocks, disks or pins it has, or buttons along one side."""
    goal: str
    lite: bool
    step_limit: int
    paper: PaperData
    visual: bool = False

    @property
    def name(self) -> str:
        """The paper's id, without `-v0`."""
        words = ["visual" * self.visual, self.family, "lite" * self.lite, self.variant, f"task{self.number}"]
        return "-".join(filter(None, words))

    @property
    def fps(self) -> int:
        """Control steps per second."""
        return 10 if self.lite else 50

    @property
    def chunk_length(self) -> int:
        """The paper's action chunk."""
        return 3 if self.lite else 25

    @property
    def usual_length(self) -> int:
        """Of a demonstration, for estimates of time and space."""
        return self.paper.length or self.step_limit

    @property
    def scored_by_return(self) -> bool:
        """Whether the task has a score instead of success."""
        return self.family == "bowling"


PLACE, STACK = "Move each block to its own goal.", "Stack the blocks anywhere."
STOW = "Put every block in the drawer and shut it, open the window, and lock both."
UNPACK = "Stack the blocks on the table, shut the drawer and the window, and lock both."
LIGHTS = "Press buttons until all have the same colour."
TOWER = "Move the tower to an outer peg, never putting a disk on a smaller one."

# family, variant, number, size, goal, thousands of episodes; then (step limit, score, length) for full and for lite.
# A task that is not the paper's gives (step limit,) alone.
_TABLE: list[tuple[Any, ...]] = [
    ("block", "single", 1, 1, "Move the block to its goal.", 10, (1250, 88, 729), (200, 97, 77)),
    ("block", "double", 1, 2, PLACE, 30, (2500, 79, 1779), (400, 95, 194)),
    ("block", "double", 2, 2, STACK, 30, (2500, 88, 1512), (400, 98, 160)),
    ("block", "triple", 1, 3, PLACE, 100, (3750, 72, 2873), (600, 94, 316)),
    ("block", "triple", 2, 3, STACK, 100, (3750, 72, 2791), (600, 89, 321)),
    ("block", "quadruple", 1, 4, PLACE, 100, (5000, 65, 4057), (800, 93, 455)),
    ("block", "quadruple", 2, 4, STACK, 100, (5000, 60, 4033), (800, 80, 489)),
    ("block", "quadruple", 3, 4, "Build a two by two wall.", 100, (5000, 33, 4528), (800, 52, 629)),
    ("chamber", "easy", 1, 1, "Open the drawer and the window, and lock both.", 10, (4000, 96, 1969), (500, 96, 211)),
    ("chamber", "easy", 2, 1, STOW, 10, (4000, 65, 3295), (500, 82, 359)),
    ("chamber", "easy", 3, 1, UNPACK, 10, (4000, 58, 3378), (500, 72, 378)),
    ("chamber", "medium", 1, 2, STOW, 30, (5000, 58, 4289), (600, 74, 467)),
    ("chamber", "medium", 2, 2, UNPACK, 30, (5000, 44, 4468), (600, 59, 502)),
    ("chamber", "hard", 1, 3, STOW, 100, (5500, 42, 5028), (700, 65, 578)),
    ("chamber", "hard", 2, 3, UNPACK, 100, (5500, 42, 4903), (700, 60, 569)),
    ("switch", "3x3", 1, 3, LIGHTS, 10, (1500, 11, 1434), (300, 22, 268)),
    ("switch", "3x3", 2, 3, LIGHTS, 10, (1500, 21, 1353), (300, 34, 244)),
    ("switch", "4x4", 1, 4, LIGHTS, 30, (1500, 9, 1454), (300, 21, 272)),
    ("switch", "4x4", 2, 4, LIGHTS, 30, (1500, 8, 1464), (300, 18, 277)),
    ("switch", "5x5", 1, 5, LIGHTS, 100, (4000, 5, 3951), (800, 18, 748)),
    ("switch", "5x5", 2, 5, LIGHTS, 100, (4000, 4, 3957), (800, 16, 755)),
    ("hanoi", "single", 1, 1, TOWER, 10, (1000, 100, 707), (300, 100, 142)),
    ("hanoi", "single", 2, 1, TOWER, 10, (1000, 99, 712), (300, 97, 146)),
    ("hanoi", "double", 1, 2, TOWER, 30, (3000, 71, 2595), (900, 94, 507)),
    ("hanoi", "double", 2, 2, TOWER, 30, (3000, 69, 2615), (900, 89, 516)),
    ("hanoi", "triple", 1, 3, TOWER, 100, (7000, 58, 6182), (2100, 75, 1225)),
    ("hanoi", "triple", 2, 3, TOWER, 100, (7000, 53, 6189), (2100, 70, 1234)),
    ("bowling", "", 1, 10, "Push the ball to knock down the pins.", 10, (500, 30, 500), None),
]

_STATE_TASKS = [
    Task(family, variant, number, size, goal, lite, figures[0], PaperData(1000 * thousands, *figures[1:]))
    for lite in (False, True)
    for family, variant, number, size, goal, thousands, full, light in _TABLE
    if (figures := light if lite else full)
]
TASKS = {task.name: task for task in _STATE_TASKS + [replace(task, visual=True) for task in _STATE_TASKS]}


def list_tasks(*, visual: bool = False) -> list[str]:
    """The ids of the 55 state-based tasks, or of their visual variants."""
    return [f"{name}-v0" for name, task in TASKS.items() if task.visual == visual]


def get_task(task: str | Task) -> Task:
    """Look a task up by the paper's id, with or without `-v0`."""
    if isinstance(task, Task):
        return task
    name = task.removesuffix("-v0")
    if name not in TASKS:
        by_words = {_sorted_words(known): known for known in TASKS}
        nearest = by_words.get(_sorted_words(name)) or difflib.get_close_matches(name.lower(), TASKS, n=1, cutoff=0)[0]
        raise UsageError(f"unknown task {task!r}: did you mean {nearest!r}? ocbench_data.list_tasks() has them all")
    return TASKS[name]


def _sorted_words(name: str) -> str:
    return " ".join(sorted(name.lower().split("-")))
