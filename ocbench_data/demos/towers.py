"""Reasoning about blocks, which the block and chamber strategies share."""

import numpy as np
import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, held_body, make_subtask, no_subtask
from ocbench_data.demos.skills.pick_and_place import GRIP_RADIUS
from ocbench_data.demos.strategy import SubtaskKind
from ocbench_data.sim.geometry import at_height, horizontal_distance
from ocbench_data.sim.state import body_position
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE, level_height

CUBE = 0
"""The kind of subtask that moves a block, in both families."""


def _cube_target(subtask: np.void) -> dict[str, object]:
    return {"block": subtask["item"], "block_pos": subtask["position"], "block_yaw": subtask["yaw"]}


CUBE_KIND = SubtaskKind("cube", _cube_target)


@wp.func
def cube_at(ctx: wp.ref[DemonstratorContext], cube: int) -> wp.vec3:
    return body_position(ctx.state, ctx.w, cube)


@wp.func
def held_cube(ctx: wp.ref[DemonstratorContext]) -> int:
    return held_body(ctx, GRIP_RADIUS)


@wp.func
def is_at(ctx: wp.ref[DemonstratorContext], cube: int, place: wp.vec3) -> bool:
    return wp.length(cube_at(ctx, cube) - place) <= TOLERANCE


@wp.func
def promote(ctx: wp.ref[DemonstratorContext], cube: int, rank: int) -> None:
    """Move a block to a rank in the order, keeping the others in sequence."""
    order = ctx.memory.order
    for i in range(ctx.setup.size - 1, rank, -1):
        if order[i] == cube:
            order[i] = order[i - 1]
            order[i - 1] = cube
    ctx.memory.order = order


@wp.func
def adopt_tower(ctx: wp.ref[DemonstratorContext]) -> None:
    """If blocks already stand on one another on the table, build on the tallest such stack."""
    tallest = int(1)
    for base in range(ctx.setup.size):
        site = at_height(cube_at(ctx, base), HALF_EDGE)
        stack = wp.vec4i()
        height = int(0)
        for level in range(ctx.setup.size):
            for cube in range(ctx.setup.size):
                position = cube_at(ctx, cube)
                fits = (
                    horizontal_distance(position, site) < HALF_EDGE and wp.abs(position[2] - level_height(level)) < 0.02
                )
                if height == level and fits:
                    stack[level] = cube
                    height += 1
        if height > tallest and stack[0] == base:
            tallest = height
            ctx.memory.site = site
            for level in range(height):
                promote(ctx, stack[level], level)


@wp.func
def next_storey(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    """The lowest unfinished level of the tower. A block that is already in the gripper goes there."""
    held = held_cube(ctx)
    for level in range(ctx.setup.size):
        cube = ctx.memory.order[level]
        place = at_height(ctx.memory.site, level_height(level))
        if cube == held or not is_at(ctx, cube, place):
            if held >= 0:
                promote(ctx, held, level)
            return make_subtask(CUBE, ctx.memory.order[level], place, 0.0)
    return no_subtask()
