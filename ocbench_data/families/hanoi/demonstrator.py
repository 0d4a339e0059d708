"""The hanoi demonstrator: the shortest solution from wherever the disks are."""

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, errs, held_body, make_subtask, mistaken, no_subtask
from ocbench_data.demos.strategy import Strategy, SubtaskKind
from ocbench_data.families.hanoi.move_disk import GRIP_RADIUS, move_disk
from ocbench_data.families.hanoi.scene import NEAR, aligned_yaw, level_height, nearest_peg, peg_position
from ocbench_data.sim.geometry import at_height, horizontal_distance
from ocbench_data.sim.rng import randint, random_member
from ocbench_data.sim.state import body_position


def _target(subtask: np.void) -> dict[str, object]:
    source, peg = map(int, subtask["details"][:2])
    pose = {"disk_goal_pos": subtask["position"], "disk_goal_yaw": subtask["yaw"]}
    return {"disk": subtask["item"], "source_peg": source, "peg": peg, **pose}


@wp.func
def move(ctx: wp.ref[DemonstratorContext], disk: int, peg: int) -> Subtask:
    level = int(0)
    for other in range(ctx.setup.size):
        level += int(other != disk and nearest_peg(ctx.state, ctx.w, other) == peg)
    place = at_height(peg_position(ctx.state, ctx.w, peg), level_height(level))
    subtask = make_subtask(0, disk, place, aligned_yaw(ctx.state, ctx.w, peg))
    subtask.details[0] = float(nearest_peg(ctx.state, ctx.w, disk))
    subtask.details[1] = float(peg)
    return subtask


@wp.func
def solve(ctx: wp.ref[DemonstratorContext], goal: int) -> wp.vec3i:
    """The disk and the peg of the first move of the shortest solution, and how many moves that has."""
    held = held_body(ctx, GRIP_RADIUS)
    first = wp.vec3i(-1, 0, 0)
    wanted = goal
    for disk in range(ctx.setup.size - 1, -1, -1):
        peg = nearest_peg(ctx.state, ctx.w, disk)
        if disk == held:  # it has to be put down, wherever it hovers
            return wp.vec3i(disk, wanted, first[2] + int(peg != wanted))
        if peg != wanted:  # the smaller disks must first get out of its way
            first = wp.vec3i(disk, wanted, first[2] + (1 << disk))
            wanted = 3 - peg - wanted
    return first


@wp.func
def intend(ctx: wp.ref[DemonstratorContext]) -> None:
    ctx.memory.goal = 2 * randint(ctx.rng, 2)
    if solve(ctx, 2 - ctx.memory.goal)[2] < solve(ctx, ctx.memory.goal)[2]:
        ctx.memory.goal = 2 - ctx.memory.goal


@wp.func
def top_disk(ctx: wp.ref[DemonstratorContext], peg: int) -> int:
    top = int(-1)
    height = float(-wp.inf)
    for disk in range(ctx.setup.size):
        if nearest_peg(ctx.state, ctx.w, disk) == peg and body_position(ctx.state, ctx.w, disk)[2] > height:
            top = disk
            height = body_position(ctx.state, ctx.w, disk)[2]
    return top


@wp.func
def choose(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    best = solve(ctx, ctx.memory.goal)
    if best[0] < 0:
        return no_subtask()
    if errs(ctx):  # any other move of a top disk, legal or not
        moves = int(0)
        for option in range(9):
            disk = top_disk(ctx, option // 3)
            if disk >= 0 and option // 3 != option % 3 and not (disk == best[0] and option % 3 == best[1]):
                moves = moves | (1 << option)
        choice = random_member(ctx.rng, moves)
        return mistaken(move(ctx, top_disk(ctx, choice // 3), choice % 3))
    return move(ctx, best[0], best[1])


@wp.func
def achieved(ctx: wp.ref[DemonstratorContext]) -> bool:
    position = body_position(ctx.state, ctx.w, ctx.memory.subtask.item)
    place = ctx.memory.subtask.position
    return horizontal_distance(position, place) <= NEAR and wp.abs(position[2] - place[2]) <= 0.03


@wp.func
def busy(ctx: wp.ref[DemonstratorContext]) -> bool:
    return held_body(ctx, GRIP_RADIUS) >= 0


STRATEGY = Strategy(
    (SubtaskKind("hanoi", _target),),
    choose,
    move_disk,
    achieved,
    intend,
    busy,
    patience=27.3,
    mistake_probability=0.002,
    slips=True,
    tolerance=0.012,
    max_target_distance=0.018,
)
