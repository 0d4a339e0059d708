"""The chamber demonstrator: two strands of work, the window's and the drawer's, interleaved at random."""

import numpy as np
import warp as wp

from ocbench_data.demos.actor import NOTHING, Actor, Subtask, errs, make_subtask, mistaken, no_subtask
from ocbench_data.demos.plan import OPEN
from ocbench_data.demos.skills.pick_and_place import pick_and_place
from ocbench_data.demos.skills.press import button_target, flip, is_flipped, press
from ocbench_data.demos.skills.slide import Handle, has_hold_of, slide
from ocbench_data.demos.strategies.towers import (
    CUBE,
    CUBE_KIND,
    adopt_tower,
    cube_at,
    held_cube,
    is_at,
    next_storey,
    promote,
)
from ocbench_data.demos.strategy import Strategy, SubtaskKind
from ocbench_data.sim.geometry import at_height, wrapped, yaw_of
from ocbench_data.sim.rng import chance, has, inside, one_of, shuffled, spread, uniform
from ocbench_data.sim.state import closure
from ocbench_data.tasks import chamber
from ocbench_data.tasks.buttons import AIM_HEIGHT
from ocbench_data.tasks.chamber import DRAWER, FLOOR_HIGH, FLOOR_LOW, FULLY_OPEN, LOCKED, STOW, UNPACK, WINDOW, errand
from ocbench_data.tasks.cubes import HALF_EDGE, TOLERANCE

DROP_IN, BUTTON, SLIDE = 1, 2, 3
"""Kinds of subtask after `CUBE`. A slider's kind is `SLIDE` plus its index."""


def _slide_kind(name: str) -> SubtaskKind:
    def target(subtask: np.void) -> dict[str, object]:
        return {f"{name}_pos": subtask["details"][0], f"{name}_handle_pos": subtask["position"]}

    return SubtaskKind(name, target)


@wp.func
def slide_of(me: wp.ref[Actor], slider: int) -> float:
    return chamber.slide_of(me.setup, me.state, me.w, slider)


@wp.func
def grasp_point(me: wp.ref[Actor], slider: int, slide: float) -> wp.vec3:
    """The drawer's is 0.02 off its bar. Fresh plans would chase that offset, so they move in as the jaws close."""
    inwards = 0.02 * wp.min(closure(me.state, me.w) / 0.5, 1.0) * float(me.manner.resuming and slider == DRAWER)
    return chamber.handle_at(me.state, me.w, slider, slide + inwards)


@wp.func
def has_handle(me: wp.ref[Actor], slider: int) -> bool:
    return has_hold_of(me, grasp_point(me, slider, slide_of(me, slider)))


@wp.func
def is_slid(me: wp.ref[Actor], slider: int, goal: float) -> bool:
    """Whether a slider is near enough to a goal. With the handle in hand, it is worth going all the way."""
    return wp.abs(slide_of(me, slider) - goal) <= wp.where(has_handle(me, slider), 0.025, TOLERANCE)


@wp.func
def is_locked(me: wp.ref[Actor], slider: int) -> bool:
    return me.state.button_states[me.w, slider] == LOCKED


@wp.func
def stowed(me: wp.ref[Actor]) -> int:
    return chamber.cubes_in_drawer(me.setup, me.state, me.w)


@wp.func
def floor_spot(me: wp.ref[Actor]) -> wp.vec3:
    return chamber.floor_corner(me.state, me.w, inside(me.rng, FLOOR_LOW, FLOOR_HIGH))


@wp.func
def toggle(me: wp.ref[Actor], slider: int) -> Subtask:
    top = at_height(chamber.origin_of(me.state, me.w, slider), wp.where(slider == DRAWER, AIM_HEIGHT, 0.1212))
    return flip(me, BUTTON, slider, top)


@wp.func
def slide_to(me: wp.ref[Actor], slider: int, goal: float) -> Subtask:
    """Move a slider, or first unlock it."""
    if is_locked(me, slider):
        return toggle(me, slider)
    subtask = make_subtask(SLIDE + slider, slider, chamber.handle_at(me.state, me.w, slider, goal), 0.0)
    subtask.details[0] = goal
    return subtask


@wp.func
def place_and_lock(me: wp.ref[Actor], slider: int) -> Subtask:
    goal = chamber.slide_goal(me.setup, slider)
    if not is_slid(me, slider, goal):
        return slide_to(me, slider, goal)
    if not is_locked(me, slider):
        return toggle(me, slider)
    return no_subtask()


@wp.func
def next_to_stow(me: wp.ref[Actor]) -> Subtask:
    cube = held_cube(me)
    for rank in range(me.setup.size):
        if cube < 0 and not has(stowed(me), me.mind.order[rank]):
            cube = me.mind.order[rank]
    if cube < 0:
        return no_subtask()
    across = (float(cube) - float(me.setup.size - 1) / 2.0) * wp.where(me.setup.size == 2, 0.12, 0.07)
    return make_subtask(DROP_IN, cube, chamber.drawer_spot(me.setup, me.state, me.w, across, 0.149), 0.0)


@wp.func
def drawer_strand(me: wp.ref[Actor]) -> Subtask:
    subtask = no_subtask()
    if errand(me.setup) == STOW:
        subtask = next_to_stow(me)
    elif errand(me.setup) == UNPACK:
        subtask = next_storey(me)
    if subtask.kind == NOTHING:
        return place_and_lock(me, DRAWER)
    if (subtask.kind == DROP_IN or has(stowed(me), subtask.item)) and not is_slid(me, DRAWER, FULLY_OPEN[DRAWER]):
        return slide_to(me, DRAWER, FULLY_OPEN[DRAWER])
    return subtask


@wp.func
def blunder(me: wp.ref[Actor]) -> Subtask:
    """Press either button, send an unlocked slider to its far end, or undo some work on the blocks."""
    cubes_are_done = chamber.cubes_are_done(me.setup, me.state, me.w)
    can_scatter = errand(me.setup) == STOW and not cubes_are_done
    can_put_back = errand(me.setup) == UNPACK and cubes_are_done and is_slid(me, DRAWER, FULLY_OPEN[DRAWER])
    options = 3 | int(not is_locked(me, DRAWER)) << 2 | int(not is_locked(me, WINDOW)) << 3
    option = one_of(me.rng, options | int(can_scatter or can_put_back) << 4)
    if option < 2:
        return toggle(me, option)
    if option < 4:
        slider = option - 2
        return slide_to(me, slider, wp.where(slide_of(me, slider) / FULLY_OPEN[slider] > 0.5, 0.0, FULLY_OPEN[slider]))
    if can_scatter:
        cubes = wp.where(stowed(me) != 0, stowed(me), (1 << me.setup.size) - 1)
        return make_subtask(CUBE, one_of(me.rng, cubes), floor_spot(me), 0.0)
    spot = chamber.drawer_spot(me.setup, me.state, me.w, spread(me.rng, 0.06), uniform(me.rng, 0.16, 0.18))
    return make_subtask(CUBE, 0, spot, 0.0)


@wp.func
def intend(me: wp.ref[Actor]) -> None:
    me.mind.order = shuffled(me.rng, me.setup.size)
    me.mind.site = floor_spot(me)
    if errand(me.setup) == UNPACK:
        for rank in range(me.setup.size):
            cube = me.mind.order[rank]
            if cube_at(me, cube)[2] < HALF_EDGE + 0.005 and cube != held_cube(me):
                me.mind.site = at_height(cube_at(me, cube), HALF_EDGE)
                promote(me, cube, 0)
                break
        adopt_tower(me)


@wp.func
def choose(me: wp.ref[Actor]) -> Subtask:
    prefers_window = chance(me.rng, 0.5)
    if errs(me):
        return mistaken(blunder(me))
    window = place_and_lock(me, WINDOW)
    drawer = drawer_strand(me)
    if held_cube(me) >= 0 or has_handle(me, DRAWER) or has_handle(me, WINDOW):  # finish what is in hand
        prefers_window = has_handle(me, WINDOW)
    if drawer.kind == NOTHING or (prefers_window and window.kind != NOTHING):
        return window
    return drawer


@wp.func
def plan(me: wp.ref[Actor]) -> None:
    kind = me.mind.subtask.kind
    slider = me.mind.subtask.item
    if kind == BUTTON:
        press(me, OPEN)
    elif kind < BUTTON:
        # Jaws that open along the slide land on the cabinet. Without a memory of having failed, avoid that.
        cramped = me.manner.resuming and has(stowed(me), me.mind.subtask.item)
        twist = wrapped(wp.half_pi - yaw_of(me.gripper.q), wp.pi) * float(cramped)
        pick_and_place(me, 0.09 * float(kind == DROP_IN), twist)
        me.mind.linger = 0.5 * float(kind == DROP_IN)
    else:
        handle = Handle(wp.vec2(0.09, 0.14), wp.vec2(0.015, 0.04), 0.015, wp.vec2(-0.003, 0.006), wp.vec2())
        if slider == WINDOW:
            handle = Handle(
                wp.vec2(0.05, 0.09), wp.vec2(0.012, 0.035), 0.012, wp.vec2(-0.005, 0.005), wp.vec2(0.04, 0.08)
            )
        start = grasp_point(me, slider, slide_of(me, slider))
        goal = grasp_point(me, slider, me.mind.subtask.details[0])
        slide(me, handle, start, goal, chamber.slide_axis(me.state, me.w, slider))


@wp.func
def achieved(me: wp.ref[Actor]) -> bool:
    subtask = me.mind.subtask
    if subtask.kind == CUBE:
        return is_at(me, subtask.item, subtask.position)
    if subtask.kind == DROP_IN:
        return has(stowed(me), subtask.item)
    if subtask.kind == BUTTON:
        return is_flipped(me)
    return wp.abs(slide_of(me, subtask.item) - subtask.details[0]) <= TOLERANCE


@wp.func
def busy(me: wp.ref[Actor]) -> bool:
    subtask = me.mind.subtask
    return held_cube(me) >= 0 or (subtask.kind >= SLIDE and not is_slid(me, subtask.item, subtask.details[0]))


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
