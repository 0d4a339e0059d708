"""A UR5e arm with a Robotiq 2F-85 gripper, built from primitives. The figures are MuJoCo Menagerie's.

Arm links are laid out in world coordinates at the home pose. Gripper parts are laid out in the
pinch frame, whose z points out through the fingers and whose y is the direction in which they close.
"""

from math import atan2, pi
from typing import NamedTuple

import mujoco
import numpy as np

from ocbench_data.sim.scene import STIFF_SOLIMP, STIFF_SOLREF, Geom, Layer, add_constraint, add_shape, set_inertia

Point = tuple[float, float, float]


class ArmLink(NamedTuple):
    """A joint, its servo and the link that it turns."""

    name: str
    home: float  # [rad]
    limit: float  # [rad]
    anchor: Point
    axis: Point
    mass: float
    centre: Point
    inertia: Point  # [g m²]
    servo: tuple[float, float]  # kp, torque limit [N m]


LARGE, SMALL, FLANGE = (4500, 150), (2000, 28), (500, 28)
# fmt: off
ARM = (
    ArmLink("shoulder_pan", -pi / 2, 6.2831, (0, 0, 0.163), (0, 0, 1),
            3.7, (0, 0, 0.163), (10.27, 10.27, 6.66), LARGE),
    ArmLink("shoulder_lift", -pi / 2, 6.2831, (0, 0.138, 0.163), (0, 1, 0),
            8.393, (0, 0.138, 0.3755), (133.9, 133.9, 15.11), LARGE),
    ArmLink("elbow", pi / 2, 3.1415, (0, 0.007, 0.588), (0, 1, 0),
            2.275, (0.196, 0.007, 0.588), (4.095, 31.18, 31.18), LARGE),
    ArmLink("wrist_1", -pi / 2, 6.2831, (0.392, 0.007, 0.588), (0, 1, 0),
            1.219, (0.392, 0.134, 0.588), (2.194, 2.56, 2.56), SMALL),
    ArmLink("wrist_2", -pi / 2, 6.2831, (0.392, 0.134, 0.588), (1, 0, 0),
            1.219, (0.492, 0.134, 0.588), (2.194, 2.56, 2.56), SMALL),
    ArmLink("wrist_3", 0.0, 6.2831, (0.492, 0.134, 0.588), (0, 0, -1),
            0.1889, (0.492, 0.134, 0.5108), (0.099, 0.099, 0.132), FLANGE),
)
# fmt: on


class ArmCapsule(NamedTuple):
    """A collision shape of an arm link. Those that are left out never reach anything first."""

    link: str
    radius: float
    ends: tuple[Point, Point]
    layer: Layer = Layer.ARM
    hits: Layer = Layer.NONE


ARM_CAPSULES = (
    # The gripper and what it holds can hit the shoulder as they swing past the base.
    ArmCapsule("shoulder_lift", 0.06, ((0, 0.038, 0.163), (0, 0.158, 0.163)), Layer.NONE, Layer.ROBOT | Layer.LOOSE),
    ArmCapsule("elbow", 0.055, ((0, 0.027, 0.588), (0, 0.147, 0.588)), Layer.FOOT),
    ArmCapsule("elbow", 0.038, ((0.01, 0.007, 0.588), (0.39, 0.007, 0.588))),
    # This one runs on through the flange and the gripper's base, which turn about its axis. It has the base's radius,
    # not the wrist's 0.04, because the base passes within millimetres of the chamber's window frame.
    ArmCapsule("wrist_2", 0.0375, ((0.492, 0.134, 0.452), (0.492, 0.134, 0.608))),
)
PINCH_AT_HOME = (0.492, 0.134, 0.3322)


class FingerLink(NamedTuple):
    """One bar of the right finger when open. Points are (y, z) in the pinch frame."""

    name: str
    parent: str
    hinge: tuple[float, float]
    range: tuple[float, float]
    mass: float
    centre: tuple[float, float]
    inertia: Point  # [kg mm²]
    box: tuple[tuple[float, float], Point, tuple[float, float]] | None  # centre, half extents, long axis


# fmt: off
FINGER = (
    FingerLink("driver", "palm", (0.0306, -0.0901), (0, 0.8), 0.009, (0.0484, -0.0890), (1.72, 0.33, 1.60), None),
    FingerLink("coupler", "driver", (0.0621, -0.0942), (-1.57, 0), 0.0141, (0.0651, -0.0710), (3.52, 4.11, 0.94),
               ((0.0653, -0.0702), (0.0135, 0.0060, 0.0277), (0.119, 0.993))),
    FingerLink("spring", "palm", (0.0132, -0.0841), (-0.2967, 0.8), 0.0222, (0.0314, -0.0628), (6.72, 6.30, 5.31),
               ((0.0316, -0.0615), (0.0150, 0.0055, 0.0306), (0.653, 0.758))),
    FingerLink("follower", "spring", (0.0502, -0.0401), (-0.8727, 0.8727), 0.0125, (0.0572, -0.0341),
               (2.67, 2.26, 0.80), ((0.0617, -0.0256), (0.0075, 0.0030, 0.0245), (-0.415, 0.910))),
)
# fmt: on
# The follower's box stays behind the face of the pad. A box around the whole link would do the gripping itself.
PADS = {"tip": (-0.0050, 0.7), "heel": (-0.0237, 0.6)}  # z of the centre, friction
PAD_Y, PAD_SIZE = 0.0467, (0.011, 0.004, 0.009375)
# The palm tapers to a ridge between the fingers. The ridge keeps a held block from being pushed further up into the
# gripper, while a hanoi peg or the bowling ball slides off its sides.
PALM_RADIUS, PALM_ENDS = 0.02, (0, -0.015, -0.074, 0, 0.015, -0.074)
LINKAGE_PIN = (0.0682, -0.0466)

DRIVER = 6
"""Index in `qpos` of the right finger's drive joint."""
DRIVER_RANGE = 0.8
"""The drive joint's angle at closure 1 [rad]."""
ROBOT_DOFS = 14
"""Entries of `qpos` and `qvel` that come before the objects'."""


class ServoFit(NamedTuple):
    """The constants that make our servos respond as the benchmark's do: six for the arm, then one for each finger.

    The benchmark steps by 2 ms with armatures of 0.1 (fingers, 0.005) and kv of 400 or 100 (fingers, 5). A servo at its
    torque limit loses its implicit damping, and chatters if step * kv / inertia is over 2, so a longer step needs more
    armature. Under the `discrete` integrator it also feels its spring later, which acts as damping, so it needs less
    kv. Joint 6 turns little but its own armature, so its torque limit grows in step, to keep its acceleration.
    """

    armature: tuple[float, ...]  # [kg m²]
    kv: tuple[float, ...]  # [N m s/rad]
    flange_torque: float  # the limit of joint 6 [N m]


SERVO_FITS = {
    0.005: ServoFit((0.202, 0.152, 0.357, 0.229, 0.247, 0.252, 0.0091), (389, 389, 391, 95.2, 96.5, 99.5, 4.89), 56.4),
    1 / 300: ServoFit((0.143, 0.089, 0.219, 0.162, 0.154, 0.174, 0.0076), (405, 405, 405, 103, 103, 101, 5.09), 42.3),
}
"""By physics step [s], from tools/fit_servos.py. The first is for `discrete`, and bowling's for `implicitfast`."""


def nearest_servo_fit(timestep: float) -> ServoFit:
    return SERVO_FITS[min(SERVO_FITS, key=lambda fitted: abs(fitted - timestep))]


def add_robot(spec: mujoco.MjSpec) -> None:
    """Add the arm, the gripper, their servos and the touch sensors."""
    fit = nearest_servo_fit(spec.option.timestep)
    parent, origin = spec.worldbody, np.zeros(3)
    for link, armature, kv in zip(ARM, fit.armature, fit.kv, strict=False):
        body = parent.add_body(name=link.name, pos=link.anchor - origin)
        parent, origin = body, np.array(link.anchor)
        span = [-link.limit, link.limit]
        body.add_joint(name=link.name, axis=link.axis, ref=link.home, range=span, armature=armature)
        set_inertia(body, link.mass, link.centre - origin, np.array(link.inertia) * 1e-3)
        kp, limit = link.servo
        _add_servo(spec, link.name, kp, kv, fit.flange_torque if link is ARM[-1] else limit)
        for owner, radius, ends, layer, hits in ARM_CAPSULES:
            if owner == link.name:
                add_shape(body, Geom.mjGEOM_CAPSULE, [radius], fromto=(ends - origin).ravel(), layer=layer, hits=hits)
    _add_gripper(spec, parent.add_body(name="palm", pos=PINCH_AT_HOME - origin, quat=[0, 1, 0, 0]), fit)
    _add_touch_sensors(spec)


def _add_servo(spec: mujoco.MjSpec, joint: str, kp: float, kv: float, limit: float) -> None:
    servo = spec.add_actuator(name=joint, target=joint, trntype=mujoco.mjtTrn.mjTRN_JOINT, forcerange=[-limit, limit])
    servo.set_to_position(kp=kp, kv=kv)


def _add_gripper(spec: mujoco.MjSpec, palm: mujoco.MjsBody, fit: ServoFit) -> None:
    set_inertia(palm, 0.927, (0, 0, -0.116), (5e-4, 5e-4, 3e-4))
    add_shape(palm, Geom.mjGEOM_CAPSULE, [PALM_RADIUS], fromto=PALM_ENDS, layer=Layer.GRIPPER)
    _add_finger(spec, palm.add_frame(), "right")
    _add_finger(spec, palm.add_frame(quat=[0, 0, 0, 1]), "left")
    add_constraint(spec, mujoco.mjtEq.mjEQ_JOINT, "right_driver", "left_driver", data=[0, 1])
    # The benchmark drives the mean of these two joints through a tendon. They are held equal, so half a servo on each
    # does the same, and spares MuJoCo Warp its tendon kernels.
    for side in ("right", "left"):
        spec.joint(f"{side}_driver").armature = fit.armature[-1]
        _add_servo(spec, f"{side}_driver", kp=50, kv=fit.kv[-1], limit=2.5)


def _add_finger(spec: mujoco.MjSpec, mount: mujoco.MjsFrame, side: str) -> None:
    hinges = {"palm": (0.0, 0.0)} | {link.name: link.hinge for link in FINGER}

    def on(link: str, point: tuple[float, float]) -> list[float]:
        return [0, *np.subtract(point, hinges[link])]

    bodies = {"palm": mount}
    for link in FINGER:
        name = f"{side}_{link.name}"
        body = bodies[link.name] = bodies[link.parent].add_body(name=name, pos=on(link.parent, link.hinge))
        set_inertia(body, link.mass, on(link.name, link.centre), np.array(link.inertia) * 1e-6)
        joint = body.add_joint(name=name, axis=[1, 0, 0], range=link.range, armature=0.001)
        if link.name == "spring":
            joint.stiffness[0], joint.springref, joint.damping[0] = 0.05, 2.62, 0.00125
        else:
            joint.solref_limit, joint.solimp_limit = STIFF_SOLREF, STIFF_SOLIMP
        if link.name == "driver":
            joint.damping[0] = 0.1
        if link.box:
            centre, size, (y, z) = link.box
            lean = [atan2(-y, z), 0, 0]
            add_shape(body, Geom.mjGEOM_BOX, size, layer=Layer.GRIPPER, pos=on(link.name, centre), euler=lean)

    pad = bodies["follower"].add_body(name=f"{side}_pad")
    set_inertia(pad, 0.0048, on("follower", (0.0459, -0.0146)), (6e-7, 8e-7, 2e-7))
    for part, (z, friction) in PADS.items():
        shape = add_shape(pad, Geom.mjGEOM_BOX, PAD_SIZE, layer=Layer.GRIPPER | Layer.PAD, name=f"{side}_{part}")
        shape.pos, shape.priority, shape.friction[0] = on("follower", (PAD_Y, z)), 1, friction
        shape.solref, shape.solimp = [0.004, 1], STIFF_SOLIMP
        shape.conaffinity = Layer.PAD  # the pads meet when the jaws shut on nothing
    pin = on("follower", LINKAGE_PIN)
    add_constraint(spec, mujoco.mjtEq.mjEQ_CONNECT, f"{side}_follower", f"{side}_coupler", data=pin)


def _add_touch_sensors(spec: mujoco.MjSpec) -> None:
    """The net contact (force, torque, point) on each box of the right pad, then the robot's centre of mass."""
    field = mujoco.mjtConDataField
    fields = sum(1 << int(bit) for bit in (field.mjCONDATA_FORCE, field.mjCONDATA_TORQUE, field.mjCONDATA_POS))
    net_force = 3
    for part in PADS:
        spec.add_sensor(
            type=mujoco.mjtSensor.mjSENS_CONTACT,
            objtype=mujoco.mjtObj.mjOBJ_GEOM,
            objname=f"right_{part}",
            intprm=[fields, net_force, 1],
        )
    spec.add_sensor(type=mujoco.mjtSensor.mjSENS_SUBTREECOM, objtype=mujoco.mjtObj.mjOBJ_BODY, objname=ARM[0].name)
