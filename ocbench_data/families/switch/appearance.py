"""What the switch tasks look like: a grid of white housings, whose caps show each button's state."""

import mujoco

from ocbench_data.tasks.registry import Task
from ocbench_data.view.appearance import Appearance, CameraPose
from ocbench_data.view.objects import draw_button
from ocbench_data.view.paint import BLUE, DARK_GREY, WHITE, grey


def draw_objects(spec: mujoco.MjSpec, task: Task) -> None:
    """Draw every button of the square grid, which has `task.size` along a side."""
    for button in range(task.size**2):
        draw_button(spec, button, grey(1))


APPEARANCE = Appearance(
    draw_objects=draw_objects,
    front=CameraPose((1.139, 0, 0.821), 180, -40),
    side=CameraPose((0.721, -0.725, 0.821), 120, -38.8),
    button_colours=(BLUE, DARK_GREY, WHITE),  # the third state is that of a button that is absent, and out of sight
)
