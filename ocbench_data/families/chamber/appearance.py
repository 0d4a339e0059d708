"""What the chamber tasks look like: blocks, a white drawer and a blue window, each with a button that locks it.

A button's cap and the handle that it locks are red while locked, and white otherwise. Lengths are in metres.
"""

import mujoco
import numpy as np

from ocbench_data.families.chamber.furniture import CABINET, WINDOW
from ocbench_data.tasks.registry import Task
from ocbench_data.view.appearance import Appearance, CameraPose
from ocbench_data.view.objects import draw_blocks, draw_button
from ocbench_data.view.paint import (
    OFF_WHITE,
    PALE_BLUE,
    RED,
    WHITE,
    draw_box,
    draw_panel_edges,
    grey,
    show_button_state,
    show_shapes,
)

CABINET_EDGE_WIDTH, PANE_EDGE_WIDTH = 0.012, 0.02


def draw_objects(spec: mujoco.MjSpec, task: Task) -> None:
    """Draw the blocks, the two buttons, the cabinet and the window."""
    draw_blocks(spec, task)
    for button, (furniture, colour) in enumerate(((CABINET, OFF_WHITE), (WINDOW, PALE_BLUE))):
        draw_button(spec, button, colour)
        handle = spec.body(furniture.name).geoms[len(furniture.slider) :]  # its rods follow the sliding part's boxes
        show_button_state(handle, button)
    _draw_cabinet(spec)
    _draw_window(spec)


def _draw_cabinet(spec: mujoco.MjSpec) -> None:
    """Draw the drawer, and only the edges of the cabinet's panels, so that blocks inside can be seen."""
    drawer = spec.body("drawer")
    show_shapes(drawer.geoms[: len(CABINET.slider)], OFF_WHITE)
    draw_box(drawer, (0, -0.125, 0), (0.165, 0.0075, 0.014), OFF_WHITE)  # this raises the front up to the handle
    for centre, size in CABINET.frame:
        thin_axis = int(np.argmin(size))
        draw_panel_edges(spec.body("drawer_frame"), np.array(centre), size, thin_axis, CABINET_EDGE_WIDTH, grey(0.75))


def _draw_window(spec: mujoco.MjSpec) -> None:
    """Draw the window's frame, and its fixed and sliding panes as edges with a crossbar."""
    frame = spec.body("window_frame")
    show_shapes(frame.geoms[:-1], PALE_BLUE)  # the last box is the fixed pane
    for body, (centre, size) in ((frame, WINDOW.frame[-1]), (spec.body("window"), WINDOW.slider[0])):
        draw_panel_edges(body, np.array(centre), size, 1, PANE_EDGE_WIDTH, PALE_BLUE)
        draw_box(body, centre, (0.08, 0.003, 0.005), PALE_BLUE)


APPEARANCE = Appearance(
    draw_objects=draw_objects,
    front=CameraPose((1.447, 0, 1.069), 180, -38.8),
    side=CameraPose((1.294, 0.572, 1.069), 210, -38.8),
    button_colours=(RED, WHITE),
)
