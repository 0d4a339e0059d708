"""The subgoals of the block family: to grasp and to place each block that is not yet where it belongs."""

import warp as wp

from ocbench_data.demos.cube_subgoals import cube_subgoals_left, tallest_tower
from ocbench_data.families.block.scene import STACK, goal_of
from ocbench_data.sim.state import State, body_position
from ocbench_data.tasks.cubes import TOLERANCE
from ocbench_data.tasks.family import TaskParams


@wp.func
def subgoals_left(task: TaskParams, state: State, w: int) -> int:
    """Return how many grasps and placements separate world `w` from its goal."""
    if task.number == STACK:
        return cube_subgoals_left(task, state, w, tallest_tower(task, state, w))
    at_goal = int(0)  # a bit for each block
    for cube in range(task.size):
        if wp.length(body_position(state, w, cube) - goal_of(task, cube)) <= TOLERANCE:
            at_goal = at_goal | (1 << cube)
    return cube_subgoals_left(task, state, w, at_goal)
