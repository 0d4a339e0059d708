"""The skill of picking a block up and putting it down somewhere else.

The gripper hovers over the block, descends, closes and lifts. It carries the block through one loose waypoint to a
hover over the goal, lowers it, opens, rises and retreats. Nearly every distance, angle and duration is drawn at random
from the benchmark's ranges below. Durations are multiples of the episode's pace T. `spread` is 1 at the first attempt
and shrinks after each missed grasp, which makes retries more careful.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext
from ocbench_data.demos.grasping import is_gripping, jaws_are_open
from ocbench_data.demos.markovian import Approach, resume_approach
from ocbench_data.demos.plan import (
    CHECK_LIFT,
    CLOSED,
    OPEN,
    PASS,
    STOP,
    WAIT,
    add_pause,
    add_retreat,
    add_waypoint,
    begin_plan,
    bend_last_move,
)
from ocbench_data.demos.sampling import Interval, jitter, jitter_tilt, jitter_xy, sample, sample_slip, sometimes
from ocbench_data.sim.geometry import (
    at_height,
    clamp_to_box,
    downward_rotation,
    heading_vector,
    left_of,
    lifted,
    wrap_angle,
    yaw_of,
)
from ocbench_data.sim.rng import bernoulli, random_sign, uniform
from ocbench_data.sim.state import body_position, body_rotation

GRIP_RADIUS = 0.04
"""How far from a held block's centre the gripper's pinch point may be, horizontally [m]."""
RETRY_SPREAD = 0.75  # the factor on `spread` per missed grasp
HOVER_HEIGHT = Interval(0.06, 0.22)  # from the block or its goal [m]
BEND = 0.025  # of each vertical move, sideways [m]

# Picking up.
YAW_ERROR = 0.04  # between the jaws and the block's faces [rad]
QUARTER_TURN_PROBABILITY = 0.3  # of taking the block by its other pair of faces
GRASP_TILT = Interval(0.0, 0.4363)  # up to 25 degrees [rad]
GRASP_SLIDE = Interval(0.0, 0.006)  # half of the sideways motion while the jaws close [m]
ARRIVAL_SHORTFALL = Interval(0.0, 0.012)  # from the block's centre at the end of the descent [m]
GRASP_SHORTFALL = Interval(-0.004, 0.006)  # likewise, once the jaws have closed [m]
GRASP_YAW_DRIFT, GRASP_TILT_DRIFT = 0.06, 0.035  # while the jaws close [rad]
PAUSE_PROBABILITY = 0.4  # of stopping before the lift
EARLY_CLOSE_PROBABILITY = 0.1  # of closing during the descent, if there is no pause
LATE_CLOSE_PROBABILITY = 0.35  # of closing only during the pause, if there is one

# The waypoint between the two hovers.
CARRY_FRACTION_JITTER = 0.08  # about half way
OVERSHOOT_PROBABILITY = 0.35
OVERSHOOT = Interval(0.15, 0.35)  # as a fraction of the way
CARRY_SIDEWAYS, CARRY_RISE = Interval(0.04, 0.14), Interval(0.03, 0.12)  # [m]
CARRY_POSITION_JITTER = 0.02  # [m]
CARRY_YAW_JITTER, CARRY_TILT_JITTER = 0.4, 0.05  # [rad]

# Putting down.
SLIP = 0.012  # the most that a lite demonstrator misses by [m]
TILT_KEPT = 0.2  # the fraction of the grasp's tilt that is left
PLACE_TILT_JITTER = 0.06  # [rad]
HOVER_OFFSET_ALONG_JAWS, HOVER_OFFSET_ACROSS_JAWS = Interval(0.016, 0.06), 0.02  # [m]

# Durations [T].
TRAVEL_TIME, DESCEND_TIME, LOWER_TIME = 1.0, 1.8, 1.5
GRASP_TIME, PAUSE_TIME, LIFT_TIME = Interval(0.75, 1.25), Interval(0.10, 0.22), Interval(0.75, 1.05)
RELEASE_TIME, RISE_TIME = Interval(0.75, 1.1), Interval(0.8, 1.15)
TIME_JITTER = 0.03

# Resuming. See `resume_approach` for tolerances and clearances.
READY_YAW_ERROR = 0.3  # the most at which the gripper descends [rad]
PICK_TOLERANCE, PLACE_TOLERANCE = 0.018, 0.015  # [m]
PICK_CLEARANCE, PLACE_CLEARANCE = 0.06, 0.05  # above the block's centre, and above the release point [m]
RELEASE_RADIUS = 0.02  # within this of the release point, a dropped block counts as still falling [m]


@wp.struct
class Pick:
    """The first half of a plan."""

    approach: Approach  # the waypoints that lead to the grasp
    hover: wp.vec3  # where the lift ends [m]
    yaw: float  # of the gripper, once it holds the block [rad]
    tilt: wp.vec2  # its roll and pitch then [rad]
    yaw_error: float  # how far the gripper has yet to turn to be square to the block [rad]


@wp.struct
class Place:
    """The second half of a plan."""

    approach: Approach  # the waypoints that lead to the release
    release: wp.vec3  # where the jaws open [m]


@wp.func
def block_yaw(ctx: wp.ref[DemonstratorContext]) -> float:
    """Return the present yaw of the subtask's block [rad]."""
    return yaw_of(body_rotation(ctx.state, ctx.w, ctx.subtask.item))


@wp.func
def retry_spread(ctx: wp.ref[DemonstratorContext]) -> float:
    return wp.pow(RETRY_SPREAD, float(ctx.plan.retries))


@wp.func
def plan_pick(ctx: wp.ref[DemonstratorContext], preferred_turn: float, held: bool) -> Pick:
    """Begin a plan with the waypoints that reach, grasp and lift the subtask's block.

    The jaws take the faces that they would be nearest to after turning by `preferred_turn` [rad]. If the block is
    already `held`, the gripper keeps its yaw.
    """
    centre = body_position(ctx.state, ctx.w, ctx.subtask.item)
    spread = retry_spread(ctx)
    begin_plan(ctx, wp.where(held, CLOSED, OPEN))
    ctx.plan.item_height = centre[2]

    yaw = yaw_of(ctx.gripper.q)
    yaw_error = float(0.0)
    if not held:
        yaw_error = preferred_turn + wrap_angle(block_yaw(ctx) - yaw - preferred_turn, wp.half_pi)
    yaw += yaw_error + jitter(ctx, YAW_ERROR * spread)
    if sometimes(ctx, QUARTER_TURN_PROBABILITY) and not held:
        yaw += random_sign(ctx.rng) * wp.half_pi
    tilt_direction = heading_vector(uniform(ctx.rng, -wp.pi, wp.pi))
    tilt = wp.vec2(tilt_direction[0], tilt_direction[1]) * sample(ctx, GRASP_TILT * spread)
    if ctx.task.lite:
        tilt = wp.vec2()
    rotation = downward_rotation(yaw, tilt)

    back = wp.quat_rotate(rotation, wp.vec3(0.0, 0.0, -1.0))  # from the fingertips towards the wrist
    slide = heading_vector(uniform(ctx.rng, -wp.pi, wp.pi)) * sample(ctx, GRASP_SLIDE * spread)
    arrival = centre - slide + back * sample(ctx, ARRIVAL_SHORTFALL * spread)
    grasp = centre + slide + back * sample(ctx, GRASP_SHORTFALL * spread)
    above = arrival + back * sample(ctx, HOVER_HEIGHT)
    grasp_yaw = yaw + jitter(ctx, GRASP_YAW_DRIFT * spread)
    grasp_tilt = tilt + jitter_tilt(ctx, GRASP_TILT_DRIFT * spread)
    grasp_rotation = downward_rotation(grasp_yaw, grasp_tilt)

    pauses = sometimes(ctx, PAUSE_PROBABILITY * spread)
    closes_early = not pauses and sometimes(ctx, EARLY_CLOSE_PROBABILITY)
    closes_late = pauses and bernoulli(ctx.rng, LATE_CLOSE_PROBABILITY)
    hover = add_waypoint(ctx, TRAVEL_TIME, above, rotation, OPEN, WAIT)
    descend = add_waypoint(ctx, DESCEND_TIME, arrival, rotation, wp.where(closes_early, CLOSED, OPEN), PASS)
    bend_last_move(ctx, BEND * spread)
    close = add_waypoint(ctx, sample(ctx, GRASP_TIME), grasp, grasp_rotation, wp.where(closes_late, OPEN, CLOSED), PASS)
    if pauses:
        close = add_pause(ctx, sample(ctx, PAUSE_TIME), CLOSED)
    add_waypoint(ctx, sample(ctx, LIFT_TIME), above, grasp_rotation, CLOSED, CHECK_LIFT)
    bend_last_move(ctx, BEND * spread)
    return Pick(Approach(hover, descend, close), above, grasp_yaw, grasp_tilt, yaw_error)


@wp.func
def add_carry_waypoint(ctx: wp.ref[DemonstratorContext], pick: Pick, end: wp.vec3, yaw: float, tilt: wp.vec2) -> None:
    """Append a loose waypoint on the way to the pose (`end`, `yaw`, `tilt`), or sometimes beyond it."""
    spread = retry_spread(ctx)
    fraction = 0.5 + jitter(ctx, CARRY_FRACTION_JITTER * spread)
    if sometimes(ctx, OVERSHOOT_PROBABILITY):
        fraction = 1.0 + sample(ctx, OVERSHOOT) * spread
    sideways = left_of(end - pick.hover) * random_sign(ctx.rng) * sample(ctx, CARRY_SIDEWAYS) * spread
    position = wp.lerp(pick.hover, end, fraction) + sideways + jitter_xy(ctx, CARRY_POSITION_JITTER * spread)
    position = at_height(position, wp.max(pick.hover[2], end[2]) + sample(ctx, CARRY_RISE))
    blend = wp.min(fraction, 1.0)
    turn = wrap_angle(yaw - pick.yaw, wp.tau) * blend + jitter(ctx, CARRY_YAW_JITTER * spread)
    carry_tilt = wp.lerp(pick.tilt, tilt, blend) + jitter_tilt(ctx, CARRY_TILT_JITTER * spread)
    position = clamp_to_box(position, ctx.task.start_low, ctx.task.start_high)
    add_waypoint(ctx, TRAVEL_TIME, position, downward_rotation(pick.yaw + turn, carry_tilt), CLOSED, PASS)


@wp.func
def plan_place(ctx: wp.ref[DemonstratorContext], pick: Pick, drop_height: float) -> Place:
    """End a plan with the waypoints that carry the block to its goal, let go `drop_height` above it, and retreat."""
    spread = retry_spread(ctx)
    yaw = ctx.subtask.yaw + pick.yaw - block_yaw(ctx)
    release = lifted(ctx.subtask.position + heading_vector(yaw) * sample_slip(ctx, SLIP), drop_height)
    tilt = TILT_KEPT * pick.tilt + jitter_tilt(ctx, PLACE_TILT_JITTER * spread)
    rotation = downward_rotation(yaw, tilt)
    along_jaws = heading_vector(yaw + wp.half_pi) * random_sign(ctx.rng) * sample(ctx, HOVER_OFFSET_ALONG_JAWS)
    across_jaws = heading_vector(yaw) * jitter(ctx, HOVER_OFFSET_ACROSS_JAWS)
    above = lifted(release + (along_jaws + across_jaws) * spread, sample(ctx, HOVER_HEIGHT))

    add_carry_waypoint(ctx, pick, above, yaw, tilt)
    hover = add_waypoint(ctx, TRAVEL_TIME, above, rotation, CLOSED, WAIT)
    lower = add_waypoint(ctx, LOWER_TIME, release, rotation, CLOSED, STOP)
    bend_last_move(ctx, BEND * spread)
    let_go = add_pause(ctx, sample(ctx, RELEASE_TIME), OPEN)
    add_waypoint(ctx, sample(ctx, RISE_TIME), above, rotation, OPEN, PASS)
    bend_last_move(ctx, BEND * spread)
    add_retreat(ctx, TRAVEL_TIME, OPEN)
    ctx.plan.time_jitter = TIME_JITTER
    return Place(Approach(hover, lower, let_go), release)


@wp.func
def plan_pick_and_place(ctx: wp.ref[DemonstratorContext], drop_height: float) -> None:
    """Plan to carry the subtask's block to the subtask's position and yaw, and let go `drop_height` above it [m]."""
    plan_place(ctx, plan_pick(ctx, 0.0, False), drop_height)


@wp.func
def resume_pick_and_place(ctx: wp.ref[DemonstratorContext], drop_height: float, preferred_turn: float) -> None:
    """Make the same plan, and go on from the pick or, if the block is in the gripper, from the place."""
    centre = body_position(ctx.state, ctx.w, ctx.subtask.item)
    held = is_gripping(ctx, centre, GRIP_RADIUS)
    pick = plan_pick(ctx, preferred_turn, held)
    place = plan_place(ctx, pick, drop_height)
    if not held:
        ready = wp.abs(pick.yaw_error) < READY_YAW_ERROR and jaws_are_open(ctx)
        resume_approach(ctx, pick.approach, centre, ready, PICK_TOLERANCE, centre[2] + PICK_CLEARANCE)
    falling = drop_height > 0.0 and wp.length(ctx.gripper.p - place.release) < RELEASE_RADIUS  # do not catch it again
    if held or falling:
        ready = wp.abs(wrap_angle(ctx.subtask.yaw - block_yaw(ctx), wp.tau)) < READY_YAW_ERROR
        resume_approach(ctx, place.approach, place.release, ready, PLACE_TOLERANCE, place.release[2] + PLACE_CLEARANCE)
