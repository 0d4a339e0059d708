"""The bowling demonstrator: one poorly aimed shove with the open fingers. It has no spline, pace or retry."""

import numpy as np
import warp as wp

from ocbench_data.demos.actor import Actor, Aim, Subtask, jitter, make_subtask, vary
from ocbench_data.demos.strategy import Strategy, SubtaskKind, never
from ocbench_data.sim.geometry import (
    at_height,
    downwards,
    ground_distance,
    heading,
    leftwards,
    shortened,
    wrapped,
    yaw_of,
)
from ocbench_data.sim.state import body_position, closure
from ocbench_data.tasks.bowling import BALL, HEAD_PIN, ball_velocity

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
def choose(me: wp.ref[Actor]) -> Subtask:
    ball = body_position(me.state, me.w, BALL)
    head = body_position(me.state, me.w, HEAD_PIN)
    bearing = wp.atan2(head[0] + jitter(me, 0.18) - ball[0], head[1] - ball[1])
    angle = wp.clamp(bearing + jitter(me, 0.10), -0.45, 0.45)
    push = make_subtask(0, BALL, ball, wp.half_pi + angle + jitter(me, 0.08))
    push.details[ANGLE] = angle
    push.details[LEAD] = vary(me, 0.03, 0.056)
    push.details[STEPS] = wp.round(vary(me, 130.0, 220.0))
    push.details[RAMP] = wp.round(vary(me, 30.0, 65.0))
    push.details[HEIGHT] = vary(me, 0.048, 0.064)
    push.details[CLOSURE] = vary(me, 0.06, 0.20)
    push.details[BEHIND] = vary(me, 0.10, 0.14)
    push.details[ASIDE] = jitter(me, 0.025)
    for axis in range(2):
        push.details[TILT + axis] = jitter(me, 0.08)
        push.details[TILT_DRIFT + axis] = jitter(me, 0.04)
        push.details[HEAD + axis] = head[axis]
    return push


@wp.func
def forwards(push: Subtask) -> wp.vec3:
    return heading(wp.half_pi - push.details[ANGLE])


@wp.func
def starting_spot(push: Subtask) -> wp.vec3:
    spot = push.position - forwards(push) * push.details[BEHIND] + leftwards(forwards(push)) * push.details[ASIDE]
    return at_height(spot, push.details[HEIGHT])


@wp.func
def plan(me: wp.ref[Actor]) -> None:
    """Begin at the first phase, or when resuming at the one that the state shows."""
    push = me.mind.subtask
    pinch = me.gripper.p
    me.mind.leg = POSITION
    me.mind.clock = 0.0
    if not me.manner.resuming:
        return
    gap = wp.dot(push.position - pinch, forwards(push))
    in_lane = wp.abs(wp.dot(push.position - pinch, leftwards(forwards(push)))) < 0.05
    if push.position[1] > LAST_LINE or (pinch[1] >= LAST_LINE - 0.001 and ball_velocity(me.state, me.w)[1] > 0.1):
        me.mind.leg = WATCH
    elif pinch[2] < push.details[HEIGHT] + 0.012 and gap > 0.0 and in_lane:
        me.mind.leg = wp.where(gap > 0.06 and ball_velocity(me.state, me.w)[1] < 0.05, CREEP, PUSH)
        me.mind.clock = wp.where(
            me.mind.leg == PUSH, push.details[RAMP] * (0.3 + 2.0 * ball_velocity(me.state, me.w)[1]), 0.0
        )
    elif (
        ground_distance(pinch, starting_spot(push)) < 0.02
        and wp.abs(wrapped(push.yaw - yaw_of(me.gripper.q), wp.tau)) < 0.15
    ):
        me.mind.leg = LOWER


@wp.func
def control(me: wp.ref[Actor]) -> Aim:
    push = me.mind.subtask
    details = push.details
    pinch = me.gripper.p
    phase = me.mind.leg
    tilt = wp.vec2(details[TILT], details[TILT + 1])
    offset = wp.vec3()
    done = False
    me.mind.clock += 1.0
    if phase <= LOWER:
        gap = at_height(starting_spot(push), wp.where(phase == POSITION, 0.18, details[HEIGHT])) - pinch
        offset = shortened(gap, wp.where(phase == POSITION, 0.018, 0.012))
        turned = wp.abs(wrapped(push.yaw - yaw_of(me.gripper.q), wp.tau)) <= 0.08
        done = wp.length(gap) <= 0.012 and turned and wp.abs(closure(me.state, me.w) - details[CLOSURE]) <= 0.08
    elif phase == CREEP:
        offset = forwards(push) * 0.014
        done = me.mind.clock >= 25.0
    elif phase == PUSH:
        offset = forwards(push) * wp.min(details[LEAD] * wp.min(me.mind.clock / details[RAMP], 1.0), 0.045)
        tilt += wp.vec2(details[TILT_DRIFT], details[TILT_DRIFT + 1]) * wp.smoothstep(
            0.0, details[STEPS], me.mind.clock
        )
        done = pinch[1] >= LAST_LINE - 0.001 or me.mind.clock >= details[STEPS]
    if done:
        me.mind.leg = phase + 1
        me.mind.clock = 0.0
    position = pinch + offset
    position[1] = wp.min(position[1], LAST_LINE)
    return Aim(position, downwards(push.yaw, tilt), details[CLOSURE])


STRATEGY = Strategy((SubtaskKind("bowling", _target),), choose=choose, plan=plan, achieved=never, control=control)
