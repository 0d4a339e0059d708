"""The bowling family's demonstrator. An episode is a single subtask: one poorly aimed push of the ball.

This module draws the push from the benchmark's ranges, and `controller.py` carries it out. There are no deliberate
mistakes, and no pace.
"""

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, make_subtask
from ocbench_data.demos.controller import never
from ocbench_data.demos.sampling import Interval, jitter, sample
from ocbench_data.demos.spec import DemonstratorSpec, SubtaskKind
from ocbench_data.families.bowling.controller import (
    ANGLE,
    ASIDE,
    BEHIND,
    CLOSURE,
    CONTROLLERS,
    HEAD,
    HEIGHT,
    LEAD,
    RAMP,
    STEPS,
    TILT,
    TILT_DRIFT,
)
from ocbench_data.families.bowling.scene import BALL, HEAD_PIN
from ocbench_data.sim.state import body_position

BOWL = 0
"""The only kind of subtask."""
AIM_ERROR = 0.18  # from the head pin, in x [m]
ANGLE_ERROR, MAX_ANGLE, YAW_JITTER = 0.10, 0.45, 0.08  # [rad]

# The ranges of the subtask's details, whose meanings and units are in `controller.py`.
LEADS, PUSH_STEPS, RAMP_STEPS = Interval(0.03, 0.056), Interval(130.0, 220.0), Interval(30.0, 65.0)
HEIGHTS, CLOSURES, DISTANCES_BEHIND = Interval(0.048, 0.064), Interval(0.06, 0.20), Interval(0.10, 0.14)
MAX_ASIDE, MAX_TILT, MAX_TILT_DRIFT = 0.025, 0.08, 0.04


def _target(subtask: np.void) -> dict[str, object]:
    """Return the push's `target.*` columns, under the benchmark's names."""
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
def choose_subtask(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    """Return a push from the ball's position, roughly towards the head pin."""
    ball = body_position(ctx.state, ctx.w, BALL)
    head = body_position(ctx.state, ctx.w, HEAD_PIN)
    bearing = wp.atan2(head[0] + jitter(ctx, AIM_ERROR) - ball[0], head[1] - ball[1])
    angle = wp.clamp(bearing + jitter(ctx, ANGLE_ERROR), -MAX_ANGLE, MAX_ANGLE)
    # The push heads along pi / 2 minus the angle. The benchmark adds the angle, so only a straight shot is square.
    push = make_subtask(BOWL, BALL, ball, wp.half_pi + angle + jitter(ctx, YAW_JITTER))
    push.details[ANGLE] = angle
    push.details[LEAD] = sample(ctx, LEADS)
    push.details[STEPS] = wp.round(sample(ctx, PUSH_STEPS))
    push.details[RAMP] = wp.round(sample(ctx, RAMP_STEPS))
    push.details[HEIGHT] = sample(ctx, HEIGHTS)
    push.details[CLOSURE] = sample(ctx, CLOSURES)
    push.details[BEHIND] = sample(ctx, DISTANCES_BEHIND)
    push.details[ASIDE] = jitter(ctx, MAX_ASIDE)
    for axis in range(2):
        push.details[TILT + axis] = jitter(ctx, MAX_TILT)
        push.details[TILT_DRIFT + axis] = jitter(ctx, MAX_TILT_DRIFT)
        push.details[HEAD + axis] = head[axis]
    return push


DEMONSTRATOR = DemonstratorSpec(
    subtasks=(SubtaskKind("bowling", _target),), choose_subtask=choose_subtask, is_achieved=never, motion=CONTROLLERS
)
