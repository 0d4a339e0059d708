"""Adding the robot to a MuJoCo scene: the arm of `ocbench_data.arm`, its gripper, their servos and touch sensors."""

from typing import NamedTuple

import mujoco
import numpy as np

from ocbench_data.arm import ARM, PINCH_AT_HOME, PINCH_QUATERNION_AT_HOME, Point, Servo
from ocbench_data.sim.gripper import SIDES, add_gripper
from ocbench_data.sim.scene import Geom, Layer, add_shape, set_inertia
from ocbench_data.sim.touch import add_touch_sensors


class ArmCapsule(NamedTuple):
    """A collision shape on a link of the arm."""

    link: str
    radius: float
    """[m]"""
    ends: tuple[Point, Point]
    """In the world frame at the home pose [m]."""
    layer: Layer = Layer.ARM
    """The collision layers that it belongs to."""
    hits: Layer = Layer.NONE
    """The layers that it collides with, besides the shapes that list one of its own."""


ARM_CAPSULES = (
    # The gripper and what it holds can hit the shoulder as they swing past the base.
    ArmCapsule("shoulder_lift", 0.06, ((0, 0.038, 0.163), (0, 0.158, 0.163)), Layer.NONE, Layer.ROBOT | Layer.LOOSE),
    ArmCapsule("elbow", 0.055, ((0, 0.027, 0.588), (0, 0.147, 0.588)), Layer.FOOT),
    ArmCapsule("elbow", 0.038, ((0.01, 0.007, 0.588), (0.39, 0.007, 0.588))),
    # This one runs on through the flange and the gripper's base, which turn about its axis. It has the base's radius,
    # not the wrist's 0.04, because the base passes within millimetres of the chamber's window frame.
    ArmCapsule("wrist_2", 0.0375, ((0.492, 0.134, 0.452), (0.492, 0.134, 0.608))),
)
"""The benchmark's arm has more capsules. They are left out for speed, because one of these always touches first."""

FINGER_SERVO = Servo(kp=50, torque_limit=2.5)
"""The benchmark drives the mean of the two fingers' angles through a tendon, with twice these figures. The angles are
held equal, so half a servo on each finger does the same, and spares MuJoCo Warp its tendon kernels."""


class ServoFit(NamedTuple):
    """The constants that make our servos respond as the benchmark's do, although our physics step is longer.

    The benchmark steps by 2 ms with armatures of 0.1 (fingers, 0.005) and kv of 400 or 100 (fingers, 5). A servo at its
    torque limit loses its implicit damping, and chatters if step * kv / inertia is over 2, so a longer step needs more
    armature. Under the `discrete` integrator it also feels its spring later, which acts as damping, so it needs less
    kv. Joint 6 turns little but its own armature, so its torque limit grows in proportion, to keep its acceleration.
    """

    armature: tuple[float, ...]
    """The rotor inertia of the six arm joints, then of a finger's driver [kg m²]."""
    kv: tuple[float, ...]
    """The servos' damping, in the same order [N m s/rad]."""
    flange_torque: float
    """The torque limit of joint 6 [N m]."""


SERVO_FITS = {
    0.005: ServoFit((0.202, 0.152, 0.357, 0.229, 0.247, 0.252, 0.0091), (389, 389, 391, 95.2, 96.5, 99.5, 4.89), 56.4),
    1 / 300: ServoFit((0.143, 0.089, 0.219, 0.162, 0.154, 0.174, 0.0076), (405, 405, 405, 103, 103, 101, 5.09), 42.3),
}
"""The fit for each physics step [s], from tools/fit_servos.py. The first is for the `discrete` integrator, and the
second for `implicitfast`, which bowling uses."""


def nearest_servo_fit(timestep: float) -> ServoFit:
    """Return the fit that was made for the physics step nearest to `timestep` [s]."""
    return SERVO_FITS[min(SERVO_FITS, key=lambda fitted: abs(fitted - timestep))]


def add_robot(spec: mujoco.MjSpec) -> None:
    """Add the robot to a scene that has its physics step set and no joints yet, so that the robot's come first."""
    fit = nearest_servo_fit(spec.option.timestep)
    parent, origin = spec.worldbody, np.zeros(3)
    for link, armature, kv in zip(ARM, fit.armature, fit.kv, strict=False):
        body = parent.add_body(name=link.name, pos=link.anchor - origin)
        parent, origin = body, np.array(link.anchor)
        limits = [-link.limit, link.limit]
        body.add_joint(name=link.name, axis=link.axis, ref=link.home, range=limits, armature=armature)
        set_inertia(body, link.mass, link.centre - origin, np.array(link.inertia) * 1e-3)
        servo = link.servo._replace(torque_limit=fit.flange_torque) if link is ARM[-1] else link.servo
        _add_servo(spec, link.name, servo, kv)
        for owner, radius, ends, layer, hits in ARM_CAPSULES:
            if owner == link.name:
                add_shape(body, Geom.mjGEOM_CAPSULE, [radius], fromto=(ends - origin).ravel(), layer=layer, hits=hits)

    add_gripper(spec, parent.add_body(name="palm", pos=PINCH_AT_HOME - origin, quat=PINCH_QUATERNION_AT_HOME))
    for side in SIDES:
        spec.joint(f"{side}_driver").armature = fit.armature[-1]
        _add_servo(spec, f"{side}_driver", FINGER_SERVO, fit.kv[-1])
    add_touch_sensors(spec)


def _add_servo(spec: mujoco.MjSpec, joint: str, servo: Servo, kv: float) -> None:
    limits = [-servo.torque_limit, servo.torque_limit]
    actuator = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=limits)
    actuator.set_to_position(kp=servo.kp, kv=kv)
