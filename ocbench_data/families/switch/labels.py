"""The labels of the switch family. Its one subtask, `button`, presses a button of the board."""

from ocbench_data.tasks.labels import SubtaskLabels, TaskLabels
from ocbench_data.tasks.registry import Task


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
        target=lambda segment: (*segment["target.button_top_pos"], 0.0),
        sentence=lambda segment, _: sentences[int(segment["target.button"])],
        sentences=sentences,
    )
    return TaskLabels(objects=tuple(f"button_{button}" for button in range(task.size**2)), subtasks=(press,))
