"""How a family of tasks declares what it looks like: as `APPEARANCE`, in the `appearance` module of its package."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mujoco

from ocbench_data.arm import ARM, Point
from ocbench_data.sim.scene import Geom
from ocbench_data.tasks.registry import Task, optional_family_module
from ocbench_data.view.paint import BLUE, Colour, show_shapes


class CameraPose(NamedTuple):
    """Where a fixed camera stands and which way it looks. It has no roll."""

    position: Point
    """In the world frame [m]."""
    heading: float
    """The angle of its viewing direction about the vertical, from +x [degrees]."""
    pitch: float
    """The angle of its viewing direction above the horizontal [degrees]."""


class Goal(NamedTuple):
    """A fixed place where an object belongs."""

    body: str
    """The name of the object's body in the scene."""
    position: Point
    """In the world frame [m]."""
    tolerance: float
    """How near to it the body must be [m]."""


def _show_objects_in_blue(spec: mujoco.MjSpec, task: Task) -> None:
    robot_bodies = {geom.parent.name for geom in spec.body(ARM[0].name).find_all("geom")}
    objects = [geom for geom in spec.geoms if geom.parent.name not in robot_bodies and geom.type != Geom.mjGEOM_PLANE]
    show_shapes(objects, BLUE)


@dataclass(frozen=True, kw_only=True)
class Appearance:
    """What a family's objects look like, and where its two fixed cameras stand. The defaults suit any scene."""

    draw_objects: Callable[[mujoco.MjSpec, Task], None] = _show_objects_in_blue
    """Given the task's scene, makes its objects visible with the helpers of `ocbench_data.view.paint`. The default
    shows every collision shape in blue."""
    front: CameraPose = CameraPose((1.945, 0, 0.748), 180, -20)  # noqa: RUF009 - it is immutable
    """The front camera. The default sees the whole workspace."""
    side: CameraPose = CameraPose((1.123, -1.424, 0.748), 120, -20)  # noqa: RUF009
    """The side camera. The default sees the whole workspace."""
    button_colours: tuple[Colour, ...] = ()
    """For each state of a button, the colour of the shapes that were passed to `show_button_state`."""
    goals: Callable[[Task], Sequence[Goal]] = lambda task: ()
    """Returns a task's fixed goals, which videos mark and observations do not. The default is none."""


def appearance_of(task: Task) -> Appearance:
    """Return the appearance that a task's family declares, or the default one."""
    module = optional_family_module(task, "appearance")
    return module.APPEARANCE if module else Appearance()
