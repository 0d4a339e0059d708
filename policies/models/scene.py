"""Reads the poses of the gripper and of a task's landmarks from state observations.

A *landmark* is an object or a place that a family declares in its `labels` module. A *pose* is x, y and z in the world
frame [m], then a yaw [rad]. Everything here is a function of the observation alone.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ocbench_data.errors import UsageError
from ocbench_data.tasks import observation
from ocbench_data.tasks.family import family_of
from ocbench_data.tasks.labels import OBSERVATION_ORIGIN, OBSERVATION_SCALE, TaskLabels, task_labels
from ocbench_data.tasks.registry import Task, get_task


class Gripper(NamedTuple):
    """The robot's part of a batch of observations."""

    pose: Tensor
    """(..., 4): the pose of the point between the fingertips."""
    tilt: Tensor
    """(..., 2): the pitch and the roll, which are 0 when the gripper points straight down [rad]."""
    closure: Tensor
    """(...): from 0 for open jaws to 1 for shut ones."""
    touch: Tensor
    """(...): the force on a finger's pad, from 0 to 1."""
    bend: Tensor
    """(..., 2): the angles of the shoulder's lift and of the elbow [rad]."""

    @classmethod
    def observed_in(cls, state: Tensor) -> "Gripper":
        """Return the gripper of (..., state size) observations of any task."""
        first, cos_yaw = observation.GRIPPER_POSITION, observation.GRIPPER_YAW
        position = state[..., first : first + 3] / OBSERVATION_SCALE + state.new_tensor(OBSERVATION_ORIGIN)
        yaw = torch.atan2(state[..., cos_yaw + 1], state[..., cos_yaw])
        # Joints 2 to 4 have parallel axes, so their sum is the pitch. Joint 5 is the roll.
        tilt = torch.stack([state[..., 1:4].sum(-1), state[..., 4]], -1) + math.pi / 2
        closure = state[..., observation.GRIPPER_CLOSURE] / observation.CLOSURE_SCALE
        pose = torch.cat([position, yaw[..., None]], -1)
        return cls(pose, tilt, closure, state[..., observation.GRIPPER_TOUCH], state[..., 1:3])

    def at(self, steps: Tensor) -> "Gripper":
        """Return some rows of the batch."""
        return Gripper(*(field[steps] for field in self))


def declared_labels(task: Task) -> TaskLabels:
    """Return what a task's family declares about its objects. A family that declares no landmarks is refused."""
    labels = task_labels(task)
    if labels is None or not labels.landmarks:
        raise UsageError(
            f"the {task.family} family declares no landmarks, which --policy subgoal and --features relative need: "
            "add them to the TaskLabels in its labels module"
        )
    return labels


class Scene(nn.Module):
    """Maps observations to the poses and statuses of a task's landmarks. It has no weights.

    Args:
        task: The task.

    Attributes:
        labels: What the task's family declares.
        names: The name of each landmark.
        kind_count: The number of distinct kinds of landmark.
        status_size: The length of the longest status. Shorter ones are padded with zeros.
    """

    kind: Tensor
    """(landmarks,): the index of each one's kind."""
    radius: Tensor
    """(landmarks,): each one's horizontal extent [m]."""
    is_loose: Tensor
    is_handle: Tensor
    is_fixture: Tensor
    is_place: Tensor
    """(landmarks,): whether each has that role."""

    def __init__(self, task: str | Task) -> None:
        super().__init__()
        task = get_task(task)
        self.labels = declared_labels(task)
        self.state_names = observation.PROPRIOCEPTION + family_of(task).columns(task).observation
        landmarks = self.labels.landmarks
        self.names = [landmark.name for landmark in landmarks]
        kinds = list(dict.fromkeys(landmark.kind for landmark in landmarks))
        self.kind_count = len(kinds)
        self.status_size = max(1, *(len(mark.status(dict.fromkeys(self.state_names, 0.0))) for mark in landmarks))
        tables = {"kind": [kinds.index(mark.kind) for mark in landmarks], "radius": [mark.radius for mark in landmarks]}
        for role in ("loose", "handle", "fixture", "place"):
            tables[f"is_{role}"] = [mark.role == role for mark in landmarks]
        for name, values in tables.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (..., landmarks, 4) poses and the (..., landmarks, status size) statuses in (..., size) states."""
        entries = dict(zip(self.state_names, state.unbind(-1), strict=True))
        zero, rows = torch.zeros_like(state[..., 0]), []
        for landmark in self.labels.landmarks:
            status = landmark.status(entries)
            values = (*landmark.pose(entries), *status, *[0.0] * (self.status_size - len(status)))
            rows.append(torch.stack([zero + value for value in values], -1))
        position, cos_yaw, sin_yaw, statuses = torch.stack(rows, -2).split([3, 1, 1, self.status_size], -1)
        return torch.cat([position, torch.atan2(sin_yaw, cos_yaw)], -1), statuses
