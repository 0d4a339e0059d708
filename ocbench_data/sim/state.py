"""The state of a batch of worlds, and how kernels read the robot and the objects out of it."""

from typing import Any

import mujoco
import warp as wp

from ocbench_data.sim.geometry import yaw_rotation
from ocbench_data.sim.kinematics import Joints, pinch_pose
from ocbench_data.sim.robot import DRIVER, DRIVER_RANGE, ROBOT_DOFS


@wp.struct
class State:
    """Every array has one row per world. The first five are what a dataset stores."""

    qpos: wp.array2d[float]
    qvel: wp.array2d[float]
    touch: wp.array[float]  # 0 to 1; it depends on the last action, so it is state
    button_states: wp.array2d[int]
    dynamics_info: wp.array2d[float]  # fixed for an episode, such as where the furniture stands

    marks: wp.array[int]  # a set that the rules keep: plungers held down, or pins that have fallen
    step: wp.array[int]
    status: wp.array[int]  # an `Outcome`
    seed: wp.array[wp.uint64]  # of the present episode

    # What the physics is told. The rules derive these from the fields above.
    ctrl: wp.array2d[float]
    mocap_pos: wp.array2d[wp.vec3]
    mocap_quat: wp.array2d[wp.quat]  # MuJoCo's order: w, x, y, z
    locked: wp.array2d[bool]  # per lock: the equalities that follow the gripper's
    latch: wp.array2d[float]  # the joint position that each lock holds

    # What the physics is asked, and what it answers.
    moving: wp.array[bool]  # step this world
    placed: wp.array[bool]  # the state was set from outside: forget all that went before
    sensordata: wp.array2d[float]
    overflowed: wp.array[bool]


LINKAGE_EQUALITIES = 3


def field_types(struct: Any) -> dict[str, Any]:
    """The type of each field of a Warp struct."""
    return {name: field.type for name, field in struct.vars.items()}


def allocate_state(model: mujoco.MjModel, worlds: int, buttons: int, layout: int) -> State:
    """A zeroed state on the current device."""
    locks = model.neq - LINKAGE_EQUALITIES
    widths = {
        "qpos": model.nq,
        "qvel": model.nv,
        "button_states": buttons,
        "dynamics_info": layout,
        "ctrl": model.nu,
        "mocap_pos": model.nmocap,
        "mocap_quat": model.nmocap,
        "locked": locks,
        "latch": locks,
        "sensordata": model.nsensordata,
    }
    state = State()
    for name, kind in field_types(State).items():
        setattr(state, name, wp.zeros((worlds, widths[name]) if name in widths else worlds, dtype=kind.dtype))
    return state


@wp.func
def read3(row: wp.array[float], first: int) -> wp.vec3:
    return wp.vec3(row[first], row[first + 1], row[first + 2])


@wp.func
def write3(row: wp.array[float], first: int, value: wp.vec3) -> None:
    for i in range(3):
        row[first + i] = value[i]


@wp.func
def arm_joints(state: State, w: int) -> Joints:
    q = state.qpos[w]
    return Joints(q[0], q[1], q[2], q[3], q[4], q[5])


@wp.func
def gripper_pose(state: State, w: int) -> wp.transform:
    return pinch_pose(arm_joints(state, w))


@wp.func
def gripper_closure(state: State, w: int) -> float:
    """0 when the jaws are open, 1 when they are shut."""
    return wp.clamp(state.qpos[w, DRIVER] / DRIVER_RANGE, 0.0, 1.0)


@wp.func
def body_address(body: int) -> int:
    """Where a free body starts in `qpos`. Free bodies come first among the objects."""
    return ROBOT_DOFS + 7 * body


@wp.func
def body_position(state: State, w: int, body: int) -> wp.vec3:
    return read3(state.qpos[w], body_address(body))


@wp.func
def body_rotation(state: State, w: int, body: int) -> wp.quat:
    xyz = read3(state.qpos[w], body_address(body) + 4)
    return wp.quat(xyz[0], xyz[1], xyz[2], state.qpos[w, body_address(body) + 3])


@wp.func
def place_body(state: State, w: int, body: int, position: wp.vec3, yaw: float) -> None:
    write3(state.qpos[w], body_address(body), position)
    state.qpos[w, body_address(body) + 3] = wp.cos(yaw / 2.0)
    write3(state.qpos[w], body_address(body) + 4, wp.vec3(0.0, 0.0, wp.sin(yaw / 2.0)))


@wp.func
def place_mocap(state: State, w: int, mocap: int, position: wp.vec3, yaw: float) -> None:
    q = yaw_rotation(yaw)
    state.mocap_pos[w, mocap] = position
    state.mocap_quat[w, mocap] = wp.quat(q[3], q[0], q[1], q[2])
