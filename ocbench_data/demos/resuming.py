"""Taking a fresh plan up in the middle, as Markovian data and the oracle do at every step.

A spline starts from rest, so following each new one for a single step would get nowhere. Instead the
skill says, from the state alone, which waypoint comes next, and the gripper heads for it at cruising speed.
"""

import warp as wp

from ocbench_data.demos.context import Aim, DemonstratorContext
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
"""Clear of towers, pegs, the cabinet and the window's handle [m]."""
NEARBY = 0.08


@wp.func
def resume_approach(
    ctx: wp.ref[DemonstratorContext],
    waypoints: wp.vec3i,
    point: wp.vec3,
    ready: bool,
    tolerance: float,
    clearance: float,
) -> None:
    """Pick one of three waypoints: the hover over `point`, the descent to it, or the work to be done there.

    The descent begins once the gripper is `ready` and inside a funnel that is `tolerance` wide at
    the height `clearance`. Below that height the gripper rises before it travels.
    """
    pinch = ctx.gripper.p
    miss = horizontal_distance(pinch, point)
    if miss < tolerance and pinch[2] < point[2] + 0.012:
        ctx.memory.leg = waypoints[2]
    elif ready and miss < tolerance + 0.2 * wp.max(pinch[2] - clearance, 0.0):
        ctx.memory.leg = waypoints[1]
    else:
        ctx.memory.leg = waypoints[0]
        ctx.memory.clearance = wp.where(miss > NEARBY, wp.max(clearance, CRUISING_HEIGHT), clearance)


@wp.func
def resumed_aim(ctx: wp.ref[DemonstratorContext]) -> Aim:
    goal = ctx.plan[ctx.memory.leg]
    pinch = ctx.gripper.p
    lag = 0.085 + 0.5 * ctx.setup.period  # by which the servos trail their targets [s]
    lead = wp.max(0.18 / ctx.memory.pace * lag, 0.012)  # any less and the arm's sag would outrun it
    across = clamp_length(at_height(goal.position - pinch, 0.0), lead)
    height = goal.position[2]
    if ctx.memory.clearance > 0.0:
        across *= wp.clamp((pinch[2] - ctx.memory.clearance) / 0.01 + 1.0, 0.0, 1.0)
        height = wp.max(height, ctx.memory.clearance + 0.03)
    rotation = goal.rotation
    closure = goal.closure
    if pinch[2] < ctx.memory.clearance - 0.01:  # among the objects, do not twist or clutch
        closure = ctx.plan[0].closure
        rotation = downward_rotation(yaw_of(ctx.gripper.q), wp.vec2())
    turn = clamp_length(rotation_between(ctx.gripper.q, rotation), 1.2 / ctx.memory.pace * lag)
    position = lifted(pinch + across, wp.clamp(height - pinch[2], -0.7 * lead, lead))
    return Aim(position, apply_rotation_vector(ctx.gripper.q, turn), closure)
