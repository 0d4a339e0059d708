"""The bowling demonstrator: one poorly aimed shove with the open fingers. It has no spline, pace or retry."""

import numpy as np
import warp as wp

from ocbench_data.demos.context import Aim, DemonstratorContext, Subtask, jitter, make_subtask, vary
from ocbench_data.demos.strategy import Strategy, SubtaskKind, never
from ocbench_data.families.bowling.scene import BALL, HEAD_PIN, ball_velocity
from ocbench_data.sim.geometry import (
    at_height,
    clamp_length,
    downward_rotation,
    heading_vector,
    horizontal_distance,
    left_of,
    wrap_angle,
    yaw_of,
)
from ocbench_data.sim.state import body_position, gripper_closure

POSITION, LOWER, CREEP, PUSH, WATCH = range(5)
"""The phases, kept in `mind.leg`. `mind.clock` counts the steps of the present one."""
ANGLE, LEAD, STEPS, RAMP, HEIGHT, CLOSURE, TILT, TILT_DRIFT, HEAD, BEHIND, ASIDE = 0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 13
"""Places in the subtask's details."""
LAST_LINE = -0.015
"""The aim never passes this y."""


def _target(subtask: np.void) -> dict[str, object]:
    push = subtask["details"]
    return {
        "ball_pos": subtask["position"],
        "pin_head_pos": push[HEAD : HEAD + 2],
        "push_angle": push[ANGLE],
        "push_dir": np.array([np.sin(push[ANGLE]), np.cos(push[ANGLE])]),
        "push_speed": push[LEAD],
        "push_steps": int(push[STEPS]),
        "push_ramp_steps": int(push[RAMP]),
        "push_z": push[HEIGHT],
        "gripper": push[CLOSURE],
        "tilt": push[TILT : TILT + 2],
        "tilt_drift": push[TILT_DRIFT : TILT_DRIFT + 2],
    }


@wp.func
def choose(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    ball = body_position(ctx.state, ctx.w, BALL)
    head = body_position(ctx.state, ctx.w, HEAD_PIN)
    bearing = wp.atan2(head[0] + jitter(ctx, 0.18) - ball[0], head[1] - ball[1])
    angle = wp.clamp(bearing + jitter(ctx, 0.10), -0.45, 0.45)
    push = make_subtask(0, BALL, ball, wp.half_pi + angle + jitter(ctx, 0.08))
    push.details[ANGLE] = angle
    push.details[LEAD] = vary(ctx, 0.03, 0.056)
    push.details[STEPS] = wp.round(vary(ctx, 130.0, 220.0))
    push.details[RAMP] = wp.round(vary(ctx, 30.0, 65.0))
    push.details[HEIGHT] = vary(ctx, 0.048, 0.064)
    push.details[CLOSURE] = vary(ctx, 0.06, 0.20)
    push.details[BEHIND] = vary(ctx, 0.10, 0.14)
    push.details[ASIDE] = jitter(ctx, 0.025)
    for axis in range(2):
        push.details[TILT + axis] = jitter(ctx, 0.08)
        push.details[TILT_DRIFT + axis] = jitter(ctx, 0.04)
        push.details[HEAD + axis] = head[axis]
    return push


@wp.func
def forwards(push: Subtask) -> wp.vec3:
    return heading_vector(wp.half_pi - push.details[ANGLE])


@wp.func
def starting_spot(push: Subtask) -> wp.vec3:
    spot = push.position - forwards(push) * push.details[BEHIND] + left_of(forwards(push)) * push.details[ASIDE]
    return at_height(spot, push.details[HEIGHT])


@wp.func
def plan(ctx: wp.ref[DemonstratorContext]) -> None:
    """Begin at the first phase, or when resuming at the one that the state shows."""
    push = ctx.memory.subtask
    pinch = ctx.gripper.p
    ctx.memory.leg = POSITION
    ctx.memory.clock = 0.0
    if not ctx.params.resuming:
        return
    gap = wp.dot(push.position - pinch, forwards(push))
    in_lane = wp.abs(wp.dot(push.position - pinch, left_of(forwards(push)))) < 0.05
    if push.position[1] > LAST_LINE or (pinch[1] >= LAST_LINE - 0.001 and ball_velocity(ctx.state, ctx.w)[1] > 0.1):
        ctx.memory.leg = WATCH
    elif pinch[2] < push.details[HEIGHT] + 0.012 and gap > 0.0 and in_lane:
        ctx.memory.leg = wp.where(gap > 0.06 and ball_velocity(ctx.state, ctx.w)[1] < 0.05, CREEP, PUSH)
        ctx.memory.clock = wp.where(
            ctx.memory.leg == PUSH, push.details[RAMP] * (0.3 + 2.0 * ball_velocity(ctx.state, ctx.w)[1]), 0.0
        )
    elif (
        horizontal_distance(pinch, starting_spot(push)) < 0.02
        and wp.abs(wrap_angle(push.yaw - yaw_of(ctx.gripper.q), wp.tau)) < 0.15
    ):
        ctx.memory.leg = LOWER


@wp.func
def control(ctx: wp.ref[DemonstratorContext]) -> Aim:
    push = ctx.memory.subtask
    details = push.details
    pinch = ctx.gripper.p
    phase = ctx.memory.leg
    tilt = wp.vec2(details[TILT], details[TILT + 1])
    offset = wp.vec3()
    done = False
    ctx.memory.clock += 1.0
    if phase <= LOWER:
        gap = at_height(starting_spot(push), wp.where(phase == POSITION, 0.18, details[HEIGHT])) - pinch
        offset = clamp_length(gap, wp.where(phase == POSITION, 0.018, 0.012))
        turned = wp.abs(wrap_angle(push.yaw - yaw_of(ctx.gripper.q), wp.tau)) <= 0.08
        done = (
            wp.length(gap) <= 0.012 and turned and wp.abs(gripper_closure(ctx.state, ctx.w) - details[CLOSURE]) <= 0.08
        )
    elif phase == CREEP:
        offset = forwards(push) * 0.014
        done = ctx.memory.clock >= 25.0
    elif phase == PUSH:
        offset = forwards(push) * wp.min(details[LEAD] * wp.min(ctx.memory.clock / details[RAMP], 1.0), 0.045)
        tilt += wp.vec2(details[TILT_DRIFT], details[TILT_DRIFT + 1]) * wp.smoothstep(
            0.0, details[STEPS], ctx.memory.clock
        )
        done = pinch[1] >= LAST_LINE - 0.001 or ctx.memory.clock >= details[STEPS]
    if done:
        ctx.memory.leg = phase + 1
        ctx.memory.clock = 0.0
    position = pinch + offset
    position[1] = wp.min(position[1], LAST_LINE)
    return Aim(position, downward_rotation(push.yaw, tilt), details[CLOSURE])


STRATEGY = Strategy((SubtaskKind("bowling", _target),), choose=choose, plan=plan, achieved=never, control=control)
