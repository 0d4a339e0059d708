"""Colours, and shapes that are only drawn. They go in the renderer's own scene, so they cost physics nothing."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from ocbench_data.sim.scene import Geom

Colour = tuple[float, float, float]


def grey(level: float) -> Colour:
    return level, level, level


BLUE, RED, ORANGE, GREEN = (0.35, 0.55, 0.91), (0.96, 0.26, 0.33), (1, 0.69, 0.21), (0.06, 0.74, 0.21)
PALE_BLUE, OFF_WHITE, WHITE, DARK_GREY, NEAR_BLACK = (
    (0.6, 0.72, 0.94),
    (0.96, 0.965, 0.96),
    grey(0.9),
    grey(0.3),
    grey(0.15),
)


def reveal(shapes: Sequence[mujoco.MjsGeom], colour: Colour, name: str = "") -> None:
    """Draw collision shapes as they are. Named ones can be recoloured from the state."""
    for i, shape in enumerate(shapes):
        shape.group, shape.rgba = 0, [*colour, 1]
        if name:
            shape.name = f"{name}/{i}"


def draw(body: mujoco.MjsBody, kind: mujoco.mjtGeom, size: ArrayLike, colour: Colour, **attributes: Any) -> None:
    body.add_geom(type=kind, size=np.resize(size, 3), rgba=[*colour, 1], contype=0, conaffinity=0, **attributes)


def box(body: mujoco.MjsBody, centre: ArrayLike, size: ArrayLike, colour: Colour) -> None:
    draw(body, Geom.mjGEOM_BOX, size, colour, pos=centre)


def tube(body: mujoco.MjsBody, start: ArrayLike, end: ArrayLike, radius: float, colour: Colour) -> None:
    draw(body, Geom.mjGEOM_CYLINDER, radius, colour, fromto=np.r_[start, end])


def frame(body: mujoco.MjsBody, centre: ArrayLike, size: ArrayLike, normal: int, border: float, colour: Colour) -> None:
    """A panel that can be seen through, as its four edges. The ray tracer does not blend alpha."""
    for axis in {0, 1, 2} - {normal}:
        along = np.eye(3)[axis]
        for sign in (-1, 1):
            offset = sign * along * (np.asarray(size) - border / 2)
            box(body, centre + offset, np.where(along, border / 2, size), colour)
