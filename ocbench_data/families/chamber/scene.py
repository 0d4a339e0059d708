"""The chamber family: blocks, a drawer and a window, each of the two locked by a button.

A *slider* is the drawer (0) or the window (1), and shares its index with its button.
"""

import mujoco
import warp as wp

from ocbench_data.families.chamber import furniture
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, yaw_rotation
from ocbench_data.sim.rng import Rng, bernoulli, randint, random_permutation, random_sign, uniform, uniform_symmetric
from ocbench_data.sim.robot import ROBOT_DOFS
from ocbench_data.sim.state import State, body_address, body_position, place_body, place_mocap, read3, write3
from ocbench_data.tasks.buttons import ORIGIN_HEIGHT, PLUNGER, add_button, new_presses, show_plunger
from ocbench_data.tasks.cubes import (
    CUBE_ENTRIES,
    HALF_EDGE,
    TOLERANCE,
    add_cubes,
    cube_names,
    is_tower,
    scatter_cube,
    show_cubes,
)
from ocbench_data.tasks.family import Columns, Family, Setup, Verdict, bodies_are_healthy, covering, sparse_verdict
from ocbench_data.tasks.observation import POSITION, named, numbered, show_position
from ocbench_data.tasks.registry import Task

DRAWER, WINDOW = 0, 1
LOCKED, UNLOCKED = 0, 1
OPEN_ALL, STOW, UNPACK = 0, 1, 2
"""What a task wants of the blocks: nothing, all in the drawer, or a tower on the table."""
MIRRORED, ORIGINS = 2, 3
"""Places in `dynamics_info`. The origins are those of the two buttons, the cabinet and the window."""

FLOOR_LOW = wp.constant(wp.vec3(0.30, -0.07, HALF_EDGE))
FLOOR_HIGH = wp.constant(wp.vec3(0.45, 0.18, HALF_EDGE))
FULLY_OPEN = wp.constant(wp.vec2(furniture.CABINET.range[0], furniture.WINDOW.range[1]))
SLIDE_AXES = wp.constant(wp.matrix_from_rows(wp.vec3(*furniture.CABINET.axis), wp.vec3(*furniture.WINDOW.axis)))
GRASP_POINTS = wp.constant(wp.matrix_from_rows(wp.vec3(0.0, -0.213, -0.004), wp.vec3(-0.014, -0.075, 0.035)))


def build(spec: mujoco.MjSpec, task: Task) -> None:
    add_cubes(spec, task.size)
    for button, y in enumerate((-0.05, 0.05)):
        add_button(spec, button, 0.58, y, movable=True)
    furniture.add_sliding(spec, furniture.CABINET, (0.33, -0.5, 0.084))
    furniture.add_sliding(spec, furniture.WINDOW, (0.33, 0.4, 0.202))


@wp.func
def goal_kind(setup: Setup) -> int:
    """Easy has all three as tasks 1 to 3. Medium and hard have the last two."""
    return setup.number - int(setup.size == 1)


@wp.func
def slide_goal(setup: Setup, slider: int) -> float:
    opened = goal_kind(setup) == OPEN_ALL or (goal_kind(setup) == STOW and slider == WINDOW)
    return wp.where(opened, FULLY_OPEN[slider], 0.0)


@wp.func
def slide_of(setup: Setup, state: State, w: int, slider: int) -> float:
    return state.qpos[w, body_address(setup.size) + 2 + slider]


@wp.func
def side(state: State, w: int) -> float:
    """-1 in a mirrored world, else 1."""
    return 1.0 - 2.0 * state.dynamics_info[w, MIRRORED]


@wp.func
def floor_corner(state: State, w: int, corner: wp.vec3) -> wp.vec3:
    return wp.vec3(corner[0], corner[1] * side(state, w), corner[2])


@wp.func
def origin_of(state: State, w: int, piece: int) -> wp.vec3:
    return read3(state.dynamics_info[w], ORIGINS + 3 * piece)


@wp.func
def frame_yaw(state: State, w: int, slider: int) -> float:
    if slider == DRAWER:
        return wp.where(side(state, w) > 0.0, 3.14, 0.0)
    return wp.where(side(state, w) > 0.0, 0.0, wp.pi)


@wp.func
def slide_axis(state: State, w: int, slider: int) -> wp.vec3:
    return wp.quat_rotate(yaw_rotation(frame_yaw(state, w, slider)), SLIDE_AXES[slider])


@wp.func
def handle_at(state: State, w: int, slider: int, slide: float) -> wp.vec3:
    """The grasp point when the slider stands at `slide`."""
    local = GRASP_POINTS[slider] + SLIDE_AXES[slider] * slide
    return origin_of(state, w, 2 + slider) + wp.quat_rotate(yaw_rotation(frame_yaw(state, w, slider)), local)


@wp.func
def drawer_spot(setup: Setup, state: State, w: int, across: float, depth: float) -> wp.vec3:
    """A place for a block in the drawer, `depth` behind the grasp point."""
    handle = handle_at(state, w, DRAWER, slide_of(setup, state, w, DRAWER))
    return wp.vec3(origin_of(state, w, 2)[0] + across, handle[1] - depth * side(state, w), 0.076)


@wp.func
def cubes_in_drawer(setup: Setup, state: State, w: int) -> int:
    middle = at_height(drawer_spot(setup, state, w, 0.0, 0.21), 0.085)
    members = int(0)
    for cube in range(setup.size):
        if wp.max(wp.abs(body_position(state, w, cube) - middle) - wp.vec3(0.15, 0.10, 0.045)) <= 0.0:
            members = members | (1 << cube)
    return members


@wp.func
def cubes_are_done(setup: Setup, state: State, w: int) -> bool:
    stowed = cubes_in_drawer(setup, state, w)
    if goal_kind(setup) == STOW:
        return stowed == (1 << setup.size) - 1
    return stowed == 0 and is_tower(setup, state, w)  # one block on the table is a tower


@wp.func
def slider_is_placed(setup: Setup, state: State, w: int, slider: int) -> bool:
    return wp.abs(slide_of(setup, state, w, slider) - slide_goal(setup, slider)) <= TOLERANCE


@wp.func
def draw_places(setup: Setup, rng: Rng) -> wp.vec2i:
    """How many blocks start inside the drawer, and how many on the roof."""
    if setup.size == 1:
        return wp.vec2i(int(goal_kind(setup) == UNPACK), 0)
    if goal_kind(setup) == STOW:
        return wp.vec2i(0, 1 + randint(rng, 2))
    if setup.size == 2:
        inside = 1 + randint(rng, 2)
        return wp.vec2i(inside, 2 - inside)
    draw = randint(rng, 5)
    return wp.vec2i(1 + draw // 3, draw % 3)


@wp.func
def start_cubes(setup: Setup, state: State, w: int, rng: Rng) -> None:
    places = draw_places(setup, rng)
    order = random_permutation(rng, setup.size)
    cabinet = origin_of(state, w, 2)
    on_floor = int(0)
    for rank in range(setup.size):
        cube = order[rank]
        if rank >= places[0] + places[1]:
            low = floor_corner(state, w, FLOOR_LOW)
            scatter_cube(setup.coverage, state, w, rng, cube, on_floor, low, floor_corner(state, w, FLOOR_HIGH))
            on_floor = on_floor | (1 << cube)
            continue
        inside = rank < places[0]
        across = covering(setup, rng, -0.06, 0.06)
        if places[int(not inside)] == 2:
            across = 0.1 * float(rank % 2) - 0.05 + uniform_symmetric(rng, 0.005)
        spot = drawer_spot(setup, state, w, across, uniform(rng, 0.16, 0.18))
        if not inside:
            spot = wp.vec3(spot[0], cabinet[1] + uniform(rng, 0.07, 0.10) * side(state, w), 0.192)
        place_body(state, w, cube, spot, uniform(rng, 0.0, wp.tau))


@wp.func
def start(setup: Setup, state: State, w: int, rng: Rng) -> None:
    layout = state.dynamics_info[w]
    y = random_sign(rng)
    layout[MIRRORED] = float(y < 0.0)
    write3(layout, ORIGINS, wp.vec3(0.58, -0.05 * y, ORIGIN_HEIGHT))
    write3(layout, ORIGINS + 3, wp.vec3(0.58, 0.05 * y, ORIGIN_HEIGHT))
    write3(
        layout, ORIGINS + 6, wp.vec3(covering(setup, rng, 0.28, 0.38), covering(setup, rng, -0.57, -0.42) * y, 0.084)
    )
    write3(layout, ORIGINS + 9, wp.vec3(covering(setup, rng, 0.30, 0.35), covering(setup, rng, 0.30, 0.45) * y, 0.202))
    state.qpos[w, body_address(setup.size) + 2 + DRAWER] = covering(setup, rng, -0.06, 0.0)
    state.qpos[w, body_address(setup.size) + 2 + WINDOW] = covering(setup, rng, 0.0, 0.2)
    state.button_states[w, DRAWER] = LOCKED
    state.button_states[w, WINDOW] = wp.where(bernoulli(rng, 0.5), LOCKED, UNLOCKED)
    start_cubes(setup, state, w, rng)


@wp.func
def set_lock(setup: Setup, state: State, w: int, slider: int) -> None:
    """Make a lock agree with its button. Locking holds the slider where it is now."""
    state.dynamics_info[w, slider] = float(state.button_states[w, slider])
    state.locked[w, slider] = state.button_states[w, slider] == LOCKED
    state.latch[w, slider] = slide_of(setup, state, w, slider)


@wp.func
def arrange(setup: Setup, state: State, w: int) -> None:
    new_presses(state, w, body_address(setup.size))  # a plunger that starts down has not been pressed
    for slider in range(2):
        place_mocap(state, w, slider, origin_of(state, w, slider), 0.0)
        place_mocap(state, w, 2 + slider, origin_of(state, w, 2 + slider), frame_yaw(state, w, slider))
        set_lock(setup, state, w, slider)


@wp.func
def judge(setup: Setup, state: State, w: int) -> Verdict:
    presses = new_presses(state, w, body_address(setup.size))
    solved = cubes_are_done(setup, state, w)
    for slider in range(2):
        if contains(presses, slider):
            state.button_states[w, slider] = 1 - state.button_states[w, slider]
            set_lock(setup, state, w, slider)
        solved = solved and slider_is_placed(setup, state, w, slider) and state.button_states[w, slider] == LOCKED
    return sparse_verdict(bodies_are_healthy(setup, state, w), False, solved)


@wp.func
def observe(setup: Setup, state: State, w: int, row: wp.array[float]) -> None:
    show_cubes(setup, state, w, row)
    first = CUBE_ENTRIES * setup.size
    position = body_address(setup.size)
    velocity = ROBOT_DOFS + 6 * setup.size
    row[first + 14] = state.dynamics_info[w, MIRRORED]
    for slider in range(2):
        at = first + 7 * slider
        row[at] = float(state.button_states[w, slider] == LOCKED)
        row[at + 1] = float(state.button_states[w, slider] == UNLOCKED)
        show_position(row, at + 2, origin_of(state, w, slider))
        show_plunger(row, at + 5, state.qpos[w, position + slider], state.qvel[w, velocity + slider])
        at = first + 15 + 5 * slider
        row[at] = wp.where(slider == DRAWER, 18.0, 15.0) * slide_of(setup, state, w, slider)
        row[at + 1] = state.qvel[w, velocity + 2 + slider]
        show_position(row, at + 2, origin_of(state, w, 2 + slider))


def columns(task: Task) -> Columns:
    states = numbered("button", 2, ["state"])
    slider = ["position", "velocity", *named("frame", POSITION)]
    return Columns(
        observation=[
            *cube_names(task.size),
            *numbered("button", 2, ["locked", "unlocked", *POSITION, *PLUNGER]),
            "mirrored",
            *named("drawer", slider),
            *named("window", slider),
        ],
        button_states=states,
        dynamics_info=[
            *states,
            "mirrored",
            *numbered("button", 2, POSITION),
            *named("drawer.frame", POSITION),
            *named("window.frame", POSITION),
        ],
    )


FAMILY = Family(
    build=build,
    columns=columns,
    start=start,
    judge=judge,
    observe=observe,
    arrange=arrange,
    start_box=((0.25, 0.60), (-0.20, 0.20)),
    contacts=lambda task: 48 + 8 * task.size,
    sizes=range(1, 4),
)
