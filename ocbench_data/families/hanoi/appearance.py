"""What the hanoi tasks look like: three white pegs, and coloured disks."""

import mujoco

from ocbench_data.tasks.registry import Task
from ocbench_data.view.appearance import Appearance, CameraPose
from ocbench_data.view.paint import BLUE, OFF_WHITE, ORANGE, RED, show_shapes


def draw_objects(spec: mujoco.MjSpec, task: Task) -> None:
    """Show the pegs and the `task.size` disks. The largest disk is blue, and those above it are red and orange."""
    for peg in range(3):
        show_shapes(spec.body(f"peg_{peg}").geoms, OFF_WHITE)
    smallest_first = (*(RED, ORANGE)[: task.size - 1], BLUE)
    for disk, colour in enumerate(smallest_first):
        show_shapes(spec.body(f"disk_{disk}").geoms, colour)


APPEARANCE = Appearance(
    draw_objects=draw_objects,
    front=CameraPose((1.534, 0, 0.598), 180, -20),
    side=CameraPose((0.917, -1.068, 0.598), 120, -20),
)
