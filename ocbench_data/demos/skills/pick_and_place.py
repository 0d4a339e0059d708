"""Pick a block up and put it down somewhere else."""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, drift, grips, jitter, lean, slip, sometimes, vary
from ocbench_data.demos.plan import CHECK_LIFT, OPEN, PASS, SHUT, STOP, WAIT, begin_plan, go, retreat, stay, wobble
from ocbench_data.demos.resuming import resume_approach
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
from ocbench_data.sim.state import body_position, body_rotation, gripper_closure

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
def pick(
    ctx: wp.ref[DemonstratorContext], centre: wp.vec3, cube_yaw: float, twist: float, held: bool, slack: float
) -> Hold:
    """Reach, descend, grasp and lift. `slack` shrinks the sloppiness of a retry."""
    yaw = yaw_of(ctx.gripper.q)
    askew = (twist + wrap_angle(cube_yaw - yaw - twist, wp.half_pi)) * float(not held)
    yaw += askew + jitter(ctx, 0.04 * slack)
    if sometimes(ctx, 0.3) and not held:
        yaw += random_sign(ctx.rng) * wp.half_pi
    direction = heading_vector(uniform(ctx.rng, -wp.pi, wp.pi))
    tilt = wp.vec2(direction[0], direction[1]) * vary(ctx, 0.0, STEEPEST_TILT * slack) * float(not ctx.setup.lite)
    rotation = downward_rotation(yaw, tilt)
    back = wp.quat_rotate(rotation, wp.vec3(0.0, 0.0, -1.0))
    slide = heading_vector(uniform(ctx.rng, -wp.pi, wp.pi)) * vary(ctx, 0.0, 0.006 * slack)
    arrival = centre - slide + back * vary(ctx, 0.0, 0.012 * slack)
    grasp = centre + slide + back * vary(ctx, -0.004 * slack, 0.006 * slack)
    hold = Hold(
        arrival + back * vary(ctx, 0.06, 0.22), yaw + jitter(ctx, 0.06 * slack), tilt + lean(ctx, 0.035 * slack)
    )
    grip = downward_rotation(hold.yaw, hold.tilt)

    pauses = sometimes(ctx, 0.4 * slack)
    closes_early = not pauses and sometimes(ctx, 0.1)
    closes_late = pauses and bernoulli(ctx.rng, 0.35)
    hover = go(ctx, 1.0, hold.hover, rotation, OPEN, WAIT)
    descent = go(ctx, 1.8, arrival, rotation, wp.where(closes_early, SHUT, OPEN), PASS)
    wobble(ctx, 0.025 * slack)
    closed = go(ctx, vary(ctx, 0.75, 1.25), grasp, grip, wp.where(closes_late, OPEN, SHUT), PASS)
    if pauses:
        closed = stay(ctx, vary(ctx, 0.10, 0.22), SHUT)
    go(ctx, vary(ctx, 0.75, 1.05), hold.hover, grip, SHUT, CHECK_LIFT)
    wobble(ctx, 0.025 * slack)

    if ctx.params.resuming and not held:
        ready = wp.abs(askew) < 0.3 and gripper_closure(ctx.state, ctx.w) < 0.3
        resume_approach(ctx, wp.vec3i(hover, descent, closed), centre, ready, 0.018, centre[2] + 0.06)
    return hold


@wp.func
def swing(ctx: wp.ref[DemonstratorContext], hold: Hold, end: wp.vec3, yaw: float, tilt: wp.vec2, slack: float) -> None:
    """One loose waypoint between the two hovers, or beyond the second."""
    share = 0.5 + jitter(ctx, 0.08 * slack)
    if sometimes(ctx, 0.35):
        share = 1.0 + vary(ctx, 0.15, 0.35) * slack
    sideways = left_of(end - hold.hover) * random_sign(ctx.rng) * vary(ctx, 0.04, 0.14) * slack
    position = wp.lerp(hold.hover, end, share) + sideways + drift(ctx, 0.02 * slack)
    position = at_height(position, wp.max(hold.hover[2], end[2]) + vary(ctx, 0.03, 0.12))
    blend = wp.min(share, 1.0)
    turn = wrap_angle(yaw - hold.yaw, wp.tau) * blend + jitter(ctx, 0.4 * slack)
    rotation = downward_rotation(hold.yaw + turn, wp.lerp(hold.tilt, tilt, blend) + lean(ctx, 0.05 * slack))
    go(ctx, 1.0, clamp_to_box(position, ctx.setup.start_low, ctx.setup.start_high), rotation, SHUT, PASS)


@wp.func
def pick_and_place(ctx: wp.ref[DemonstratorContext], drop: float, twist: float) -> None:
    """Carry the subtask's block to its position and yaw, and let go `drop` above it.

    The block is taken by the faces that the jaws would be nearest to after turning by `twist`.
    """
    subtask = ctx.memory.subtask
    centre = body_position(ctx.state, ctx.w, subtask.item)
    cube_yaw = yaw_of(body_rotation(ctx.state, ctx.w, subtask.item))
    slack = wp.pow(0.75, float(ctx.memory.retries))
    held = ctx.params.resuming and grips(ctx, centre, GRIP_RADIUS)
    ctx.memory.item_height = centre[2]
    begin_plan(ctx, wp.where(held, SHUT, OPEN))
    hold = pick(ctx, centre, cube_yaw, twist, held, slack)

    yaw = subtask.yaw + hold.yaw - cube_yaw
    release = lifted(subtask.position + heading_vector(yaw) * slip(ctx, 0.012), drop)
    tilt = 0.2 * hold.tilt + lean(ctx, 0.06 * slack)
    rotation = downward_rotation(yaw, tilt)
    offset = heading_vector(yaw + wp.half_pi) * random_sign(ctx.rng) * vary(ctx, 0.016, 0.06) + heading_vector(
        yaw
    ) * jitter(ctx, 0.02)
    above = lifted(release + offset * slack, vary(ctx, 0.06, 0.22))
    swing(ctx, hold, above, yaw, tilt, slack)
    hover = go(ctx, 1.0, above, rotation, SHUT, WAIT)
    descent = go(ctx, 1.5, release, rotation, SHUT, STOP)
    wobble(ctx, 0.025 * slack)
    opened = stay(ctx, vary(ctx, 0.75, 1.1), OPEN)
    go(ctx, vary(ctx, 0.8, 1.15), above, rotation, OPEN, PASS)
    wobble(ctx, 0.025 * slack)
    retreat(ctx, 1.0, OPEN, 0.03)

    falling = drop > 0.0 and wp.length(ctx.gripper.p - release) < 0.02  # do not catch the block again
    if held or (ctx.params.resuming and falling):
        ready = wp.abs(wrap_angle(subtask.yaw - cube_yaw, wp.tau)) < 0.3
        resume_approach(ctx, wp.vec3i(hover, descent, opened), release, ready, 0.015, release[2] + 0.05)
