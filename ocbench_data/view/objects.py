"""What each family's objects look like, and where its two fixed cameras stand."""

from collections.abc import Callable
from typing import NamedTuple

import mujoco
import numpy as np

from ocbench_data.families.bowling.scene import PIN_HEIGHT, PIN_HULL, revolved
from ocbench_data.families.chamber.furniture import CABINET, WINDOW
from ocbench_data.sim.robot import ARM
from ocbench_data.sim.scene import Geom
from ocbench_data.tasks.registry import Task
from ocbench_data.view.paint import (
    BLUE,
    DARK_GREY,
    GREEN,
    NEAR_BLACK,
    OFF_WHITE,
    ORANGE,
    PALE_BLUE,
    RED,
    WHITE,
    Colour,
    box,
    draw,
    frame,
    grey,
    reveal,
    tube,
)

# fmt: off
PIN_NECK = [  # height, radius: drawn, but inside the hull that collides
    (0.064, 0.0206), (0.079, 0.0151), (0.089, 0.0101), (0.101, 0.0078), (0.114, 0.0085), (0.123, 0.01), (0.134, 0.0114),
]
# fmt: on


class View(NamedTuple):
    position: tuple[float, float, float]
    heading: float  # of the viewing direction, from +x [degrees]
    pitch: float


class Looks(NamedTuple):
    dress: Callable[[mujoco.MjSpec, Task], None]
    front: View
    side: View
    state_colours: tuple[Colour, ...] = ()
    """By a button's state, the colour of the shapes named after that button."""


def _blocks(spec: mujoco.MjSpec, task: Task) -> None:
    for i, colour in enumerate((BLUE, RED, ORANGE, GREEN)[: task.size]):
        reveal(spec.body(f"block_{i}").geoms, colour)


def _button(spec: mujoco.MjSpec, index: int, top: Colour) -> None:
    housing = spec.body(f"housing_{index}")
    box(housing, (0, 0, -0.0146), (0.047, 0.047, 0.031), NEAR_BLACK)
    box(housing, (0, 0, 0.026), (0.048, 0.048, 0.01), top)
    tube(housing, (0, 0, 0.036), (0, 0, 0.04), 0.016, grey(0.55))
    stem, cap = spec.body(f"button_{index}").geoms
    reveal([stem], NEAR_BLACK)
    reveal([cap], WHITE, f"button_{index}")


def _switch(spec: mujoco.MjSpec, task: Task) -> None:
    for button in range(task.size**2):
        _button(spec, button, grey(1))


def _chamber(spec: mujoco.MjSpec, task: Task) -> None:
    _blocks(spec, task)
    for button, (piece, colour) in enumerate(((CABINET, OFF_WHITE), (WINDOW, PALE_BLUE))):
        _button(spec, button, colour)
        reveal(spec.body(piece.name).geoms[len(piece.slider) :], WHITE, f"button_{button}/handle")

    cabinet = spec.body("drawer_frame")
    reveal(spec.body("drawer").geoms[: len(CABINET.slider)], OFF_WHITE)
    box(spec.body("drawer"), (0, -0.125, 0), (0.165, 0.0075, 0.014), OFF_WHITE)  # the front, up to the handle
    for centre, size in CABINET.frame:  # see-through, so that blocks inside show
        frame(cabinet, np.array(centre), size, int(np.argmin(size)), 0.012, grey(0.75))

    window = spec.body("window_frame")
    reveal(window.geoms[:-1], PALE_BLUE)
    for body, (centre, size) in ((window, WINDOW.frame[-1]), (spec.body("window"), WINDOW.slider[0])):
        frame(body, np.array(centre), size, 1, 0.02, PALE_BLUE)
        box(body, centre, (0.08, 0.003, 0.005), PALE_BLUE)


def _hanoi(spec: mujoco.MjSpec, task: Task) -> None:
    for peg in range(3):
        reveal(spec.body(f"peg_{peg}").geoms, OFF_WHITE)
    for disk, colour in enumerate((*(RED, ORANGE)[: task.size - 1], BLUE)):
        reveal(spec.body(f"disk_{disk}").geoms, colour)


def _bowling(spec: mujoco.MjSpec, task: Task) -> None:
    reveal(spec.body("ball").geoms, BLUE)
    vertices = revolved(sorted(PIN_HULL + PIN_NECK), 12)
    grid = np.arange(vertices.size // 3).reshape(vertices.shape[:2])
    corners = grid[:-1], np.roll(grid, -1, 1)[:-1], np.roll(grid, -1, 1)[1:], grid[1:]
    faces = np.stack([corners[i] for i in (0, 1, 2, 0, 2, 3)], axis=-1)
    spec.add_mesh(name="drawn_pin", uservert=vertices.ravel(), userface=faces.ravel(), smoothnormal=True)
    for pin in range(task.size):
        body = spec.body(f"pin_{pin}")
        draw(body, Geom.mjGEOM_MESH, 0, grey(1), meshname="drawn_pin")
        for height in np.array([0.096, 0.108]) - PIN_HEIGHT / 2:
            tube(body, (0, 0, height), (0, 0, height + 0.006), 0.009, RED)


def _as_built(spec: mujoco.MjSpec, task: Task) -> None:
    """Every shape that is not the robot's or the table, in one colour."""
    robot = {shape.parent.name for shape in spec.body(ARM[0].name).find_all("geom")}
    reveal([shape for shape in spec.geoms if shape.parent.name not in robot and shape.type != Geom.mjGEOM_PLANE], BLUE)


WHOLE_TABLE = View((1.945, 0, 0.748), 180, -20), View((1.123, -1.424, 0.748), 120, -20)
LOOKS = {
    "block": Looks(_blocks, *WHOLE_TABLE),
    "chamber": Looks(
        _chamber, View((1.447, 0, 1.069), 180, -38.8), View((1.294, 0.572, 1.069), 210, -38.8), (RED, WHITE)
    ),
    "switch": Looks(
        _switch, View((1.139, 0, 0.821), 180, -40), View((0.721, -0.725, 0.821), 120, -38.8), (BLUE, DARK_GREY, WHITE)
    ),
    "hanoi": Looks(_hanoi, View((1.534, 0, 0.598), 180, -20), View((0.917, -1.068, 0.598), 120, -20)),
    "bowling": Looks(_bowling, View((2.151, 0, 0.823), 180, -20), View((1.226, -1.603, 0.823), 120, -20)),
}


def looks_of(task: Task) -> Looks:
    return LOOKS.get(task.family, Looks(_as_built, *WHOLE_TABLE))
