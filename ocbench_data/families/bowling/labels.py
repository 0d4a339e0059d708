"""The labels of the bowling family. An episode has one subtask, `bowling`: a single push of the ball."""

import math

from ocbench_data.tasks.labels import Landmark, Segment, SubtaskLabels, TaskLabels, observed_pose
from ocbench_data.tasks.registry import Task

SENTENCE = "Push the ball towards the pins."
BALL_RADIUS = 0.0425
"""The radius of the ball [m]."""


def _aim(segment: Segment) -> tuple[float, float, float, float]:
    """Return the point where a ball that rolled as aimed would draw level with the head pin, and its heading."""
    x, y, z = segment["target.ball_pos"]
    head_y = segment["target.pin_head_pos"][1]
    angle = segment["target.push_angle"]  # measured from +y towards +x
    return x + (head_y - y) * math.tan(angle), head_y, z, math.pi / 2 - angle


def labels(task: Task) -> TaskLabels:
    """Return the objects and subtasks of a bowling task."""
    push = SubtaskLabels(
        name="bowling", object=lambda _: "ball", target=_aim, sentence=lambda *_: SENTENCE, sentences=(SENTENCE,)
    )
    ball = Landmark(
        name="ball", kind="ball", role="loose", pose=observed_pose("ball"), radius=BALL_RADIUS, destinations=("pin_0",)
    )
    head_pin = Landmark(name="pin_0", kind="pin", role="fixture", pose=observed_pose("pin_0"), radius=math.inf)
    pins = (f"pin_{pin}" for pin in range(task.size))
    return TaskLabels(objects=("ball", *pins), subtasks=(push,), landmarks=(ball, head_pin))
