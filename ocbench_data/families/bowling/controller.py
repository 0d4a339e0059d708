"""The bowling controller, which shoves the ball along +y with the nearly open fingers.

It has no waypoints or spline. It goes through five phases, and in each puts the gripper's target a short *lead* ahead
of where the gripper is, so the lead sets the speed. The push is described by its subtask: `position` is the ball's,
`yaw` is the gripper's, and the rest is in `details`.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, GripperTarget, Subtask
from ocbench_data.demos.controller import Controller, CustomControllers
from ocbench_data.families.bowling.scene import ball_velocity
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
from ocbench_data.sim.state import gripper_closure

HOVER, LOWER, CREEP, PUSH, WATCH = range(5)
"""The phases: go above the starting spot, descend to it, edge up to the ball, accelerate, and keep still."""

# Indices into the subtask's details.
ANGLE = 0  # of the push, from +y towards +x [rad]
LEAD = 1  # at full speed [m]
STEPS = 2  # the most that the push lasts [control steps]
RAMP = 3  # over which the lead grows to its full value [control steps]
HEIGHT = 4  # of the starting spot [m]
CLOSURE = 5  # of the jaws, from 0 to 1
TILT = 6  # two entries: the gripper's roll and pitch [rad]
TILT_DRIFT = 8  # two entries: how much they change over the push [rad]
HEAD = 10  # two entries: the head pin's x and y [m]
BEHIND = 12  # from the ball to the starting spot, along the push [m]
ASIDE = 13  # likewise, to the left [m]

MAX_Y = -0.015  # the target stays this side of the foul line [m]
AT_LINE_MARGIN = 0.001  # [m]
HOVER_HEIGHT = 0.18  # [m]
HOVER_LEAD, LOWER_LEAD, CREEP_LEAD, MAX_PUSH_LEAD = 0.018, 0.012, 0.014, 0.045  # [m]
CREEP_STEPS = 25.0
EXTRA_STEP_COUNT = 0.02
"""The demonstrator counts each step as 1.02. That is not in the benchmark, but stored episodes depend on it."""
POSITION_TOLERANCE, YAW_TOLERANCE, CLOSURE_TOLERANCE = 0.012, 0.08, 0.08  # to end the first two phases [m], [rad]

# How the oracle reads the phase from the state.
LANE_HALF_WIDTH = 0.05  # within which the gripper is in line with the ball [m]
CONTACT_DISTANCE = 0.06  # from the ball's centre, at which the fingers reach it [m]
ROLLING_SPEED, RELEASED_SPEED = 0.05, 0.1  # of the ball along y [m/s]
RAMP_AT_REST, RAMP_PER_SPEED = 0.3, 2.0  # the fraction of the ramp that is taken as done, and more per m/s
OVER_SPOT_DISTANCE, OVER_SPOT_YAW_ERROR = 0.02, 0.15  # [m], [rad]


@wp.struct
class PushMemory:
    """The controller's progress."""

    phase: int
    steps: float  # spent in this phase


@wp.func
def push_direction(push: Subtask) -> wp.vec3:
    """Return the horizontal unit vector along the push."""
    return heading_vector(wp.half_pi - push.details[ANGLE])


@wp.func
def starting_spot(push: Subtask) -> wp.vec3:
    """Return the point behind the ball from which the push begins, world frame [m]."""
    direction = push_direction(push)
    spot = push.position - direction * push.details[BEHIND] + left_of(direction) * push.details[ASIDE]
    return at_height(spot, push.details[HEIGHT])


@wp.func
def yaw_error(ctx: wp.ref[DemonstratorContext]) -> float:
    """Return the size of the angle between the gripper's yaw and the push's [rad]."""
    return wp.abs(wrap_angle(ctx.subtask.yaw - yaw_of(ctx.gripper.q), wp.tau))


@wp.func
def is_at_line(ctx: wp.ref[DemonstratorContext]) -> bool:
    return ctx.gripper.p[1] >= MAX_Y - AT_LINE_MARGIN


@wp.func
def step_push(ctx: wp.ref[DemonstratorContext], memory: wp.ref[PushMemory]) -> GripperTarget:
    """Return this step's target, and go on to the next phase if this one is done."""
    push = ctx.subtask
    details = push.details
    pinch = ctx.gripper.p
    phase = memory.phase
    tilt = wp.vec2(details[TILT], details[TILT + 1])
    lead = wp.vec3()
    done = False
    memory.steps += 1.0
    if phase <= LOWER:
        gap = at_height(starting_spot(push), wp.where(phase == HOVER, HOVER_HEIGHT, details[HEIGHT])) - pinch
        lead = clamp_length(gap, wp.where(phase == HOVER, HOVER_LEAD, LOWER_LEAD))
        jaws_are_set = wp.abs(gripper_closure(ctx.state, ctx.w) - details[CLOSURE]) <= CLOSURE_TOLERANCE
        done = wp.length(gap) <= POSITION_TOLERANCE and yaw_error(ctx) <= YAW_TOLERANCE and jaws_are_set
    elif phase == CREEP:
        lead = push_direction(push) * CREEP_LEAD
        done = memory.steps >= CREEP_STEPS
    elif phase == PUSH:
        lead = push_direction(push) * wp.min(details[LEAD] * wp.min(memory.steps / details[RAMP], 1.0), MAX_PUSH_LEAD)
        tilt += wp.vec2(details[TILT_DRIFT], details[TILT_DRIFT + 1]) * wp.smoothstep(0.0, details[STEPS], memory.steps)
        done = is_at_line(ctx) or memory.steps >= details[STEPS]
    if done:
        memory.phase = phase + 1
        memory.steps = 0.0
    position = pinch + lead
    position[1] = wp.min(position[1], MAX_Y)
    return GripperTarget(position, downward_rotation(push.yaw, tilt), details[CLOSURE])


@wp.func
def infer_progress(ctx: wp.ref[DemonstratorContext]) -> PushMemory:
    """Return how far the push has got, judging by the state alone."""
    push = ctx.subtask
    pinch = ctx.gripper.p
    ball_speed = ball_velocity(ctx.state, ctx.w)[1]
    if push.position[1] > MAX_Y or (is_at_line(ctx) and ball_speed > RELEASED_SPEED):
        return PushMemory(WATCH, 0.0)
    to_ball = wp.dot(push.position - pinch, push_direction(push))
    in_lane = wp.abs(wp.dot(push.position - pinch, left_of(push_direction(push)))) < LANE_HALF_WIDTH
    if pinch[2] < push.details[HEIGHT] + POSITION_TOLERANCE and to_ball > 0.0 and in_lane:
        if to_ball > CONTACT_DISTANCE and ball_speed < ROLLING_SPEED:
            return PushMemory(CREEP, 0.0)
        return PushMemory(PUSH, push.details[RAMP] * (RAMP_AT_REST + RAMP_PER_SPEED * ball_speed))
    if horizontal_distance(pinch, starting_spot(push)) < OVER_SPOT_DISTANCE and yaw_error(ctx) < OVER_SPOT_YAW_ERROR:
        return PushMemory(LOWER, 0.0)
    return PushMemory(HOVER, 0.0)


@wp.func
def demonstrator_target(ctx: wp.ref[DemonstratorContext], memory: wp.ref[PushMemory], is_new: bool) -> GripperTarget:
    if is_new:
        memory = PushMemory(HOVER, 0.0)
    else:
        memory.steps += EXTRA_STEP_COUNT
    return step_push(ctx, memory)


@wp.func
def oracle_target(ctx: wp.ref[DemonstratorContext], memory: wp.ref[PushMemory], is_new: bool) -> GripperTarget:
    memory = infer_progress(ctx)
    return step_push(ctx, memory)


@wp.func
def is_over(ctx: wp.ref[DemonstratorContext], memory: wp.ref[PushMemory], achieved: bool) -> bool:
    """Return False: the one push lasts the whole episode."""
    return False


CONTROLLERS = CustomControllers(
    demonstrator=Controller(PushMemory, is_over, demonstrator_target),
    oracle=Controller(PushMemory, is_over, oracle_target),
)
