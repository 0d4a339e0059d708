"""Lift a disk off its peg and thread it on another."""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, grips, jitter, lean, slip, vary
from ocbench_data.demos.plan import GENTLY, OPEN, PASS, SHUT, STOP, WAIT, begin_plan, go, retreat, stay, wobble
from ocbench_data.demos.resuming import resume_approach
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
from ocbench_data.sim.state import body_position, body_rotation, gripper_closure

TRAVEL_HEIGHT, CLEARING_HEIGHT = 0.288, 0.229
"""Of the pinch point: while carrying, and with a held disk just above the pegs [m]."""
GRIP_RADIUS = 0.1
"""How far from a held disk's centre the pinch point may be [m]."""


@wp.func
def carry(ctx: wp.ref[DemonstratorContext], start: wp.vec3, end: wp.vec3, yaw: float, turn: float) -> None:
    legs = 2 + randint(ctx.rng, 2)
    for leg in range(1, legs):
        share = float(leg) / float(legs) + jitter(ctx, 0.08)
        position = lifted(wp.lerp(start, end, share) + left_of(end - start) * jitter(ctx, 0.05), vary(ctx, 0.0, 0.04))
        go(
            ctx,
            2.0 / float(legs),
            position,
            downward_rotation(yaw + turn * share + jitter(ctx, 0.1), lean(ctx, 0.03)),
            SHUT,
            PASS,
        )
    go(ctx, 2.0 / float(legs), end, downward_rotation(yaw + turn, wp.vec2()), SHUT, WAIT)


@wp.func
def move_disk(ctx: wp.ref[DemonstratorContext]) -> None:
    """Pinch one end of the subtask's disk, and drop it on the peg where its position is."""
    subtask = ctx.memory.subtask
    pinch = ctx.gripper.p
    centre = body_position(ctx.state, ctx.w, subtask.item)
    disk_yaw = yaw_of(body_rotation(ctx.state, ctx.w, subtask.item))
    lengthwise = heading_vector(disk_yaw + wp.half_pi)
    end = random_sign(ctx.rng)
    if ctx.params.resuming:
        end = wp.sign(wp.dot(pinch - centre, lengthwise))
    offset = lifted(lengthwise * end * wp.lerp(HALF_HOLE, half_length(subtask.item), vary(ctx, 0.70, 0.85)), 0.016)
    askew = wrap_angle(disk_yaw + wp.half_pi - yaw_of(ctx.gripper.q), wp.pi)
    yaw = yaw_of(ctx.gripper.q) + askew
    held = ctx.params.resuming and grips(ctx, centre, GRIP_RADIUS)
    if held:
        offset = pinch - centre
        yaw = yaw_of(ctx.gripper.q)
    turn = wrap_angle(subtask.yaw - disk_yaw, wp.tau)
    grasp = centre + offset
    source = peg_position(ctx.state, ctx.w, nearest_peg(ctx.state, ctx.w, subtask.item))
    lift = wp.where(held, source + offset, grasp)
    rest = subtask.position + wp.quat_rotate(yaw_rotation(turn), offset + lengthwise * slip(ctx, 0.007))
    release = at_height(rest, vary(ctx, rest[2], PEG_HEIGHT))
    top = wp.max(grasp[2], rest[2]) * float(not held)  # only a disk stuck high up raises these two
    travel = wp.max(TRAVEL_HEIGHT, top + 0.08)
    clear = wp.max(CLEARING_HEIGHT, top + 0.06)
    before = downward_rotation(yaw + jitter(ctx, 0.02), wp.vec2())
    after = downward_rotation(yaw + turn, wp.vec2())

    begin_plan(ctx, wp.where(held, SHUT, OPEN))
    go(ctx, 0.8, at_height(pinch, travel), ctx.gripper.q, OPEN, PASS)
    hover = go(ctx, 1.0, at_height(grasp, travel), before, OPEN, WAIT)
    descent = go(ctx, 1.4, grasp, before, OPEN, WAIT | STOP)
    closed = stay(ctx, 0.9, SHUT)
    freed = go(ctx, 1.0, at_height(lift, clear), before, SHUT, WAIT | STOP | GENTLY)
    wobble(ctx, 0.01)
    go(ctx, 0.6, at_height(grasp, travel), before, SHUT, PASS)
    carry(ctx, at_height(grasp, travel), at_height(rest, travel), yaw, turn)
    lined_up = go(ctx, 0.8, at_height(rest, clear), after, SHUT, WAIT | STOP)
    threaded = go(ctx, 1.2, release, after, SHUT, WAIT | STOP | GENTLY)
    wobble(ctx, 0.01)
    opened = stay(ctx, 0.9, OPEN)
    go(ctx, 0.8, at_height(rest, clear), after, OPEN, PASS)
    retreat(ctx, 1.0, OPEN, 0.05)

    threading = centre[2] < PEG_HEIGHT + 0.025 and horizontal_distance(centre, source) < HALF_HOLE
    if held and threading and horizontal_distance(source, subtask.position) > HALF_HOLE:
        ctx.memory.leg = freed
    elif held:
        low = at_height(rest, PEG_HEIGHT - 0.02)
        tolerance = wp.where(threading, HALF_HOLE, 0.005)
        resume_approach(
            ctx, wp.vec3i(lined_up, threaded, opened), low, threading or wp.abs(turn) < 0.1, tolerance, clear - 0.015
        )
    elif ctx.params.resuming:
        ready = wp.abs(askew) < 0.1 and gripper_closure(ctx.state, ctx.w) < 0.3
        resume_approach(ctx, wp.vec3i(hover, descent, closed), grasp, ready, 0.012, PEG_HEIGHT + 0.03)
