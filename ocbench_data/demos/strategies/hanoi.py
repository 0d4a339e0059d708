"""The hanoi demonstrator: the shortest solution from wherever the disks are."""

import numpy as np
import warp as wp

from ocbench_data.demos.actor import Actor, Subtask, errs, held_body, make_subtask, mistaken, no_subtask
from ocbench_data.demos.skills.move_disk import GRIP_RADIUS, move_disk
from ocbench_data.demos.strategy import Strategy, SubtaskKind
from ocbench_data.sim.geometry import at_height, ground_distance
from ocbench_data.sim.rng import below, one_of
from ocbench_data.sim.state import body_position
from ocbench_data.tasks.hanoi import NEAR, aligned_yaw, level_height, nearest_peg, peg_position


def _target(subtask: np.void) -> dict[str, object]:
    source, peg = map(int, subtask["details"][:2])
    pose = {"disk_goal_pos": subtask["position"], "disk_goal_yaw": subtask["yaw"]}
    return {"disk": subtask["item"], "source_peg": source, "peg": peg, **pose}


@wp.func
def move(me: wp.ref[Actor], disk: int, peg: int) -> Subtask:
    level = int(0)
    for other in range(me.setup.size):
        level += int(other != disk and nearest_peg(me.state, me.w, other) == peg)
    place = at_height(peg_position(me.state, me.w, peg), level_height(level))
    subtask = make_subtask(0, disk, place, aligned_yaw(me.state, me.w, peg))
    subtask.details[0] = float(nearest_peg(me.state, me.w, disk))
    subtask.details[1] = float(peg)
    return subtask


@wp.func
def solve(me: wp.ref[Actor], goal: int) -> wp.vec3i:
    """The disk and the peg of the first move of the shortest solution, and how many moves that has."""
    held = held_body(me, GRIP_RADIUS)
    first = wp.vec3i(-1, 0, 0)
    wanted = goal
    for disk in range(me.setup.size - 1, -1, -1):
        peg = nearest_peg(me.state, me.w, disk)
        if disk == held:  # it has to be put down, wherever it hovers
            return wp.vec3i(disk, wanted, first[2] + int(peg != wanted))
        if peg != wanted:  # the smaller disks must first get out of its way
            first = wp.vec3i(disk, wanted, first[2] + (1 << disk))
            wanted = 3 - peg - wanted
    return first


@wp.func
def intend(me: wp.ref[Actor]) -> None:
    me.mind.goal = 2 * below(me.rng, 2)
    if solve(me, 2 - me.mind.goal)[2] < solve(me, me.mind.goal)[2]:
        me.mind.goal = 2 - me.mind.goal


@wp.func
def top_disk(me: wp.ref[Actor], peg: int) -> int:
    top = int(-1)
    height = float(-wp.inf)
    for disk in range(me.setup.size):
        if nearest_peg(me.state, me.w, disk) == peg and body_position(me.state, me.w, disk)[2] > height:
            top = disk
            height = body_position(me.state, me.w, disk)[2]
    return top


@wp.func
def choose(me: wp.ref[Actor]) -> Subtask:
    best = solve(me, me.mind.goal)
    if best[0] < 0:
        return no_subtask()
    if errs(me):  # any other move of a top disk, legal or not
        moves = int(0)
        for option in range(9):
            disk = top_disk(me, option // 3)
            if disk >= 0 and option // 3 != option % 3 and not (disk == best[0] and option % 3 == best[1]):
                moves = moves | (1 << option)
        choice = one_of(me.rng, moves)
        return mistaken(move(me, top_disk(me, choice // 3), choice % 3))
    return move(me, best[0], best[1])


@wp.func
def achieved(me: wp.ref[Actor]) -> bool:
    position = body_position(me.state, me.w, me.mind.subtask.item)
    place = me.mind.subtask.position
    return ground_distance(position, place) <= NEAR and wp.abs(position[2] - place[2]) <= 0.03


@wp.func
def busy(me: wp.ref[Actor]) -> bool:
    return held_body(me, GRIP_RADIUS) >= 0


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
    leash=0.018,
)
