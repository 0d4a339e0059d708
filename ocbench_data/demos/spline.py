"""The spline controller, which makes the benchmark's demonstrations.

It plans each subtask once, joins the waypoints with a cubic Hermite spline, and moves the gripper's target along the
spline by a clock. The clock pauses at `WAIT` waypoints until the gripper arrives. A missed grasp is planned again.
"""

import functools

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, GripperTarget, Waypoint
from ocbench_data.demos.controller import Controller, Planner, has_timed_out, limit_target
from ocbench_data.demos.plan import ALONG_PEG, CHECK_LIFT, WAIT, finish_plan
from ocbench_data.sim.geometry import interpolate_rotation
from ocbench_data.sim.state import body_position

MAX_RETRIES = 2
"""How often a subtask is planned again after a missed grasp."""
MIN_LIFT = 0.025
"""How far the item must have risen at a `CHECK_LIFT` waypoint for the grasp to count [m]."""


@wp.struct
class SplineMemory:
    """What the spline controller keeps between steps."""

    clock: float  # the time along the plan [s]
    grasp_missed: bool  # whether the subtask must be planned again in this step


@wp.func
def spline_pose(a: Waypoint, b: Waypoint, time: float) -> GripperTarget:
    """Return the pose at `time` [s] on the path from waypoint `a` to waypoint `b`."""
    span = b.time - a.time
    u = wp.clamp((time - a.time) / span, 0.0, 1.0)
    arch = u * (1.0 - u)
    position = wp.lerp(a.position, b.position, u * u * (3.0 - 2.0 * u))
    position += span * arch * ((1.0 - u) * a.velocity - u * b.velocity)
    # A bend is flat at both ends and peaks at 1, except along a peg, where it is that of a cubic Bezier curve.
    bend_weight = wp.where((b.flags & ALONG_PEG) != 0, 3.0 * arch, 16.0 * arch * arch)
    position += bend_weight * wp.lerp(b.early_bend, b.late_bend, u)
    ease = u * u * u * (10.0 - 15.0 * u + 6.0 * u * u)  # the minimum-jerk profile
    rotation = interpolate_rotation(a.rotation, b.rotation, ease)
    return GripperTarget(position, rotation, wp.lerp(a.closure, b.closure, ease))


@wp.func
def advance_clock(ctx: wp.ref[DemonstratorContext], memory: wp.ref[SplineMemory], wait_tolerance: float) -> None:
    """Move the clock on by one step, and pass the waypoints that are due, obeying their `WAIT` and `CHECK_LIFT`."""
    memory.clock += ctx.task.period
    memory.grasp_missed = False
    for _ in range(ctx.plan.count - ctx.plan.next):
        waypoint = ctx.waypoints[ctx.plan.next]
        if memory.clock < waypoint.time:
            return
        if (waypoint.flags & WAIT) != 0 and wp.length(waypoint.position - ctx.gripper.p) > wait_tolerance:
            memory.clock = waypoint.time
            return
        checks_lift = (waypoint.flags & CHECK_LIFT) != 0 and ctx.plan.retries < MAX_RETRIES
        if checks_lift and body_position(ctx.state, ctx.w, ctx.subtask.item)[2] < ctx.plan.item_height + MIN_LIFT:
            memory.grasp_missed = True
            ctx.plan.retries += 1
            return
        ctx.plan.next += 1


@functools.cache
def spline_controller(planner: Planner) -> Controller:
    """Return the spline controller for a family's skills."""
    plan, timeout = planner.plan, planner.timeout
    wait_tolerance, max_target_distance = planner.wait_tolerance, planner.max_target_distance

    @wp.func
    def is_over(ctx: wp.ref[DemonstratorContext], memory: wp.ref[SplineMemory], achieved: bool) -> bool:
        advance_clock(ctx, memory, wait_tolerance)
        if has_timed_out(ctx, timeout, max_target_distance):
            return True
        overtime = memory.clock - ctx.waypoints[ctx.plan.count - 1].time
        return ctx.plan.next == ctx.plan.count and (achieved or overtime >= ctx.plan.settle_time)

    @wp.func
    def next_target(ctx: wp.ref[DemonstratorContext], memory: wp.ref[SplineMemory], is_new: bool) -> GripperTarget:
        if is_new:
            ctx.plan.retries = 0
        if is_new or memory.grasp_missed:
            plan(ctx)
            finish_plan(ctx)
            memory.clock = 0.0
        ahead = wp.min(ctx.plan.next, ctx.plan.count - 1)
        target = spline_pose(ctx.waypoints[ahead - 1], ctx.waypoints[ahead], memory.clock)
        return limit_target(ctx, target, max_target_distance)

    return Controller(SplineMemory, is_over, next_target)
