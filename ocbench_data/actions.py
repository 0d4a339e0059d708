"""The action spaces, and the conversion of stored actions into each of them. It needs only NumPy.

An action sets the targets of the robot's position servos for one control step. The spaces are three ways to write
those targets. Datasets always store the first, which is the benchmark's own.

- `joint_delta`: seven numbers in [-1, 1]. Each is scaled and added to a measured joint angle, or to the closure.
- `joint_position`: the six target angles [rad], then the target closure, from 0 (open) to 1 (shut).
- `end_effector_pose`: the pose that the point between the fingertips has at those target angles, as a position in the
  world frame [m] and a quaternion (w, x, y, z), then the target closure.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from ocbench_data.arm import ARM, ARM_JOINTS, DRIVER, DRIVER_RANGE, PINCH_AT_HOME, PINCH_QUATERNION_AT_HOME
from ocbench_data.errors import UsageError

ActionSpaceName = Literal["joint_delta", "joint_position", "end_effector_pose"]

DELTA_RATES = (9.0, 9.0, 9.0, 18.0, 18.0, 18.0, 6.0)
"""The offset that a `joint_delta` of 1 asks for, per second of control step: six joints [rad/s], then closure [1/s]."""
REACH = 1.4
"""No coordinate of the pinch point can be further than this from the arm's foot [m]."""
OBSERVED_CLOSURE, OBSERVED_CLOSURE_SCALE = 17, 3.0
"""A state observation holds the closure at this index, multiplied by this. It begins with the six joint angles."""


@dataclass(frozen=True)
class ActionSpace:
    """The entries of an action in one action space."""

    name: ActionSpaceName
    """What the `action_space` options call it."""
    names: tuple[str, ...]
    """The name of each entry."""
    low: tuple[float, ...]
    """The least value of each entry."""
    high: tuple[float, ...]
    """The greatest value of each entry."""

    @property
    def size(self) -> int:
        """The number of entries in an action."""
        return len(self.names)


_JOINT_NAMES = (*(link.name for link in ARM), "gripper")
JOINT_DELTA = ActionSpace("joint_delta", _JOINT_NAMES, (-1.0,) * 7, (1.0,) * 7)
JOINT_POSITION = ActionSpace(
    "joint_position", _JOINT_NAMES, (*(-link.limit for link in ARM), 0.0), (*(link.limit for link in ARM), 1.0)
)
END_EFFECTOR_POSE = ActionSpace(
    "end_effector_pose",
    ("x", "y", "z", "qw", "qx", "qy", "qz", "gripper"),
    (*[-REACH] * 3, *[-1.0] * 4, 0.0),
    (*[REACH] * 3, *[1.0] * 4, 1.0),
)
ACTION_SPACES: dict[str, ActionSpace] = {
    space.name: space for space in (JOINT_DELTA, JOINT_POSITION, END_EFFECTOR_POSE)
}


def get_action_space(name: str) -> ActionSpace:
    """Return the action space called `joint_delta`, `joint_position` or `end_effector_pose`."""
    if name not in ACTION_SPACES:
        raise UsageError(f"unknown action space {name!r}: choose from {', '.join(ACTION_SPACES)}")
    return ACTION_SPACES[name]


def convert_actions(
    deltas: ArrayLike, action_space: str, fps: float, *, qpos: ArrayLike | None = None, states: ArrayLike | None = None
) -> np.ndarray:
    """Return `joint_delta` actions in another action space.

    A delta is relative to where the robot is, so give either `qpos` or `states`, from just before each action.

    Args:
        deltas: The actions, of shape (..., 7).
        action_space: The name of the space to convert them to.
        fps: The task's control steps per second, on which the scale of a delta depends.
        qpos: The simulator's positions, of shape (..., any width).
        states: The state observations, of shape (..., any width).

    Returns:
        The float32 actions, of shape (..., size of the space). Quaternions change continuously with the joint angles,
        so their sign never flips within an episode.
    """
    space, deltas = get_action_space(action_space), np.asarray(deltas, np.float32)
    if space is JOINT_DELTA:
        return deltas
    measured = measured_joints(qpos=qpos, states=states)
    if deltas.shape != measured.shape:
        raise UsageError(f"expected an action of 7 numbers for each state, {measured.shape}, got shape {deltas.shape}")
    offsets = deltas.clip(-1, 1) * np.array(DELTA_RATES, np.float32) * np.float32(1 / fps)
    targets = (measured + offsets).clip(*np.array([JOINT_POSITION.low, JOINT_POSITION.high], np.float32))
    if space is JOINT_POSITION:
        return targets
    return np.concatenate([*_pinch_pose(targets[..., :ARM_JOINTS]), targets[..., ARM_JOINTS:]], axis=-1)


def measured_joints(*, qpos: ArrayLike | None = None, states: ArrayLike | None = None) -> np.ndarray:
    """Return the six joint angles [rad] and the closure, as (..., 7), from either `qpos` or state observations."""
    if (qpos is None) == (states is None):
        raise UsageError("converting actions needs to know where the robot was: give either qpos or states")
    rows = np.asarray(states if qpos is None else qpos, np.float32)
    column, when_shut = (OBSERVED_CLOSURE, OBSERVED_CLOSURE_SCALE) if qpos is None else (DRIVER, DRIVER_RANGE)
    if rows.ndim == 0 or rows.shape[-1] <= column:
        raise UsageError(f"rows of shape {rows.shape} are too short to be this robot's: give whole states or qpos")
    return np.concatenate([rows[..., :ARM_JOINTS], (rows[..., column, None] / when_shut).clip(0, 1)], axis=-1)


def _pinch_pose(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (..., 3) positions and (..., 4) quaternions of the pinch frame at (..., 6) joint angles.

    The frame starts at its home pose, and is turned about each joint's home axis, from the flange back to the base.
    """
    position, quaternion = np.array(PINCH_AT_HOME, np.float32), np.array(PINCH_QUATERNION_AT_HOME, np.float32)
    for joint, link in reversed(list(enumerate(ARM))):
        turn, (x, y, z) = angles[..., joint, None] - np.float32(link.home), link.axis
        # `v @ cross` is the cross product of the axis with v, and `q @ product` is the quaternion product (0, axis) q.
        cross = np.array([[0, z, -y], [-z, 0, x], [y, -x, 0]], np.float32)
        product = np.array([[0, x, y, z], [-x, 0, z, -y], [-y, -z, 0, x], [-z, y, -x, 0]], np.float32)
        tangent = (position - np.array(link.anchor, np.float32)) @ cross
        position = position + np.sin(turn) * tangent + (1 - np.cos(turn)) * (tangent @ cross)  # Rodrigues' formula
        quaternion = np.cos(turn / 2) * quaternion + np.sin(turn / 2) * (quaternion @ product)
    return position, quaternion
