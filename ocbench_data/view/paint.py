"""The benchmark's colours, and helpers that make shapes visible to the cameras.

The cameras have a MuJoCo scene of their own, so a shape that is added here costs the physics nothing. Positions and
sizes are in metres, in the frame of the body that carries the shape.
"""

import re
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from ocbench_data.sim.scene import Geom

Colour = tuple[float, float, float]
"""Red, green and blue, each from 0 to 1."""

VISIBLE_GROUP = 0
"""The geom group of the shapes that the cameras draw, which is MuJoCo's default."""


def grey(level: float) -> Colour:
    """Return the grey of this brightness, from 0 (black) to 1 (white)."""
    return level, level, level


BLUE, RED, ORANGE, GREEN = (0.35, 0.55, 0.91), (0.96, 0.26, 0.33), (1, 0.69, 0.21), (0.06, 0.74, 0.21)
PALE_BLUE, OFF_WHITE = (0.6, 0.72, 0.94), (0.96, 0.965, 0.96)
WHITE, DARK_GREY, NEAR_BLACK = grey(0.9), grey(0.3), grey(0.15)


def show_shapes(geoms: Sequence[mujoco.MjsGeom], colour: Colour) -> None:
    """Make collision shapes visible, in one colour. They are hidden until then."""
    for geom in geoms:
        geom.group, geom.rgba = VISIBLE_GROUP, [*colour, 1]


def show_button_state(geoms: Sequence[mujoco.MjsGeom], button: int) -> None:
    """Make collision shapes visible, in the colour that `Appearance.button_colours` gives to a button's state.

    The shapes are renamed, so that `button_shown_by` recognises them in the compiled scene.
    """
    show_shapes(geoms, WHITE)
    for index, geom in enumerate(geoms):
        geom.name = f"button_{button}/{geom.parent.name}/{index}"


def button_shown_by(geom_name: str) -> int | None:
    """Return the index of the button whose state a shape shows, or None for a shape of fixed colour."""
    match = re.match(r"button_(\d+)/", geom_name)
    return int(match[1]) if match else None


def draw_shape(body: mujoco.MjsBody, kind: mujoco.mjtGeom, size: ArrayLike, colour: Colour, **attributes: Any) -> None:
    """Add a shape that is drawn and never collides. `size` and `attributes` are those of a MuJoCo geom."""
    body.add_geom(type=kind, size=np.resize(size, 3), rgba=[*colour, 1], contype=0, conaffinity=0, **attributes)


def draw_box(body: mujoco.MjsBody, centre: ArrayLike, half_extents: ArrayLike, colour: Colour) -> None:
    """Add a drawn box whose edges run along the body's axes."""
    draw_shape(body, Geom.mjGEOM_BOX, half_extents, colour, pos=centre)


def draw_cylinder(body: mujoco.MjsBody, start: ArrayLike, end: ArrayLike, radius: float, colour: Colour) -> None:
    """Add a drawn cylinder whose axis runs from `start` to `end`."""
    draw_shape(body, Geom.mjGEOM_CYLINDER, radius, colour, fromto=np.r_[start, end])


def draw_panel_edges(
    body: mujoco.MjsBody, centre: ArrayLike, half_extents: ArrayLike, normal_axis: int, width: float, colour: Colour
) -> None:
    """Add the four edges of a flat box, which stand for a see-through panel. The cameras draw every object opaque.

    Args:
        body: The body that carries the panel.
        centre: The centre of the box.
        half_extents: Its half extents.
        normal_axis: The axis, 0 to 2, that passes through the panel's opening.
        width: The width of each edge.
        colour: Their colour.
    """
    for axis in {0, 1, 2} - {normal_axis}:
        along = np.eye(3)[axis]
        for sign in (-1, 1):
            offset = sign * along * (np.asarray(half_extents) - width / 2)
            draw_box(body, centre + offset, np.where(along, width / 2, half_extents), colour)
