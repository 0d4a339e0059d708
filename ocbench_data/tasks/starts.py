"""Warp functions that draw the start of an episode.

The `coverage` knob narrows every range of start values about its middle: at 1 the whole range is used, and at 0 only
its middle. Families draw their starts with these functions, so that the knob applies to them.
"""

import warp as wp

from ocbench_data.sim.geometry import downward_rotation
from ocbench_data.sim.kinematics import HOME, solve_ik
from ocbench_data.sim.rng import Rng, uniform, uniform_in_box, uniform_symmetric
from ocbench_data.sim.state import State
from ocbench_data.tasks.family import TaskParams

MAX_DRAWS = 200
"""How often an unsuitable start may be drawn again. Loops in kernels need a bound, as nothing can interrupt them."""
DRAWS_BEFORE_WIDENING, DRAWS_WHILE_WIDENING = 20, 80.0
START_IK_ITERATIONS = 40
"""Enough for inverse kinematics to converge from the home pose to anywhere in a start box."""


@wp.func
def sample_start(task: TaskParams, rng: Rng, low: float, high: float) -> float:
    """Return a uniform random number from the covered part of the range `low` to `high`."""
    return (low + high) / 2.0 + uniform_symmetric(rng, (high - low) / 2.0) * task.coverage


@wp.func
def sample_start_position(task: TaskParams, rng: Rng, low: wp.vec3, high: wp.vec3) -> wp.vec3:
    """Return a uniform random point from the covered part of the box with the corners `low` and `high`."""
    return wp.lerp((low + high) / 2.0, uniform_in_box(rng, low, high), task.coverage)


@wp.func
def widened_coverage(coverage: float, failed_draws: int) -> float:
    """Return the coverage to use after some unsuitable draws. It grows to 1, as a narrow range may hold no start."""
    return wp.lerp(
        coverage, 1.0, wp.clamp(float(failed_draws - DRAWS_BEFORE_WIDENING) / DRAWS_WHILE_WIDENING, 0.0, 1.0)
    )


@wp.func
def reset_arm(task: TaskParams, state: State, w: int, rng: Rng) -> None:
    """Put the gripper of world `w` at a random point of the start box, pointing down, with a random yaw."""
    position = sample_start_position(task, rng, task.start_low, task.start_high)
    rotation = downward_rotation(uniform(rng, -wp.pi, wp.pi), wp.vec2())
    joints = solve_ik(HOME, position, rotation, START_IK_ITERATIONS)
    for i in range(6):
        state.qpos[w, i] = joints[i]
