"""Counting how many subgoals separate a state from its task's goal. Evaluation reports progress by it.

A family declares the count in a module `subgoals.py` beside its scene. That module defines a Warp function
`subgoals_left(task, state, w) -> int`, which is 0 exactly when the goal holds, and which falls by one with each
step of a shortest solution, such as grasping a block or pressing a button.
"""

import functools

import numpy as np
import warp as wp

from ocbench_data.sim.state import State
from ocbench_data.tasks.family import TaskParams
from ocbench_data.tasks.registry import optional_family_module
from ocbench_data.tasks.simulation import Simulation
from ocbench_data.tasks.step import StepIO


class SubgoalCounter:
    """Applies a family's `subgoals_left` to every world of a simulation."""

    def __init__(self, sim: Simulation, subgoals_left: wp.Function) -> None:
        self.sim, self.kernel = sim, _counting_kernel(subgoals_left)
        self.counts = wp.zeros(sim.worlds, dtype=int, device=sim.device)

    def count(self) -> np.ndarray:
        """Return how many subgoals are left in each world now, with shape (worlds,)."""
        self.sim.launch(self.kernel, self.counts)
        return self.counts.numpy().copy()


def subgoal_counter(sim: Simulation) -> SubgoalCounter | None:
    """Return the counter of a simulation's subgoals, or None if its family does not declare any."""
    module = optional_family_module(sim.task, "subgoals")
    return SubgoalCounter(sim, module.subgoals_left) if module else None


@functools.cache
def _counting_kernel(subgoals_left: wp.Function) -> wp.Kernel:
    """Return the kernel that calls a family's function. Each family's is in its own module, so it compiles alone."""
    module = wp.get_module(f"{subgoals_left.module.name}.kernels")
    wp.set_module_options({"enable_backward": False}, module)

    @wp.kernel(module=module)
    def count_subgoals(task: TaskParams, state: State, io: StepIO, counts: wp.array[int]) -> None:
        w = wp.tid()
        counts[w] = subgoals_left(task, state, w)

    return count_subgoals
