"""The subgoals of the hanoi family: to lift and to place a disk, for each move of a shortest solution.

Disk 0 is the smallest. An *arrangement* is a vector that holds the peg of each of the at most three disks.
"""

import warp as wp

from ocbench_data.families.hanoi.scene import HALF_HOLE, LEVEL_TOLERANCE, PEGS, level_height, nearest_peg, off_axis
from ocbench_data.sim.state import State, body_position
from ocbench_data.tasks.family import TaskParams


@wp.func
def moves_to(disks: int, arrangement: wp.vec3i, goal: int) -> int:
    """Return the fewest legal moves that bring all disks onto the peg `goal`."""
    moves = int(0)
    wanted = goal
    for disk in range(disks - 1, -1, -1):
        if arrangement[disk] != wanted:
            moves += 1 << disk  # its own move, and those that bring the smaller disks back onto it
            wanted = 3 - arrangement[disk] - wanted  # the smaller disks must first gather on the third peg
    return moves


@wp.func
def moves_left(disks: int, arrangement: wp.vec3i) -> int:
    """Return the fewest legal moves that bring all disks onto either outer peg."""
    return wp.min(moves_to(disks, arrangement, 0), moves_to(disks, arrangement, PEGS - 1))


@wp.func
def subgoals_left(task: TaskParams, state: State, w: int) -> int:
    """Return how many lifts and placements separate world `w` from its goal."""
    no_progress = 2 << task.size  # more than any legal arrangement needs
    arrangement = wp.vec3i()
    stacked = wp.vec3i()  # for each peg, how many disks rest on it
    blocked = wp.vec3i()  # for each peg, whether a disk that is smaller than the lifted one rests on it
    lifted = int(-1)
    for disk in range(task.size - 1, -1, -1):
        peg = nearest_peg(state, w, disk)
        height_error = body_position(state, w, disk)[2] - level_height(stacked[peg])
        if off_axis(state, w, disk, peg) <= HALF_HOLE and wp.abs(height_error) <= LEVEL_TOLERANCE:
            arrangement[disk] = peg
            stacked[peg] += 1
            blocked[peg] = int(lifted >= 0)
        elif lifted < 0:
            lifted = disk
        else:  # two disks are out of place at once, which no legal move brings about
            return no_progress
    if lifted < 0:
        return 2 * moves_left(task.size, arrangement)
    left = no_progress
    for peg in range(PEGS):  # it is put down on the best peg that the rules allow
        arrangement[lifted] = peg
        if blocked[peg] == 0:
            left = wp.min(left, 1 + 2 * moves_left(task.size, arrangement))
    return left
