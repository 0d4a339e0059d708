"""The interface between the demonstrator's loop and a task family's `demonstrator` module.

A demonstrator is the script that solves a task to make data. *Knobs* are the settings that users may give it. The
*oracle* and *Markovian* data run it without memory, planning again from the state at every step.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from ocbench_data.demos.context import Subtask
from ocbench_data.demos.controller import CustomControllers, Planner
from ocbench_data.demos.knobs import Knobs, Range
from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import Task, family_module

DEFAULT_PACE = (0.7, 1.5)
"""The range of an episode's pace: the time of which every motion's duration is a multiple [s]. Lite tasks halve it."""


class SubtaskKind(NamedTuple):
    """How one kind of subtask appears in a dataset's segments table."""

    name: str
    """The value of the `subtask` column."""
    target: Callable[[np.void], dict[str, object]]
    """Given a `Subtask` as a NumPy record, returns the numbers and arrays to store, by name."""

    def columns(self, subtask: np.void) -> dict[str, object]:
        """Return a subtask's `target.NAME` columns, as plain numbers and lists."""
        return {f"target.{name}": np.asarray(value).tolist() for name, value in self.target(subtask).items()}


@dataclass(frozen=True, kw_only=True, eq=False)
class DemonstratorSpec:
    """A family's demonstrator. Its `demonstrator` module defines one, as `DEMONSTRATOR`.

    The Warp functions take `ctx: wp.ref[DemonstratorContext]`. If the family declares a `memory`, then `begin_episode`
    and `choose_subtask` take that as well, by reference.
    """

    subtasks: tuple[SubtaskKind, ...]
    """The kinds of subtask, which `Subtask.kind` indexes."""
    choose_subtask: wp.Function
    """Returns the next `Subtask`, or `no_subtask()` if nothing is left to do."""
    is_achieved: wp.Function
    """Returns whether `ctx.subtask` has reached its own target, even if it was a mistake."""
    motion: Planner | CustomControllers
    """How subtasks are carried out."""
    memory: Any = None
    """A Warp struct for what the demonstrator remembers between subtasks, such as the order of the blocks. Each world
    has one, which is zeroed when an episode starts."""
    begin_episode: wp.Function | None = None
    """Fills in the memory. The oracle calls it in the middle of episodes, so it must respect any progress that the
    state shows."""
    mistake_probability: float | Range | None = None
    """The default chance of a mistake in each subtask, or None if `choose_subtask` makes no mistakes."""
    has_slip: bool = False
    """Whether the skills call `sample_slip`, which gives lite tasks the `slip` knob. It makes placements miss by as
    much as a held object creeps in the benchmark's own simulator at 10 Hz."""

    def __post_init__(self) -> None:
        if (self.memory is None) != (self.begin_episode is None):
            raise UsageError("a demonstrator's begin_episode fills in its memory: give both, or neither")

    @property
    def has_pace(self) -> bool:
        """Whether the demonstrator follows timed plans, so that the pace knob applies."""
        return isinstance(self.motion, Planner)

    @property
    def can_resume(self) -> bool:
        """Whether it can carry on from any state, as the oracle must."""
        return (self.motion.resume if isinstance(self.motion, Planner) else self.motion.oracle) is not None


def demonstrator_spec(task: Task) -> DemonstratorSpec:
    """Return the demonstrator of a task's family."""
    return family_module(task, "demonstrator").DEMONSTRATOR


def target_types(task: Task) -> dict[str, str]:
    """Return the type of each `target.NAME` column of a task's segments table: `int`, `float` or `list`."""
    blank = np.zeros(1, Subtask.numpy_dtype())[0]  # type: ignore[attr-defined]
    kinds = demonstrator_spec(task).subtasks
    return {name: type(value).__name__ for kind in kinds for name, value in kind.columns(blank).items()}


def complete_knobs(task: Task, knobs: Knobs) -> Knobs:
    """Return the knobs with the task's defaults filled in. Setting one that the task lacks raises `UsageError`."""
    spec = demonstrator_spec(task)
    if knobs.slip != Knobs.slip and knobs.markovian:
        raise UsageError(f"{task.name} has no slip knob with markovian: leave it out")
    lacking = {
        "slip": knobs.slip != Knobs.slip and not (spec.has_slip and task.lite),
        "pace": knobs.pace is not None and not spec.has_pace,
        "mistake_probability": knobs.mistake_probability is not None and spec.mistake_probability is None,
        "markovian": knobs.markovian and not (spec.has_pace and spec.can_resume),
    }
    for name, is_lacking in lacking.items():
        if is_lacking:
            raise UsageError(f"{task.name} has no {name} knob: leave it out")
    if knobs.pace is None and spec.has_pace:
        low, high = DEFAULT_PACE
        knobs = replace(knobs, pace=(low / 2, high / 2) if task.lite else DEFAULT_PACE)
    if knobs.mistake_probability is None:
        knobs = replace(knobs, mistake_probability=spec.mistake_probability)
    return knobs
