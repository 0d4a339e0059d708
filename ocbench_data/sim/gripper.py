"""The Robotiq 2F-85 gripper, built from primitive shapes. The figures are MuJoCo Menagerie's.

Each finger is a four-bar linkage: the driver carries the coupler, the spring link carries the follower, and a pin joins
the coupler to the follower, which carries the pad. The left finger is the right one turned half a turn about z.

Everything is laid out in the pinch frame, with the gripper open. Its origin is midway between the fingertips, z points
out through the fingers, and they close along y. Lengths are in metres, and a pair of coordinates is (y, z).
"""

from math import atan2
from typing import NamedTuple

import mujoco
import numpy as np

from ocbench_data.arm import DRIVER_RANGE, Point
from ocbench_data.sim.scene import STIFF_SOLIMP, STIFF_SOLREF, Geom, Layer, add_constraint, add_shape, set_inertia

PlanePoint = tuple[float, float]
SIDES = ("right", "left")


class LinkBox(NamedTuple):
    """The box that a finger link collides with."""

    centre: PlanePoint
    half_extents: Point
    """Along x, across the link and along it."""
    long_axis: PlanePoint
    """The unit vector along the link."""


class FingerLink(NamedTuple):
    """One bar of the right finger, with the hinge by which it hangs from its `parent`. Hinges turn about x."""

    name: str
    parent: str
    hinge: PlanePoint
    range: tuple[float, float]
    """The hinge's least and greatest angle [rad]."""
    mass: float
    """[kg]"""
    centre: PlanePoint
    """The centre of mass."""
    inertia: Point
    """The moments of inertia about x, y and z [kg mm²]."""
    box: LinkBox | None


class PadBox(NamedTuple):
    """One of the two boxes that lie end to end to make a finger's pad."""

    name: str
    z: float
    """The coordinate of its centre along the finger."""
    friction: float


# fmt: off
FINGER = (
    FingerLink("driver", "palm", (0.0306, -0.0901), (0, DRIVER_RANGE), 0.009, (0.0484, -0.0890), (1.72, 0.33, 1.60),
               None),
    FingerLink("coupler", "driver", (0.0621, -0.0942), (-1.57, 0), 0.0141, (0.0651, -0.0710), (3.52, 4.11, 0.94),
               LinkBox((0.0653, -0.0702), (0.0135, 0.0060, 0.0277), (0.119, 0.993))),
    FingerLink("spring", "palm", (0.0132, -0.0841), (-0.2967, 0.8), 0.0222, (0.0314, -0.0628), (6.72, 6.30, 5.31),
               LinkBox((0.0316, -0.0615), (0.0150, 0.0055, 0.0306), (0.653, 0.758))),
    # The follower's box stays behind the face of the pad. A box around the whole link would do the gripping itself.
    FingerLink("follower", "spring", (0.0502, -0.0401), (-0.8727, 0.8727), 0.0125, (0.0572, -0.0341),
               (2.67, 2.26, 0.80), LinkBox((0.0617, -0.0256), (0.0075, 0.0030, 0.0245), (-0.415, 0.910))),
)
# fmt: on
"""The links of a finger, in the order of their hinges in `qpos`."""
LINKAGE_PIN = (0.0682, -0.0466)
HINGE_ARMATURE = 0.001  # [kg m²]
DRIVER_DAMPING = 0.1  # [N m s/rad]
SPRING_STIFFNESS, SPRING_REST_ANGLE, SPRING_DAMPING = 0.05, 2.62, 0.00125  # [N m/rad], [rad], [N m s/rad]

PAD_BOXES = (PadBox("tip", -0.0050, 0.7), PadBox("heel", -0.0237, 0.6))
PAD_BOX_Y, PAD_BOX_HALF_EXTENTS = 0.0467, (0.011, 0.004, 0.009375)
PAD_MASS, PAD_CENTRE, PAD_INERTIA = 0.0048, (0.0459, -0.0146), (6e-7, 8e-7, 2e-7)  # [kg], [m], [kg m²]
PAD_SOLREF = (0.004, 1)

PALM_MASS, PALM_CENTRE, PALM_INERTIA = 0.927, (0, 0, -0.116), (5e-4, 5e-4, 3e-4)  # [kg], [m], [kg m²]
# The palm tapers to a ridge between the fingers, for which a capsule stands. It keeps a held block from being pushed
# further up into the gripper, while a hanoi peg or the bowling ball slides off its sides.
RIDGE_RADIUS, RIDGE_ENDS = 0.02, (0, -0.015, -0.074, 0, 0.015, -0.074)


def add_gripper(spec: mujoco.MjSpec, palm: mujoco.MjsBody) -> None:
    """Build the gripper, without its servos, on an empty body whose frame is the pinch frame.

    It adds three equality constraints: a pin in each finger, and one that keeps the two drivers at the same angle.
    """
    set_inertia(palm, PALM_MASS, PALM_CENTRE, PALM_INERTIA)
    add_shape(palm, Geom.mjGEOM_CAPSULE, [RIDGE_RADIUS], fromto=RIDGE_ENDS, layer=Layer.GRIPPER)
    _add_finger(spec, palm.add_frame(), "right")
    _add_finger(spec, palm.add_frame(quat=[0, 0, 0, 1]), "left")
    add_constraint(spec, mujoco.mjtEq.mjEQ_JOINT, "right_driver", "left_driver", data=[0, 1])


def _add_finger(spec: mujoco.MjSpec, mount: mujoco.MjsFrame, side: str) -> None:
    """Build one finger on a frame of the palm. Its bodies, joints and pad boxes are named `SIDE_NAME`."""
    hinges = {"palm": (0.0, 0.0)} | {link.name: link.hinge for link in FINGER}

    def in_frame_of(link: str, point: PlanePoint) -> list[float]:
        return [0, *np.subtract(point, hinges[link])]

    bodies = {"palm": mount}
    for link in FINGER:
        name = f"{side}_{link.name}"
        body = bodies[link.name] = bodies[link.parent].add_body(name=name, pos=in_frame_of(link.parent, link.hinge))
        set_inertia(body, link.mass, in_frame_of(link.name, link.centre), np.array(link.inertia) * 1e-6)
        joint = body.add_joint(name=name, axis=[1, 0, 0], range=link.range, armature=HINGE_ARMATURE)
        if link.name == "spring":
            joint.stiffness[0], joint.springref, joint.damping[0] = SPRING_STIFFNESS, SPRING_REST_ANGLE, SPRING_DAMPING
        else:
            joint.solref_limit, joint.solimp_limit = STIFF_SOLREF, STIFF_SOLIMP
        if link.name == "driver":
            joint.damping[0] = DRIVER_DAMPING
        if link.box:
            y, z = link.box.long_axis
            pose = {"pos": in_frame_of(link.name, link.box.centre), "euler": [atan2(-y, z), 0, 0]}
            add_shape(body, Geom.mjGEOM_BOX, link.box.half_extents, layer=Layer.GRIPPER, hits=Layer.NONE, **pose)

    pad = bodies["follower"].add_body(name=f"{side}_pad")
    set_inertia(pad, PAD_MASS, in_frame_of("follower", PAD_CENTRE), PAD_INERTIA)
    for box in PAD_BOXES:
        # The pads hit each other when the gripper shuts on nothing.
        geom = add_shape(pad, Geom.mjGEOM_BOX, PAD_BOX_HALF_EXTENTS, layer=Layer.GRIPPER | Layer.PAD, hits=Layer.PAD)
        geom.name, geom.pos = f"{side}_{box.name}", in_frame_of("follower", (PAD_BOX_Y, box.z))
        geom.priority = 1  # so that the pad's friction and stiffness override those of what it grips
        geom.friction[0], geom.solref, geom.solimp = box.friction, PAD_SOLREF, STIFF_SOLIMP
    pin = in_frame_of("follower", LINKAGE_PIN)
    add_constraint(spec, mujoco.mjtEq.mjEQ_CONNECT, f"{side}_follower", f"{side}_coupler", data=pin)
