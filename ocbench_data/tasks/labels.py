"""What a task family declares so that its demonstrations can be labelled. Importing this module loads no simulator.

A demonstration is divided into segments, one for each subtask that the demonstrator attempted. Each is stored as a row
with the subtask's name and with `target.*` columns, which differ from family to family. A family's `labels` module
defines `labels(task) -> TaskLabels`, which turns such a row into labels of one form for all families: the object that
is acted on, a target pose, and a sentence. They are computed when a dataset is read, so older datasets have them too.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import Task, optional_family_module

Segment = Mapping[str, Any]
"""A row of `demos.segments`, by column, without the columns that are null. Lists, such as positions, are sequences."""
Observation = Mapping[str, float]
"""The entries of a state observation by name, such as `block_0.x`. It is empty if the dataset stores no states."""

OBSERVATION_ORIGIN = (0.425, 0.0, 0.0)
"""Observations give positions relative to this point, the centre of the table [m]."""
OBSERVATION_SCALE = 10.0
"""Observations give positions in this many units a metre."""


@dataclass(frozen=True, kw_only=True)
class SubtaskLabels:
    """How the segments of one kind of subtask are labelled."""

    name: str
    """The subtask's name, as it is stored in the `subtask` column of the segments."""
    object: Callable[[Segment], str]
    """Returns the name of the object that a segment acts on, one of `TaskLabels.objects`."""
    target: Callable[[Segment], Sequence[float]]
    """Returns where a segment aims, as x, y and z in the world frame [m] and a yaw [rad]."""
    sentence: Callable[[Segment, Observation], str]
    """Returns what a segment attempts, as an instruction, given the observation at its first step."""
    sentences: tuple[str, ...]
    """Everything that `sentence` can return. Listing them gives each the same index in every dataset of the task."""


@dataclass(frozen=True, kw_only=True)
class TaskLabels:
    """The objects and the subtasks of one task. Their order decides the integer labels."""

    objects: tuple[str, ...]
    """The names of the things in the scene. The observation entries named `NAME.*` belong to the object `NAME`."""
    subtasks: tuple[SubtaskLabels, ...]
    """Each kind of subtask that the task's demonstrator can attempt."""

    @functools.cached_property
    def subtask_names(self) -> tuple[str, ...]:
        """The name of each subtask."""
        return tuple(subtask.name for subtask in self.subtasks)

    def entries(self, state_names: Sequence[str]) -> list[list[int]]:
        """Return, for each object, the indices of its entries in an observation whose entries have these names."""
        return [[i for i, entry in enumerate(state_names) if entry.startswith(f"{name}.")] for name in self.objects]

    def encode(self, segment: Segment) -> tuple[int, int, Sequence[float]]:
        """Return a segment's `subtask`, `object` and `target` labels: two indices, and (x, y, z, yaw)."""
        index = self.subtask_names.index(segment["subtask"])
        subtask = self.subtasks[index]
        if (name := subtask.object(segment)) not in self.objects:
            raise UsageError(f"the subtask {subtask.name!r} acts on {name!r}: add that to the family's `objects`")
        return index, self.objects.index(name), subtask.target(segment)


@functools.cache
def task_labels(task: Task) -> TaskLabels | None:
    """Return what a task's family declares about its objects and subtasks, or None if it has no `labels` module."""
    module = optional_family_module(task, "labels")
    return module.labels(task) if module else None


def world_position(observation: Mapping[str, Any], name: str) -> tuple[Any, ...]:
    """Return the x, y and z of an object in the world frame [m], from the entries `NAME.x`, `NAME.y` and `NAME.z`."""
    entries = (observation[f"{name}.{axis}"] for axis in "xyz")
    return tuple(entry / OBSERVATION_SCALE + origin for entry, origin in zip(entries, OBSERVATION_ORIGIN, strict=True))
