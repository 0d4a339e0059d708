"""The block demonstrator: place the blocks one by one, making room where needed and sometimes erring."""

import warp as wp

from ocbench_data.demos.actor import Actor, Subtask, errs, make_subtask, mistaken, no_subtask
from ocbench_data.demos.skills.pick_and_place import pick_and_place
from ocbench_data.demos.strategies.towers import (
    CUBE,
    CUBE_KIND,
    adopt_tower,
    cube_at,
    held_cube,
    is_at,
    next_storey,
)
from ocbench_data.demos.strategy import Strategy
from ocbench_data.sim.geometry import at_height, ground_distance, lifted
from ocbench_data.sim.rng import chance, has, inside, one_of, shuffled, uniform
from ocbench_data.tasks.block import AREA_HIGH, AREA_LOW, STACK, WALL, goal_of
from ocbench_data.tasks.cubes import HALF_EDGE, SPACING, is_clear_of


@wp.func
def intend(me: wp.ref[Actor]) -> None:
    me.mind.order = shuffled(me.rng, wp.where(me.setup.number == WALL, 0, me.setup.size))  # a wall starts at the bottom
    if me.setup.number == STACK:
        me.mind.site = inside(me.rng, AREA_LOW, AREA_HIGH)
        if chance(me.rng, 0.2):
            me.mind.site = at_height(cube_at(me, me.mind.order[0]), HALF_EDGE)
        adopt_tower(me)


@wp.func
def uncovered_cubes(me: wp.ref[Actor]) -> int:
    cubes = (1 << me.setup.size) - 1
    for cube in range(me.setup.size):
        for other in range(me.setup.size):
            offset = cube_at(me, other) - cube_at(me, cube)
            if offset[2] > 0.0 and ground_distance(offset, wp.vec3()) < HALF_EDGE:
                cubes = cubes & ~(1 << cube)
    return cubes


@wp.func
def free_spot(me: wp.ref[Actor]) -> wp.vec3:
    """A place on the table that is apart from every block and every goal."""
    spot = wp.vec3()
    for _ in range(100):
        spot = inside(me.rng, AREA_LOW, AREA_HIGH)
        free = is_clear_of(me.state, me.w, spot, (1 << me.setup.size) - 1)
        for cube in range(me.setup.size):
            free = free and ground_distance(spot, goal_of(me.setup, cube)) >= SPACING
        if free:
            break
    return spot


@wp.func
def next_placement(me: wp.ref[Actor]) -> Subtask:
    """The first block that is off its goal, or before it the block that is in its way."""
    held = held_cube(me)
    cube = int(-1)
    for rank in range(me.setup.size):
        candidate = me.mind.order[rank]
        if candidate == held or (cube < 0 and not is_at(me, candidate, goal_of(me.setup, candidate))):
            cube = candidate
    if cube < 0:
        return no_subtask()
    goal = goal_of(me.setup, cube)
    spot = free_spot(me)
    for other in range(me.setup.size):
        offset = cube_at(me, other) - goal
        in_the_way = ground_distance(offset, wp.vec3()) < HALF_EDGE and wp.abs(offset[2]) < HALF_EDGE
        if (
            other != cube
            and in_the_way
            and has(uncovered_cubes(me), other)
            and not is_at(me, other, goal_of(me.setup, other))
        ):
            return make_subtask(CUBE, wp.where(held >= 0, held, other), spot, uniform(me.rng, 0.0, wp.tau))
    return make_subtask(CUBE, cube, goal, 0.0)


@wp.func
def blunder(me: wp.ref[Actor]) -> Subtask:
    """Any block that can be lifted, onto another or to anywhere."""
    cubes = uncovered_cubes(me)
    cube = one_of(me.rng, cubes)
    base = one_of(me.rng, cubes & ~(1 << cube))
    place = inside(me.rng, AREA_LOW, AREA_HIGH)
    if base >= 0 and chance(me.rng, 0.5):
        place = lifted(cube_at(me, base), 2.0 * HALF_EDGE)
    return mistaken(make_subtask(CUBE, cube, place, uniform(me.rng, 0.0, wp.tau)))


@wp.func
def choose(me: wp.ref[Actor]) -> Subtask:
    if errs(me):
        return blunder(me)
    if me.setup.number == STACK:
        return next_storey(me)
    return next_placement(me)


@wp.func
def plan(me: wp.ref[Actor]) -> None:
    pick_and_place(me, 0.0, 0.0)


@wp.func
def achieved(me: wp.ref[Actor]) -> bool:
    return is_at(me, me.mind.subtask.item, me.mind.subtask.position)


@wp.func
def busy(me: wp.ref[Actor]) -> bool:
    return held_cube(me) >= 0


STRATEGY = Strategy(
    (CUBE_KIND,), choose, plan, achieved, intend, busy, patience=22.7, mistake_probability=0.1, slips=True
)
