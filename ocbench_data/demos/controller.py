"""The interface of a controller, and the parts that the controllers which follow waypoints share.

A controller carries a subtask out: at each step it returns a target pose for the gripper, and it says when the subtask
is over. Most families describe their skills with a `Planner`, from which `spline.py`, `markovian.py` and
`markovian_spline.py` each make a controller. A family that has no waypoints, as bowling, gives `CustomControllers`.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, GripperTarget
from ocbench_data.demos.plan import ALONG_PEG
from ocbench_data.sim.geometry import clamp_length

TRAVEL_PER_PACE = 0.2
"""About how far a plan moves the gripper in the time T [m]."""
PEG_SPEED_FRACTION = 0.65
"""The fraction of `Planner.max_target_distance` that may be vertical while a disk slides along a peg."""


class Controller(NamedTuple):
    """Two Warp functions and the type of their memory. Both take `ctx` and `memory` by reference."""

    memory: Any
    """A Warp struct, of which each world keeps one between steps. `next_target` must initialise it."""
    is_over: wp.Function
    """`(ctx, memory, achieved: bool) -> bool`: returns whether to end the subtask, given whether it is achieved. It is
    called at the start of every step of a subtask but the first."""
    next_target: wp.Function
    """`(ctx, memory, is_new: bool) -> GripperTarget`: returns this step's target. `is_new` is true at the first step
    of a subtask."""


class CustomControllers(NamedTuple):
    """The controllers of a family that does not plan waypoints. Such a family has no pace or Markovian knob."""

    demonstrator: Controller
    """The controller that makes datasets."""
    oracle: Controller | None = None
    """The controller for the oracle, which must work from any state. Without one, the family has no oracle."""


@wp.func
def never(ctx: wp.ref[DemonstratorContext]) -> bool:
    """Return False. It stands in for a condition that a family does not have."""
    return False


@dataclass(frozen=True, kw_only=True, eq=False)
class Planner:
    """How a family turns subtasks into waypoints. Its Warp functions take `ctx: wp.ref[DemonstratorContext]`."""

    plan: wp.Function
    """Builds the plan for `ctx.subtask` from its beginning, with the functions of `plan.py`."""
    resume: wp.Function | None = None
    """Builds the plan for a subtask that may be half done, and sets `ctx.plan.next` to the waypoint that the state
    shows to be next. Without it, the family has no Markovian data and no oracle."""
    needs_finishing: wp.Function = never
    """Returns whether the gripper still has work to do on an achieved subtask, such as letting go. Only Markovian data
    asks, because it ends a subtask without following the plan to its end."""
    timeout: float = 25.0
    """The time after which a subtask is given up, as a multiple of the pace T."""
    wait_tolerance: float = 0.04
    """How near the gripper must come to a `WAIT` waypoint for the plan to go on [m]."""
    max_target_distance: float = 1.0
    """How far from the gripper the target may be, which limits the gripper's speed and force [m]."""


@wp.func
def has_timed_out(ctx: wp.ref[DemonstratorContext], timeout: float, max_target_distance: float) -> bool:
    """Return whether the subtask has lasted `timeout` times the pace, or longer if the gripper cannot keep the pace."""
    pace = wp.max(ctx.pace, TRAVEL_PER_PACE * ctx.task.period / max_target_distance)
    return float(ctx.state.step[ctx.w] - ctx.subtask_start) * ctx.task.period >= timeout * pace


@wp.func
def limit_target(ctx: wp.ref[DemonstratorContext], target: GripperTarget, max_distance: float) -> GripperTarget:
    """Return the target, moved to within `max_distance` of the gripper [m]."""
    offset = target.position - ctx.gripper.p
    if (ctx.waypoints[wp.min(ctx.plan.next, ctx.plan.count - 1)].flags & ALONG_PEG) != 0:
        offset[2] = wp.clamp(offset[2], -PEG_SPEED_FRACTION * max_distance, PEG_SPEED_FRACTION * max_distance)
    return GripperTarget(ctx.gripper.p + clamp_length(offset, max_distance), target.rotation, target.closure)
