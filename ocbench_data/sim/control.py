"""Turning actions into the targets of the robot's position servos.

The simulator takes `joint_delta` actions. An action of another space in `ocbench_data.actions` is first turned into the
delta that asks for the same targets, so that the robot has the same speed limit in every space.
"""

from typing import Any

import numpy as np
import warp as wp
from numpy.typing import ArrayLike

from ocbench_data.actions import (
    DELTA_RATES,
    END_EFFECTOR_POSE,
    JOINT_DELTA,
    REACH,
    ActionSpace,
    get_action_space,
    measured_joints,
)
from ocbench_data.arm import ARM, ARM_JOINTS, DRIVER, DRIVER_RANGE
from ocbench_data.errors import UsageError
from ocbench_data.sim.geometry import clamp_to_box
from ocbench_data.sim.kinematics import Joints, pinch_pose, solve_ik
from ocbench_data.sim.state import State, arm_joints, gripper_closure, read3
from ocbench_data.sim.warp_startup import start_warp

Action = wp.types.vector(JOINT_DELTA.size, wp.float32)

ACTION_RATE = wp.constant(Action(*DELTA_RATES))
"""The offset that an action of 1 asks for, per second of control step: six joints [rad/s], then closure [1/s]."""
JOINT_LIMITS = wp.constant(Joints(*(link.limit for link in ARM)))
"""How far each joint can turn either way [rad]."""
GRIPPER = ARM_JOINTS
"""The index of the gripper in a `joint_delta` action, and of the first finger's servo in `State.ctrl`."""
POSE_IK_ITERATIONS, POSE_IK_TOLERANCE = 20, 1e-6
"""The limits of inverse kinematics for an `end_effector_pose` action. The tolerance is near float32's rounding, because
errors of a tenth of a millimetre are enough to spoil several replays of a demonstration in a hundred."""
SMALLEST_QUATERNION = 1e-30
"""A quaternion with no entry larger than this counts as zeros."""


@wp.func
def set_servo_targets(state: State, world: int, action: wp.array[float], period: float) -> None:
    """Set a world's servo targets from a (7,) `joint_delta` action, for a control step of `period` seconds.

    Each offset is added to the measured position, not to the previous target.
    """
    for joint in range(ARM_JOINTS):
        offset = wp.clamp(action[joint], -1.0, 1.0) * ACTION_RATE[joint] * period
        target = state.qpos[world, joint] + offset
        state.ctrl[world, joint] = wp.clamp(target, -JOINT_LIMITS[joint], JOINT_LIMITS[joint])
    squeeze = wp.clamp(action[GRIPPER], -1.0, 1.0) * ACTION_RATE[GRIPPER] * period
    for finger in range(2):
        state.ctrl[world, GRIPPER + finger] = wp.clamp(gripper_closure(state, world) + squeeze, 0.0, 1.0) * DRIVER_RANGE


@wp.func
def _orientation(xyzw: wp.vec4, measured: Joints) -> wp.quat:
    """Return a quaternion of any length as a unit one. One of zeros gives the orientation that the gripper has now."""
    largest = wp.max(wp.abs(xyzw))
    if largest < SMALLEST_QUATERNION:
        return pinch_pose(measured).q
    unit = wp.normalize(xyzw / largest)  # dividing first keeps the squares from overflowing
    return wp.quat(unit[0], unit[1], unit[2], unit[3])


@wp.kernel(enable_backward=False)
def _write_joint_deltas(
    state: State, actions: wp.array2d[float], is_pose: bool, period: float, deltas: wp.array2d[float]
) -> None:
    """Write each world's delta towards its `end_effector_pose` action or, unless `is_pose`, its `joint_position`."""
    world = wp.tid()
    action, measured = actions[world], arm_joints(state, world)
    targets = Joints(action[0], action[1], action[2], action[3], action[4], action[5])
    if is_pose:
        position = clamp_to_box(read3(action, 0), wp.vec3(-REACH), wp.vec3(REACH))
        rotation = _orientation(wp.vec4(action[4], action[5], action[6], action[3]), measured)
        targets = solve_ik(measured, position, rotation, POSE_IK_ITERATIONS, POSE_IK_TOLERANCE)
    for joint in range(ARM_JOINTS):
        deltas[world, joint] = wp.clamp((targets[joint] - measured[joint]) / (ACTION_RATE[joint] * period), -1.0, 1.0)
    squeeze = wp.clamp(action[action.shape[0] - 1], 0.0, 1.0) - gripper_closure(state, world)
    deltas[world, GRIPPER] = wp.clamp(squeeze / (ACTION_RATE[GRIPPER] * period), -1.0, 1.0)


def write_joint_deltas(state: State, actions: wp.array, space: ActionSpace, fps: float, deltas: wp.array) -> None:
    """Fill the (worlds, 7) `deltas` from (worlds, size) `actions` of an absolute space. It reads only `state.qpos`."""
    arguments = [state, actions, space is END_EFFECTOR_POSE, 1 / fps, deltas]
    wp.launch(_write_joint_deltas, len(actions), arguments, device=actions.device)


def to_joint_deltas(
    actions: ArrayLike, action_space: str, fps: float, *, qpos: ArrayLike | None = None, states: ArrayLike | None = None
) -> np.ndarray:
    """Return the `joint_delta` actions that an environment would apply for these. It undoes `convert_actions`.

    Args:
        actions: The actions, of shape (..., size of the space).
        action_space: The name of their space.
        fps: The task's control steps per second.
        qpos: The simulator's positions before each action. Give either this or `states`.
        states: The state observations before each action.

    Returns:
        The float32 deltas, of shape (..., 7), in [-1, 1].
    """
    space, actions = get_action_space(action_space), np.asarray(actions, np.float32)
    if space is JOINT_DELTA:
        return actions.clip(-1, 1)
    positions = measured_joints(qpos=qpos, states=states)
    positions[..., DRIVER] *= DRIVER_RANGE
    require_valid_actions(actions, space, positions.shape[:-1])
    start_warp()
    state = State()
    state.qpos = wp.array(positions.reshape(-1, JOINT_DELTA.size), dtype=float, device="cpu")
    rows, deltas = wp.array(actions.reshape(-1, space.size), dtype=float, device="cpu"), wp.empty_like(state.qpos)
    write_joint_deltas(state, rows, space, fps, deltas)
    return deltas.numpy().reshape(positions.shape)


def require_valid_actions(actions: Any, space: ActionSpace, batch_shape: tuple[int, ...]) -> None:
    """Refuse actions, in an array or a torch tensor, that have the wrong shape or are not finite."""
    if actions.shape != (shape := (*batch_shape, space.size)):
        raise UsageError(f"{space.name} actions must have shape {shape}, got {tuple(actions.shape)}")
    if not (np.isfinite(actions) if isinstance(actions, np.ndarray) else actions.isfinite()).all():
        raise UsageError("actions must be finite, got NaN or infinity")
