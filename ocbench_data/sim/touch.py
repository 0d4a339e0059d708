"""The gripper's sense of touch: MuJoCo sensors on the right finger's pad, and the reading that is made of them."""

import mujoco
import warp as wp

from ocbench_data.arm import ARM
from ocbench_data.sim.gripper import PAD_BOXES
from ocbench_data.sim.state import State, read3

FULL_TOUCH = 50.0
"""The norm of the wrench, with forces in N and torques in N m, at which the reading reaches 1."""
NET_FORCE = 3
"""MuJoCo's code for a contact sensor that reduces all its contacts to one net wrench."""

# `State.sensordata` holds a force, a torque and a point for each box of the pad, then the robot's centre of mass.
BOXES, ENTRIES_PER_BOX = len(PAD_BOXES), 9
TORQUE, POINT = 3, 6
CENTRE_OF_MASS = BOXES * ENTRIES_PER_BOX


def add_touch_sensors(spec: mujoco.MjSpec) -> None:
    """Add the sensors that `read_touch` reads to a scene that has the robot and no other sensor."""
    field = mujoco.mjtConDataField
    fields = sum(1 << int(bit) for bit in (field.mjCONDATA_FORCE, field.mjCONDATA_TORQUE, field.mjCONDATA_POS))
    for box in PAD_BOXES:
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=mujoco.mjtObj.mjOBJ_GEOM,
            objname=f"right_{box.name}",
            intprm=[fields, NET_FORCE, 1],
        )
    spec.add_sensor(type=mujoco.mjtSensor.mjSENS_SUBTREECOM, objtype=mujoco.mjtObj.mjOBJ_BODY, objname=ARM[0].name)


@wp.func
def read_touch(state: State, world: int) -> float:
    """Return how hard the right pad is pressed, from 0 in free air to 1 when it holds a block.

    As in the benchmark, it is the norm of the contact force and torque, the latter about the robot's centre of mass.
    """
    sensors = state.sensordata[world]
    force = wp.vec3()
    torque = wp.vec3()
    for box in range(BOXES):
        first = ENTRIES_PER_BOX * box
        box_force = read3(sensors, first)
        lever = read3(sensors, first + POINT) - read3(sensors, CENTRE_OF_MASS)
        force += box_force
        torque += read3(sensors, first + TORQUE) + wp.cross(lever, box_force)
    return wp.min(wp.sqrt(wp.length_sq(force) + wp.length_sq(torque)) / FULL_TOUCH, 1.0)
