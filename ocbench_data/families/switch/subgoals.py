"""The subgoals of the switch family: the presses of a shortest solution."""

import warp as wp

from ocbench_data.families.switch.demonstrator import fewest_presses
from ocbench_data.families.switch.scene import BLUE, DARK, buttons_in, present_buttons
from ocbench_data.sim.state import State
from ocbench_data.tasks.family import TaskParams


@wp.func
def subgoals_left(task: TaskParams, state: State, w: int) -> int:
    """Return the fewest presses that give all the buttons of world `w` one colour, whichever that is."""
    present = present_buttons(state, w)
    to_blue = fewest_presses(task.size, present, buttons_in(state, w, DARK))  # a bit for each button to press
    to_dark = fewest_presses(task.size, present, buttons_in(state, w, BLUE))
    return wp.min(wp.bit_count(to_blue), wp.bit_count(to_dark))
