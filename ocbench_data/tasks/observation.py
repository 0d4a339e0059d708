"""The layout of state observations: the names of their entries, and Warp functions that write them.

An observation is one row of floats. It starts with the robot's entries, `PROPRIOCEPTION`, and goes on with the
objects', which each family defines. Each `write_*` function fills consecutive entries of `row` from index `first`.
The scale factors are the benchmark's.
"""

import warp as wp

from ocbench_data.arm import ARM
from ocbench_data.sim.geometry import yaw_of
from ocbench_data.sim.state import State, body_address, body_position, gripper_closure, gripper_pose, write3
from ocbench_data.tasks.labels import OBSERVATION_ORIGIN, OBSERVATION_SCALE

TABLE_CENTRE = wp.constant(wp.vec3(*OBSERVATION_ORIGIN))
"""The point from which observed positions are measured, world frame [m]."""
POSITION_SCALE = OBSERVATION_SCALE
"""Observed units per metre."""
CLOSURE_SCALE = 3.0
"""The observed value of fully closed jaws. Open jaws are 0."""

POSITION, QUATERNION, YAW = ["x", "y", "z"], ["qw", "qx", "qy", "qz"], ["cos_yaw", "sin_yaw"]
POSE_ENTRIES = len(POSITION + QUATERNION)


def named(owner: str, entries: list[str]) -> list[str]:
    """Return the entry names of one object: `named("ball", ["x", "y"])` gives `ball.x` and `ball.y`."""
    return [f"{owner}.{entry}" for entry in entries]


def numbered(kind: str, count: int, entries: list[str]) -> list[str]:
    """Return the entry names of several like objects: `numbered("pin", 2, ["x"])` gives `pin_0.x` and `pin_1.x`."""
    return [name for i in range(count) for name in named(f"{kind}_{i}", entries)]


PROPRIOCEPTION = [
    *(f"{link.name}.angle" for link in ARM),
    *(f"{link.name}.velocity" for link in ARM),
    *named("gripper", [*POSITION, *YAW, "closure", "touch"]),
]
"""The names of the robot's 19 entries."""
OBJECTS = len(PROPRIOCEPTION)
"""The index of the first entry that is about the objects."""
ACTION = [*(link.name for link in ARM), "gripper"]
"""The names of an action's 7 entries."""

JOINT_COUNT = len(ARM)
GRIPPER_POSITION, GRIPPER_YAW, GRIPPER_CLOSURE, GRIPPER_TOUCH = (
    PROPRIOCEPTION.index(name) for name in named("gripper", ["x", "cos_yaw", "closure", "touch"])
)


@wp.func
def write_position(row: wp.array[float], first: int, position: wp.vec3) -> None:
    """Write a world position [m] as three entries: its scaled offset from the table's centre."""
    write3(row, first, (position - TABLE_CENTRE) * POSITION_SCALE)


@wp.func
def write_yaw(row: wp.array[float], first: int, yaw: float) -> None:
    """Write an angle [rad] as two entries: its cosine and its sine."""
    row[first] = wp.cos(yaw)
    row[first + 1] = wp.sin(yaw)


@wp.func
def write_pose(row: wp.array[float], first: int, state: State, w: int, body: int) -> None:
    """Write a free body of world `w` as seven entries: its scaled position, then its quaternion (w, x, y, z)."""
    write_position(row, first, body_position(state, w, body))
    for i in range(3, POSE_ENTRIES):
        row[first + i] = state.qpos[w, body_address(body) + i]


@wp.func
def write_robot(row: wp.array[float], state: State, w: int) -> None:
    """Write the `PROPRIOCEPTION` entries of world `w` at the start of `row`."""
    for joint in range(JOINT_COUNT):
        row[joint] = state.qpos[w, joint]
        row[JOINT_COUNT + joint] = state.qvel[w, joint]
    pose = gripper_pose(state, w)
    write_position(row, GRIPPER_POSITION, pose.p)
    write_yaw(row, GRIPPER_YAW, yaw_of(pose.q))
    row[GRIPPER_CLOSURE] = CLOSURE_SCALE * gripper_closure(state, w)
    row[GRIPPER_TOUCH] = state.touch[w]
