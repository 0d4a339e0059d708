"""What a task family declares so that its demonstrations can be labelled. Importing this module loads no simulator.

A demonstration is divided into segments, one for each subtask that the demonstrator attempted. Each is stored as a row
with the subtask's name and with `target.*` columns, which differ from family to family. A family's `labels` module
defines `labels(task) -> TaskLabels`, which turns such a row into labels of one form for all families: the object that
is acted on, a target pose, and a sentence. They are computed when a dataset is read, so older datasets have them too.

The same declaration may list *landmarks*: the objects and places of the scene, each with its pose as a function of the
observation. `--policy subgoal` and `--features relative` need them.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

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


Entries = Mapping[str, Any]
"""The entries of a batch of observations by name, each an array or a tensor. Functions of it use only arithmetic."""


@dataclass(frozen=True, kw_only=True)
class Landmark:
    """An object or a place whose pose follows from the observation. It describes geometry, and never a task's goal."""

    name: str
    """Its name. An object has the name that it has in `TaskLabels.objects`."""
    kind: str
    """Landmarks of one kind have the same shape, so a policy learns one way to handle them all."""
    role: Literal["loose", "handle", "fixture", "place"]
    """A loose object can be carried and stacked, and a handle can be grasped and slid. A fixture is solid and stays
    where it is. A place is only a point."""
    pose: Callable[[Entries], Sequence[Any]]
    """Returns its x, y and z in the world frame [m], and the cosine and sine of its yaw. Any may be a constant."""
    radius: float = 0.03
    """Its horizontal extent [m]. A target within this distance is at it, and a gripper this near may be holding it."""
    status: Callable[[Entries], Sequence[Any]] = lambda _: ()
    """Returns its discrete properties, such as a button's colour, as numbers from -1 to 1."""
    destinations: tuple[str, ...] = ()
    """The landmarks at which a subtask on it may have its target. One that is worked in place, as a button is, names
    itself. One that no subtask acts on names none."""


class Symmetry(NamedTuple):
    """A way to exchange the statuses of landmarks that turns any scene into an equivalent one, such as its mirror."""

    sources: tuple[int, ...]
    """For each landmark, the index of the one whose status it takes."""
    signs: tuple[int, ...]
    """The factor, 1 or -1, by which each entry of a status is multiplied."""


@dataclass(frozen=True, kw_only=True)
class TaskLabels:
    """The objects and the subtasks of one task. Their order decides the integer labels."""

    objects: tuple[str, ...]
    """The names of the things in the scene. The observation entries named `NAME.*` belong to the object `NAME`."""
    subtasks: tuple[SubtaskLabels, ...]
    """Each kind of subtask that the task's demonstrator can attempt."""
    landmarks: tuple[Landmark, ...] = ()
    """Every object that a subtask acts on, and the other objects and places at which targets lie."""
    symmetries: tuple[Symmetry, ...] = ()
    """The symmetries of the landmarks, if they have any, including the one that changes nothing."""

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


def observed_pose(name: str) -> Callable[[Entries], Sequence[Any]]:
    """Return the `Landmark.pose` of an object that has the entries `NAME.x`, `.y` and `.z`.

    Its yaw comes from `NAME.cos_yaw` and `NAME.sin_yaw`, and is 0 if the observation has no such entries.
    """
    return lambda entries: (
        *world_position(entries, name),
        entries.get(f"{name}.cos_yaw", 1.0),
        entries.get(f"{name}.sin_yaw", 0.0),
    )


def fixed_pose(x: float, y: float, z: float) -> Callable[[Entries], Sequence[Any]]:
    """Return the `Landmark.pose` of something that is always at this point of the world [m], with a yaw of 0."""
    return lambda _: (x, y, z, 1.0, 0.0)
