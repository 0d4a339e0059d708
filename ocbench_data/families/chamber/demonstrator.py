"""The chamber family's demonstrator.

It has two sequences of work, and picks one at random for each subtask. The window's is: unlock, slide to the goal,
lock. The drawer's is: deal with the blocks, unlocking and opening the drawer when that is needed, then slide it to its
goal and lock it. A *slider* is the drawer or the window, and has the same index as the button that locks it. Its
*slide* is its joint position [m].

`make_subtask` takes a kind, the index of the object, a target position and a target yaw. A *Markovian* demonstrator
has no memory, and plans again from the state at every step.
"""

import numpy as np
import warp as wp

from ocbench_data.demos.context import NO_SUBTASK, DemonstratorContext, Subtask, as_mistake, make_subtask, no_subtask
from ocbench_data.demos.controller import Planner
from ocbench_data.demos.plan import OPEN
from ocbench_data.demos.sampling import Interval, makes_mistake
from ocbench_data.demos.skills.pick_and_place import plan_pick_and_place, resume_pick_and_place
from ocbench_data.demos.skills.press import BUTTON_KIND, is_press_achieved, plan_press, press_subtask, resume_press
from ocbench_data.demos.skills.slide import HandleRanges, Slide, is_holding_handle, plan_slide, resume_slide
from ocbench_data.demos.spec import DemonstratorSpec, SubtaskKind
from ocbench_data.demos.towers import (
    CUBE,
    CUBE_KIND,
    CubeMemory,
    build_on_tallest_stack,
    cube_position,
    held_cube,
    is_cube_at,
    moved_forward,
    next_tower_move,
)
from ocbench_data.families.chamber import scene
from ocbench_data.families.chamber.scene import DRAWER, FULLY_OPEN, LOCKED, STOW, UNPACK, WINDOW, goal_kind
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, wrap_angle, yaw_of
from ocbench_data.sim.rng import bernoulli, random_member, random_permutation, uniform, uniform_in_box
from ocbench_data.sim.state import gripper_closure
from ocbench_data.tasks.buttons import AIM_HEIGHT
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE

DROP_IN, BUTTON, SLIDE = 1, 2, 3
"""The kinds of subtask after `CUBE`: drop a block into the drawer, press a button, and `SLIDE + slider`."""
GOAL_SLIDE = 0
"""Where a slide subtask keeps its goal for the slider's joint, in its vector of spare numbers, `details`."""
WRONG_PRESS, WRONG_SLIDE, WRONG_CUBE = 0, 2, 4
"""Codes of mistakes: 0 and 1 press a slider's button, 2 and 3 move a slider the wrong way, and 4 moves a block."""

TIMEOUT = 18.2  # for a subtask, in units of the episode's pace; at the mean pace it is the benchmark's 20 s
WINDOW_AIM_HEIGHT = 0.1212  # of the point on the window's button that the benchmark aims at [m]
HELD_TOLERANCE = 0.025  # how near to its goal a slider is taken once its handle is in the gripper [m]
ON_TABLE_MARGIN = 0.005  # how far above its resting height a block may be and count as on the table [m]
SLOT_DEPTH = 0.149  # of the blocks' slots, behind the drawer's grasp point [m]
SLOT_SPACING_OF_TWO, SLOT_SPACING_OF_THREE = 0.12, 0.07  # [m]
DROP_HEIGHT = 0.09  # above its slot, at which a block is let go [m]
DROP_SETTLE_TIME = 0.5  # [s]
BAR_OFFSET = 0.02  # from the drawer's grasp point to the bar of its handle [m]
BAR_CLOSURE = 0.5  # the jaws' closure, from 0 (open) to 1, by which Markovian plans have moved in to the bar

# Ranges for the random parts of a slide's plan, first the drawer's and then the window's [m]: where the gripper hovers
# before it descends (above the handle, across its motion and along it), its height while pulling, and how far it pulls
# past the goal.
HOVER_HEIGHTS = wp.matrix_from_rows(Interval(0.09, 0.14), Interval(0.05, 0.09))
HOVERS_SIDEWAYS = wp.matrix_from_rows(Interval(0.015, 0.04), Interval(0.012, 0.035))
HOVERS_ALONG = wp.vec2(0.015, 0.012)
PULL_HEIGHTS = wp.matrix_from_rows(Interval(-0.003, 0.006), Interval(-0.005, 0.005))
OVERSHOOTS = wp.matrix_from_rows(Interval(0.0, 0.0), Interval(0.04, 0.08))


def _slide_kind(name: str) -> SubtaskKind:
    def target(subtask: np.void) -> dict[str, object]:
        return {f"{name}_pos": subtask["details"][GOAL_SLIDE], f"{name}_handle_pos": subtask["position"]}

    return SubtaskKind(name, target)


@wp.func
def slide_of(ctx: wp.ref[DemonstratorContext], slider: int) -> float:
    return scene.slide_of(ctx.task, ctx.state, ctx.w, slider)


@wp.func
def grasp_point(ctx: wp.ref[DemonstratorContext], slider: int, slide: float) -> wp.vec3:
    """Return where to hold a slider that is at the given slide.

    The benchmark's point for the drawer lies in front of its bar. Closing the jaws there drags the drawer, and the
    point with it, so a Markovian plan would never arrive. Such a plan therefore moves in to the bar as the jaws close.
    """
    inwards = float(0.0)
    if ctx.params.markovian and slider == DRAWER:
        inwards = BAR_OFFSET * wp.min(gripper_closure(ctx.state, ctx.w) / BAR_CLOSURE, 1.0)
    return scene.handle_at(ctx.state, ctx.w, slider, slide + inwards)


@wp.func
def is_holding_slider(ctx: wp.ref[DemonstratorContext], slider: int) -> bool:
    return is_holding_handle(ctx, grasp_point(ctx, slider, slide_of(ctx, slider)))


@wp.func
def is_slider_at(ctx: wp.ref[DemonstratorContext], slider: int, goal: float) -> bool:
    """Return whether a slider is near enough to a slide. With the handle in the gripper, it is worth going further."""
    return wp.abs(slide_of(ctx, slider) - goal) <= wp.where(is_holding_slider(ctx, slider), HELD_TOLERANCE, TOLERANCE)


@wp.func
def is_locked(ctx: wp.ref[DemonstratorContext], slider: int) -> bool:
    return ctx.state.button_states[ctx.w, slider] == LOCKED


@wp.func
def stowed_cubes(ctx: wp.ref[DemonstratorContext]) -> int:
    """Return a bit mask of the blocks that are in the drawer."""
    return scene.cubes_in_drawer(ctx.task, ctx.state, ctx.w)


@wp.func
def sample_table_spot(ctx: wp.ref[DemonstratorContext]) -> wp.vec3:
    """Return a random place for a block in the free area of the table."""
    return scene.apply_mirror(ctx.state, ctx.w, uniform_in_box(ctx.rng, scene.FLOOR_LOW, scene.FLOOR_HIGH))


@wp.func
def toggle_lock(ctx: wp.ref[DemonstratorContext], slider: int) -> Subtask:
    """Return the subtask of pressing a slider's button."""
    height = wp.where(slider == DRAWER, AIM_HEIGHT, WINDOW_AIM_HEIGHT)
    return press_subtask(ctx, BUTTON, slider, at_height(scene.origin_of(ctx.state, ctx.w, slider), height))


@wp.func
def unlock_or_slide(ctx: wp.ref[DemonstratorContext], slider: int, goal: float) -> Subtask:
    """Return the subtask of moving a slider to the slide `goal` or, if it is locked, of unlocking it."""
    if is_locked(ctx, slider):
        return toggle_lock(ctx, slider)
    subtask = make_subtask(SLIDE + slider, slider, scene.handle_at(ctx.state, ctx.w, slider, goal), 0.0)
    subtask.details[GOAL_SLIDE] = goal
    return subtask


@wp.func
def next_slider_move(ctx: wp.ref[DemonstratorContext], slider: int) -> Subtask:
    """Return the next subtask towards having a slider at the task's goal and locked, if any is left."""
    goal = scene.slide_goal(ctx.task, slider)
    if not is_slider_at(ctx, slider, goal):
        return unlock_or_slide(ctx, slider, goal)
    if not is_locked(ctx, slider):
        return toggle_lock(ctx, slider)
    return no_subtask()


@wp.func
def next_stow_move(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> Subtask:
    """Return the subtask of dropping the held block, or else the first one left outside, into its own slot."""
    cube = held_cube(ctx)
    for rank in range(ctx.task.size):
        if cube < 0 and not contains(stowed_cubes(ctx), memory.order[rank]):
            cube = memory.order[rank]
    if cube < 0:
        return no_subtask()
    spacing = wp.where(ctx.task.size == 2, SLOT_SPACING_OF_TWO, SLOT_SPACING_OF_THREE)
    across = (float(cube) - float(ctx.task.size - 1) / 2.0) * spacing
    return make_subtask(DROP_IN, cube, scene.drawer_spot(ctx.task, ctx.state, ctx.w, across, SLOT_DEPTH), 0.0)


@wp.func
def next_drawer_move(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> Subtask:
    """Return the next subtask of the drawer's sequence, if any is left."""
    subtask = no_subtask()
    if goal_kind(ctx.task) == STOW:
        subtask = next_stow_move(ctx, memory)
    elif goal_kind(ctx.task) == UNPACK:
        subtask = next_tower_move(ctx, memory)
    if subtask.kind == NO_SUBTASK:
        return next_slider_move(ctx, DRAWER)
    needs_open_drawer = subtask.kind == DROP_IN or contains(stowed_cubes(ctx), subtask.item)
    if needs_open_drawer and not is_slider_at(ctx, DRAWER, FULLY_OPEN[DRAWER]):
        return unlock_or_slide(ctx, DRAWER, FULLY_OPEN[DRAWER])
    return subtask


@wp.func
def choose_mistake(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    """Return a wrong subtask: press either button, send an unlocked slider to its far end, or undo work on a block."""
    cubes_are_done = scene.cubes_are_done(ctx.task, ctx.state, ctx.w)
    can_scatter = goal_kind(ctx.task) == STOW and not cubes_are_done
    can_put_back = goal_kind(ctx.task) == UNPACK and cubes_are_done and is_slider_at(ctx, DRAWER, FULLY_OPEN[DRAWER])
    options = int(0)  # a bit mask of the kinds of mistake that are possible
    for slider in range(2):
        options = options | (1 << (WRONG_PRESS + slider))
        if not is_locked(ctx, slider):
            options = options | (1 << (WRONG_SLIDE + slider))
    if can_scatter or can_put_back:
        options = options | (1 << WRONG_CUBE)

    option = random_member(ctx.rng, options)
    if option < WRONG_SLIDE:
        return toggle_lock(ctx, option - WRONG_PRESS)
    if option < WRONG_CUBE:
        moved = option - WRONG_SLIDE
        is_mostly_open = slide_of(ctx, moved) / FULLY_OPEN[moved] > 0.5
        return unlock_or_slide(ctx, moved, wp.where(is_mostly_open, 0.0, FULLY_OPEN[moved]))
    if can_scatter:
        cubes = wp.where(stowed_cubes(ctx) != 0, stowed_cubes(ctx), (1 << ctx.task.size) - 1)
        return make_subtask(CUBE, random_member(ctx.rng, cubes), sample_table_spot(ctx), 0.0)
    across = uniform(ctx.rng, scene.LONE_CUBE_X[0], scene.LONE_CUBE_X[1])
    depth = uniform(ctx.rng, scene.IN_DRAWER_DEPTH[0], scene.IN_DRAWER_DEPTH[1])
    return make_subtask(CUBE, 0, scene.drawer_spot(ctx.task, ctx.state, ctx.w, across, depth), 0.0)


@wp.func
def begin_episode(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> None:
    """Draw the order of the blocks and a site for the tower. A block that is already on the table becomes its base."""
    memory.order = random_permutation(ctx.rng, ctx.task.size)
    memory.tower_site = sample_table_spot(ctx)
    if goal_kind(ctx.task) == UNPACK:
        for rank in range(ctx.task.size):
            cube = memory.order[rank]
            if cube_position(ctx, cube)[2] < HALF_EDGE + ON_TABLE_MARGIN and cube != held_cube(ctx):
                memory.tower_site = at_height(cube_position(ctx, cube), HALF_EDGE)
                memory.order = moved_forward(memory.order, ctx.task.size, cube, 0)
                break
        build_on_tallest_stack(ctx, memory)


@wp.func
def choose_subtask(ctx: wp.ref[DemonstratorContext], memory: wp.ref[CubeMemory]) -> Subtask:
    """Return a mistake, or else the next subtask of either sequence, preferring that of whatever is in the gripper."""
    prefers_window = bernoulli(ctx.rng, 0.5)
    if makes_mistake(ctx):
        return as_mistake(choose_mistake(ctx))
    window = next_slider_move(ctx, WINDOW)
    drawer = next_drawer_move(ctx, memory)
    if held_cube(ctx) >= 0 or is_holding_slider(ctx, DRAWER) or is_holding_slider(ctx, WINDOW):
        prefers_window = is_holding_slider(ctx, WINDOW)
    if drawer.kind == NO_SUBTASK or (prefers_window and window.kind != NO_SUBTASK):
        return window
    return drawer


@wp.func
def is_achieved(ctx: wp.ref[DemonstratorContext]) -> bool:
    subtask = ctx.subtask
    if subtask.kind == CUBE:
        return is_cube_at(ctx, subtask.item, subtask.position)
    if subtask.kind == DROP_IN:
        return contains(stowed_cubes(ctx), subtask.item)
    if subtask.kind == BUTTON:
        return is_press_achieved(ctx)
    return wp.abs(slide_of(ctx, subtask.item) - subtask.details[GOAL_SLIDE]) <= TOLERANCE


@wp.func
def handle_ranges(slider: int) -> HandleRanges:
    return HandleRanges(
        HOVER_HEIGHTS[slider], HOVERS_SIDEWAYS[slider], HOVERS_ALONG[slider], PULL_HEIGHTS[slider], OVERSHOOTS[slider]
    )


@wp.func
def subtask_slide(ctx: wp.ref[DemonstratorContext]) -> Slide:
    """Return the line along which a slide subtask moves its handle."""
    slider = ctx.subtask.item
    start = grasp_point(ctx, slider, slide_of(ctx, slider))
    goal = grasp_point(ctx, slider, ctx.subtask.details[GOAL_SLIDE])
    return Slide(start, goal, scene.slide_axis(ctx.state, ctx.w, slider))


@wp.func
def plan(ctx: wp.ref[DemonstratorContext]) -> None:
    kind = ctx.subtask.kind
    if kind == BUTTON:
        plan_press(ctx, OPEN)
    elif kind >= SLIDE:
        plan_slide(ctx, handle_ranges(ctx.subtask.item), subtask_slide(ctx), may_half_turn=True)
    else:
        plan_pick_and_place(ctx, wp.where(kind == DROP_IN, DROP_HEIGHT, 0.0))
        ctx.plan.settle_time = wp.where(kind == DROP_IN, DROP_SETTLE_TIME, 0.0)


@wp.func
def resume(ctx: wp.ref[DemonstratorContext]) -> None:
    kind = ctx.subtask.kind
    if kind == BUTTON:
        resume_press(ctx, OPEN)
    elif kind >= SLIDE:
        resume_slide(ctx, handle_ranges(ctx.subtask.item), subtask_slide(ctx))
    else:
        # In the drawer, jaws that open along its direction of travel land on the cabinet. A controller that cannot
        # remember having failed must avoid that, so it turns them across that direction.
        turn = float(0.0)
        if contains(stowed_cubes(ctx), ctx.subtask.item):
            turn = wrap_angle(wp.half_pi - yaw_of(ctx.gripper.q), wp.pi)
        resume_pick_and_place(ctx, wp.where(kind == DROP_IN, DROP_HEIGHT, 0.0), turn)


@wp.func
def needs_finishing(ctx: wp.ref[DemonstratorContext]) -> bool:
    """Return whether a block is still in the gripper, or a held slider can be taken nearer to its goal."""
    subtask = ctx.subtask
    is_sliding = subtask.kind >= SLIDE and not is_slider_at(ctx, subtask.item, subtask.details[GOAL_SLIDE])
    return is_sliding or held_cube(ctx) >= 0


DEMONSTRATOR = DemonstratorSpec(
    subtasks=(
        CUBE_KIND,
        CUBE_KIND,  # `DROP_IN` is stored as a move of a block too
        BUTTON_KIND,
        _slide_kind("drawer"),
        _slide_kind("window"),
    ),
    memory=CubeMemory,
    begin_episode=begin_episode,
    choose_subtask=choose_subtask,
    is_achieved=is_achieved,
    motion=Planner(plan=plan, resume=resume, needs_finishing=needs_finishing, timeout=TIMEOUT),
    mistake_probability=0.2,
    has_slip=True,
)
