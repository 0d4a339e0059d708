"""The skill of pressing a button with the closed fingertips.

The gripper hovers over the button, sometimes by way of a detour, then pushes, rises and retreats. Distances, angles
and durations are drawn at random from the benchmark's ranges below. Durations are multiples of the episode's pace T.
"""

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, make_subtask
from ocbench_data.demos.markovian import Approach, resume_approach
from ocbench_data.demos.plan import CLOSED, PASS, STOP, WAIT, add_retreat, add_waypoint, begin_plan
from ocbench_data.demos.sampling import Interval, jitter, jitter_tilt, jitter_xy, sample, sometimes
from ocbench_data.demos.spec import SubtaskKind
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, downward_rotation, interpolate_rotation, lifted, yaw_of
from ocbench_data.sim.rng import bernoulli, random_sign
from ocbench_data.sim.state import gripper_closure

WANTED_STATE = 0
"""The index, in the subtask's details, of the state that the button should change to."""

AIM_ERROR = 0.0015  # in x and in y [m]
YAW_JITTER, TILT_JITTER = 0.08, 0.015  # [rad]
QUARTER_TURN_PROBABILITY = 0.3  # of pressing at a yaw of 90 degrees either way, instead of 0
HOVER_HEIGHT = Interval(0.05, 0.08)  # above the button's top [m]
PUSH_DEPTH = Interval(0.024, 0.026)  # below the button's top [m]
PUSH_YAW_JITTER, RISE_YAW_JITTER, RISE_TILT_JITTER = 0.01, 0.015, 0.01  # [rad]
RISE_TILT_KEPT = 0.7  # the fraction of the tilt that is left after rising
RISE_POSITION_JITTER = 0.001  # [m]

DETOUR_PROBABILITY = 0.5
DETOUR_FRACTION = Interval(0.35, 0.65)  # of the way to the hover
DETOUR_POSITION_JITTER = 0.015  # [m]
DETOUR_MIN_HEIGHT = Interval(0.08, 0.12)  # above the button's top [m]
DETOUR_TILT_JITTER = 0.02  # [rad]

# Durations [T].
DETOUR_TIME, REACH_TIME, REACH_TIME_PER_METRE = 0.5, 0.5, 4.0
STROKE_TIME, RETREAT_TIME = Interval(0.7, 0.9), Interval(1.1, 1.4)
TIME_JITTER = 0.1

# Resuming. See `resume_approach` for the tolerance and the clearance.
READY_CLOSURE = 0.9  # the least closure at which the gripper pushes
BOTTOM_DEPTH, RESUME_TOLERANCE, RESUME_CLEARANCE = 0.025, 0.008, 0.035  # [m]


def _button_target(subtask: np.void) -> dict[str, object]:
    state = int(subtask["details"][WANTED_STATE])
    return {"button": subtask["item"], "button_state": state, "button_top_pos": subtask["position"]}


BUTTON_KIND = SubtaskKind("button", _button_target)


@wp.func
def press_subtask(ctx: wp.ref[DemonstratorContext], kind: int, button: int, top: wp.vec3) -> Subtask:
    """Return the subtask of changing the state of a button, whose cap is at `top` [m]."""
    subtask = make_subtask(kind, button, top, 0.0)
    subtask.details[WANTED_STATE] = float(1 - ctx.state.button_states[ctx.w, button])
    return subtask


@wp.func
def is_press_achieved(ctx: wp.ref[DemonstratorContext]) -> bool:
    """Return whether the subtask's button has changed to the wanted state."""
    return ctx.state.button_states[ctx.w, ctx.subtask.item] == int(ctx.subtask.details[WANTED_STATE])


@wp.func
def plan_press(ctx: wp.ref[DemonstratorContext], resting_closure: float) -> Approach:
    """Plan to press the subtask's button, and return the indices of the hover and the push.

    Before and after the press, the jaws are at `resting_closure`.
    """
    top = ctx.subtask.position + jitter_xy(ctx, AIM_ERROR)
    yaw = jitter(ctx, YAW_JITTER)
    if sometimes(ctx, QUARTER_TURN_PROBABILITY):
        yaw += random_sign(ctx.rng) * wp.half_pi
    tilt = jitter_tilt(ctx, TILT_JITTER)
    rotation = downward_rotation(yaw, tilt)
    above = lifted(top, sample(ctx, HOVER_HEIGHT))

    begin_plan(ctx, resting_closure)
    if bernoulli(ctx.rng, DETOUR_PROBABILITY * wp.min(ctx.params.variety, 1.0)):
        fraction = sample(ctx, DETOUR_FRACTION)
        detour = wp.lerp(ctx.gripper.p, above, fraction) + jitter_xy(ctx, DETOUR_POSITION_JITTER)
        detour = at_height(detour, wp.max(detour[2], top[2] + sample(ctx, DETOUR_MIN_HEIGHT)))
        detour_yaw = yaw_of(interpolate_rotation(ctx.gripper.q, rotation, fraction))
        detour_tilt = tilt * fraction + jitter_tilt(ctx, DETOUR_TILT_JITTER)
        add_waypoint(ctx, DETOUR_TIME, detour, downward_rotation(detour_yaw, detour_tilt), resting_closure, PASS)
    reach_time = REACH_TIME + REACH_TIME_PER_METRE * wp.length(above - ctx.gripper.p)
    hover = add_waypoint(ctx, reach_time, above, rotation, CLOSED, WAIT | STOP)

    bottom = lifted(top, -sample(ctx, PUSH_DEPTH))
    push_time = sample(ctx, STROKE_TIME)
    push = add_waypoint(
        ctx, push_time, bottom, downward_rotation(yaw + jitter(ctx, PUSH_YAW_JITTER), tilt), CLOSED, STOP
    )

    risen_yaw = yaw + jitter(ctx, RISE_YAW_JITTER)
    risen = downward_rotation(risen_yaw, RISE_TILT_KEPT * tilt + jitter_tilt(ctx, RISE_TILT_JITTER))
    add_waypoint(ctx, sample(ctx, STROKE_TIME), above + jitter_xy(ctx, RISE_POSITION_JITTER), risen, CLOSED, STOP)
    add_retreat(ctx, sample(ctx, RETREAT_TIME), resting_closure)
    ctx.plan.time_jitter = TIME_JITTER
    return Approach(hover, push, push)


@wp.func
def resume_press(ctx: wp.ref[DemonstratorContext], resting_closure: float) -> None:
    """Make the same plan, and go on from the hover or the push. A button that is already down is first let up."""
    approach = plan_press(ctx, resting_closure)
    top = ctx.subtask.position
    is_down = contains(ctx.state.marks[ctx.w], ctx.subtask.item)
    ready = gripper_closure(ctx.state, ctx.w) > READY_CLOSURE and not is_down
    if not ready:
        approach.act = approach.hover
    resume_approach(ctx, approach, lifted(top, -BOTTOM_DEPTH), ready, RESUME_TOLERANCE, top[2] + RESUME_CLEARANCE)
