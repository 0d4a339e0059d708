"""The catalogue of tasks, and `register_task`, which adds to it. Importing this module loads no simulator.

Tasks come in families. A family is a Python package, in this library or in a user's own, with these modules:

- `__init__` calls `register_task` once per task.
- `scene` defines `FAMILY`: the objects, the start state, the rules and the observation.
- `demonstrator` defines the scripted demonstrator.
- `appearance` (optional) says how the cameras draw the objects.
- `labels` (optional) describes the segments of a demonstration.
- `subgoals` (optional) counts how far a state is from the goal, for evaluation.

An installed package announces a family with an entry point in the group `ocbench_data.families`.
"""

import difflib
import functools
import importlib.metadata
import importlib.util
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import NamedTuple

from ocbench_data.errors import UsageError, require_integer, require_within

BUILT_IN_FAMILIES = ("block", "chamber", "switch", "hanoi", "bowling")
ENTRY_POINT_GROUP = "ocbench_data.families"
MAX_STEP_LIMIT = 10**6


class PaperResult(NamedTuple):
    """How the paper's demonstrator does on a task, from its Table 5."""

    score: int
    """Success in percent or, for a task scored by return, 100 times the mean return."""
    length: int
    """Mean episode length [steps]."""


class PaperData(NamedTuple):
    """The size of a task's dataset and, for the paper's tasks, the fields of its `PaperResult`."""

    episodes: int
    """The default number of training episodes."""
    score: int | None = None
    """See `PaperResult.score`. It is None if the task is not the paper's."""
    length: int | None = None
    """See `PaperResult.length`. It is None if the task is not the paper's."""


@dataclass(frozen=True, kw_only=True)
class Task:
    """One task id and its settings, as `get_task` returns it.

    It holds everything needed to run the task, so it can be sent to a process in which the task is not registered.
    """

    family: str
    """The family's name, such as `block`."""
    package: str
    """The import name of the family's package, such as `ocbench_data.families.block`."""
    variant: str
    """The word for the task's size in its id, such as `double`. It may be empty."""
    number: int
    """The N of `taskN`, which tells apart the tasks of one variant."""
    size: int
    """How many blocks, disks or pins there are, or buttons along one side."""
    goal: str
    """What to do, as a sentence."""
    lite: bool
    """Whether this is the task's lite form, which is controlled at 10 Hz instead of 50 Hz."""
    step_limit: int
    """The number of control steps after which an episode is truncated."""
    paper: PaperData
    """The default size of a dataset, and the paper's figures."""
    scored_by_return: bool = False
    """Whether an episode is scored by the sum of its rewards, instead of by success or failure."""
    visual: bool = False
    """Whether observations are camera images instead of state vectors."""

    @property
    def name(self) -> str:
        """The task's id without `-v0`, in the form `[visual-]FAMILY[-lite][-VARIANT]-taskN`."""
        words = ["visual" if self.visual else "", self.family, "lite" if self.lite else "", self.variant]
        return "-".join([*filter(None, words), f"task{self.number}"])

    @property
    def fps(self) -> int:
        """The number of control steps per second."""
        return 10 if self.lite else 50

    @property
    def chunk_length(self) -> int:
        """The number of actions that the paper's policies predict at once."""
        return 3 if self.lite else 25

    @property
    def usual_length(self) -> int:
        """The expected number of steps in a demonstration, for estimates of time and disk space."""
        return self.paper.length or self.step_limit


TASKS: dict[str, Task] = {}
"""Every registered task, by `Task.name`."""
_listeners: list[Callable[[Task], None]] = []


def register_task(
    *,
    family: str,
    goal: str,
    package: str | None = None,
    variant: str = "",
    number: int = 1,
    size: int = 0,
    step_limit: int | None = None,
    lite_step_limit: int | None = None,
    episodes: int = 1000,
    scored_by_return: bool = False,
    paper: PaperResult | None = None,
    lite_paper: PaperResult | None = None,
) -> list[str]:
    """Add a task to the catalogue, so that generation, the environments and training accept its ids.

    One call makes up to four ids, `[visual-]FAMILY[-lite][-VARIANT]-taskN`: a full form if `step_limit` is given, a
    lite form if `lite_step_limit` is, and a visual twin of each. Each also gets the Gymnasium id `ocbench/ID-v0`.

    Args:
        family: The family's name, in lower-case letters, digits and underscores.
        goal: What to do, as a sentence. Datasets store it as the task's language instruction.
        package: The import name of the family's package, which is `__name__` in its `__init__.py`. Leave it out to add
            a task to a family that is already registered.
        variant: A word for the id, such as `double`. By default the id has none.
        number: The N of `taskN`. The family's kernels can read it.
        size: A count that the family's kernels can read, such as the number of blocks.
        step_limit: The most control steps in an episode of the full form, at 50 Hz.
        lite_step_limit: The most control steps in an episode of the lite form, at 10 Hz.
        episodes: The default number of training episodes in a dataset.
        scored_by_return: Whether an episode is scored by the sum of its rewards, instead of by success or failure.
        paper: The paper's figures for the full form, if the task is one of the paper's.
        lite_paper: The paper's figures for the lite form.

    Returns:
        The new ids, without `-v0`.

    Raises:
        UsageError: If an argument makes no sense, or an id is taken. Nothing is registered then.
    """
    _require_id_word("family", family)
    if variant != "":
        _require_id_word("variant", variant)
    if not isinstance(goal, str) or not goal.strip():
        raise UsageError(f"goal must be a sentence that says what to do, got {goal!r}")
    if step_limit is None and lite_step_limit is None:
        raise UsageError("a task needs a step limit: give step_limit (50 Hz), lite_step_limit (10 Hz) or both")
    forms = [(False, "step_limit", step_limit, paper), (True, "lite_step_limit", lite_step_limit, lite_paper)]
    tasks = [
        Task(
            family=family,
            package=_family_package(family, package),
            variant=variant,
            number=_checked_count("number", number, 1, 1000),
            size=_checked_count("size", size, 0, 1000),
            goal=goal,
            lite=lite,
            step_limit=_checked_count(limit_name, limit, 1, MAX_STEP_LIMIT),
            paper=PaperData(_checked_count("episodes", episodes, 1, 10**8), *result or ()),
            scored_by_return=bool(scored_by_return),
        )
        for lite, limit_name, limit, result in forms
        if limit is not None
    ]
    tasks += [replace(task, visual=True) for task in tasks]
    if taken := [task.name for task in tasks if task.name in TASKS]:
        raise UsageError(f"the task {taken[0]} is already registered: choose another variant or number")
    for task in tasks:
        TASKS[task.name] = task
        for listener in _listeners:
            listener(task)
    return [task.name for task in tasks]


def list_tasks(*, visual: bool = False) -> list[str]:
    """Return the ids of the registered tasks, with `-v0`: the benchmark's 55, and any that you have added.

    Args:
        visual: Whether to list the tasks that are observed through cameras, instead of the state-based ones.
    """
    full_forms_first = sorted(TASKS.values(), key=lambda task: task.lite)
    return [f"{task.name}-v0" for task in full_forms_first if task.visual == visual]


def get_task(task: str | Task) -> Task:
    """Return the task that has an id.

    Args:
        task: An id such as `block-double-task1`, with or without `-v0`. A `Task` is returned as it is.

    Raises:
        UsageError: If no such task is registered. The message suggests the nearest id.
    """
    if isinstance(task, Task):
        return task
    name = task.removesuffix("-v0")
    if name not in TASKS:
        by_words = {_sorted_words(known): known for known in TASKS}
        nearest = by_words.get(_sorted_words(name)) or difflib.get_close_matches(name.lower(), TASKS, n=1, cutoff=0)[0]
        raise UsageError(
            f"unknown task {task!r}: did you mean {nearest!r}? ocbench_data.list_tasks() has them all. "
            "If another package defines the task, install that package"
        )
    return TASKS[name]


def family_module(task: Task, name: str) -> ModuleType:
    """Import and return the module `name` of a task's family, such as `scene`. A missing one raises `UsageError`."""
    module = optional_family_module(task, name)
    if module is None:
        raise UsageError(f"{task.name} needs the module {task.package}.{name}: docs/extending.md shows what goes in it")
    return module


def optional_family_module(task: Task, name: str) -> ModuleType | None:
    """Import and return the module `name` of a task's family, such as `appearance`, or None if the family has none."""
    path = f"{task.package}.{name}"
    return importlib.import_module(path) if importlib.util.find_spec(path) else None


def for_every_task(listener: Callable[[Task], None]) -> None:
    """Call `listener` with each task that is registered now, and with each that is registered later."""
    for task in TASKS.values():
        listener(task)
    _listeners.append(listener)


@functools.cache
def load_families() -> None:
    """Register the benchmark's tasks, then those of installed packages. `import ocbench_data` calls this.

    An installed family that fails to import is skipped with a warning, so that the other tasks stay usable.
    """
    for family in BUILT_IN_FAMILIES:
        importlib.import_module(f"ocbench_data.families.{family}")
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
        except Exception as error:
            message = f"skipping the task family {entry_point.value}, which fails with {error!r}: fix or uninstall it"
            warnings.warn(message, stacklevel=2)


def _family_package(family: str, package: str | None) -> str:
    """Return the import name of a family's package: the one given, or else the one that the family already has."""
    known = next((task.package for task in TASKS.values() if task.family == family), None)
    if known is not None:
        if package not in (None, known):
            raise UsageError(f"the family {family!r} already belongs to {known}: give yours another name")
        return known
    if package is None:
        raise UsageError(f"{family!r} is a new family, so it needs package=, the import name of its package")
    if not _is_package(package):
        raise UsageError(
            f"package={package!r} is not an importable package: worker processes import the family by this name, "
            "so put scene.py and demonstrator.py in a folder with an __init__.py, and install it"
        )
    return package


def _is_package(name: str) -> bool:
    """Return whether `name` can be imported and can have submodules. A script's `__main__` cannot."""
    try:
        spec = importlib.util.find_spec(name)
    except (ImportError, ValueError):
        return False
    return spec is not None and spec.submodule_search_locations is not None


def _require_id_word(argument: str, word: str) -> None:
    """Refuse a word that would make an id ambiguous."""
    if not isinstance(word, str) or not re.fullmatch(r"[a-z0-9_]+", word) or word in ("visual", "lite", "cpu"):
        raise UsageError(
            f"{argument} must be one word of lower-case letters, digits and underscores, "
            f"other than visual, lite and cpu; got {word!r}"
        )


def _checked_count(argument: str, value: int, least: int, most: int) -> int:
    count = require_integer(argument, value)
    require_within(argument, count, least, most)
    return count


def _sorted_words(name: str) -> str:
    return " ".join(sorted(name.lower().split("-")))
