"""The figures of the UR5e arm, from MuJoCo Menagerie, and where the robot's joints are in MuJoCo's `qpos`.

The simulator builds its robot from them, and `ocbench_data.actions` computes poses from them, so this module imports
no simulator. The world frame has its origin at the arm's foot, z up, and the work area along +x.
"""

from math import pi
from typing import NamedTuple

Point = tuple[float, float, float]


class Servo(NamedTuple):
    """A position servo. Its damping depends on the physics step, and is in `ocbench_data.sim.robot.SERVO_FITS`."""

    kp: float
    """Torque per unit of error [N m/rad]."""
    torque_limit: float
    """[N m]"""


class ArmLink(NamedTuple):
    """A hinge joint, its servo and the link that it turns. Points and axes are in the world frame at the home pose."""

    name: str
    home: float
    """The joint's angle at the home pose [rad]."""
    limit: float
    """The joint turns from `-limit` to `limit` [rad]."""
    anchor: Point
    """A point on the joint's axis [m]."""
    axis: Point
    """The unit vector about which the joint turns."""
    mass: float
    """[kg]"""
    centre: Point
    """The link's centre of mass [m]."""
    inertia: Point
    """The link's moments of inertia about the world's axes [g m²]."""
    servo: Servo


LARGE_SERVO, WRIST_SERVO, FLANGE_SERVO = Servo(4500, 150), Servo(2000, 28), Servo(500, 28)
# fmt: off
ARM = (
    ArmLink("shoulder_pan", -pi / 2, 6.2831, (0, 0, 0.163), (0, 0, 1),
            3.7, (0, 0, 0.163), (10.27, 10.27, 6.66), LARGE_SERVO),
    ArmLink("shoulder_lift", -pi / 2, 6.2831, (0, 0.138, 0.163), (0, 1, 0),
            8.393, (0, 0.138, 0.3755), (133.9, 133.9, 15.11), LARGE_SERVO),
    ArmLink("elbow", pi / 2, 3.1415, (0, 0.007, 0.588), (0, 1, 0),
            2.275, (0.196, 0.007, 0.588), (4.095, 31.18, 31.18), LARGE_SERVO),
    ArmLink("wrist_1", -pi / 2, 6.2831, (0.392, 0.007, 0.588), (0, 1, 0),
            1.219, (0.392, 0.134, 0.588), (2.194, 2.56, 2.56), WRIST_SERVO),
    ArmLink("wrist_2", -pi / 2, 6.2831, (0.392, 0.134, 0.588), (1, 0, 0),
            1.219, (0.492, 0.134, 0.588), (2.194, 2.56, 2.56), WRIST_SERVO),
    ArmLink("wrist_3", 0.0, 6.2831, (0.492, 0.134, 0.588), (0, 0, -1),
            0.1889, (0.492, 0.134, 0.5108), (0.099, 0.099, 0.132), FLANGE_SERVO),
)
# fmt: on
"""The six links, from the base to the flange. Their angles are the first entries of `qpos`."""
ARM_JOINTS = len(ARM)

PINCH_AT_HOME = (0.492, 0.134, 0.3322)
"""The pinch point, midway between the fingertips, at the home pose [m].

It is the origin of the pinch frame, whose z points out through the fingers and whose y is the line along which they
close.
"""
PINCH_QUATERNION_AT_HOME = (0.0, 1.0, 0.0, 0.0)
"""The pinch frame's orientation at the home pose, as (w, x, y, z). The fingers point down, and x is the world's x."""

DRIVER = 6
"""The index in `qpos` of the hinge that drives the right finger."""
DRIVER_RANGE = 0.8
"""That hinge's angle when the gripper is shut [rad]. Closure is the angle divided by this: 0 is open and 1 is shut."""
ROBOT_DOFS = 14
"""How many entries of `qpos` and of `qvel` are the robot's: six for the arm, then four for each finger."""
