"""Pick a block up and put it down somewhere else."""

import warp as wp

from ocbench_data.demos.actor import Actor, drift, grips, jitter, lean, slip, sometimes, vary
from ocbench_data.demos.plan import CHECK_LIFT, OPEN, PASS, SHUT, STOP, WAIT, begin_plan, go, retreat, stay, wobble
from ocbench_data.demos.resuming import resume_approach
from ocbench_data.sim.geometry import (
    at_height,
    clamp_to_box,
    downwards,
    heading,
    leftwards,
    lifted,
    wrapped,
    yaw_of,
)
from ocbench_data.sim.rng import chance, either_sign, uniform
from ocbench_data.sim.state import body_position, body_rotation, closure

STEEPEST_TILT = 0.4363
"""25 degrees."""
GRIP_RADIUS = 0.04
"""How far from a held block's centre the pinch point may be [m]."""


@wp.struct
class Hold:
    """How the block has been picked up."""

    hover: wp.vec3
    yaw: float
    tilt: wp.vec2


@wp.func
def pick(me: wp.ref[Actor], centre: wp.vec3, cube_yaw: float, twist: float, held: bool, slack: float) -> Hold:
    """Reach, descend, grasp and lift. `slack` shrinks the sloppiness of a retry."""
    yaw = yaw_of(me.gripper.q)
    askew = (twist + wrapped(cube_yaw - yaw - twist, wp.half_pi)) * float(not held)
    yaw += askew + jitter(me, 0.04 * slack)
    if sometimes(me, 0.3) and not held:
        yaw += either_sign(me.rng) * wp.half_pi
    direction = heading(uniform(me.rng, -wp.pi, wp.pi))
    tilt = wp.vec2(direction[0], direction[1]) * vary(me, 0.0, STEEPEST_TILT * slack) * float(not me.setup.lite)
    rotation = downwards(yaw, tilt)
    back = wp.quat_rotate(rotation, wp.vec3(0.0, 0.0, -1.0))
    slide = heading(uniform(me.rng, -wp.pi, wp.pi)) * vary(me, 0.0, 0.006 * slack)
    arrival = centre - slide + back * vary(me, 0.0, 0.012 * slack)
    grasp = centre + slide + back * vary(me, -0.004 * slack, 0.006 * slack)
    hold = Hold(arrival + back * vary(me, 0.06, 0.22), yaw + jitter(me, 0.06 * slack), tilt + lean(me, 0.035 * slack))
    grip = downwards(hold.yaw, hold.tilt)

    pauses = sometimes(me, 0.4 * slack)
    closes_early = not pauses and sometimes(me, 0.1)
    closes_late = pauses and chance(me.rng, 0.35)
    hover = go(me, 1.0, hold.hover, rotation, OPEN, WAIT)
    descent = go(me, 1.8, arrival, rotation, wp.where(closes_early, SHUT, OPEN), PASS)
    wobble(me, 0.025 * slack)
    closed = go(me, vary(me, 0.75, 1.25), grasp, grip, wp.where(closes_late, OPEN, SHUT), PASS)
    if pauses:
        closed = stay(me, vary(me, 0.10, 0.22), SHUT)
    go(me, vary(me, 0.75, 1.05), hold.hover, grip, SHUT, CHECK_LIFT)
    wobble(me, 0.025 * slack)

    if me.manner.resuming and not held:
        ready = wp.abs(askew) < 0.3 and closure(me.state, me.w) < 0.3
        resume_approach(me, wp.vec3i(hover, descent, closed), centre, ready, 0.018, centre[2] + 0.06)
    return hold


@wp.func
def swing(me: wp.ref[Actor], hold: Hold, end: wp.vec3, yaw: float, tilt: wp.vec2, slack: float) -> None:
    """One loose waypoint between the two hovers, or beyond the second."""
    share = 0.5 + jitter(me, 0.08 * slack)
    if sometimes(me, 0.35):
        share = 1.0 + vary(me, 0.15, 0.35) * slack
    sideways = leftwards(end - hold.hover) * either_sign(me.rng) * vary(me, 0.04, 0.14) * slack
    position = wp.lerp(hold.hover, end, share) + sideways + drift(me, 0.02 * slack)
    position = at_height(position, wp.max(hold.hover[2], end[2]) + vary(me, 0.03, 0.12))
    blend = wp.min(share, 1.0)
    turn = wrapped(yaw - hold.yaw, wp.tau) * blend + jitter(me, 0.4 * slack)
    rotation = downwards(hold.yaw + turn, wp.lerp(hold.tilt, tilt, blend) + lean(me, 0.05 * slack))
    go(me, 1.0, clamp_to_box(position, me.setup.start_low, me.setup.start_high), rotation, SHUT, PASS)


@wp.func
def pick_and_place(me: wp.ref[Actor], drop: float, twist: float) -> None:
    """Carry the subtask's block to its position and yaw, and let go `drop` above it.

    The block is taken by the faces that the jaws would be nearest to after turning by `twist`.
    """
    subtask = me.mind.subtask
    centre = body_position(me.state, me.w, subtask.item)
    cube_yaw = yaw_of(body_rotation(me.state, me.w, subtask.item))
    slack = wp.pow(0.75, float(me.mind.retries))
    held = me.manner.resuming and grips(me, centre, GRIP_RADIUS)
    me.mind.item_height = centre[2]
    begin_plan(me, wp.where(held, SHUT, OPEN))
    hold = pick(me, centre, cube_yaw, twist, held, slack)

    yaw = subtask.yaw + hold.yaw - cube_yaw
    release = lifted(subtask.position + heading(yaw) * slip(me, 0.012), drop)
    tilt = 0.2 * hold.tilt + lean(me, 0.06 * slack)
    rotation = downwards(yaw, tilt)
    offset = heading(yaw + wp.half_pi) * either_sign(me.rng) * vary(me, 0.016, 0.06) + heading(yaw) * jitter(me, 0.02)
    above = lifted(release + offset * slack, vary(me, 0.06, 0.22))
    swing(me, hold, above, yaw, tilt, slack)
    hover = go(me, 1.0, above, rotation, SHUT, WAIT)
    descent = go(me, 1.5, release, rotation, SHUT, STOP)
    wobble(me, 0.025 * slack)
    opened = stay(me, vary(me, 0.75, 1.1), OPEN)
    go(me, vary(me, 0.8, 1.15), above, rotation, OPEN, PASS)
    wobble(me, 0.025 * slack)
    retreat(me, 1.0, OPEN, 0.03)

    falling = drop > 0.0 and wp.length(me.gripper.p - release) < 0.02  # do not catch the block again
    if held or (me.manner.resuming and falling):
        ready = wp.abs(wrapped(subtask.yaw - cube_yaw, wp.tau)) < 0.3
        resume_approach(me, wp.vec3i(hover, descent, opened), release, ready, 0.015, release[2] + 0.05)
