"""The block family: move blocks to fixed goals (tasks 1 and 3) or stack them anywhere (task 2)."""

import warp as wp

from ocbench_data.sim.rng import Rng
from ocbench_data.sim.state import State, body_position
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE, add_cubes, cube_names, is_tower, scatter_cube, show_cubes
from ocbench_data.tasks.family import (
    MOST_DRAWS,
    Columns,
    Family,
    Setup,
    Verdict,
    bodies_are_healthy,
    nothing_to_arrange,
    sparse_verdict,
    widened,
)

STACK, WALL = 2, 3
AREA_LOW = wp.constant(wp.vec3(0.20, -0.55, HALF_EDGE))
AREA_HIGH = wp.constant(wp.vec3(0.62, 0.55, HALF_EDGE))

# Task 1's goals on the table, for one block, then two, three and four.
# fmt: off
GOALS = wp.constant(wp.types.matrix((10, 2), wp.float32)(
    0.425, 0.0,
    0.425, -0.2,  0.425, 0.2,
    0.425, 0.0,   0.425, 0.2,  0.425, -0.2,
    0.525, -0.2,  0.325, 0.2,  0.325, -0.2,  0.525, 0.2,
))
# fmt: on


@wp.func
def goal_of(setup: Setup, cube: int) -> wp.vec3:
    """Where a block belongs in the tasks with fixed goals."""
    if setup.number == WALL:
        return wp.vec3(0.425, HALF_EDGE * float(2 * (cube % 2) - 1), HALF_EDGE * float(2 * (cube // 2) + 1))
    goal = GOALS[setup.size * (setup.size - 1) // 2 + cube]
    return wp.vec3(goal[0], goal[1], HALF_EDGE)


@wp.func
def is_solved(setup: Setup, state: State, w: int) -> bool:
    if setup.number == STACK:
        return is_tower(setup, state, w)
    for cube in range(setup.size):
        if wp.length(body_position(state, w, cube) - goal_of(setup, cube)) > TOLERANCE:
            return False
    return True


@wp.func
def start(setup: Setup, state: State, w: int, rng: Rng) -> None:
    """Scatter the blocks so that the task is not yet solved. A covered area that lies on the goal is widened."""
    for attempt in range(MOST_DRAWS):
        coverage = widened(setup.coverage, attempt)
        for cube in range(setup.size):
            scatter_cube(coverage, state, w, rng, cube, (1 << cube) - 1, AREA_LOW, AREA_HIGH)
        if not is_solved(setup, state, w):
            return


@wp.func
def judge(setup: Setup, state: State, w: int) -> Verdict:
    return sparse_verdict(bodies_are_healthy(setup, state, w), False, is_solved(setup, state, w))


FAMILY = Family(
    build=lambda spec, task: add_cubes(spec, task.size),
    columns=lambda task: Columns(cube_names(task.size), [], []),
    start=start,
    judge=judge,
    observe=show_cubes,
    arrange=nothing_to_arrange,
    start_box=((0.18, 0.67), (-0.50, 0.50)),
    contacts=lambda task: 32 + 8 * task.size,
    sizes=range(1, 5),
)
