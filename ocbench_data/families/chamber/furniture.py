"""The models of the chamber's cabinet and window. Each is a fixed frame with a part that slides in it.

Lengths are in metres, in the piece's own frame, with the piece shut and its handle towards -y.
"""

from collections.abc import Iterable
from typing import NamedTuple

import mujoco

from ocbench_data.arm import Point
from ocbench_data.sim.scene import Geom, Joint, add_constraint, set_inertia
from ocbench_data.tasks.buttons import add_furniture_shape

Box = tuple[Point, Point]
"""A box's centre and its half extents."""


class Sliding(NamedTuple):
    """A fixed frame with a part that slides in it."""

    name: str
    """The name of the sliding body and of its joint. The frame is `NAME_frame`."""
    frame: list[Box]
    """The shapes of the frame."""
    slider: list[Box]
    """The shapes of the sliding part. Its centre of mass is at the centre of the first."""
    handle: list[tuple[Point, Point]]
    """The two ends of each rod of the handle."""
    handle_radius: float
    """The radius of those rods."""
    axis: Point
    """The direction of sliding."""
    range: tuple[float, float]
    """The limits of the joint, which is shut at 0."""
    mass: float
    """The mass of the sliding part [kg]."""


def _pair(x: float, y: float, z: float, size: Point) -> Iterable[Box]:
    """Return two like boxes, at -x and at +x."""
    return ((-x, y, z), size), ((x, y, z), size)


CABINET = Sliding(
    name="drawer",
    frame=[
        *_pair(0.175, 0, -0.006, (0.008, 0.135, 0.072)),  # sides
        ((0, 0.124, -0.014), (0.167, 0.008, 0.064)),  # back
        ((0, -0.008, -0.07), (0.167, 0.124, 0.014)),  # bottom
        ((0, 0, 0.067), (0.167, 0.135, 0.011)),  # roof
    ],
    slider=[
        ((0, -0.01, -0.046), (0.165, 0.124, 0.008)),  # floor
        ((0, -0.125, -0.022), (0.165, 0.008, 0.016)),  # front
        ((0, 0.105, -0.022), (0.165, 0.008, 0.016)),  # rear
        *_pair(0.157, -0.01, -0.022, (0.008, 0.107, 0.016)),  # sides
    ],
    handle=[
        ((-0.078, -0.193, 0.006), (0.078, -0.193, 0.006)),
        *(((x, -0.193, 0.006), (x, -0.133, 0.006)) for x in (-0.078, 0.078)),
    ],
    handle_radius=0.009,
    axis=(0, 1, 0),
    range=(-0.16, 0),
    mass=11.78,
)
WINDOW = Sliding(
    name="window",
    frame=[
        ((0, 0, -0.192), (0.25, 0.06, 0.01)),  # foot
        *_pair(0.216, 0, 0, (0.015, 0.03, 0.181)),  # jambs
        *(((0, 0, z), (0.201, 0.03, 0.015)) for z in (-0.166, 0.166)),  # sill and head
        ((0.1, 0.013, 0), (0.1, 0.012, 0.15)),  # the fixed pane, glass and border as one
    ],
    slider=[((-0.1, -0.013, 0), (0.1, 0.012, 0.15))],
    handle=[
        ((-0.014, -0.095, -0.045), (-0.014, -0.095, 0.045)),
        *(((-0.014, -0.095, z), (-0.014, -0.025, z)) for z in (-0.045, 0.045)),
    ],
    handle_radius=0.008,
    axis=(1, 0, 0),
    range=(0, 0.2),
    mass=2.53,
)


def add_sliding(spec: mujoco.MjSpec, piece: Sliding, position: Point) -> None:
    """Add a piece to a model: its frame as a mocap body, its sliding part, and a lock that can hold that anywhere."""
    frame = spec.worldbody.add_body(name=f"{piece.name}_frame", pos=position, mocap=True)
    slider = frame.add_body(name=piece.name)
    set_inertia(slider, piece.mass, piece.slider[0][0], [piece.mass * 0.01] * 3)
    slide = slider.add_joint(name=piece.name, type=Joint.mjJNT_SLIDE, axis=piece.axis, range=piece.range)
    slide.damping[0], slide.frictionloss, slide.armature = 2, 2, 0.001  # [N s/m], [N], [kg]
    for body, boxes in ((frame, piece.frame), (slider, piece.slider)):
        for centre, size in boxes:
            add_furniture_shape(body, Geom.mjGEOM_BOX, size, pos=centre)
    for start, end in piece.handle:
        add_furniture_shape(slider, Geom.mjGEOM_CAPSULE, (piece.handle_radius,), fromto=start + end)
    add_constraint(spec, mujoco.mjtEq.mjEQ_JOINT, piece.name)
