"""The block demonstrator: place the blocks one by one, making room where needed and sometimes erring."""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, errs, make_subtask, mistaken, no_subtask
from ocbench_data.demos.skills.pick_and_place import pick_and_place
from ocbench_data.demos.strategy import Strategy
from ocbench_data.demos.towers import (
    CUBE,
    CUBE_KIND,
    adopt_tower,
    cube_at,
    held_cube,
    is_at,
    next_storey,
)
from ocbench_data.families.block.scene import AREA_HIGH, AREA_LOW, STACK, WALL, goal_of
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, horizontal_distance, lifted
from ocbench_data.sim.rng import bernoulli, random_member, random_permutation, uniform, uniform_in_box
from ocbench_data.tasks.cubes import HALF_EDGE, SPACING, is_clear_of


@wp.func
def intend(ctx: wp.ref[DemonstratorContext]) -> None:
    ctx.memory.order = random_permutation(
        ctx.rng, wp.where(ctx.setup.number == WALL, 0, ctx.setup.size)
    )  # a wall starts at the bottom
    if ctx.setup.number == STACK:
        ctx.memory.site = uniform_in_box(ctx.rng, AREA_LOW, AREA_HIGH)
        if bernoulli(ctx.rng, 0.2):
            ctx.memory.site = at_height(cube_at(ctx, ctx.memory.order[0]), HALF_EDGE)
        adopt_tower(ctx)


@wp.func
def uncovered_cubes(ctx: wp.ref[DemonstratorContext]) -> int:
    cubes = (1 << ctx.setup.size) - 1
    for cube in range(ctx.setup.size):
        for other in range(ctx.setup.size):
            offset = cube_at(ctx, other) - cube_at(ctx, cube)
            if offset[2] > 0.0 and horizontal_distance(offset, wp.vec3()) < HALF_EDGE:
                cubes = cubes & ~(1 << cube)
    return cubes


@wp.func
def free_spot(ctx: wp.ref[DemonstratorContext]) -> wp.vec3:
    """A place on the table that is apart from every block and every goal."""
    spot = wp.vec3()
    for _ in range(100):
        spot = uniform_in_box(ctx.rng, AREA_LOW, AREA_HIGH)
        free = is_clear_of(ctx.state, ctx.w, spot, (1 << ctx.setup.size) - 1)
        for cube in range(ctx.setup.size):
            free = free and horizontal_distance(spot, goal_of(ctx.setup, cube)) >= SPACING
        if free:
            break
    return spot


@wp.func
def next_placement(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    """The first block that is off its goal, or before it the block that is in its way."""
    held = held_cube(ctx)
    cube = int(-1)
    for rank in range(ctx.setup.size):
        candidate = ctx.memory.order[rank]
        if candidate == held or (cube < 0 and not is_at(ctx, candidate, goal_of(ctx.setup, candidate))):
            cube = candidate
    if cube < 0:
        return no_subtask()
    goal = goal_of(ctx.setup, cube)
    spot = free_spot(ctx)
    for other in range(ctx.setup.size):
        offset = cube_at(ctx, other) - goal
        in_the_way = horizontal_distance(offset, wp.vec3()) < HALF_EDGE and wp.abs(offset[2]) < HALF_EDGE
        if (
            other != cube
            and in_the_way
            and contains(uncovered_cubes(ctx), other)
            and not is_at(ctx, other, goal_of(ctx.setup, other))
        ):
            return make_subtask(CUBE, wp.where(held >= 0, held, other), spot, uniform(ctx.rng, 0.0, wp.tau))
    return make_subtask(CUBE, cube, goal, 0.0)


@wp.func
def blunder(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    """Any block that can be lifted, onto another or to anywhere."""
    cubes = uncovered_cubes(ctx)
    cube = random_member(ctx.rng, cubes)
    base = random_member(ctx.rng, cubes & ~(1 << cube))
    place = uniform_in_box(ctx.rng, AREA_LOW, AREA_HIGH)
    if base >= 0 and bernoulli(ctx.rng, 0.5):
        place = lifted(cube_at(ctx, base), 2.0 * HALF_EDGE)
    return mistaken(make_subtask(CUBE, cube, place, uniform(ctx.rng, 0.0, wp.tau)))


@wp.func
def choose(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    if errs(ctx):
        return blunder(ctx)
    if ctx.setup.number == STACK:
        return next_storey(ctx)
    return next_placement(ctx)


@wp.func
def plan(ctx: wp.ref[DemonstratorContext]) -> None:
    pick_and_place(ctx, 0.0, 0.0)


@wp.func
def achieved(ctx: wp.ref[DemonstratorContext]) -> bool:
    return is_at(ctx, ctx.memory.subtask.item, ctx.memory.subtask.position)


@wp.func
def busy(ctx: wp.ref[DemonstratorContext]) -> bool:
    return held_cube(ctx) >= 0


STRATEGY = Strategy(
    (CUBE_KIND,), choose, plan, achieved, intend, busy, patience=22.7, mistake_probability=0.1, slips=True
)
