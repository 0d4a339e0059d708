"""Take a handle from above and slide it: the drawer and the window."""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, jitter, lean, sometimes, vary
from ocbench_data.demos.plan import OPEN, PASS, SHUT, STOP, WAIT, begin_plan, go, retreat, stay
from ocbench_data.demos.resuming import resume_approach
from ocbench_data.sim.geometry import downward_rotation, left_of, lifted, wrap_angle, yaw_of
from ocbench_data.sim.rng import randint, random_sign
from ocbench_data.sim.state import gripper_closure


@wp.struct
class Handle:
    """The ranges in which one kind of handle is approached and pulled [m]."""

    hover_height: wp.vec2
    hover_side: wp.vec2
    hover_along: float
    pull_height: wp.vec2
    overshoot: wp.vec2


@wp.func
def has_hold_of(ctx: wp.ref[DemonstratorContext], point: wp.vec3) -> bool:
    """A thin handle may sit above the pads, where it cannot be felt."""
    return wp.length(ctx.gripper.p - point) < 0.03 and gripper_closure(ctx.state, ctx.w) > 0.72


@wp.func
def hover_over(
    ctx: wp.ref[DemonstratorContext], handle: Handle, point: wp.vec3, axis: wp.vec3, side: wp.vec3
) -> wp.vec3:
    offset = side * vary(ctx, handle.hover_side[0], handle.hover_side[1]) + axis * jitter(ctx, handle.hover_along)
    return lifted(point + offset, vary(ctx, handle.hover_height[0], handle.hover_height[1]))


@wp.func
def slide(ctx: wp.ref[DemonstratorContext], handle: Handle, start: wp.vec3, goal: wp.vec3, axis: wp.vec3) -> None:
    """Move the grasp point from `start` along `axis` to `goal`."""
    end = goal + axis * wp.sign(wp.dot(goal - start, axis)) * vary(ctx, handle.overshoot[0], handle.overshoot[1])
    askew = wrap_angle(
        wp.atan2(axis[1], axis[0]) + wp.half_pi - yaw_of(ctx.gripper.q), wp.pi
    )  # the jaws close along the axis
    yaw = yaw_of(ctx.gripper.q) + askew + jitter(ctx, 0.08)
    if sometimes(ctx, 0.15) and not ctx.params.resuming:
        yaw += wp.pi
    tilt = lean(ctx, 0.06)
    end_yaw = yaw + jitter(ctx, 0.04)
    end_tilt = 0.7 * tilt + lean(ctx, 0.04)
    side = left_of(axis) * random_sign(ctx.rng)

    begin_plan(ctx, OPEN)
    hover = go(ctx, 1.0, hover_over(ctx, handle, start, axis, side), downward_rotation(yaw, tilt), OPEN, WAIT)
    descent = go(ctx, 0.5, start, downward_rotation(yaw, tilt), OPEN, WAIT | STOP)
    closed = stay(ctx, 0.5, SHUT)
    legs = 2 + randint(ctx.rng, 2)
    for leg in range(1, legs):
        share = float(leg) / float(legs) + jitter(ctx, 0.08)
        position = wp.lerp(start, end, share) + side * jitter(ctx, 0.005)
        rotation = downward_rotation(
            wp.lerp(yaw, end_yaw, share) + jitter(ctx, 0.04), wp.lerp(tilt, end_tilt, share) + lean(ctx, 0.02)
        )
        go(ctx, 0.5, lifted(position, vary(ctx, handle.pull_height[0], handle.pull_height[1])), rotation, SHUT, PASS)
    pulled = go(ctx, 0.5, end, downward_rotation(end_yaw, end_tilt), SHUT, STOP)
    stay(ctx, vary(ctx, 0.3, 0.7), OPEN)
    go(ctx, 0.5, hover_over(ctx, handle, end, axis, side), downward_rotation(end_yaw, end_tilt), OPEN, PASS)
    retreat(ctx, 1.0, OPEN, 0.1)

    if ctx.params.resuming:
        if has_hold_of(ctx, start):
            ctx.memory.leg = pulled
        else:
            ready = wp.abs(askew) < 0.15 and gripper_closure(ctx.state, ctx.w) < 0.3
            tolerance = wp.where(gripper_closure(ctx.state, ctx.w) > 0.1, 0.03, 0.012)
            resume_approach(ctx, wp.vec3i(hover, descent, closed), start, ready, tolerance, start[2] + 0.04)
