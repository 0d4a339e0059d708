"""The chamber's cabinet and window. Each part is (centre, half extents) in its owner's frame, handle towards -y."""

from collections.abc import Iterable
from typing import NamedTuple

import mujoco

from ocbench_data.sim.robot import Point
from ocbench_data.sim.scene import Geom, Joint, add_constraint, set_inertia
from ocbench_data.tasks.buttons import add_fitting

Box = tuple[Point, Point]


class Sliding(NamedTuple):
    """A fixed frame with a part that slides in it."""

    name: str
    frame: list[Box]
    slider: list[Box]
    handle: list[tuple[Point, Point]]  # the ends of each rod
    handle_radius: float
    axis: Point
    range: tuple[float, float]
    mass: float


def _pair(x: float, y: float, z: float, size: Point) -> Iterable[Box]:
    return ((-x, y, z), size), ((x, y, z), size)


CABINET = Sliding(
    name="drawer",
    frame=[
        *_pair(0.175, 0, -0.006, (0.008, 0.135, 0.072)),
        ((0, 0.124, -0.014), (0.167, 0.008, 0.064)),
        ((0, -0.008, -0.07), (0.167, 0.124, 0.014)),
        ((0, 0, 0.067), (0.167, 0.135, 0.011)),
    ],
    slider=[
        ((0, -0.01, -0.046), (0.165, 0.124, 0.008)),
        ((0, -0.125, -0.022), (0.165, 0.008, 0.016)),
        ((0, 0.105, -0.022), (0.165, 0.008, 0.016)),
        *_pair(0.157, -0.01, -0.022, (0.008, 0.107, 0.016)),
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
        ((0, 0, -0.192), (0.25, 0.06, 0.01)),
        *_pair(0.216, 0, 0, (0.015, 0.03, 0.181)),
        *(((0, 0, z), (0.201, 0.03, 0.015)) for z in (-0.166, 0.166)),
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
    """Add a movable frame, its slider, and a lock that can hold the slider anywhere."""
    frame = spec.worldbody.add_body(name=f"{piece.name}_frame", pos=position, mocap=True)
    slider = frame.add_body(name=piece.name)
    set_inertia(slider, piece.mass, piece.slider[0][0], [piece.mass * 0.01] * 3)
    slide = slider.add_joint(name=piece.name, type=Joint.mjJNT_SLIDE, axis=piece.axis, range=piece.range)
    slide.damping[0], slide.frictionloss, slide.armature = 2, 2, 0.001
    for body, boxes in ((frame, piece.frame), (slider, piece.slider)):
        for centre, size in boxes:
            add_fitting(body, Geom.mjGEOM_BOX, size, pos=centre)
    for start, end in piece.handle:
        add_fitting(slider, Geom.mjGEOM_CAPSULE, (piece.handle_radius,), fromto=start + end)
    add_constraint(spec, mujoco.mjtEq.mjEQ_JOINT, piece.name)
