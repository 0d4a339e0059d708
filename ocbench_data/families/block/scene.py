"""The scene and rules of the block family: move blocks to fixed goals, or stack them anywhere.

`task.size` is the number of blocks, and `task.number` chooses the goal. `w` is the index of a world.
"""

import warp as wp

from ocbench_data.sim.rng import Rng
from ocbench_data.sim.state import State, body_position
from ocbench_data.tasks.cubes import (
    HALF_EDGE,
    MAX_CUBES,
    TOLERANCE,
    add_cubes,
    cube_names,
    is_tower,
    level_height,
    observe_cubes,
    scatter_cube,
)
from ocbench_data.tasks.family import Columns, Family, StepResult, TaskParams
from ocbench_data.tasks.observation import TABLE_CENTRE
from ocbench_data.tasks.rules import bodies_are_healthy, sparse_reward
from ocbench_data.tasks.starts import MAX_DRAWS, widened_coverage

STACK, WALL = 2, 3
"""The numbers of the tasks that ask for a tower and for a two by two wall. Any other number has goals on the table."""
AREA_LOW = wp.constant(wp.vec3(0.20, -0.55, HALF_EDGE))
AREA_HIGH = wp.constant(wp.vec3(0.62, 0.55, HALF_EDGE))
"""The corners of the area in which blocks start, world frame [m]."""

# The (x, y) of each block's goal on the table [m]: a line for the task with one block, then for two, three and four.
# fmt: off
GOALS = wp.constant(wp.types.matrix((10, 2), wp.float32)(
    0.425, 0.0,
    0.425, -0.2,  0.425, 0.2,
    0.425, 0.0,   0.425, 0.2,  0.425, -0.2,
    0.525, -0.2,  0.325, 0.2,  0.325, -0.2,  0.525, 0.2,
))
# fmt: on


@wp.func
def goal_of(task: TaskParams, cube: int) -> wp.vec3:
    """Return where a block's centre belongs, in a task with fixed goals [m]."""
    if task.number == WALL:  # blocks 0 and 1 stand side by side, with 2 and 3 on top
        return wp.vec3(TABLE_CENTRE[0], HALF_EDGE * float(2 * (cube % 2) - 1), level_height(cube // 2))
    goal = GOALS[task.size * (task.size - 1) // 2 + cube]
    return wp.vec3(goal[0], goal[1], HALF_EDGE)


@wp.func
def is_solved(task: TaskParams, state: State, w: int) -> bool:
    """Return whether the blocks form a tower or, with fixed goals, whether each is near its own."""
    if task.number == STACK:
        return is_tower(task, state, w)
    for cube in range(task.size):  # noqa: SIM110 (kernels have no generators)
        if wp.length(body_position(state, w, cube) - goal_of(task, cube)) > TOLERANCE:
            return False
    return True


@wp.func
def reset(task: TaskParams, state: State, w: int, rng: Rng) -> None:
    """Scatter the blocks over the table, again and again until the task is not already solved."""
    for attempt in range(MAX_DRAWS):
        coverage = widened_coverage(task.coverage, attempt)
        for cube in range(task.size):
            earlier_cubes = (1 << cube) - 1
            scatter_cube(coverage, state, w, rng, cube, earlier_cubes, AREA_LOW, AREA_HIGH)
        if not is_solved(task, state, w):
            return


@wp.func
def apply_rules(task: TaskParams, state: State, w: int) -> StepResult:
    """Pay 1 for success. There is no way to fail, short of knocking a block out of the workspace."""
    return sparse_reward(healthy=bodies_are_healthy(task, state, w), failed=False, solved=is_solved(task, state, w))


FAMILY = Family(
    build=lambda spec, task: add_cubes(spec, task.size),
    columns=lambda task: Columns(observation=cube_names(task.size), button_states=[], dynamics_info=[]),
    reset=reset,
    apply_rules=apply_rules,
    observe=observe_cubes,
    max_contacts=lambda task: 32 + 8 * task.size,
    sizes=range(1, MAX_CUBES + 1),
)
