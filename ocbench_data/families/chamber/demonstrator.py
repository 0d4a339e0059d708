"""The chamber demonstrator: two strands of work, the window's and the drawer's, interleaved at random."""

import numpy as np
import warp as wp

from ocbench_data.demos.context import NOTHING, DemonstratorContext, Subtask, errs, make_subtask, mistaken, no_subtask
from ocbench_data.demos.plan import OPEN
from ocbench_data.demos.skills.pick_and_place import pick_and_place
from ocbench_data.demos.skills.press import button_target, flip, is_flipped, press
from ocbench_data.demos.skills.slide import Handle, has_hold_of, slide
from ocbench_data.demos.strategy import Strategy, SubtaskKind
from ocbench_data.demos.towers import (
    CUBE,
    CUBE_KIND,
    adopt_tower,
    cube_at,
    held_cube,
    is_at,
    next_storey,
    promote,
)
from ocbench_data.families.chamber import scene as chamber
from ocbench_data.families.chamber.scene import (
    DRAWER,
    FLOOR_HIGH,
    FLOOR_LOW,
    FULLY_OPEN,
    LOCKED,
    STOW,
    UNPACK,
    WINDOW,
    goal_kind,
)
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, wrap_angle, yaw_of
from ocbench_data.sim.rng import (
    bernoulli,
    random_member,
    random_permutation,
    uniform,
    uniform_in_box,
    uniform_symmetric,
)
from ocbench_data.sim.state import gripper_closure
from ocbench_data.tasks.buttons import AIM_HEIGHT
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE

DROP_IN, BUTTON, SLIDE = 1, 2, 3
"""Kinds of subtask after `CUBE`. A slider's kind is `SLIDE` plus its index."""


def _slide_kind(name: str) -> SubtaskKind:
    def target(subtask: np.void) -> dict[str, object]:
        return {f"{name}_pos": subtask["details"][0], f"{name}_handle_pos": subtask["position"]}

    return SubtaskKind(name, target)


@wp.func
def slide_of(ctx: wp.ref[DemonstratorContext], slider: int) -> float:
    return chamber.slide_of(ctx.setup, ctx.state, ctx.w, slider)


@wp.func
def grasp_point(ctx: wp.ref[DemonstratorContext], slider: int, slide: float) -> wp.vec3:
    """The drawer's is 0.02 off its bar. Fresh plans would chase that offset, so they move in as the jaws close."""
    inwards = (
        0.02 * wp.min(gripper_closure(ctx.state, ctx.w) / 0.5, 1.0) * float(ctx.params.resuming and slider == DRAWER)
    )
    return chamber.handle_at(ctx.state, ctx.w, slider, slide + inwards)


@wp.func
def has_handle(ctx: wp.ref[DemonstratorContext], slider: int) -> bool:
    return has_hold_of(ctx, grasp_point(ctx, slider, slide_of(ctx, slider)))


@wp.func
def is_slid(ctx: wp.ref[DemonstratorContext], slider: int, goal: float) -> bool:
    """Whether a slider is near enough to a goal. With the handle in hand, it is worth going all the way."""
    return wp.abs(slide_of(ctx, slider) - goal) <= wp.where(has_handle(ctx, slider), 0.025, TOLERANCE)


@wp.func
def is_locked(ctx: wp.ref[DemonstratorContext], slider: int) -> bool:
    return ctx.state.button_states[ctx.w, slider] == LOCKED


@wp.func
def stowed(ctx: wp.ref[DemonstratorContext]) -> int:
    return chamber.cubes_in_drawer(ctx.setup, ctx.state, ctx.w)


@wp.func
def floor_spot(ctx: wp.ref[DemonstratorContext]) -> wp.vec3:
    return chamber.floor_corner(ctx.state, ctx.w, uniform_in_box(ctx.rng, FLOOR_LOW, FLOOR_HIGH))


@wp.func
def toggle(ctx: wp.ref[DemonstratorContext], slider: int) -> Subtask:
    top = at_height(chamber.origin_of(ctx.state, ctx.w, slider), wp.where(slider == DRAWER, AIM_HEIGHT, 0.1212))
    return flip(ctx, BUTTON, slider, top)


@wp.func
def slide_to(ctx: wp.ref[DemonstratorContext], slider: int, goal: float) -> Subtask:
    """Move a slider, or first unlock it."""
    if is_locked(ctx, slider):
        return toggle(ctx, slider)
    subtask = make_subtask(SLIDE + slider, slider, chamber.handle_at(ctx.state, ctx.w, slider, goal), 0.0)
    subtask.details[0] = goal
    return subtask


@wp.func
def place_and_lock(ctx: wp.ref[DemonstratorContext], slider: int) -> Subtask:
    goal = chamber.slide_goal(ctx.setup, slider)
    if not is_slid(ctx, slider, goal):
        return slide_to(ctx, slider, goal)
    if not is_locked(ctx, slider):
        return toggle(ctx, slider)
    return no_subtask()


@wp.func
def next_to_stow(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    cube = held_cube(ctx)
    for rank in range(ctx.setup.size):
        if cube < 0 and not contains(stowed(ctx), ctx.memory.order[rank]):
            cube = ctx.memory.order[rank]
    if cube < 0:
        return no_subtask()
    across = (float(cube) - float(ctx.setup.size - 1) / 2.0) * wp.where(ctx.setup.size == 2, 0.12, 0.07)
    return make_subtask(DROP_IN, cube, chamber.drawer_spot(ctx.setup, ctx.state, ctx.w, across, 0.149), 0.0)


@wp.func
def drawer_strand(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    subtask = no_subtask()
    if goal_kind(ctx.setup) == STOW:
        subtask = next_to_stow(ctx)
    elif goal_kind(ctx.setup) == UNPACK:
        subtask = next_storey(ctx)
    if subtask.kind == NOTHING:
        return place_and_lock(ctx, DRAWER)
    if (subtask.kind == DROP_IN or contains(stowed(ctx), subtask.item)) and not is_slid(
        ctx, DRAWER, FULLY_OPEN[DRAWER]
    ):
        return slide_to(ctx, DRAWER, FULLY_OPEN[DRAWER])
    return subtask


@wp.func
def blunder(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    """Press either button, send an unlocked slider to its far end, or undo some work on the blocks."""
    cubes_are_done = chamber.cubes_are_done(ctx.setup, ctx.state, ctx.w)
    can_scatter = goal_kind(ctx.setup) == STOW and not cubes_are_done
    can_put_back = goal_kind(ctx.setup) == UNPACK and cubes_are_done and is_slid(ctx, DRAWER, FULLY_OPEN[DRAWER])
    options = 3 | int(not is_locked(ctx, DRAWER)) << 2 | int(not is_locked(ctx, WINDOW)) << 3
    option = random_member(ctx.rng, options | int(can_scatter or can_put_back) << 4)
    if option < 2:
        return toggle(ctx, option)
    if option < 4:
        slider = option - 2
        return slide_to(
            ctx, slider, wp.where(slide_of(ctx, slider) / FULLY_OPEN[slider] > 0.5, 0.0, FULLY_OPEN[slider])
        )
    if can_scatter:
        cubes = wp.where(stowed(ctx) != 0, stowed(ctx), (1 << ctx.setup.size) - 1)
        return make_subtask(CUBE, random_member(ctx.rng, cubes), floor_spot(ctx), 0.0)
    spot = chamber.drawer_spot(
        ctx.setup, ctx.state, ctx.w, uniform_symmetric(ctx.rng, 0.06), uniform(ctx.rng, 0.16, 0.18)
    )
    return make_subtask(CUBE, 0, spot, 0.0)


@wp.func
def intend(ctx: wp.ref[DemonstratorContext]) -> None:
    ctx.memory.order = random_permutation(ctx.rng, ctx.setup.size)
    ctx.memory.site = floor_spot(ctx)
    if goal_kind(ctx.setup) == UNPACK:
        for rank in range(ctx.setup.size):
            cube = ctx.memory.order[rank]
            if cube_at(ctx, cube)[2] < HALF_EDGE + 0.005 and cube != held_cube(ctx):
                ctx.memory.site = at_height(cube_at(ctx, cube), HALF_EDGE)
                promote(ctx, cube, 0)
                break
        adopt_tower(ctx)


@wp.func
def choose(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    prefers_window = bernoulli(ctx.rng, 0.5)
    if errs(ctx):
        return mistaken(blunder(ctx))
    window = place_and_lock(ctx, WINDOW)
    drawer = drawer_strand(ctx)
    if held_cube(ctx) >= 0 or has_handle(ctx, DRAWER) or has_handle(ctx, WINDOW):  # finish what is in hand
        prefers_window = has_handle(ctx, WINDOW)
    if drawer.kind == NOTHING or (prefers_window and window.kind != NOTHING):
        return window
    return drawer


@wp.func
def plan(ctx: wp.ref[DemonstratorContext]) -> None:
    kind = ctx.memory.subtask.kind
    slider = ctx.memory.subtask.item
    if kind == BUTTON:
        press(ctx, OPEN)
    elif kind < BUTTON:
        # Jaws that open along the slide land on the cabinet. Without a memory of having failed, avoid that.
        cramped = ctx.params.resuming and contains(stowed(ctx), ctx.memory.subtask.item)
        twist = wrap_angle(wp.half_pi - yaw_of(ctx.gripper.q), wp.pi) * float(cramped)
        pick_and_place(ctx, 0.09 * float(kind == DROP_IN), twist)
        ctx.memory.linger = 0.5 * float(kind == DROP_IN)
    else:
        handle = Handle(wp.vec2(0.09, 0.14), wp.vec2(0.015, 0.04), 0.015, wp.vec2(-0.003, 0.006), wp.vec2())
        if slider == WINDOW:
            handle = Handle(
                wp.vec2(0.05, 0.09), wp.vec2(0.012, 0.035), 0.012, wp.vec2(-0.005, 0.005), wp.vec2(0.04, 0.08)
            )
        start = grasp_point(ctx, slider, slide_of(ctx, slider))
        goal = grasp_point(ctx, slider, ctx.memory.subtask.details[0])
        slide(ctx, handle, start, goal, chamber.slide_axis(ctx.state, ctx.w, slider))


@wp.func
def achieved(ctx: wp.ref[DemonstratorContext]) -> bool:
    subtask = ctx.memory.subtask
    if subtask.kind == CUBE:
        return is_at(ctx, subtask.item, subtask.position)
    if subtask.kind == DROP_IN:
        return contains(stowed(ctx), subtask.item)
    if subtask.kind == BUTTON:
        return is_flipped(ctx)
    return wp.abs(slide_of(ctx, subtask.item) - subtask.details[0]) <= TOLERANCE


@wp.func
def busy(ctx: wp.ref[DemonstratorContext]) -> bool:
    subtask = ctx.memory.subtask
    return held_cube(ctx) >= 0 or (subtask.kind >= SLIDE and not is_slid(ctx, subtask.item, subtask.details[0]))


STRATEGY = Strategy(
    (CUBE_KIND, CUBE_KIND, SubtaskKind("button", button_target), _slide_kind("drawer"), _slide_kind("window")),
    choose,
    plan,
    achieved,
    intend,
    busy,
    patience=18.2,
    mistake_probability=0.2,
    slips=True,
)
