"""The subgoals of the chamber family: each press of a button, each slide, and each grasp and placement of a block.

A *slider* is the drawer or the window. Each has a button that locks it, and the goal wants both locked.
"""

import warp as wp

from ocbench_data.demos.cube_subgoals import cube_subgoals_left, tallest_tower
from ocbench_data.families.chamber.scene import (
    DRAWER,
    FULLY_OPEN,
    LOCKED,
    STOW,
    WINDOW,
    cubes_in_drawer,
    goal_kind,
    slide_of,
    slider_is_placed,
)
from ocbench_data.sim.state import State
from ocbench_data.tasks.cubes import TOLERANCE
from ocbench_data.tasks.family import TaskParams


@wp.func
def slider_subgoals_left(task: TaskParams, state: State, w: int, slider: int, must_open_first: bool) -> int:
    """Return how many presses and slides it takes to lock a slider at its goal, after opening it if need be."""
    slides = int(0)
    if must_open_first:
        is_open = wp.abs(slide_of(task, state, w, slider) - FULLY_OPEN[slider]) <= TOLERANCE
        slides = wp.where(is_open, 1, 2)
    elif not slider_is_placed(task, state, w, slider):
        slides = 1
    if state.button_states[w, slider] != LOCKED:
        return slides + 1  # and then lock it
    return wp.where(slides > 0, slides + 2, 0)  # unlock it first, and lock it again


@wp.func
def subgoals_left(task: TaskParams, state: State, w: int) -> int:
    """Return how many presses, slides, grasps and placements separate world `w` from its goal."""
    in_drawer = cubes_in_drawer(task, state, w)  # a bit for each block
    in_place = in_drawer
    needs_drawer = wp.bit_count(in_drawer) < task.size
    if goal_kind(task) != STOW:  # the blocks belong in a tower on the table
        in_place = tallest_tower(task, state, w)
        needs_drawer = in_drawer != 0
    drawer = slider_subgoals_left(task, state, w, DRAWER, needs_drawer)
    window = slider_subgoals_left(task, state, w, WINDOW, False)
    return cube_subgoals_left(task, state, w, in_place) + drawer + window
