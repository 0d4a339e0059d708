"""What a family's demonstrator must provide."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext
from ocbench_data.demos.knobs import Knobs, Range
from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import Task, family_module

PACE = (0.7, 1.5)


class SubtaskKind(NamedTuple):
    """How one kind of subtask is labelled."""

    name: str
    target: Callable[[np.void], dict[str, object]]
    """Names the fields of a `Subtask`."""

    def columns(self, subtask: np.void) -> dict[str, object]:
        """The subtask's target, as plain numbers and lists."""
        return {f"target.{name}": np.asarray(value).tolist() for name, value in self.target(subtask).items()}


@wp.func
def intend_nothing(ctx: wp.ref[DemonstratorContext]) -> None:
    return


@wp.func
def never(ctx: wp.ref[DemonstratorContext]) -> bool:
    return False


@dataclass(frozen=True, eq=False)
class Strategy:
    """A demonstrator for one family. Each Warp function takes the `DemonstratorContext`, by reference."""

    subtasks: tuple[SubtaskKind, ...]
    choose: wp.Function
    """Return the next `Subtask`."""
    plan: wp.Function
    """Plan the chosen subtask with a skill."""
    achieved: wp.Function
    """Return whether the subtask's own target holds."""
    intend: wp.Function = intend_nothing
    """Draw what stays fixed for an episode. It must respect any progress that the state shows."""
    busy: wp.Function = never
    """Return whether the gripper still has work to do on a subtask that is achieved, such as letting go."""
    patience: float = 25.0
    """A subtask is given up after this long, in units of T."""
    mistake_probability: float | Range | None = None
    slips: bool = False
    """Whether its skills use `slip`, so that its lite tasks have that knob."""
    tolerance: float = 0.04
    """How near the gripper must come to a waypoint at which the plan waits [m]."""
    max_target_distance: float = 1.0
    """How far the aim may be from the pinch point [m]."""
    control: wp.Function | None = None
    """Return an `Aim` at each step, in place of a plan. Such a demonstrator has no pace."""


def strategy_of(task: Task) -> Strategy:
    return family_module(task, "demonstrator").STRATEGY


def complete_knobs(task: Task, knobs: Knobs) -> Knobs:
    """Fill in the task's defaults, and refuse a knob that it does not have."""
    strategy = strategy_of(task)
    defaults: dict[str, Any] = {
        "pace": None if strategy.control else tuple(end / (2 if task.lite else 1) for end in PACE),
        "mistake_probability": strategy.mistake_probability,
        "markovian": None if strategy.control else False,
    }
    if knobs.slip != Knobs.slip and not (strategy.slips and task.lite and not knobs.markovian):
        raise UsageError(f"{task.name} has no slip knob{' with markovian' * knobs.markovian}: leave it out")
    for name, default in defaults.items():
        value = getattr(knobs, name)
        if default is None and value is not None and value is not False:
            raise UsageError(f"{task.name} has no {name} knob: leave it out")
        if value is None:
            knobs = replace(knobs, **{name: default})
    return knobs
