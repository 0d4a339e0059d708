"""The state of a batch of worlds, and the functions by which kernels read and place the robot and the objects.

`qpos` holds the robot's joints, then seven entries for each free body (a block, a disk, the ball or a pin), then any
other joints. Positions are in metres in the world frame, and angles in radians.
"""

from typing import Any

import mujoco
import warp as wp

from ocbench_data.arm import DRIVER, DRIVER_RANGE, ROBOT_DOFS
from ocbench_data.sim.geometry import yaw_rotation
from ocbench_data.sim.kinematics import Joints, pinch_pose

LINKAGE_EQUALITIES = 3
"""A model's first equality constraints are the gripper's. Each later one is a lock, which can hold a joint still."""
FREE_BODY_ENTRIES, QW, QX = 7, 3, 4
"""A free body's entries in `qpos` are x, y, z, qw, qx, qy and qz. These are their count, and two of their offsets."""


@wp.struct
class State:
    """The arrays that describe a batch of worlds. Each has one row per world."""

    # What a dataset stores. An episode can be started from these alone.
    qpos: wp.array2d[float]  # (worlds, nq): MuJoCo's joint positions [m or rad]
    qvel: wp.array2d[float]  # (worlds, nv): MuJoCo's joint velocities [m/s or rad/s]
    touch: wp.array[float]  # the gripper's touch reading, 0 to 1; it depends on the last action, so it is state
    button_states: wp.array2d[int]  # (worlds, buttons): each button's discrete state, such as its colour
    dynamics_info: wp.array2d[float]  # (worlds, entries): fixed for an episode, such as where the furniture stands

    # The progress of the episode.
    marks: wp.array[int]  # a bit set that the task's rules keep, such as the buttons held down or the pins felled
    step: wp.array[int]  # control steps taken
    status: wp.array[int]  # an `Outcome` code
    seed: wp.array[wp.uint64]  # the episode's seed

    # The inputs of the physics. They are derived from the action and from the fields above.
    ctrl: wp.array2d[float]  # (worlds, 8): the servo targets of six arm joints and two fingers [rad]
    mocap_pos: wp.array2d[wp.vec3]  # (worlds, mocap bodies): where the bodies that are placed, not simulated, stand [m]
    mocap_quat: wp.array2d[wp.quat]  # (worlds, mocap bodies): their orientations, in MuJoCo's order: w, x, y, z
    locked: wp.array2d[bool]  # (worlds, locks): whether each lock holds its joint
    latch: wp.array2d[float]  # (worlds, locks): the joint position that each lock holds [m]
    moving: wp.array[bool]  # whether the next step advances this world
    placed: wp.array[bool]  # whether the state was set from outside, so that the engine must forget the world's past

    # The outputs of the physics, besides `qpos` and `qvel`.
    sensordata: wp.array2d[float]  # (worlds, sensor entries): MuJoCo's sensors, from which `touch` is computed
    overflowed: wp.array[bool]  # whether the last step failed, as by running out of room for contacts


def field_types(struct: Any) -> dict[str, Any]:
    """Return the type of each field of a Warp struct class, by name."""
    return {name: field.type for name, field in struct.vars.items()}


def allocate_state(model: mujoco.MjModel, worlds: int, buttons: int, dynamics_entries: int) -> State:
    """Return a state of zeros on Warp's current device.

    Args:
        model: The compiled scene, which gives most of the arrays their width.
        worlds: The number of rows.
        buttons: The width of `button_states`.
        dynamics_entries: The width of `dynamics_info`.
    """
    locks = model.neq - LINKAGE_EQUALITIES
    widths = {
        "qpos": model.nq,
        "qvel": model.nv,
        "button_states": buttons,
        "dynamics_info": dynamics_entries,
        "ctrl": model.nu,
        "mocap_pos": model.nmocap,
        "mocap_quat": model.nmocap,
        "locked": locks,
        "latch": locks,
        "sensordata": model.nsensordata,
    }
    state = State()
    for name, array_type in field_types(State).items():
        setattr(state, name, wp.zeros((worlds, widths[name]) if name in widths else worlds, dtype=array_type.dtype))
    return state


@wp.func
def read3(row: wp.array[float], first: int) -> wp.vec3:
    """Return three consecutive entries of a row as a vector."""
    return wp.vec3(row[first], row[first + 1], row[first + 2])


@wp.func
def write3(row: wp.array[float], first: int, value: wp.vec3) -> None:
    """Write a vector into three consecutive entries of a row."""
    for i in range(3):
        row[first + i] = value[i]


@wp.func
def arm_joints(state: State, world: int) -> Joints:
    """Return the arm's six joint angles."""
    qpos = state.qpos[world]
    return Joints(qpos[0], qpos[1], qpos[2], qpos[3], qpos[4], qpos[5])


@wp.func
def gripper_pose(state: State, world: int) -> wp.transform:
    """Return the position and orientation of the pinch point, midway between the fingertips."""
    return pinch_pose(arm_joints(state, world))


@wp.func
def gripper_closure(state: State, world: int) -> float:
    """Return how far the gripper is closed, from 0 (open) to 1 (shut)."""
    return wp.clamp(state.qpos[world, DRIVER] / DRIVER_RANGE, 0.0, 1.0)


@wp.func
def body_address(body: int) -> int:
    """Return the index in `qpos` of a free body's first entry. `body` counts the free bodies, from 0."""
    return ROBOT_DOFS + FREE_BODY_ENTRIES * body


@wp.func
def body_position(state: State, world: int, body: int) -> wp.vec3:
    """Return the position of a free body."""
    return read3(state.qpos[world], body_address(body))


@wp.func
def body_rotation(state: State, world: int, body: int) -> wp.quat:
    """Return the orientation of a free body, in Warp's order: x, y, z, w."""
    xyz = read3(state.qpos[world], body_address(body) + QX)
    return wp.quat(xyz[0], xyz[1], xyz[2], state.qpos[world, body_address(body) + QW])


@wp.func
def place_body(state: State, world: int, body: int, position: wp.vec3, yaw: float) -> None:
    """Put a free body upright at a position, turned by `yaw` about the vertical."""
    write3(state.qpos[world], body_address(body), position)
    state.qpos[world, body_address(body) + QW] = wp.cos(yaw / 2.0)
    write3(state.qpos[world], body_address(body) + QX, wp.vec3(0.0, 0.0, wp.sin(yaw / 2.0)))


@wp.func
def place_mocap(state: State, world: int, mocap: int, position: wp.vec3, yaw: float) -> None:
    """Put a mocap body, such as a piece of furniture, upright at a position, turned by `yaw` about the vertical."""
    rotation = yaw_rotation(yaw)
    state.mocap_pos[world, mocap] = position
    state.mocap_quat[world, mocap] = wp.quat(rotation[3], rotation[0], rotation[1], rotation[2])
