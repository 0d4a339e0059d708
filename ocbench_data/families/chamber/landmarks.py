"""Where the chamber's buttons, handles and places are, computed from the observation.

The observation gives the origins of the cabinet and of the window's frame, how far each has slid, and whether the room
is mirrored. In a mirrored room both pieces are turned by half a turn. Lengths are in metres.
The figures repeat those of `scene.py`, which loads the simulator and so may not be imported here.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ocbench_data.families.switch.labels import BUTTON_TOP
from ocbench_data.tasks.labels import Entries, Landmark, world_position

BLOCK_PLACES = ("tray", "floor")
"""The places at which a block can be put."""
FLOOR_CENTRE = (0.375, 0.055, 0.0)
"""The middle of the free part of the table, in a room that is not mirrored."""
TRAY_CENTRE, TRAY_RADIUS = (0.0, -0.064, -0.004), 0.1
"""The middle of the drawer's slots for blocks, in the frame of the shut drawer, and how far they reach from it."""


class Slider(NamedTuple):
    """The geometry of the drawer or the window, in its own frame."""

    name: str
    facing: int
    """The cosine of its yaw in a room that is not mirrored."""
    handle: tuple[float, float, float]
    """The point at which it is grasped when it is shut."""
    axis: tuple[float, float]
    """The horizontal direction in which its position grows."""
    fully_open: float
    """Its position when it is open. Shut is 0."""
    observed_scale: float
    """The factor by which the observation multiplies its position."""


DRAWER = Slider("drawer", facing=-1, handle=(0, -0.213, -0.004), axis=(0, 1), fully_open=-0.16, observed_scale=18)
WINDOW = Slider("window", facing=1, handle=(-0.014, -0.075, 0.035), axis=(1, 0), fully_open=0.2, observed_scale=15)


def furniture_landmarks() -> tuple[Landmark, ...]:
    """Return every landmark but the blocks."""
    tray = Landmark(name="tray", kind="tray", role="place", pose=_point_on(DRAWER, TRAY_CENTRE), radius=TRAY_RADIUS)
    floor = Landmark(name="floor", kind="floor", role="place", pose=_floor_pose, radius=math.inf)
    return (_button("button_0"), _button("button_1"), *_handle_and_ends(DRAWER), *_handle_and_ends(WINDOW), tray, floor)


def _side(entries: Entries) -> Any:
    """Return -1 in a mirrored room, and otherwise 1."""
    return 1 - 2 * entries["mirrored"]


def _floor_pose(entries: Entries) -> Sequence[Any]:
    x, y, z = FLOOR_CENTRE
    return x, y * _side(entries), z, 1.0, 0.0


def _button(name: str) -> Landmark:
    """Return the top of a button. Its status is 1 if what it governs is unlocked, and otherwise -1."""
    return Landmark(
        name=name,
        kind="button",
        role="fixture",
        pose=lambda entries: (*world_position(entries, name)[:2], BUTTON_TOP, 1.0, 0.0),
        status=lambda entries: (entries[f"{name}.unlocked"] - entries[f"{name}.locked"],),
        destinations=(name,),
    )


def _handle_and_ends(slider: Slider) -> list[Landmark]:
    """Return a slider's handle, and the two places at which the handle's travel ends."""
    ends = {f"{slider.name}_shut": 0.0, f"{slider.name}_open": slider.fully_open}
    pose = _point_on(slider, slider.handle)
    return [
        Landmark(name=slider.name, kind=slider.name, role="handle", pose=pose, destinations=tuple(ends)),
        *(
            Landmark(name=name, kind="end", role="place", pose=_point_on(slider, slider.handle, position))
            for name, position in ends.items()
        ),
    ]


def _point_on(
    slider: Slider, point: tuple[float, float, float], position: float | None = None
) -> Callable[[Entries], Sequence[Any]]:
    """Return the `Landmark.pose` of a point that moves with a slider, at a given position or at the observed one."""

    def pose(entries: Entries) -> Sequence[Any]:
        slid = entries[f"{slider.name}.position"] / slider.observed_scale if position is None else position
        facing = slider.facing * _side(entries)
        x, y, z = world_position(entries, f"{slider.name}.frame")
        across, along = (point[i] + slid * slider.axis[i] for i in range(2))
        return x + facing * across, y + facing * along, z + point[2], facing, 0.0

    return pose
