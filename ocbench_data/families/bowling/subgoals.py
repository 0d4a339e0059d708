"""The subgoals of the bowling family: its pins."""

import warp as wp

from ocbench_data.sim.state import State
from ocbench_data.tasks.family import TaskParams


@wp.func
def subgoals_left(task: TaskParams, state: State, w: int) -> int:
    """Return how many pins of world `w` have not fallen. The rules set a bit of `marks` for each one that has."""
    return task.size - wp.bit_count(state.marks[w])
