"""What the objects that several families share look like: blocks and push buttons. Lengths are in metres."""

import mujoco

from ocbench_data.tasks.registry import Task
from ocbench_data.view.paint import (
    BLUE,
    GREEN,
    NEAR_BLACK,
    ORANGE,
    RED,
    Colour,
    draw_box,
    draw_cylinder,
    grey,
    show_button_state,
    show_shapes,
)

BLOCK_COLOURS = (BLUE, RED, ORANGE, GREEN)
"""By the block's index."""


def draw_blocks(spec: mujoco.MjSpec, task: Task) -> None:
    """Make the task's blocks visible, each in its own colour."""
    for index, colour in enumerate(BLOCK_COLOURS[: task.size]):
        show_shapes(spec.body(f"block_{index}").geoms, colour)


def draw_button(spec: mujoco.MjSpec, index: int, lid_colour: Colour) -> None:
    """Draw a button: a dark housing with a coloured lid and a grey collar, and a cap that shows the button's state."""
    housing = spec.body(f"housing_{index}")
    draw_box(housing, (0, 0, -0.0146), (0.047, 0.047, 0.031), NEAR_BLACK)
    draw_box(housing, (0, 0, 0.026), (0.048, 0.048, 0.01), lid_colour)
    draw_cylinder(housing, (0, 0, 0.036), (0, 0, 0.04), 0.016, grey(0.55))
    stem, cap = spec.body(f"button_{index}").geoms
    show_shapes([stem], NEAR_BLACK)
    show_button_state([cap], index)
