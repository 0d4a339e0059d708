"""The last stage of every demonstrator: turning a target pose for the gripper into an action."""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, GripperTarget
from ocbench_data.sim.control import ACTION_RATE
from ocbench_data.sim.geometry import apply_rotation_vector, clamp_length, clamp_to_box, rotation_between
from ocbench_data.sim.kinematics import solve_ik
from ocbench_data.sim.state import arm_joints, gripper_closure
from ocbench_data.tasks.rules import WORKSPACE_HIGH, WORKSPACE_LOW

MAX_SPEED = 2.5
"""The largest offset to the target along each axis, per second of control step [m/s]."""
MAX_TURN_RATE = 15.0
"""The largest angle to the target, per second of control step [rad/s]."""
IK_ITERATIONS = 4
"""Few are needed, because inverse kinematics starts from the present joint angles."""


@wp.func
def write_action(ctx: wp.ref[DemonstratorContext], target: GripperTarget, action: wp.array[float]) -> None:
    """Write into the (7,) array `action` the offsets of the six joints and the jaws that head for `target`.

    The target is first limited in distance and angle, and kept inside the workspace. Offsets are scaled to [-1, 1].
    """
    period = ctx.task.period
    max_offset = wp.vec3(MAX_SPEED * period)
    position = ctx.gripper.p + clamp_to_box(target.position - ctx.gripper.p, -max_offset, max_offset)
    position = clamp_to_box(position, WORKSPACE_LOW, WORKSPACE_HIGH)
    turn = clamp_length(rotation_between(ctx.gripper.q, target.rotation), MAX_TURN_RATE * period)
    joints = arm_joints(ctx.state, ctx.w)
    offset = solve_ik(joints, position, apply_rotation_vector(ctx.gripper.q, turn), IK_ITERATIONS) - joints
    for joint in range(6):
        action[joint] = wp.clamp(offset[joint] / (ACTION_RATE[joint] * period), -1.0, 1.0)
    action[6] = wp.clamp((target.closure - gripper_closure(ctx.state, ctx.w)) / (ACTION_RATE[6] * period), -1.0, 1.0)
