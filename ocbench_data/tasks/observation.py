"""The entries that observations share, each writer beside its names."""

import warp as wp

from ocbench_data.sim.geometry import yaw_of
from ocbench_data.sim.robot import ARM
from ocbench_data.sim.state import State, body_address, body_position, gripper_closure, gripper_pose, write3

TABLE_CENTRE = wp.constant(wp.vec3(0.425, 0.0, 0.0))

POSITION, QUATERNION, YAW = ["x", "y", "z"], ["qw", "qx", "qy", "qz"], ["cos_yaw", "sin_yaw"]


def named(owner: str, entries: list[str]) -> list[str]:
    return [f"{owner}.{entry}" for entry in entries]


def numbered(kind: str, count: int, entries: list[str]) -> list[str]:
    return [name for i in range(count) for name in named(f"{kind}_{i}", entries)]


PROPRIOCEPTION = [
    *(f"{link.name}.angle" for link in ARM),
    *(f"{link.name}.velocity" for link in ARM),
    *named("gripper", [*POSITION, *YAW, "closure", "touch"]),
]
OBJECTS = len(PROPRIOCEPTION)
"""Index of the first entry that is not about the robot."""
ACTION = [*(link.name for link in ARM), "gripper"]


@wp.func
def show_position(row: wp.array[float], first: int, position: wp.vec3) -> None:
    write3(row, first, (position - TABLE_CENTRE) * 10.0)


@wp.func
def show_yaw(row: wp.array[float], first: int, yaw: float) -> None:
    row[first] = wp.cos(yaw)
    row[first + 1] = wp.sin(yaw)


@wp.func
def show_pose(row: wp.array[float], first: int, state: State, w: int, body: int) -> None:
    """A free body's position and quaternion."""
    show_position(row, first, body_position(state, w, body))
    for i in range(3, 7):
        row[first + i] = state.qpos[w, body_address(body) + i]


@wp.func
def show_robot(row: wp.array[float], state: State, w: int) -> None:
    for i in range(6):
        row[i] = state.qpos[w, i]
        row[6 + i] = state.qvel[w, i]
    pose = gripper_pose(state, w)
    show_position(row, 12, pose.p)
    show_yaw(row, 15, yaw_of(pose.q))
    row[17] = 3.0 * gripper_closure(state, w)
    row[18] = state.touch[w]
