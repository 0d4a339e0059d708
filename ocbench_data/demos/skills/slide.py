"""Take a handle from above and slide it: the drawer and the window."""

import warp as wp

from ocbench_data.demos.actor import Actor, jitter, lean, sometimes, vary
from ocbench_data.demos.plan import OPEN, PASS, SHUT, STOP, WAIT, begin_plan, go, retreat, stay
from ocbench_data.demos.resuming import resume_approach
from ocbench_data.sim.geometry import downwards, leftwards, lifted, wrapped, yaw_of
from ocbench_data.sim.rng import below, either_sign
from ocbench_data.sim.state import closure


@wp.struct
class Handle:
    """The ranges in which one kind of handle is approached and pulled [m]."""

    hover_height: wp.vec2
    hover_side: wp.vec2
    hover_along: float
    pull_height: wp.vec2
    overshoot: wp.vec2


@wp.func
def has_hold_of(me: wp.ref[Actor], point: wp.vec3) -> bool:
    """A thin handle may sit above the pads, where it cannot be felt."""
    return wp.length(me.gripper.p - point) < 0.03 and closure(me.state, me.w) > 0.72


@wp.func
def hover_over(me: wp.ref[Actor], handle: Handle, point: wp.vec3, axis: wp.vec3, side: wp.vec3) -> wp.vec3:
    offset = side * vary(me, handle.hover_side[0], handle.hover_side[1]) + axis * jitter(me, handle.hover_along)
    return lifted(point + offset, vary(me, handle.hover_height[0], handle.hover_height[1]))


@wp.func
def slide(me: wp.ref[Actor], handle: Handle, start: wp.vec3, goal: wp.vec3, axis: wp.vec3) -> None:
    """Move the grasp point from `start` along `axis` to `goal`."""
    end = goal + axis * wp.sign(wp.dot(goal - start, axis)) * vary(me, handle.overshoot[0], handle.overshoot[1])
    askew = wrapped(
        wp.atan2(axis[1], axis[0]) + wp.half_pi - yaw_of(me.gripper.q), wp.pi
    )  # the jaws close along the axis
    yaw = yaw_of(me.gripper.q) + askew + jitter(me, 0.08)
    if sometimes(me, 0.15) and not me.manner.resuming:
        yaw += wp.pi
    tilt = lean(me, 0.06)
    end_yaw = yaw + jitter(me, 0.04)
    end_tilt = 0.7 * tilt + lean(me, 0.04)
    side = leftwards(axis) * either_sign(me.rng)

    begin_plan(me, OPEN)
    hover = go(me, 1.0, hover_over(me, handle, start, axis, side), downwards(yaw, tilt), OPEN, WAIT)
    descent = go(me, 0.5, start, downwards(yaw, tilt), OPEN, WAIT | STOP)
    closed = stay(me, 0.5, SHUT)
    legs = 2 + below(me.rng, 2)
    for leg in range(1, legs):
        share = float(leg) / float(legs) + jitter(me, 0.08)
        position = wp.lerp(start, end, share) + side * jitter(me, 0.005)
        rotation = downwards(
            wp.lerp(yaw, end_yaw, share) + jitter(me, 0.04), wp.lerp(tilt, end_tilt, share) + lean(me, 0.02)
        )
        go(me, 0.5, lifted(position, vary(me, handle.pull_height[0], handle.pull_height[1])), rotation, SHUT, PASS)
    pulled = go(me, 0.5, end, downwards(end_yaw, end_tilt), SHUT, STOP)
    stay(me, vary(me, 0.3, 0.7), OPEN)
    go(me, 0.5, hover_over(me, handle, end, axis, side), downwards(end_yaw, end_tilt), OPEN, PASS)
    retreat(me, 1.0, OPEN, 0.1)

    if me.manner.resuming:
        if has_hold_of(me, start):
            me.mind.leg = pulled
        else:
            ready = wp.abs(askew) < 0.15 and closure(me.state, me.w) < 0.3
            tolerance = wp.where(closure(me.state, me.w) > 0.1, 0.03, 0.012)
            resume_approach(me, wp.vec3i(hover, descent, closed), start, ready, tolerance, start[2] + 0.04)
