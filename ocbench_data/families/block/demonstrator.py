"""The block family's demonstrator, which moves the blocks one at a time.

With fixed goals it takes the blocks in an order drawn for the episode, and first clears away a block that occupies a
goal. In a tower task it fills the levels from the bottom. A mistake takes any free block to a wrong place. A set of
blocks is a bit mask.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, as_mistake, make_subtask, no_subtask
from ocbench_data.demos.controller import Planner
from ocbench_data.demos.sampling import makes_mistake
from ocbench_data.demos.skills.pick_and_place import plan_pick_and_place, resume_pick_and_place
from ocbench_data.demos.spec import DemonstratorSpec
from ocbench_data.demos.towers import (
    CUBE,
    CUBE_KIND,
    CubeMemory,
    build_on_tallest_stack,
    cube_position,
    held_cube,
    is_cube_at,
    next_tower_move,
)
from ocbench_data.families.block.scene import AREA_HIGH, AREA_LOW, STACK, WALL, goal_of
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, horizontal_distance, lifted
from ocbench_data.sim.rng import bernoulli, random_member, random_permutation, uniform, uniform_in_box
from ocbench_data.tasks.cubes import HALF_EDGE, SPACING, is_clear_of

BUILD_IN_PLACE_PROBABILITY = 0.2
"""The chance that a tower is built where its lowest block already stands, instead of at a random site."""
WRONG_STACK_PROBABILITY = 0.5
"""The chance that a mistake puts a block on another one, instead of on the table."""
MAX_SPOT_DRAWS = 100


@wp.func
def begin_episode(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> None:
    """Draw the order of the blocks and, for a tower, its site."""
    shuffled = wp.where(ctx.task.number == WALL, 0, ctx.task.size)  # a wall must be built in order, bottom row first
    memory.order = random_permutation(ctx.rng, shuffled)
    if ctx.task.number == STACK:
        memory.tower_site = uniform_in_box(ctx.rng, AREA_LOW, AREA_HIGH)
        if bernoulli(ctx.rng, BUILD_IN_PLACE_PROBABILITY):
            memory.tower_site = at_height(cube_position(ctx, memory.order[0]), HALF_EDGE)
        build_on_tallest_stack(ctx, memory)


@wp.func
def uncovered_cubes(ctx: wp.ref[DemonstratorContext]) -> int:
    """Return the set of blocks that have no other block above them."""
    cubes = (1 << ctx.task.size) - 1
    for cube in range(ctx.task.size):
        for other in range(ctx.task.size):
            lower = cube_position(ctx, cube)
            upper = cube_position(ctx, other)
            if upper[2] > lower[2] and horizontal_distance(upper, lower) < HALF_EDGE:
                cubes = cubes & ~(1 << cube)
    return cubes


@wp.func
def sample_free_spot(ctx: wp.ref[DemonstratorContext]) -> wp.vec3:
    """Return a random place on the table that is apart from every block and every goal."""
    spot = wp.vec3()
    for _ in range(MAX_SPOT_DRAWS):
        spot = uniform_in_box(ctx.rng, AREA_LOW, AREA_HIGH)
        free = is_clear_of(ctx.state, ctx.w, spot, (1 << ctx.task.size) - 1)
        for cube in range(ctx.task.size):
            free = free and horizontal_distance(spot, goal_of(ctx.task, cube)) >= SPACING
        if free:
            break
    return spot


@wp.func
def should_clear(ctx: wp.ref[DemonstratorContext], cube: int, goal: wp.vec3) -> bool:
    """Return whether a block occupies `goal` without belonging there, and can be lifted."""
    position = cube_position(ctx, cube)
    occupies = horizontal_distance(position, goal) < HALF_EDGE and wp.abs(position[2] - goal[2]) < HALF_EDGE
    return occupies and contains(uncovered_cubes(ctx), cube) and not is_cube_at(ctx, cube, goal_of(ctx.task, cube))


@wp.func
def next_goal_move(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> Subtask:
    """Return the subtask that takes the held block, or else the first misplaced one, to its goal.

    If another block occupies that goal, the subtask instead moves it to a free spot, or puts the held block down there.
    """
    held = held_cube(ctx)
    cube = held
    for rank in range(ctx.task.size):
        candidate = memory.order[rank]
        if cube < 0 and not is_cube_at(ctx, candidate, goal_of(ctx.task, candidate)):
            cube = candidate
    if cube < 0:
        return no_subtask()
    goal = goal_of(ctx.task, cube)
    spot = sample_free_spot(ctx)
    for other in range(ctx.task.size):
        if other != cube and should_clear(ctx, other, goal):
            return make_subtask(CUBE, wp.where(held >= 0, held, other), spot, uniform(ctx.rng, 0.0, wp.tau))
    return make_subtask(CUBE, cube, goal, 0.0)


@wp.func
def choose_mistake(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    """Return a subtask that moves any uncovered block onto another, or to anywhere on the table."""
    cubes = uncovered_cubes(ctx)
    cube = random_member(ctx.rng, cubes)
    base = random_member(ctx.rng, cubes & ~(1 << cube))
    place = uniform_in_box(ctx.rng, AREA_LOW, AREA_HIGH)
    if base >= 0 and bernoulli(ctx.rng, WRONG_STACK_PROBABILITY):
        place = lifted(cube_position(ctx, base), 2.0 * HALF_EDGE)
    return make_subtask(CUBE, cube, place, uniform(ctx.rng, 0.0, wp.tau))


@wp.func
def choose_subtask(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> Subtask:
    if makes_mistake(ctx):
        return as_mistake(choose_mistake(ctx))
    if ctx.task.number == STACK:
        return next_tower_move(ctx, memory)
    return next_goal_move(ctx, memory)


@wp.func
def is_achieved(ctx: wp.ref[DemonstratorContext]) -> bool:
    return is_cube_at(ctx, ctx.subtask.item, ctx.subtask.position)


@wp.func
def plan(ctx: wp.ref[DemonstratorContext]) -> None:
    plan_pick_and_place(ctx, drop_height=0.0)


@wp.func
def resume(ctx: wp.ref[DemonstratorContext]) -> None:
    resume_pick_and_place(ctx, drop_height=0.0, preferred_turn=0.0)


@wp.func
def is_holding_cube(ctx: wp.ref[DemonstratorContext]) -> bool:
    return held_cube(ctx) >= 0


TIMEOUT = 22.7  # for a subtask, in units of the episode's pace; at the mean pace it is the benchmark's 25 s

DEMONSTRATOR = DemonstratorSpec(
    subtasks=(CUBE_KIND,),
    memory=CubeMemory,
    begin_episode=begin_episode,
    choose_subtask=choose_subtask,
    is_achieved=is_achieved,
    motion=Planner(plan=plan, resume=resume, needs_finishing=is_holding_cube, timeout=TIMEOUT),
    mistake_probability=0.1,
    has_slip=True,
)
