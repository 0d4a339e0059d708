"""The skill of taking a handle from above and sliding it along a line, for the chamber's drawer and window.

The gripper hovers, descends, closes, pulls through one or two loose waypoints, opens, rises and retreats. Distances,
angles and durations are drawn at random from the benchmark's ranges. Durations are multiples of the episode's pace T.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext
from ocbench_data.demos.grasping import jaws_are_open
from ocbench_data.demos.markovian import Approach, resume_approach
from ocbench_data.demos.plan import CLOSED, OPEN, PASS, STOP, WAIT, add_pause, add_retreat, add_waypoint, begin_plan
from ocbench_data.demos.sampling import Interval, jitter, jitter_tilt, sample, sometimes
from ocbench_data.sim.geometry import downward_rotation, left_of, lifted, wrap_angle, yaw_of
from ocbench_data.sim.rng import randint, random_sign
from ocbench_data.sim.state import gripper_closure

HOLD_DISTANCE, HOLD_CLOSURE = 0.03, 0.72
"""The gripper holds a handle if it is this near to it [m], and at least this far closed."""

YAW_JITTER, TILT_JITTER = 0.08, 0.06  # at the grasp [rad]
HALF_TURN_PROBABILITY = 0.15  # of taking the farther of the two yaws that fit the handle
END_YAW_JITTER, END_TILT_JITTER = 0.04, 0.04  # at the end of the pull [rad]
END_TILT_KEPT = 0.7  # the fraction of the grasp's tilt that is left there

# The waypoints along the pull.
PULL_FRACTION_JITTER = 0.08  # as a fraction of the way
PULL_SIDEWAYS_JITTER = 0.005  # [m]
PULL_YAW_JITTER, PULL_TILT_JITTER = 0.04, 0.02  # [rad]

# Durations [T].
TRAVEL_TIME, MOVE_TIME, RELEASE_TIME = 1.0, 0.5, Interval(0.3, 0.7)
TIME_JITTER = 0.1

# Resuming. See `resume_approach` for the tolerance and the clearance.
READY_YAW_ERROR = 0.15  # the most at which the gripper descends [rad]
STARTED_CLOSURE = 0.1  # beyond this the jaws have begun to close, and the tolerance widens to `HOLD_DISTANCE`
RESUME_TOLERANCE, RESUME_CLEARANCE = 0.012, 0.04  # [m]


@wp.struct
class HandleRanges:
    """The ranges from which the motions for one kind of handle are drawn [m]."""

    hover_height: Interval  # above the handle
    hover_sideways: Interval  # from the handle, across the line of sliding
    hover_along: float  # the most from the handle, either way along that line
    pull_height: Interval  # above that line, during the pull
    overshoot: Interval  # past the goal


@wp.struct
class Slide:
    """The line along which to move a handle, world frame."""

    start: wp.vec3  # where to grasp the handle now [m]
    goal: wp.vec3  # where that point should end [m]
    axis: wp.vec3  # a unit vector along the line


@wp.struct
class SlideWaypoints:
    """The indices of the waypoints from which a plan can be resumed."""

    approach: Approach  # those that lead to the grasp
    pull: int  # the end of the pull


@wp.func
def is_holding_handle(ctx: wp.ref[DemonstratorContext], point: wp.vec3) -> bool:
    """Return whether the jaws are closed at `point`. Touch would not tell: a thin handle may sit above the pads."""
    return wp.length(ctx.gripper.p - point) < HOLD_DISTANCE and gripper_closure(ctx.state, ctx.w) > HOLD_CLOSURE


@wp.func
def yaw_error(ctx: wp.ref[DemonstratorContext], axis: wp.vec3) -> float:
    """Return the smallest turn after which the jaws close along `axis` [rad]."""
    return wrap_angle(wp.atan2(axis[1], axis[0]) + wp.half_pi - yaw_of(ctx.gripper.q), wp.pi)


@wp.func
def sample_hover(
    ctx: wp.ref[DemonstratorContext], ranges: HandleRanges, point: wp.vec3, axis: wp.vec3, side: wp.vec3
) -> wp.vec3:
    """Return a random position above `point`, offset towards the unit vector `side`."""
    offset = side * sample(ctx, ranges.hover_sideways) + axis * jitter(ctx, ranges.hover_along)
    return lifted(point + offset, sample(ctx, ranges.hover_height))


@wp.func
def plan_slide(
    ctx: wp.ref[DemonstratorContext], ranges: HandleRanges, slide: Slide, may_half_turn: bool
) -> SlideWaypoints:
    """Plan to move a handle. Unless `may_half_turn`, the gripper always takes the nearer of the two yaws that fit."""
    start = slide.start
    axis = slide.axis
    end = slide.goal + axis * wp.sign(wp.dot(slide.goal - start, axis)) * sample(ctx, ranges.overshoot)
    yaw = yaw_of(ctx.gripper.q) + yaw_error(ctx, axis) + jitter(ctx, YAW_JITTER)
    if sometimes(ctx, HALF_TURN_PROBABILITY) and may_half_turn:
        yaw += wp.pi
    tilt = jitter_tilt(ctx, TILT_JITTER)
    end_yaw = yaw + jitter(ctx, END_YAW_JITTER)
    end_tilt = END_TILT_KEPT * tilt + jitter_tilt(ctx, END_TILT_JITTER)
    side = left_of(axis) * random_sign(ctx.rng)
    start_rotation = downward_rotation(yaw, tilt)
    end_rotation = downward_rotation(end_yaw, end_tilt)

    begin_plan(ctx, OPEN)
    hover = add_waypoint(ctx, TRAVEL_TIME, sample_hover(ctx, ranges, start, axis, side), start_rotation, OPEN, WAIT)
    descend = add_waypoint(ctx, MOVE_TIME, start, start_rotation, OPEN, WAIT | STOP)
    close = add_pause(ctx, MOVE_TIME, CLOSED)
    moves = 2 + randint(ctx.rng, 2)
    for move in range(1, moves):
        fraction = float(move) / float(moves) + jitter(ctx, PULL_FRACTION_JITTER)
        position = wp.lerp(start, end, fraction) + side * jitter(ctx, PULL_SIDEWAYS_JITTER)
        rotation = downward_rotation(
            wp.lerp(yaw, end_yaw, fraction) + jitter(ctx, PULL_YAW_JITTER),
            wp.lerp(tilt, end_tilt, fraction) + jitter_tilt(ctx, PULL_TILT_JITTER),
        )
        add_waypoint(ctx, MOVE_TIME, lifted(position, sample(ctx, ranges.pull_height)), rotation, CLOSED, PASS)
    pull = add_waypoint(ctx, MOVE_TIME, end, end_rotation, CLOSED, STOP)
    add_pause(ctx, sample(ctx, RELEASE_TIME), OPEN)
    add_waypoint(ctx, MOVE_TIME, sample_hover(ctx, ranges, end, axis, side), end_rotation, OPEN, PASS)
    add_retreat(ctx, TRAVEL_TIME, OPEN)
    ctx.plan.time_jitter = TIME_JITTER
    return SlideWaypoints(Approach(hover, descend, close), pull)


@wp.func
def resume_slide(ctx: wp.ref[DemonstratorContext], ranges: HandleRanges, slide: Slide) -> None:
    """Make the same plan, and go on from the approach or, if the handle is in the gripper, from the pull."""
    waypoints = plan_slide(ctx, ranges, slide, False)
    if is_holding_handle(ctx, slide.start):
        ctx.plan.next = waypoints.pull
    else:
        ready = wp.abs(yaw_error(ctx, slide.axis)) < READY_YAW_ERROR and jaws_are_open(ctx)
        tolerance = wp.where(gripper_closure(ctx.state, ctx.w) > STARTED_CLOSURE, HOLD_DISTANCE, RESUME_TOLERANCE)
        resume_approach(ctx, waypoints.approach, slide.start, ready, tolerance, slide.start[2] + RESUME_CLEARANCE)
