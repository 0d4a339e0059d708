"""The interface between the simulation and a task family's `scene` module.

A family's rules are Warp functions, which compile for the CPU and the GPU alike. They take `(task, state, w)`: the
task's settings, the state of a whole batch of worlds, and the index of the one world to work on.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import warp as wp

from ocbench_data.errors import UsageError
from ocbench_data.sim.state import State
from ocbench_data.tasks.registry import Task, family_module

GRIPPER_START_HEIGHTS = (0.20, 0.35)
"""The range of heights at which the gripper starts, in every family [m]."""


@wp.struct
class TaskParams:
    """A task's settings as kernels read them, so that one compiled kernel serves all the tasks of a family."""

    size: int  # `Task.size`: how many blocks, disks or pins, or buttons along one side
    number: int  # the N of `taskN`
    lite: bool  # whether this is the 10 Hz form of the task
    step_limit: int  # [control steps]
    period: float  # the duration of a control step [s]
    start_low: wp.vec3  # the lowest corner of the box in which the gripper starts, world frame [m]
    start_high: wp.vec3  # its highest corner [m]
    coverage: float  # the fraction of each range of start values that is used, about its middle; 0 to 1


@wp.struct
class StepResult:
    """What a family's rules return after a control step."""

    outcome: int  # an `Outcome` code; `RUNNING` if the episode goes on
    reward: float  # for this step


class Columns(NamedTuple):
    """The name of each entry of the arrays that a family defines. The lists' lengths set the arrays' widths."""

    observation: list[str]
    """The entries of the observation that follow the robot's."""
    button_states: list[str]
    """The entries of `State.button_states`, which holds the scene's discrete state. It may be empty."""
    dynamics_info: list[str]
    """The entries of `State.dynamics_info`, which holds the layout that an episode draws. It may be empty."""


@wp.func
def derive_nothing(task: TaskParams, state: State, w: int) -> None:
    """The default `Family.derive_state`, for scenes that the stored fields describe completely."""
    return


@dataclass(frozen=True, kw_only=True)
class Family:
    """A scene and its rules. A family's `scene` module defines one, as `FAMILY`.

    Datasets store `qpos`, `qvel`, `button_states` and `dynamics_info` (the *stored fields*), and an episode must be
    able to go on from those alone.
    """

    build: Callable[[mujoco.MjSpec, Task], None]
    """Adds the objects to a MuJoCo model that already has the table and the robot. Free bodies must come first."""
    columns: Callable[[Task], Columns]
    """Returns the names of the task's observation entries and stored fields."""
    reset: wp.Function
    """`(task, state, w, rng)`: draws the objects' stored fields for a new episode."""
    apply_rules: wp.Function
    """`(task, state, w) -> StepResult`: runs after the physics of each control step, and may update the state."""
    observe: wp.Function
    """`(task, state, w, row)`: writes the objects' observation entries into `row`, from the stored fields alone."""
    derive_state: wp.Function = derive_nothing
    """`(task, state, w)`: sets the rest of the `State`, such as mocap poses and locks, from the stored fields. It runs
    after `reset`, and whenever a stored state is loaded."""
    start_box: tuple[tuple[float, float], tuple[float, float]] = ((0.18, 0.67), (-0.50, 0.50))
    """The ranges of x and of y in which the gripper starts [m]."""
    max_contacts: Callable[[Task], int] = lambda task: 64
    """Returns how many contacts the `warp` back end reserves for each world."""
    sleeps_on_warp: bool = False
    """Whether the `warp` back end skips objects at rest. That costs kernel launches, and pays if they have many
    contacts."""
    sizes: range = range(1001)
    """The values of `Task.size` that the family's kernels have room for."""
    timestep: float = 0.005
    """The physics step [s]. With a longer one, grasps no longer behave as the benchmark's do."""


def family_of(task: Task) -> Family:
    """Return the scene and rules of a task. A task whose size the family cannot handle raises `UsageError`."""
    family = family_module(task, "scene").FAMILY
    if task.size not in family.sizes:
        least, most = family.sizes[0], family.sizes[-1]
        raise UsageError(
            f"{task.name} has size {task.size}, but its family is written for {least} to {most}: choose one of those"
        )
    return family


def make_task_params(task: Task, coverage: float) -> TaskParams:
    """Return a task's settings for kernels. See `TaskParams.coverage`."""
    params = TaskParams()
    params.size, params.number, params.lite, params.step_limit = task.size, task.number, task.lite, task.step_limit
    params.period, params.coverage = 1 / task.fps, coverage
    low, high = zip(*family_of(task).start_box, GRIPPER_START_HEIGHTS, strict=True)
    params.start_low, params.start_high = wp.vec3(*low), wp.vec3(*high)
    return params
