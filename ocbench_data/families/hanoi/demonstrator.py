"""The hanoi family's demonstrator, which plays the shortest solution from wherever the disks are.

Disk 0 is the smallest, and each disk counts as being on the peg that is nearest to it. The pegs are 0, 1 and 2, and the
goal is either outer one. A mistake is any other move of a top disk, even an illegal one.
"""

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, as_mistake, make_subtask, no_subtask
from ocbench_data.demos.controller import Planner
from ocbench_data.demos.grasping import held_body
from ocbench_data.demos.sampling import makes_mistake
from ocbench_data.demos.spec import DemonstratorSpec, SubtaskKind
from ocbench_data.families.hanoi.move_disk import GRIP_RADIUS, plan_disk_move, resume_disk_move
from ocbench_data.families.hanoi.scene import (
    LEVEL_TOLERANCE,
    NEAR,
    PEGS,
    aligned_yaw,
    level_height,
    nearest_peg,
    peg_position,
)
from ocbench_data.sim.geometry import at_height, horizontal_distance
from ocbench_data.sim.rng import randint, random_member
from ocbench_data.sim.state import body_position

MOVE_DISK = 0
"""The only kind of subtask."""
SOURCE_PEG, DESTINATION_PEG = 0, 1
"""Indices into the subtask's details."""


@wp.struct
class HanoiMemory:
    """What the demonstrator decides once per episode."""

    goal_peg: int  # 0 or 2


@wp.struct
class Solution:
    """The first move of a shortest solution, and that solution's length."""

    disk: int  # -1 if the tower is finished
    peg: int  # where to take the disk
    moves: int


def _target(subtask: np.void) -> dict[str, object]:
    return {
        "disk": subtask["item"],
        "source_peg": int(subtask["details"][SOURCE_PEG]),
        "peg": int(subtask["details"][DESTINATION_PEG]),
        "disk_goal_pos": subtask["position"],
        "disk_goal_yaw": subtask["yaw"],
    }


@wp.func
def move_subtask(ctx: wp.ref[DemonstratorContext], disk: int, peg: int) -> Subtask:
    """Return the subtask of putting a disk on top of whatever a peg holds."""
    level = int(0)
    for other in range(ctx.task.size):
        if other != disk and nearest_peg(ctx.state, ctx.w, other) == peg:
            level += 1
    place = at_height(peg_position(ctx.state, ctx.w, peg), level_height(level))
    subtask = make_subtask(MOVE_DISK, disk, place, aligned_yaw(ctx.state, ctx.w, peg))
    subtask.details[SOURCE_PEG] = float(nearest_peg(ctx.state, ctx.w, disk))
    subtask.details[DESTINATION_PEG] = float(peg)
    return subtask


@wp.func
def solve(ctx: wp.ref[DemonstratorContext], goal_peg: int) -> Solution:
    """Return the shortest solution that ends on `goal_peg`, working from the largest disk to the smallest."""
    held = held_body(ctx, GRIP_RADIUS)
    solution = Solution(-1, 0, 0)
    wanted = goal_peg
    for disk in range(ctx.task.size - 1, -1, -1):
        peg = nearest_peg(ctx.state, ctx.w, disk)
        if disk == held:  # it has to be put down, even if it hovers over the right peg
            return Solution(disk, wanted, solution.moves + wp.where(peg == wanted, 0, 1))
        if peg != wanted:
            solution = Solution(disk, wanted, solution.moves + (1 << disk))
            wanted = 3 - peg - wanted  # the smaller disks must first go to the third peg
    return solution


@wp.func
def begin_episode(ctx: wp.ref[DemonstratorContext], memory: wp.ref[HanoiMemory]) -> None:
    """Choose the outer peg that takes fewer moves. At the start of an episode they tie, and a coin decides."""
    drawn = 2 * randint(ctx.rng, 2)
    other = 2 - drawn
    memory.goal_peg = wp.where(solve(ctx, other).moves < solve(ctx, drawn).moves, other, drawn)


@wp.func
def top_disk(ctx: wp.ref[DemonstratorContext], peg: int) -> int:
    """Return the highest disk on a peg, or -1."""
    top = int(-1)
    height = float(-wp.inf)
    for disk in range(ctx.task.size):
        if nearest_peg(ctx.state, ctx.w, disk) == peg and body_position(ctx.state, ctx.w, disk)[2] > height:
            top = disk
            height = body_position(ctx.state, ctx.w, disk)[2]
    return top


@wp.func
def choose_mistake(ctx: wp.ref[DemonstratorContext], best: Solution) -> Subtask:
    """Return a random move of a top disk to another peg, other than the best move."""
    moves = int(0)  # a bit mask, with the bit `PEGS * source + destination` for each move
    for move in range(PEGS * PEGS):
        source = move // PEGS
        destination = move % PEGS
        disk = top_disk(ctx, source)
        if disk >= 0 and source != destination and not (disk == best.disk and destination == best.peg):
            moves = moves | (1 << move)
    chosen = random_member(ctx.rng, moves)
    return move_subtask(ctx, top_disk(ctx, chosen // PEGS), chosen % PEGS)


@wp.func
def choose_subtask(ctx: wp.ref[DemonstratorContext], memory: wp.ref[HanoiMemory]) -> Subtask:
    best = solve(ctx, memory.goal_peg)
    if best.disk < 0:
        return no_subtask()
    if makes_mistake(ctx):
        return as_mistake(choose_mistake(ctx, best))
    return move_subtask(ctx, best.disk, best.peg)


@wp.func
def is_achieved(ctx: wp.ref[DemonstratorContext]) -> bool:
    position = body_position(ctx.state, ctx.w, ctx.subtask.item)
    place = ctx.subtask.position
    return horizontal_distance(position, place) <= NEAR and wp.abs(position[2] - place[2]) <= LEVEL_TOLERANCE


@wp.func
def is_holding_disk(ctx: wp.ref[DemonstratorContext]) -> bool:
    return held_body(ctx, GRIP_RADIUS) >= 0


TIMEOUT = 27.3  # for a subtask, in units of the episode's pace; at the mean pace it is the benchmark's 30 s

DEMONSTRATOR = DemonstratorSpec(
    subtasks=(SubtaskKind("hanoi", _target),),
    memory=HanoiMemory,
    begin_episode=begin_episode,
    choose_subtask=choose_subtask,
    is_achieved=is_achieved,
    motion=Planner(
        plan=plan_disk_move,
        resume=resume_disk_move,
        needs_finishing=is_holding_disk,
        timeout=TIMEOUT,
        wait_tolerance=0.012,  # a disk has only 8 mm of play round its peg
        max_target_distance=0.018,
    ),
    mistake_probability=0.002,
    has_slip=True,
)
