"""Reasoning about blocks, which the block and chamber strategies share."""

import numpy as np
import warp as wp

from ocbench_data.demos.actor import Actor, Subtask, held_body, make_subtask, no_subtask
from ocbench_data.demos.skills.pick_and_place import GRIP_RADIUS
from ocbench_data.demos.strategy import SubtaskKind
from ocbench_data.sim.geometry import at_height, ground_distance
from ocbench_data.sim.state import body_position
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE, level_height

CUBE = 0
"""The kind of subtask that moves a block, in both families."""


def _cube_target(subtask: np.void) -> dict[str, object]:
    return {"block": subtask["item"], "block_pos": subtask["position"], "block_yaw": subtask["yaw"]}


CUBE_KIND = SubtaskKind("cube", _cube_target)


@wp.func
def cube_at(me: wp.ref[Actor], cube: int) -> wp.vec3:
    return body_position(me.state, me.w, cube)


@wp.func
def held_cube(me: wp.ref[Actor]) -> int:
    return held_body(me, GRIP_RADIUS)


@wp.func
def is_at(me: wp.ref[Actor], cube: int, place: wp.vec3) -> bool:
    return wp.length(cube_at(me, cube) - place) <= TOLERANCE


@wp.func
def promote(me: wp.ref[Actor], cube: int, rank: int) -> None:
    """Move a block to a rank in the order, keeping the others in sequence."""
    order = me.mind.order
    for i in range(me.setup.size - 1, rank, -1):
        if order[i] == cube:
            order[i] = order[i - 1]
            order[i - 1] = cube
    me.mind.order = order


@wp.func
def adopt_tower(me: wp.ref[Actor]) -> None:
    """If blocks already stand on one another on the table, build on the tallest such stack."""
    tallest = int(1)
    for base in range(me.setup.size):
        site = at_height(cube_at(me, base), HALF_EDGE)
        stack = wp.vec4i()
        height = int(0)
        for level in range(me.setup.size):
            for cube in range(me.setup.size):
                position = cube_at(me, cube)
                fits = ground_distance(position, site) < HALF_EDGE and wp.abs(position[2] - level_height(level)) < 0.02
                if height == level and fits:
                    stack[level] = cube
                    height += 1
        if height > tallest and stack[0] == base:
            tallest = height
            me.mind.site = site
            for level in range(height):
                promote(me, stack[level], level)


@wp.func
def next_storey(me: wp.ref[Actor]) -> Subtask:
    """The lowest unfinished level of the tower. A block that is already in the gripper goes there."""
    held = held_cube(me)
    for level in range(me.setup.size):
        cube = me.mind.order[level]
        place = at_height(me.mind.site, level_height(level))
        if cube == held or not is_at(me, cube, place):
            if held >= 0:
                promote(me, held, level)
            return make_subtask(CUBE, me.mind.order[level], place, 0.0)
    return no_subtask()
