"""Reading a dataset's actions in any action space. They are stored as `joint_delta`, and converted as they are read."""

import numpy as np

from ocbench_data.actions import JOINT_DELTA, convert_actions, get_action_space
from ocbench_data.arm import ARM
from ocbench_data.data.episodes import Episodes
from ocbench_data.errors import DatasetError

_FIRST_ENTRY = {"observation.state": f"{ARM[0].name}.angle", "qpos": ARM[0].name}
"""The arrays that can say where the robot was, each with its first entry's name for the benchmark's robot."""


def require_action_space(demos: Episodes, action_space: str) -> None:
    """Refuse an unknown action space, or one that this dataset's actions cannot be converted to."""
    if get_action_space(action_space) is not JOINT_DELTA:
        _array_with_joints(demos)


def read_actions(demos: Episodes, action_space: str, start: int, stop: int) -> np.ndarray:
    """Return the actions of a range of episodes, back to back.

    Args:
        demos: What `load_dataset` returns.
        action_space: `joint_delta`, `joint_position` or `end_effector_pose`.
        start: The first episode.
        stop: The episode after the last.

    Returns:
        An array of shape (steps, size of the space).
    """
    deltas = demos.read("action", start, stop)
    if get_action_space(action_space) is JOINT_DELTA:
        return deltas
    key = _array_with_joints(demos)
    before = {"qpos" if key == "qpos" else "states": demos.read(key, start, stop)}
    return convert_actions(deltas, action_space, demos.task.fps, **before)


def _array_with_joints(demos: Episodes) -> str:
    """Return the name of an array that holds the joint angles of the benchmark's robot at every step."""
    for key, first_entry in _FIRST_ENTRY.items():
        feature = demos.features.get(key)
        if feature and feature.interval == 1 and (feature.names or [])[:1] == [first_entry]:
            return key
    raise DatasetError(
        f"{demos.root} does not hold the joint angles of the benchmark's robot at every step, so its actions cannot be "
        "converted: leave action_space at its default, which serves them as stored"
    )
