"""Following a plan in time, and turning an aim into an action."""

import warp as wp

from ocbench_data.demos.context import Aim, DemonstratorContext
from ocbench_data.demos.plan import CHECK_LIFT, GENTLY, WAIT, along
from ocbench_data.sim.control import ACTION_RATE
from ocbench_data.sim.geometry import apply_rotation_vector, clamp_length, clamp_to_box, rotation_between
from ocbench_data.sim.kinematics import solve_ik
from ocbench_data.sim.state import arm_joints, body_position, gripper_closure
from ocbench_data.tasks.family import WORKSPACE_HIGH, WORKSPACE_LOW

MOST_RETRIES = 2
TOP_SPEED, TOP_TURN_RATE = 2.5, 15.0
"""Limits on the offset to the aim, per second of control step: along each axis [m] and in angle [rad]."""


@wp.func
def advance(ctx: wp.ref[DemonstratorContext], tolerance: float) -> bool:
    """Move the plan's clock on by one step. Returns whether the grasp has missed, so that a new plan is needed."""
    ctx.memory.clock += ctx.setup.period
    for _ in range(ctx.memory.waypoints - ctx.memory.leg):
        ahead = ctx.plan[ctx.memory.leg]
        if ctx.memory.clock < ahead.time:
            break
        if (ahead.flags & WAIT) != 0 and wp.length(ahead.position - ctx.gripper.p) > tolerance:
            ctx.memory.clock = ahead.time
            break
        checked = (ahead.flags & CHECK_LIFT) != 0 and ctx.memory.retries < MOST_RETRIES
        if checked and body_position(ctx.state, ctx.w, ctx.memory.subtask.item)[2] < ctx.memory.item_height + 0.025:
            return True
        ctx.memory.leg += 1
    return False


@wp.func
def planned_aim(ctx: wp.ref[DemonstratorContext]) -> Aim:
    leg = wp.min(ctx.memory.leg, ctx.memory.waypoints - 1)
    return along(ctx.plan[leg - 1], ctx.plan[leg], ctx.memory.clock)


@wp.func
def leashed(ctx: wp.ref[DemonstratorContext], aim: Aim, max_target_distance: float) -> Aim:
    """The aim, brought to within `leash` of the pinch point."""
    offset = aim.position - ctx.gripper.p
    if (ctx.plan[wp.min(ctx.memory.leg, ctx.memory.waypoints - 1)].flags & GENTLY) != 0:
        offset[2] = wp.clamp(offset[2], -0.65 * max_target_distance, 0.65 * max_target_distance)
    return Aim(ctx.gripper.p + clamp_length(offset, max_target_distance), aim.rotation, aim.closure)


@wp.func
def steer(ctx: wp.ref[DemonstratorContext], aim: Aim, action: wp.array[float]) -> None:
    """Write the action that heads from the measured pose for the aim."""
    period = ctx.setup.period
    stride = wp.vec3(TOP_SPEED * period)
    position = ctx.gripper.p + clamp_to_box(aim.position - ctx.gripper.p, -stride, stride)
    turn = clamp_length(rotation_between(ctx.gripper.q, aim.rotation), TOP_TURN_RATE * period)
    joints = arm_joints(ctx.state, ctx.w)
    offset = (
        solve_ik(
            joints, clamp_to_box(position, WORKSPACE_LOW, WORKSPACE_HIGH), apply_rotation_vector(ctx.gripper.q, turn), 4
        )
        - joints
    )
    for i in range(6):
        action[i] = wp.clamp(offset[i] / (ACTION_RATE[i] * period), -1.0, 1.0)
    action[6] = wp.clamp((aim.closure - gripper_closure(ctx.state, ctx.w)) / (ACTION_RATE[6] * period), -1.0, 1.0)
