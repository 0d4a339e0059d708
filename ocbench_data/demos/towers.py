"""Warp functions for deciding which block goes where, which the block and chamber demonstrators share."""

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, make_subtask, no_subtask
from ocbench_data.demos.grasping import held_body
from ocbench_data.demos.skills.pick_and_place import GRIP_RADIUS
from ocbench_data.demos.spec import SubtaskKind
from ocbench_data.sim.geometry import at_height, horizontal_distance
from ocbench_data.sim.rng import Permutation
from ocbench_data.sim.state import body_position
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE, level_height

CUBE = 0
"""The `Subtask.kind` that moves a block, in both families."""
LEVEL_TOLERANCE = 0.02
"""How far from a level's height a block may be and count as part of a stack [m]."""


def _cube_target(subtask: np.void) -> dict[str, object]:
    return {"block": subtask["item"], "block_pos": subtask["position"], "block_yaw": subtask["yaw"]}


CUBE_KIND = SubtaskKind("cube", _cube_target)


@wp.struct
class CubeMemory:
    """What a demonstrator that moves blocks decides once per episode."""

    order: Permutation  # the blocks, in the order in which to handle them; in a tower, from the bottom up
    tower_site: wp.vec3  # where the tower's lowest block belongs, world frame [m]


@wp.func
def cube_position(ctx: wp.ref[DemonstratorContext], cube: int) -> wp.vec3:
    """Return the centre of a block, world frame [m]."""
    return body_position(ctx.state, ctx.w, cube)


@wp.func
def held_cube(ctx: wp.ref[DemonstratorContext]) -> int:
    """Return the index of the block in the gripper, or -1."""
    return held_body(ctx, GRIP_RADIUS)


@wp.func
def is_cube_at(ctx: wp.ref[DemonstratorContext], cube: int, place: wp.vec3) -> bool:
    """Return whether a block is near enough to a place to count as being there."""
    return wp.length(cube_position(ctx, cube) - place) <= TOLERANCE


@wp.func
def moved_forward(order: Permutation, count: int, cube: int, rank: int) -> Permutation:
    """Return an order of `count` blocks with `cube` brought forward to the index `rank`. The rest keep their order."""
    result = Permutation(order)
    for i in range(count - 1, rank, -1):
        if result[i] == cube:
            result[i] = result[i - 1]
            result[i - 1] = cube
    return result


@wp.func
def build_on_tallest_stack(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> None:
    """If some blocks already stand one on another on the table, make the tallest such stack the start of the tower."""
    tallest = int(1)
    for base in range(ctx.task.size):
        site = at_height(cube_position(ctx, base), HALF_EDGE)
        stack = wp.vec4i()
        height = int(0)
        for level in range(ctx.task.size):
            for cube in range(ctx.task.size):
                position = cube_position(ctx, cube)
                at_level = wp.abs(position[2] - level_height(level)) < LEVEL_TOLERANCE
                if height == level and at_level and horizontal_distance(position, site) < HALF_EDGE:
                    stack[level] = cube
                    height += 1
        if height > tallest and stack[0] == base:
            tallest = height
            memory.tower_site = site
            for level in range(height):
                memory.order = moved_forward(memory.order, ctx.task.size, stack[level], level)


@wp.func
def next_tower_move(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> Subtask:
    """Return the subtask that fills the tower's lowest unfinished level, with the block in the gripper if any."""
    held = held_cube(ctx)
    for level in range(ctx.task.size):
        cube = memory.order[level]
        place = at_height(memory.tower_site, level_height(level))
        if cube == held or not is_cube_at(ctx, cube, place):
            if held >= 0:
                memory.order = moved_forward(memory.order, ctx.task.size, held, level)
            return make_subtask(CUBE, memory.order[level], place, 0.0)
    return no_subtask()
