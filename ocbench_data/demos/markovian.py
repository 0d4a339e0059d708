"""The Markovian controller, whose action depends only on the state and the subtask. The oracle uses it too.

It draws a fresh plan at every step. A spline starts from rest, so one step along each of many new splines would get
nowhere. Instead the skill works out from the state which waypoint comes next, usually with `resume_approach`, and the
gripper heads straight for that waypoint at a constant cruising speed.
"""

import functools

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, GripperTarget, NoMemory
from ocbench_data.demos.controller import Controller, Planner, has_timed_out, limit_target
from ocbench_data.demos.plan import finish_plan
from ocbench_data.sim.geometry import (
    apply_rotation_vector,
    at_height,
    clamp_length,
    downward_rotation,
    horizontal_distance,
    lifted,
    rotation_between,
    yaw_of,
)

CRUISING_HEIGHT = 0.275
"""A height at which the gripper clears towers, pegs, the cabinet and the window's handle [m]."""
NEARBY = 0.08
"""The horizontal distance beyond which the gripper travels at the cruising height [m]."""
ARRIVAL_HEIGHT = 0.012
"""How far above a point the gripper may be and count as having arrived [m]."""
FUNNEL_SLOPE = 0.2
"""How much further off line the gripper may be, per metre of height, and still descend."""
CLEARANCE_BAND = 0.01
"""The depth below the clearance over which sideways motion fades in [m]."""
CLEARANCE_MARGIN = 0.03
"""How far above the clearance the gripper aims while it rises [m]."""

CRUISING_SPEED = 0.18  # [m/T], where T is the episode's pace
CRUISING_TURN_RATE = 1.2  # [rad/T]
DESCENT_SPEED_FRACTION = 0.7
SERVO_LAG = 0.085
"""The time by which the arm's servos trail a moving target [s]."""
MIN_LEAD = 0.012
"""The least distance by which the target leads the gripper [m]. With less, the arm's sag would outrun it."""


@wp.struct
class Approach:
    """The indices of the three waypoints with which a plan comes down on a point."""

    hover: int  # above the point
    descend: int  # at the point
    act: int  # whatever is done there, such as closing the jaws


@wp.func
def resume_approach(
    ctx: wp.ref[DemonstratorContext],
    approach: Approach,
    point: wp.vec3,
    ready: bool,
    tolerance: float,
    clearance: float,
) -> None:
    """Set `ctx.plan.next` to the waypoint of an approach that follows from where the gripper is.

    Args:
        ctx: The demonstrator.
        approach: The three waypoints to choose from.
        point: Where the approach ends, world frame [m].
        ready: Whether the gripper is turned and opened as it must be before it descends.
        tolerance: How far from `point` the gripper may be, horizontally, to descend or act [m]. It widens like a
            funnel above `clearance`.
        clearance: The height below which the gripper must not move sideways near `point` [m].
    """
    pinch = ctx.gripper.p
    distance = horizontal_distance(pinch, point)
    if distance < tolerance and pinch[2] < point[2] + ARRIVAL_HEIGHT:
        ctx.plan.next = approach.act
    elif ready and distance < tolerance + FUNNEL_SLOPE * wp.max(pinch[2] - clearance, 0.0):
        ctx.plan.next = approach.descend
    else:
        ctx.plan.next = approach.hover
        ctx.plan.clearance = wp.where(distance > NEARBY, wp.max(clearance, CRUISING_HEIGHT), clearance)


@wp.func
def cruise_target(ctx: wp.ref[DemonstratorContext]) -> GripperTarget:
    """Return a target that draws the gripper to the next waypoint, first rising to the plan's clearance if need be."""
    waypoint = ctx.waypoints[ctx.plan.next]
    pinch = ctx.gripper.p
    clearance = ctx.plan.clearance
    lag = SERVO_LAG + 0.5 * ctx.task.period
    lead = wp.max(CRUISING_SPEED / ctx.pace * lag, MIN_LEAD)
    sideways = clamp_length(at_height(waypoint.position - pinch, 0.0), lead)
    height = waypoint.position[2]
    if clearance > 0.0:
        sideways *= wp.clamp((pinch[2] - clearance) / CLEARANCE_BAND + 1.0, 0.0, 1.0)
        height = wp.max(height, clearance + CLEARANCE_MARGIN)
    rotation = waypoint.rotation
    closure = waypoint.closure
    if pinch[2] < clearance - CLEARANCE_BAND:  # still among the objects, so neither turn nor move the jaws
        closure = ctx.waypoints[0].closure
        rotation = downward_rotation(yaw_of(ctx.gripper.q), wp.vec2())
    turn = clamp_length(rotation_between(ctx.gripper.q, rotation), CRUISING_TURN_RATE / ctx.pace * lag)
    position = lifted(pinch + sideways, wp.clamp(height - pinch[2], -DESCENT_SPEED_FRACTION * lead, lead))
    return GripperTarget(position, apply_rotation_vector(ctx.gripper.q, turn), closure)


@functools.cache
def markovian_controller(planner: Planner) -> Controller:
    """Return the Markovian controller for a family's skills. The planner must have a `resume` function."""
    resume, needs_finishing = planner.resume, planner.needs_finishing
    timeout, max_target_distance = planner.timeout, planner.max_target_distance
    assert resume is not None

    @wp.func
    def is_over(ctx: wp.ref[DemonstratorContext], memory: wp.ref[NoMemory], achieved: bool) -> bool:
        return has_timed_out(ctx, timeout, max_target_distance) or (achieved and not needs_finishing(ctx))

    @wp.func
    def next_target(ctx: wp.ref[DemonstratorContext], memory: wp.ref[NoMemory], is_new: bool) -> GripperTarget:
        resume(ctx)
        finish_plan(ctx)  # the times go unused, but without its random draws a seed would give another episode
        return limit_target(ctx, cruise_target(ctx), max_target_distance)

    return Controller(NoMemory, is_over, next_target)
