"""The labels of the block family. Its one subtask, `cube`, carries a block to a target. Chamber uses it too."""

import math
from collections.abc import Callable

from ocbench_data.tasks.labels import (
    OBSERVATION_ORIGIN,
    Landmark,
    Observation,
    Segment,
    SubtaskLabels,
    TaskLabels,
    fixed_pose,
    observed_pose,
    world_position,
)
from ocbench_data.tasks.registry import Task

COLOURS = ("blue", "red", "orange", "green")
"""The colour of each block, by index."""
EDGE = 0.06
"""The length of a block's edge [m]."""
STACKING_TOLERANCE = 0.0401
"""How far a block may be from the spot under a target and still count as its base [m]. It is the demonstrator's
tolerance, with a margin for the rounding of observations."""
LOWEST_STACKED = 0.08
"""A block whose centre is lower than this cannot be standing on another [m]."""
TOWER_TASK = 2
"""The number of the task that stacks the blocks anywhere, and so gives them no goals."""


def block_names(count: int) -> tuple[str, ...]:
    """Return the names that the observation gives to the blocks."""
    return tuple(f"block_{block}" for block in range(count))


def block_landmarks(count: int, places: tuple[str, ...]) -> tuple[Landmark, ...]:
    """Return the landmarks of the blocks. Each can be put on any other, or at one of the named places."""
    names = block_names(count)
    return tuple(
        Landmark(
            name=name,
            kind="block",
            role="loose",
            pose=observed_pose(name),
            radius=EDGE / 2,
            destinations=(*(other for other in names if other != name), *places),
        )
        for name in names
    )


def cube_subtask(count: int, place: str, is_at_place: Callable[[Segment], bool]) -> SubtaskLabels:
    """Return the labels of the `cube` subtask. A sentence says whether the block goes on another or on the table.

    Args:
        count: The number of blocks.
        place: One more destination that the family knows, such as "in the drawer".
        is_at_place: Returns whether a segment's target is that destination.
    """

    def sentence(segment: Segment, observation: Observation) -> str:
        block, target = int(segment["target.block"]), segment["target.block_pos"]
        base = _block_under(target, [other for other in range(count) if other != block], observation)
        if base is not None:
            return _put(block, f"on the {COLOURS[base]} block")
        if is_at_place(segment):
            return _put(block, place)
        return _put(block, "on the table" if target[2] < EDGE else "on top")

    def sentences_of(block: int) -> list[str]:
        on_others = [f"on the {COLOURS[base]} block" for base in range(count) if base != block]
        return [_put(block, where) for where in (place, "on the table", *on_others, "on top")]

    return SubtaskLabels(
        name="cube",
        object=lambda segment: f"block_{int(segment['target.block'])}",
        target=lambda segment: (*segment["target.block_pos"], segment["target.block_yaw"]),
        sentence=sentence,
        sentences=tuple(text for block in range(count) for text in sentences_of(block)),
    )


def _put(block: int, where: str) -> str:
    return f"Put the {COLOURS[block]} block {where}."


def _block_under(target: tuple[float, ...], blocks: list[int], observation: Observation) -> int | None:
    """Return which of some blocks would support a block placed at `target`, or None if none of them would."""
    x, y, z = target
    if not observation or not blocks or z < LOWEST_STACKED:
        return None
    distances = {block: math.dist(world_position(observation, f"block_{block}"), (x, y, z - EDGE)) for block in blocks}
    nearest = min(distances, key=distances.__getitem__)
    return nearest if distances[nearest] <= STACKING_TOLERANCE else None


def labels(task: Task) -> TaskLabels:
    """Return the objects and subtasks of a block task."""

    def aims_at_goal(segment: Segment) -> bool:
        # Goals have a yaw of exactly 0. A mistake, or a move that only clears a goal, has a random one.
        return task.number != TOWER_TASK and segment["target.block_yaw"] == 0

    table = Landmark(name="table", kind="table", role="place", pose=fixed_pose(*OBSERVATION_ORIGIN), radius=math.inf)
    return TaskLabels(
        objects=block_names(task.size),
        subtasks=(cube_subtask(task.size, "on its goal", aims_at_goal),),
        landmarks=(*block_landmarks(task.size, ("table",)), table),
    )
