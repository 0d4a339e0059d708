"""Warp functions that build a plan: a list of timed waypoints for the gripper.

A skill calls `begin_plan`, then `add_waypoint` and its relatives. The controller calls `finish_plan` and follows the
result. Durations are multiples of the episode's pace T, which is about a second.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Waypoint
from ocbench_data.demos.sampling import jitter, jitter_xy
from ocbench_data.sim.geometry import downward_rotation
from ocbench_data.sim.rng import uniform_in_box, uniform_symmetric

MAX_WAYPOINTS = 16
OPEN, CLOSED = 0.0, 1.0
"""The two ends of the gripper's closure."""

# A waypoint's flags, which combine with `|`.
PASS = 0
"""The gripper passes through the waypoint without stopping."""
STOP = 1
"""The gripper comes to rest at the waypoint."""
WAIT = 2
"""The plan's clock pauses at the waypoint until the gripper has caught up."""
CHECK_LIFT = 4
"""The subtask is planned again if, at this waypoint, its item has not risen with the gripper."""
ALONG_PEG = 8
"""The move to this waypoint slides a disk along a peg, so it is slower vertically."""

MIN_TIME_PER_METRE = 6.25
"""The speed limit, as the least time that a metre of travel takes [T]."""
MIN_DURATION = 0.02
"""The least time between two waypoints [T]."""


@wp.func
def begin_plan(ctx: wp.ref[DemonstratorContext], closure: float) -> None:
    """Replace the plan with one whose only waypoint is the gripper's present pose, with the given closure."""
    ctx.plan.count = 0
    ctx.plan.next = 1
    ctx.plan.settle_time = 0.0
    ctx.plan.clearance = 0.0
    ctx.plan.time_jitter = 0.0
    add_waypoint(ctx, 0.0, ctx.gripper.p, ctx.gripper.q, closure, STOP)


@wp.func
def add_waypoint(
    ctx: wp.ref[DemonstratorContext], duration: float, position: wp.vec3, rotation: wp.quat, closure: float, flags: int
) -> int:
    """Append a waypoint to the plan, and return its index.

    A kernel cannot raise, so a full plan is only marked as overflowed. `Demonstrator.take_segments` reports it.

    Args:
        ctx: The demonstrator.
        duration: The time since the waypoint before [T]. It is lengthened if it would break the speed limit.
        position: Of the gripper's pinch point, world frame [m].
        rotation: Of the gripper, as a quaternion (x, y, z, w).
        closure: From `OPEN` to `CLOSED`.
        flags: `PASS`, or a union of `STOP`, `WAIT`, `CHECK_LIFT` and `ALONG_PEG`.
    """
    index = wp.min(ctx.plan.count, MAX_WAYPOINTS - 1)
    if index < ctx.plan.count:
        ctx.plan.overflowed = True
    zero = wp.vec3()
    ctx.waypoints[index] = Waypoint(duration * ctx.pace, position, zero, rotation, closure, flags, zero, zero)
    ctx.plan.count = index + 1
    return index


@wp.func
def add_pause(ctx: wp.ref[DemonstratorContext], duration: float, closure: float) -> int:
    """Append a waypoint at the same pose as the last, so that only the jaws move, and return its index."""
    last = ctx.waypoints[ctx.plan.count - 1]
    return add_waypoint(ctx, duration, last.position, last.rotation, closure, STOP)


@wp.func
def add_retreat(ctx: wp.ref[DemonstratorContext], duration: float, closure: float) -> None:
    """Append a waypoint at a random pose in the box where episodes start. Skills end their plans with it."""
    variety = wp.min(ctx.params.variety, 1.0)
    middle = (ctx.task.start_low + ctx.task.start_high) / 2.0
    position = wp.lerp(middle, uniform_in_box(ctx.rng, ctx.task.start_low, ctx.task.start_high), variety)
    rotation = downward_rotation(uniform_symmetric(ctx.rng, wp.pi * variety), wp.vec2())
    add_waypoint(ctx, duration, position, rotation, closure, STOP)


@wp.func
def bend_last_move(ctx: wp.ref[DemonstratorContext], limit: float) -> None:
    """Bend the path to the last waypoint sideways at random, by up to `limit` in x and in y [m]."""
    waypoints = ctx.waypoints
    waypoints[ctx.plan.count - 1].early_bend = jitter_xy(ctx, limit)
    waypoints[ctx.plan.count - 1].late_bend = jitter_xy(ctx, limit)


@wp.func
def finish_plan(ctx: wp.ref[DemonstratorContext]) -> None:
    """Turn the waypoints' durations into jittered times since the plan's start, and give them velocities."""
    waypoints = ctx.waypoints
    last = ctx.plan.count - 1
    shift = float(0.0)
    for i in range(1, last + 1):
        earlier_shift = shift
        shift = jitter(ctx, ctx.plan.time_jitter) * ctx.pace
        distance = wp.length(waypoints[i].position - waypoints[i - 1].position)
        shortest = wp.max(MIN_TIME_PER_METRE * distance, MIN_DURATION) * ctx.pace
        waypoints[i].time = waypoints[i - 1].time + wp.max(waypoints[i].time + shift - earlier_shift, shortest)
    for i in range(1, last):
        if (waypoints[i].flags & STOP) == 0:  # the Catmull-Rom rule: the slope between the two neighbours
            before = waypoints[i - 1]
            after = waypoints[i + 1]
            waypoints[i].velocity = (after.position - before.position) / (after.time - before.time)
