"""The skill of lifting a disk off its peg and threading it on another.

The gripper points straight down and pinches one end of the disk. It lifts the disk clear of the peg, carries it through
one or two loose waypoints, lines it up, lowers it part of the way down the other peg, and lets it drop. Distances and
angles are drawn at random from the benchmark's ranges below. Durations are multiples of the episode's pace T.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext
from ocbench_data.demos.grasping import is_gripping, jaws_are_open
from ocbench_data.demos.markovian import Approach, resume_approach
from ocbench_data.demos.plan import (
    ALONG_PEG,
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
from ocbench_data.demos.sampling import Interval, jitter, jitter_tilt, sample, sample_slip
from ocbench_data.families.hanoi.scene import HALF_HOLE, PEG_HEIGHT, half_length, nearest_peg, peg_position
from ocbench_data.sim.geometry import (
    at_height,
    downward_rotation,
    heading_vector,
    horizontal_distance,
    left_of,
    lifted,
    wrap_angle,
    yaw_of,
    yaw_rotation,
)
from ocbench_data.sim.rng import randint, random_sign
from ocbench_data.sim.state import body_position, body_rotation

GRIP_RADIUS = 0.1
"""How far from a held disk's centre the gripper's pinch point may be, horizontally [m]."""
TRAVEL_HEIGHT, CLEARING_HEIGHT = 0.288, 0.229
"""The height of the pinch point while it carries a disk, and when that disk is just above the pegs [m]."""
TRAVEL_MARGIN, CLEARING_MARGIN = 0.08, 0.06
"""The least by which those heights exceed a disk that is stuck high on a peg [m]."""

GRASP_FRACTION = Interval(0.70, 0.85)  # of the way from the edge of the hole to the end of the disk
GRASP_RISE = 0.016  # above the disk's centre [m]
GRASP_YAW_JITTER = 0.02  # [rad]
BEND = 0.01  # of the moves along a peg, sideways [m]
SLIP = 0.007  # the most that a lite demonstrator misses by [m]

# The waypoints of the carry.
CARRY_FRACTION_JITTER = 0.08  # as a fraction of the way
CARRY_SIDEWAYS_JITTER, CARRY_RISE = 0.05, Interval(0.0, 0.04)  # [m]
CARRY_YAW_JITTER, CARRY_TILT_JITTER = 0.1, 0.03  # [rad]

# Durations, in the order of the plan [T].
LEVEL_OFF_TIME, REACH_TIME, DESCEND_TIME, JAW_TIME, UNTHREAD_TIME, RISE_TIME = 0.8, 1.0, 1.4, 0.9, 1.0, 0.6
CARRY_TIME, LINE_UP_TIME, THREAD_TIME, WITHDRAW_TIME, RETREAT_TIME = 2.0, 0.8, 1.2, 0.8, 1.0
TIME_JITTER = 0.05

# Resuming. See `resume_approach` for tolerances and clearances.
READY_YAW_ERROR = 0.1  # the most at which the gripper descends [rad]
PICK_TOLERANCE, PLACE_TOLERANCE = 0.012, 0.005  # [m]
PICK_CLEARANCE = 0.03  # above the top of a peg [m]
PLACE_CLEARANCE = 0.015  # below the clearing height [m]
THREADED_MARGIN = 0.025  # a disk whose centre is less than this above a peg's top is still on it [m]
RELEASE_DEPTH = 0.02  # below the top of a peg, from which the disk is let go [m]


@wp.struct
class Grasp:
    """How to hold the disk."""

    offset: wp.vec3  # of the pinch point from the disk's centre, world frame [m]
    yaw: float  # of the gripper [rad]


@wp.struct
class DiskPlan:
    """What is needed to resume a plan."""

    pick: Approach  # the waypoints that lead to the grasp
    unthread: int  # the waypoint at which the disk has left its peg
    place: Approach  # the waypoints that lead to the release
    rest: wp.vec3  # where the pinch point would be if it took the disk all the way down [m]
    clearing_height: float  # [m]


@wp.func
def disk_position(ctx: wp.ref[DemonstratorContext]) -> wp.vec3:
    return body_position(ctx.state, ctx.w, ctx.subtask.item)


@wp.func
def disk_yaw(ctx: wp.ref[DemonstratorContext]) -> float:
    return yaw_of(body_rotation(ctx.state, ctx.w, ctx.subtask.item))


@wp.func
def disk_axis(ctx: wp.ref[DemonstratorContext]) -> wp.vec3:
    """Return the horizontal unit vector along the length of the subtask's disk."""
    return heading_vector(disk_yaw(ctx) + wp.half_pi)


@wp.func
def source_peg_position(ctx: wp.ref[DemonstratorContext]) -> wp.vec3:
    return peg_position(ctx.state, ctx.w, nearest_peg(ctx.state, ctx.w, ctx.subtask.item))


@wp.func
def grasp_yaw_error(ctx: wp.ref[DemonstratorContext]) -> float:
    """Return the smallest turn after which the jaws close across the disk's width [rad]."""
    return wrap_angle(disk_yaw(ctx) + wp.half_pi - yaw_of(ctx.gripper.q), wp.pi)


@wp.func
def goal_yaw_error(ctx: wp.ref[DemonstratorContext]) -> float:
    """Return how far the disk must turn to have the subtask's yaw [rad]."""
    return wrap_angle(ctx.subtask.yaw - disk_yaw(ctx), wp.tau)


@wp.func
def sample_grasp(ctx: wp.ref[DemonstratorContext], end: float) -> Grasp:
    """Return a grasp on one end of the disk. `end` is 1 or -1, along `disk_axis`."""
    distance = wp.lerp(HALF_HOLE, half_length(ctx.subtask.item), sample(ctx, GRASP_FRACTION))
    return Grasp(lifted(disk_axis(ctx) * end * distance, GRASP_RISE), yaw_of(ctx.gripper.q) + grasp_yaw_error(ctx))


@wp.func
def add_carry(ctx: wp.ref[DemonstratorContext], start: wp.vec3, end: wp.vec3, yaw: float, turn: float) -> None:
    """Append the waypoints from `start` to `end`, over which the gripper's yaw goes from `yaw` to `yaw + turn`."""
    moves = 2 + randint(ctx.rng, 2)
    duration = CARRY_TIME / float(moves)
    for move in range(1, moves):
        fraction = float(move) / float(moves) + jitter(ctx, CARRY_FRACTION_JITTER)
        position = wp.lerp(start, end, fraction) + left_of(end - start) * jitter(ctx, CARRY_SIDEWAYS_JITTER)
        position = lifted(position, sample(ctx, CARRY_RISE))
        carry_yaw = yaw + turn * fraction + jitter(ctx, CARRY_YAW_JITTER)
        rotation = downward_rotation(carry_yaw, jitter_tilt(ctx, CARRY_TILT_JITTER))
        add_waypoint(ctx, duration, position, rotation, CLOSED, PASS)
    add_waypoint(ctx, duration, end, downward_rotation(yaw + turn, wp.vec2()), CLOSED, WAIT)


@wp.func
def plan_with_grasp(ctx: wp.ref[DemonstratorContext], grasp: Grasp, held: bool) -> DiskPlan:
    """Plan to take the subtask's disk to the subtask's position. `held` says whether it is in the gripper already."""
    turn = goal_yaw_error(ctx)
    pinch = disk_position(ctx) + grasp.offset
    slip = disk_axis(ctx) * sample_slip(ctx, SLIP)
    rest = ctx.subtask.position + wp.quat_rotate(yaw_rotation(turn), grasp.offset + slip)
    release = at_height(rest, sample(ctx, Interval(rest[2], PEG_HEIGHT)))
    highest = wp.where(held, 0.0, wp.max(pinch[2], rest[2]))
    travel = wp.max(TRAVEL_HEIGHT, highest + TRAVEL_MARGIN)
    clear = wp.max(CLEARING_HEIGHT, highest + CLEARING_MARGIN)
    unthreaded = at_height(wp.where(held, source_peg_position(ctx) + grasp.offset, pinch), clear)
    before = downward_rotation(grasp.yaw + jitter(ctx, GRASP_YAW_JITTER), wp.vec2())
    after = downward_rotation(grasp.yaw + turn, wp.vec2())

    begin_plan(ctx, wp.where(held, CLOSED, OPEN))
    add_waypoint(ctx, LEVEL_OFF_TIME, at_height(ctx.gripper.p, travel), ctx.gripper.q, OPEN, PASS)
    hover = add_waypoint(ctx, REACH_TIME, at_height(pinch, travel), before, OPEN, WAIT)
    descend = add_waypoint(ctx, DESCEND_TIME, pinch, before, OPEN, WAIT | STOP)
    close = add_pause(ctx, JAW_TIME, CLOSED)
    unthread = add_waypoint(ctx, UNTHREAD_TIME, unthreaded, before, CLOSED, WAIT | STOP | ALONG_PEG)
    bend_last_move(ctx, BEND)
    add_waypoint(ctx, RISE_TIME, at_height(pinch, travel), before, CLOSED, PASS)
    add_carry(ctx, at_height(pinch, travel), at_height(rest, travel), grasp.yaw, turn)
    line_up = add_waypoint(ctx, LINE_UP_TIME, at_height(rest, clear), after, CLOSED, WAIT | STOP)
    thread = add_waypoint(ctx, THREAD_TIME, release, after, CLOSED, WAIT | STOP | ALONG_PEG)
    bend_last_move(ctx, BEND)
    let_go = add_pause(ctx, JAW_TIME, OPEN)
    add_waypoint(ctx, WITHDRAW_TIME, at_height(rest, clear), after, OPEN, PASS)
    add_retreat(ctx, RETREAT_TIME, OPEN)
    ctx.plan.time_jitter = TIME_JITTER
    return DiskPlan(Approach(hover, descend, close), unthread, Approach(line_up, thread, let_go), rest, clear)


@wp.func
def plan_disk_move(ctx: wp.ref[DemonstratorContext]) -> None:
    """Plan the whole move, holding the disk by a random end."""
    plan_with_grasp(ctx, sample_grasp(ctx, random_sign(ctx.rng)), False)


@wp.func
def resume_disk_move(ctx: wp.ref[DemonstratorContext]) -> None:
    """Plan the move with the present grasp, or else one on the nearer end, and go on from the right waypoint."""
    centre = disk_position(ctx)
    random_sign(ctx.rng)  # unused, but without this draw a seed would give another episode
    grasp = sample_grasp(ctx, wp.sign(wp.dot(ctx.gripper.p - centre, disk_axis(ctx))))
    held = is_gripping(ctx, centre, GRIP_RADIUS)
    if held:
        grasp = Grasp(ctx.gripper.p - centre, yaw_of(ctx.gripper.q))
    plan = plan_with_grasp(ctx, grasp, held)

    peg = source_peg_position(ctx)
    on_peg = centre[2] < PEG_HEIGHT + THREADED_MARGIN and horizontal_distance(centre, peg) < HALF_HOLE
    if not held:
        ready = wp.abs(grasp_yaw_error(ctx)) < READY_YAW_ERROR and jaws_are_open(ctx)
        resume_approach(ctx, plan.pick, centre + grasp.offset, ready, PICK_TOLERANCE, PEG_HEIGHT + PICK_CLEARANCE)
    elif on_peg and horizontal_distance(peg, ctx.subtask.position) > HALF_HOLE:  # it is not the destination's peg
        ctx.plan.next = plan.unthread
    else:
        ready = on_peg or wp.abs(goal_yaw_error(ctx)) < READY_YAW_ERROR
        release = at_height(plan.rest, PEG_HEIGHT - RELEASE_DEPTH)
        tolerance = wp.where(on_peg, HALF_HOLE, PLACE_TOLERANCE)
        resume_approach(ctx, plan.place, release, ready, tolerance, plan.clearing_height - PLACE_CLEARANCE)
