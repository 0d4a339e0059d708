"""What a task family must provide, and the pieces that all families share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import warp as wp

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.sim.geometry import downward_rotation, within_box
from ocbench_data.sim.kinematics import HOME, solve_ik
from ocbench_data.sim.rng import Rng, uniform, uniform_in_box, uniform_symmetric
from ocbench_data.sim.state import State, body_position
from ocbench_data.tasks.registry import Task, family_module

WORKSPACE_LOW = wp.constant(wp.vec3(0.10, -0.65, 0.02))
WORKSPACE_HIGH = wp.constant(wp.vec3(0.75, 0.65, 0.45))
"""Demonstrators aim within this box. It does not restrain a policy."""
MOST_DRAWS = 200
"""How often a start may be drawn again. Every loop in a kernel needs a bound, because nothing can interrupt one."""


@wp.struct
class Setup:
    """A task as kernels see it. One compiled kernel serves all the tasks of a family."""

    size: int
    number: int
    lite: bool
    step_limit: int
    period: float  # of a control step [s]
    start_low: wp.vec3  # the box in which the gripper starts
    start_high: wp.vec3
    coverage: float  # the share of each start range that is used, about its middle


@wp.struct
class Verdict:
    """What the rules make of a step."""

    outcome: int
    reward: float


class Columns(NamedTuple):
    """The names of a task's numbers, beyond the robot's."""

    observation: list[str]
    button_states: list[str]
    dynamics_info: list[str]


@dataclass(frozen=True)
class Family:
    """A scene and its rules. The four Warp functions take `(setup, state, world)` first."""

    build: Callable[[mujoco.MjSpec, Task], None]
    """Add the objects to a scene that has the table and the robot."""
    columns: Callable[[Task], Columns]
    start: wp.Function
    """Given also an `Rng`: draw the objects' `qpos`, `button_states` and `dynamics_info`."""
    judge: wp.Function
    """Apply the rules after a control step, and return a `Verdict`."""
    observe: wp.Function
    """Given also a row: write the objects' part of the observation. It reads only what a dataset stores."""
    arrange: wp.Function
    """Derive the rest of the `State` (furniture, locks, marks) from what a dataset stores."""
    start_box: tuple[tuple[float, float], tuple[float, float]]
    """The ranges of x and y in which the gripper starts."""
    contacts: Callable[[Task], int]
    """The most contacts that a world may have on the `warp` back end."""
    sleeps_on_warp: bool = False
    """Whether `warp` skips objects at rest too. It costs kernel launches, and pays if they have many contacts."""
    sizes: range = range(1000)
    """The values of `Task.size` that its kernels have room for."""
    timestep: float = 0.005
    """Of the physics [s]. Any longer, and grasps no longer behave as the benchmark's do."""


def family_of(task: Task) -> Family:
    """The `FAMILY` of the module that is named after the task's family."""
    family = family_module(task, "scene").FAMILY
    if task.size not in family.sizes:
        least, most = family.sizes[0], family.sizes[-1]
        raise UsageError(f"{task.name} has size {task.size}, but its family is written for {least} to {most}")
    return family


def make_setup(task: Task, coverage: float) -> Setup:
    setup = Setup()
    setup.size, setup.number, setup.lite, setup.step_limit = task.size, task.number, task.lite, task.step_limit
    setup.period, setup.coverage = 1 / task.fps, coverage
    setup.start_low, setup.start_high = (
        wp.vec3(*end) for end in zip(*family_of(task).start_box, (0.20, 0.35), strict=True)
    )
    return setup


@wp.func
def covering(setup: Setup, rng: Rng, low: float, high: float) -> float:
    """A start value from the covered share of a range."""
    return (low + high) / 2.0 + uniform_symmetric(rng, (high - low) / 2.0) * setup.coverage


@wp.func
def covering_box(setup: Setup, rng: Rng, low: wp.vec3, high: wp.vec3) -> wp.vec3:
    return wp.lerp((low + high) / 2.0, uniform_in_box(rng, low, high), setup.coverage)


@wp.func
def widened(coverage: float, attempt: int) -> float:
    """The coverage to use for a start that has been drawn `attempt` times in vain. From the 100th it is 1."""
    return wp.lerp(coverage, 1.0, wp.clamp(float(attempt - 20) / 80.0, 0.0, 1.0))


@wp.func
def start_arm(setup: Setup, state: State, w: int, rng: Rng) -> None:
    position = covering_box(setup, rng, setup.start_low, setup.start_high)
    joints = solve_ik(HOME, position, downward_rotation(uniform(rng, -wp.pi, wp.pi), wp.vec2()), 40)
    for i in range(6):
        state.qpos[w, i] = joints[i]


@wp.func
def bodies_are_healthy(setup: Setup, state: State, w: int) -> bool:
    """Whether every block or disk is within 0.2 of the workspace."""
    for body in range(setup.size):
        if not within_box(body_position(state, w, body), WORKSPACE_LOW - wp.vec3(0.2), WORKSPACE_HIGH + wp.vec3(0.2)):
            return False
    return True


@wp.func
def nothing_to_arrange(setup: Setup, state: State, w: int) -> None:
    return


@wp.func
def sparse_verdict(healthy: bool, failed: bool, solved: bool) -> Verdict:
    """Success pays 1 and ends the episode at once: nothing has to be released or come to rest."""
    if not healthy:
        return Verdict(int(Outcome.UNHEALTHY), 0.0)
    if failed:
        return Verdict(int(Outcome.FAILURE), 0.0)
    if solved:
        return Verdict(int(Outcome.SUCCESS), 1.0)
    return Verdict(int(Outcome.RUNNING), 0.0)
