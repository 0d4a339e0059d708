"""The labels of the switch family. Its one subtask, `button`, presses a button of the board."""

import numpy as np

from ocbench_data.tasks.labels import OBSERVATION_ORIGIN, Landmark, SubtaskLabels, Symmetry, TaskLabels, fixed_pose
from ocbench_data.tasks.registry import Task

PITCH = 0.1
"""The distance between neighbouring buttons [m]."""
BUTTON_TOP = 0.1254
"""The height of the top of a released button [m]."""


def _button_landmark(side: int, button: int) -> Landmark:
    """Return a button of a board with `side` rows. Its status is its colour, as 1 or -1, and whether it is absent."""
    name = f"button_{button}"
    x, y = (PITCH * (line - (side - 1) / 2) for line in divmod(button, side))
    return Landmark(
        name=name,
        kind="button",
        role="fixture",
        pose=fixed_pose(OBSERVATION_ORIGIN[0] + x, y, BUTTON_TOP),
        status=lambda entries: (entries[f"{name}.blue"] - entries[f"{name}.dark"], entries[f"{name}.absent"]),
        destinations=(name,),
    )


def _board_symmetries(side: int) -> tuple[Symmetry, ...]:
    """Return the eight rotations and reflections of the board, each with and without exchanging the two colours."""
    board = np.arange(side**2).reshape(side, side)
    return tuple(
        Symmetry(sources=tuple(np.rot90(face, turns).ravel().tolist()), signs=(colour, 1))
        for face in (board, board.T)
        for turns in range(4)
        for colour in (1, -1)
    )


def labels(task: Task) -> TaskLabels:
    """Return the objects and subtasks of a switch task.

    Sentences count rows and columns from 1, as the front camera sees them: rows from the top, which is the robot's
    side, and columns from the left.
    """
    lines = range(1, task.size + 1)
    sentences = tuple(f"Press the button in row {row}, column {column}." for row in lines for column in lines)
    press = SubtaskLabels(
        name="button",
        object=lambda segment: f"button_{int(segment['target.button'])}",
        target=lambda segment: (*segment["target.button_top_pos"], 0.0),  # a press has no yaw
        sentence=lambda segment, _: sentences[int(segment["target.button"])],
        sentences=sentences,
    )
    buttons = tuple(_button_landmark(task.size, button) for button in range(task.size**2))
    return TaskLabels(
        objects=tuple(button.name for button in buttons),
        subtasks=(press,),
        landmarks=buttons,
        symmetries=_board_symmetries(task.size),
    )
