"""Counting the subgoals of moving blocks, for the families that have them. A set of blocks is a bit mask.

Each block that is not yet in place takes two subgoals: to grasp it, and to put it there.
"""

import warp as wp

from ocbench_data.demos.grasping import EMPTY_CLOSURE, GRIPPING_TOUCH, OPEN_CLOSURE
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import horizontal_distance
from ocbench_data.sim.state import State, body_position, gripper_closure, gripper_pose
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE, level_height
from ocbench_data.tasks.family import TaskParams


@wp.func
def is_grasped(state: State, w: int, cube: int) -> bool:
    """Return whether the jaws of world `w` are closed on a block."""
    closure = gripper_closure(state, w)
    squeezing = state.touch[w] > GRIPPING_TOUCH and closure > OPEN_CLOSURE and closure < EMPTY_CLOSURE
    return squeezing and wp.length(body_position(state, w, cube) - gripper_pose(state, w).p) <= TOLERANCE


@wp.func
def cube_subgoals_left(task: TaskParams, state: State, w: int, in_place: int) -> int:
    """Return two for each block outside the set `in_place`, less one if the gripper holds one of them."""
    left = 2 * (task.size - wp.bit_count(in_place))
    for cube in range(task.size):
        if not contains(in_place, cube) and is_grasped(state, w, cube):
            return left - 1
    return left


@wp.func
def tallest_tower(task: TaskParams, state: State, w: int) -> int:
    """Return the set of blocks in the tallest tower that stands on the table. One block alone is a tower."""
    tallest = int(0)
    for base in range(task.size):
        foot = body_position(state, w, base)
        tower = int(0)
        for level in range(task.size):
            for cube in range(task.size):
                position = body_position(state, w, cube)
                is_next = wp.bit_count(tower) == level and not contains(tower, cube) and (level > 0 or cube == base)
                at_level = wp.abs(position[2] - level_height(level)) <= HALF_EDGE
                if is_next and at_level and horizontal_distance(position, foot) <= TOLERANCE:
                    tower = tower | (1 << cube)
        if wp.bit_count(tower) > wp.bit_count(tallest):
            tallest = tower
    return tallest
