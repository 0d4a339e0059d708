"""From actions to servo targets, and from the pad's sensors to the touch reading."""

import warp as wp

from ocbench_data.sim.kinematics import Joints
from ocbench_data.sim.robot import ARM, DRIVER_RANGE
from ocbench_data.sim.state import State, gripper_closure, read3

Action = wp.types.vector(7, wp.float32)

ACTION_RATE = wp.constant(Action(9.0, 9.0, 9.0, 18.0, 18.0, 18.0, 6.0))
"""The offset that an action of 1 asks for, per second of control step: six joints [rad], then closure."""
JOINT_LIMITS = wp.constant(Joints(*(link.limit for link in ARM)))
FULL_TOUCH = 50.0


@wp.func
def set_servo_targets(state: State, w: int, action: wp.array[float], period: float) -> None:
    """Aim the servos at an offset from where they are measured to be."""
    for i in range(6):
        offset = wp.clamp(action[i], -1.0, 1.0) * ACTION_RATE[i] * period
        state.ctrl[w, i] = wp.clamp(state.qpos[w, i] + offset, -JOINT_LIMITS[i], JOINT_LIMITS[i])
    squeeze = wp.clamp(action[6], -1.0, 1.0) * ACTION_RATE[6] * period
    for finger in range(2):
        state.ctrl[w, 6 + finger] = wp.clamp(gripper_closure(state, w) + squeeze, 0.0, 1.0) * DRIVER_RANGE


@wp.func
def read_touch(state: State, w: int) -> float:
    """The norm of the wrench on the right pad, taken about the robot's centre of mass."""
    sensors = state.sensordata[w]
    force = wp.vec3()
    torque = wp.vec3()
    for box in range(2):
        push = read3(sensors, 9 * box)
        force += push
        torque += read3(sensors, 9 * box + 3) + wp.cross(read3(sensors, 9 * box + 6) - read3(sensors, 18), push)
    return wp.min(wp.sqrt(wp.length_sq(force) + wp.length_sq(torque)) / FULL_TOUCH, 1.0)
