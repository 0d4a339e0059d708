"""The labels of the chamber family. Its subtasks carry a block, press a button, or slide the drawer or the window.

A segment is a stored row that describes one subtask. Its target is x, y and z in the world frame [m], and a yaw [rad].
"""

from ocbench_data.families.block.labels import block_landmarks, block_names, cube_subtask
from ocbench_data.families.chamber.landmarks import BLOCK_PLACES, furniture_landmarks
from ocbench_data.tasks.labels import Segment, SubtaskLabels, TaskLabels
from ocbench_data.tasks.registry import Task

SLIDERS = ("drawer", "window")
"""What each button locks, by the button's index."""
BUTTON_VERBS = ("Lock", "Unlock")
"""What a press does, by the state that it puts the button in."""
HEIGHT_IN_DRAWER = 0.076
"""The height of the centre of a block that lies in the drawer [m], as the demonstrator aims at it. No other target is
at this height. It is repeated from `scene.py`, which this module may not import because that loads the simulator."""
NO_YAW = 0.0
"""The yaw of a button's or a handle's target, which the segments do not record."""


def _aims_into_drawer(segment: Segment) -> bool:
    """Return whether a block's target is inside the drawer."""
    return abs(segment["target.block_pos"][2] - HEIGHT_IN_DRAWER) < 1e-3


def _button_subtask() -> SubtaskLabels:
    """Return the labels for pressing a button. The target is the top of the button."""
    by_button = [[f"{verb} the {slider}." for verb in BUTTON_VERBS] for slider in SLIDERS]
    return SubtaskLabels(
        name="button",
        object=lambda segment: f"button_{int(segment['target.button'])}",
        target=lambda segment: (*segment["target.button_top_pos"], NO_YAW),
        sentence=lambda segment, _: by_button[int(segment["target.button"])][int(segment["target.button_state"])],
        sentences=tuple(sentence for sentences in by_button for sentence in sentences),
    )


def _slider_subtask(slider: str) -> SubtaskLabels:
    """Return the labels for sliding the drawer or the window. The target is where its handle should end up."""
    opening, shutting = f"Open the {slider}.", f"Shut the {slider}."
    return SubtaskLabels(
        name=slider,
        object=lambda _: slider,
        target=lambda segment: (*segment[f"target.{slider}_handle_pos"], NO_YAW),
        sentence=lambda segment, _: shutting if segment[f"target.{slider}_pos"] == 0 else opening,
        sentences=(opening, shutting),
    )


def labels(task: Task) -> TaskLabels:
    """Return the objects and subtasks of a chamber task."""
    cube = cube_subtask(task.size, "in the drawer", _aims_into_drawer)
    return TaskLabels(
        objects=(*block_names(task.size), "button_0", "button_1", *SLIDERS),
        subtasks=(cube, _button_subtask(), *map(_slider_subtask, SLIDERS)),
        landmarks=(*block_landmarks(task.size, BLOCK_PLACES), *furniture_landmarks()),
    )
