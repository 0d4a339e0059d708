"""The panel under a video's frames: a timeline of the episode's subtasks, the present step, and the task's goal."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# The layout, in pixels from the panel's top left corner.
PANEL_HEIGHT, MARGIN, FONT_SIZE = 60, 8, 13
TIMELINE_TOP, TIMELINE_BOTTOM, CURSOR_OVERHANG = 7, 19, 4
STATUS_TOP, GOAL_TOP = 26, 42

BACKGROUND, GOAL_COLOUR = "#14161c", "#b4bac8"
SUBTASK_COLOURS = {"button": "#ffb036", "drawer": "#10bd36", "window": "#99b8f0"}
OTHER_SUBTASK_COLOUR, MISTAKE_COLOUR = "#598ce8", "#f54254"

Segment = Mapping[Any, Any]
"""A row of a dataset's `segments`, with `start`, `stop`, `subtask`, `is_mistake` and `success`."""


def with_panel(
    picture: np.ndarray, step: int, length: int, *, goal: str, ending: str = "", segments: Sequence[Segment] = ()
) -> np.ndarray:
    """Return an (H, W, 3) picture with the panel added below it.

    Args:
        picture: The cameras' images of one step.
        step: That step, from 0 to `length`.
        length: The episode's number of actions.
        goal: The sentence that states the task's goal.
        ending: How the episode ended, such as `success`. It is shown at the last step.
        segments: The episode's subtasks. Each is a bar on the timeline, red if it is a deliberate mistake.
    """
    width = picture.shape[1]
    panel = Image.new("RGB", (width, PANEL_HEIGHT), BACKGROUND)
    pen, font = ImageDraw.Draw(panel), ImageFont.load_default(FONT_SIZE)

    def x_of(step: int) -> float:
        return MARGIN + step * (width - 2 * MARGIN) / max(length, 1)

    status = ending if step == length else ""
    for segment in segments:
        colour = SUBTASK_COLOURS.get(segment["subtask"], OTHER_SUBTASK_COLOUR)
        bar = (x_of(segment["start"]), TIMELINE_TOP, x_of(segment["stop"]), TIMELINE_BOTTOM)
        pen.rectangle(bar, MISTAKE_COLOUR if segment["is_mistake"] else colour, BACKGROUND)
        if segment["start"] <= step < segment["stop"]:
            status = _describe(segment)
    cursor = (x_of(step), TIMELINE_TOP - CURSOR_OVERHANG, x_of(step), TIMELINE_BOTTOM + CURSOR_OVERHANG)
    pen.line(cursor, "white", 2)
    pen.text((MARGIN, STATUS_TOP), f"step {step} of {length}   {status}", "white", font)
    pen.text((MARGIN, GOAL_TOP), f"Goal: {goal}", GOAL_COLOUR, font)
    return np.concatenate([picture, np.asarray(panel)])


def _describe(segment: Segment) -> str:
    words = [segment["subtask"]]
    if segment["is_mistake"]:
        words.append("(mistake)")
    if segment["success"] is False:  # it is None where a dataset does not say
        words.append("(fails)")
    return " ".join(words)
