"""Finds out when and where, in each segment (one subtask), the demonstrator really grasped its object and let go.

A segment's labels give only the object and the intended target, and they stay the same while the demonstrator lets go
and retreats to a random pose. Trained on them as they are, a policy would linger over finished work. So each segment
is cut into *reaching*, *carrying* and *leaving*, by looking back at what the object and the jaws did.

A *landmark* is an object of the scene, or a place at which one can be put. A *pose* is x, y, z [m] and a yaw [rad].
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MOVED = 0.004
"""An object has moved, or its status has changed, if an entry differs by more than this [m]."""
CARRIED = 0.02
"""An object whose path is longer than this was carried. Any other was worked in place, as a button is [m]."""
LOOSENED = 0.05
"""The jaws no longer hold an object once their closure is this much less than it was while carrying."""
IN_REACH = 0.15
"""An object that is pushed and not grasped has left the gripper once it is this far away [m]."""
OPENING_SPEED = 0.3
"""Jaws whose closure falls faster than this are opening [1/s]."""
CLEAR_HEIGHT, CLEAR_DISTANCE = 0.2, 0.06
"""The gripper has left an object once it is this high, and this far from where it let go [m]."""


class Steps(NamedTuple):
    """What was observed at every step of a dataset, with the episodes back to back."""

    poses: np.ndarray
    """(steps, landmarks, 4): the landmarks' poses."""
    statuses: np.ndarray
    """(steps, landmarks, status size): their statuses."""
    gripper: np.ndarray
    """(steps, 3): the gripper's position [m]."""
    closure: np.ndarray
    """(steps,): the closure of its jaws."""
    fps: float
    """The number of steps in a second."""


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A stored segment. Its steps are counted from the start of the dataset."""

    start: int
    stop: int
    """One past its last step."""
    episode_stop: int
    """One past the last step of its episode."""
    landmark: int
    """The index of the object that it acts on."""
    target: np.ndarray
    """The (4,) pose at which it aims."""
    is_mistake: bool
    succeeded: bool


class Phases(NamedTuple):
    """The steps at which the phases of a successful segment begin, in order, and what it achieved."""

    reach: int
    """The start of the attempt to grasp that worked. Earlier attempts are left out."""
    close: int
    """The last step of that attempt at which the jaws were still open."""
    grasp: int
    """The first step of carrying, or the one at which a button has been pressed."""
    leave: int
    """The first step after the object was let go. It equals `grasp` if nothing was carried."""
    clear: int
    """The first step at which the gripper is clear of the object. The random retreat follows."""
    target: np.ndarray
    """The object's (4,) pose when it was let go, or the intended one if the episode ended first."""


def find_phases(segment: Segment, steps: Steps) -> Phases | None:
    """Return the phases of a segment, or None if it failed or shows no work on its object."""
    if not segment.succeeded:
        return None
    start, last = segment.start, min(segment.stop, segment.episode_stop - 1)
    span = slice(start, last + 1)
    poses, closure, gripper = steps.poses[span, segment.landmark], steps.closure[span], steps.gripper[span]
    travelled = np.linalg.norm(np.diff(poses[:, :3], axis=0, prepend=poses[:1, :3]), axis=1).cumsum()
    target = segment.target
    if travelled[-1] > CARRIED:
        halfway = int(np.searchsorted(travelled, travelled[-1] / 2))
        is_loosened = closure < closure[halfway] - LOOSENED
        is_far = np.linalg.norm(poses[:, :3] - gripper, axis=1) > IN_REACH
        if is_far[halfway]:  # it was pushed, and rolled on by itself
            grasp = _first(travelled > MOVED)
            leave = grasp + _first(is_far[grasp:])
        else:
            grasp = _after_last(is_loosened[:halfway])
            leave = halfway + _first(is_loosened[halfway:])
            target = poses[leave - 1] if leave < len(poses) else target
    else:
        statuses = steps.statuses[span, segment.landmark]
        grasp = leave = _after_last(np.abs(statuses - statuses[-1]).max(1) > MOVED)
    if not grasp:
        return None

    reach = _after_last(np.diff(closure[:grasp]) * steps.fps < -OPENING_SPEED)
    close = reach + _after_last(closure[reach:grasp] < closure[reach:grasp].min() + LOOSENED) - 1
    after = gripper[leave:]
    is_clear = (after[:, 2] > CLEAR_HEIGHT) & (np.linalg.norm(after - after[:1], axis=1) > CLEAR_DISTANCE)
    clear = leave + _first(is_clear)
    leave, clear = (min(start + step, segment.stop) for step in (leave, clear))
    return Phases(start + reach, start + close, start + grasp, leave, clear, target)


def _first(mask: np.ndarray) -> int:
    """Return the index of the first true entry, or the length if there is none."""
    return int(mask.argmax()) if mask.any() else len(mask)


def _after_last(mask: np.ndarray) -> int:
    """Return one more than the index of the last true entry, or 0 if there is none."""
    return len(mask) - _first(mask[::-1])
