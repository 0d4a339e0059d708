"""The scene and rules of the chamber family: blocks, a drawer and a window, with a button that locks each of the two.

A *slider* is the drawer (0) or the window (1), and has the same index as its button. Its *slide* is its joint position,
which is 0 when it is shut. Half of the episodes are mirrored in y. `task.size` is the number of blocks, a set of blocks
is a bit mask, `w` is the index of a world, and positions are in the world frame unless it says otherwise.
"""

import mujoco
import warp as wp

from ocbench_data.arm import ROBOT_DOFS
from ocbench_data.families.chamber import furniture
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import at_height, yaw_rotation
from ocbench_data.sim.rng import Rng, bernoulli, randint, random_permutation, random_sign, uniform, uniform_symmetric
from ocbench_data.sim.state import State, body_address, body_position, place_body, place_mocap, read3, write3
from ocbench_data.tasks.buttons import ORIGIN_HEIGHT, PLUNGER, add_button, take_new_presses, write_plunger
from ocbench_data.tasks.cubes import (
    CUBE_ENTRIES,
    HALF_EDGE,
    TOLERANCE,
    add_cubes,
    cube_names,
    is_tower,
    observe_cubes,
    scatter_cube,
)
from ocbench_data.tasks.family import Columns, Family, StepResult, TaskParams
from ocbench_data.tasks.observation import POSITION, named, numbered, write_position
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.rules import bodies_are_healthy, sparse_reward
from ocbench_data.tasks.starts import sample_start

DRAWER, WINDOW = 0, 1
LOCKED, UNLOCKED = 0, 1
"""The states of a button."""
OPEN_ALL, STOW, UNPACK = 0, 1, 2
"""The kinds of goal: open both sliders; put the blocks in the drawer; or stack them on the table."""

MIRRORED, ORIGINS = 2, 3
"""Indices into `dynamics_info`, which holds the two buttons' states, the mirrored flag, then four (x, y, z) origins."""
FRAMES = 2
"""Origins, mocap bodies and joints each come in this order: the two buttons, then from this index the two sliders."""

# The layout of a world that is not mirrored [m]. A `wp.vec2` is a range from which each episode draws.
BUTTON_X, BUTTON_Y = 0.58, 0.05  # the drawer's button is at -y, and the window's at +y
CABINET_X, CABINET_Y, CABINET_Z = wp.vec2(0.28, 0.38), wp.vec2(-0.57, -0.42), 0.084
WINDOW_X, WINDOW_Y, WINDOW_Z = wp.vec2(0.30, 0.35), wp.vec2(0.30, 0.45), 0.202
DRAWER_START, WINDOW_START = wp.vec2(-0.06, 0.0), wp.vec2(0.0, 0.2)
FLOOR_LOW = wp.constant(wp.vec3(0.30, -0.07, HALF_EDGE))
FLOOR_HIGH = wp.constant(wp.vec3(0.45, 0.18, HALF_EDGE))
"""The corners of the free area of the table."""
CABINET_YAW = 3.14
"""The benchmark's value, which is not quite pi [rad]."""

# Where blocks lie in and on the cabinet [m]. A depth is the distance behind the drawer's grasp point.
IN_DRAWER_HEIGHT, IN_DRAWER_DEPTH = 0.076, wp.vec2(0.16, 0.18)
ON_ROOF_HEIGHT, ON_ROOF_FORWARD = 0.192, wp.vec2(0.07, 0.10)  # forward of the cabinet's origin
LONE_CUBE_X = wp.vec2(-0.06, 0.06)  # from the cabinet's origin
PAIR_SPACING, PAIR_JITTER = 0.1, 0.005
INSIDE_DEPTH, INSIDE_HEIGHT, INSIDE_HALF_SIZE = 0.21, 0.085, wp.vec3(0.15, 0.10, 0.045)
"""The centre and the half extents of the box in which a block counts as being in the drawer."""

# A row or an entry per slider.
FULLY_OPEN = wp.constant(wp.vec2(furniture.CABINET.range[0], furniture.WINDOW.range[1]))
SLIDE_AXES = wp.constant(wp.matrix_from_rows(wp.vec3(*furniture.CABINET.axis), wp.vec3(*furniture.WINDOW.axis)))
GRASP_POINTS = wp.constant(wp.matrix_from_rows(wp.vec3(0.0, -0.213, -0.004), wp.vec3(-0.014, -0.075, 0.035)))
"""Where to grasp each shut slider, in its own frame [m]."""
SLIDE_SCALES = wp.vec2(18.0, 15.0)
"""Observed units per metre of each slide."""

BUTTON_NAMES = ["locked", "unlocked", *POSITION, *PLUNGER]
SLIDER_NAMES = ["position", "velocity", *named("frame", POSITION)]
BUTTON_ENTRIES, SLIDER_ENTRIES = len(BUTTON_NAMES), len(SLIDER_NAMES)


def build(spec: mujoco.MjSpec, task: Task) -> None:
    """Add the blocks, the buttons and the furniture. `derive_state` later moves the last two to each world's layout."""
    add_cubes(spec, task.size)
    for button, y in enumerate((-BUTTON_Y, BUTTON_Y)):
        add_button(spec, button, BUTTON_X, y, movable=True)
    furniture.add_sliding(spec, furniture.CABINET, (0.33, -0.5, CABINET_Z))
    furniture.add_sliding(spec, furniture.WINDOW, (0.33, 0.4, WINDOW_Z))


@wp.func
def goal_kind(task: TaskParams) -> int:
    """Return the task's goal: `OPEN_ALL`, `STOW` or `UNPACK`.

    Only the variant with one block has `OPEN_ALL`, so its task numbers are one higher.
    """
    return wp.where(task.size == 1, task.number - 1, task.number)


@wp.func
def slide_goal(task: TaskParams, slider: int) -> float:
    """Return the slide at which a slider must end [m]."""
    opened = goal_kind(task) == OPEN_ALL or (goal_kind(task) == STOW and slider == WINDOW)
    return wp.where(opened, FULLY_OPEN[slider], 0.0)


@wp.func
def slide_of(task: TaskParams, state: State, w: int, slider: int) -> float:
    """Return a slider's present slide [m]."""
    return state.qpos[w, body_address(task.size) + FRAMES + slider]


@wp.func
def mirror_sign(state: State, w: int) -> float:
    """Return the factor on every y of the layout: -1 in a mirrored world, and otherwise 1."""
    return 1.0 - 2.0 * state.dynamics_info[w, MIRRORED]


@wp.func
def apply_mirror(state: State, w: int, point: wp.vec3) -> wp.vec3:
    """Return where a point of the unmirrored layout is in this world."""
    return wp.vec3(point[0], point[1] * mirror_sign(state, w), point[2])


@wp.func
def origin_of(state: State, w: int, piece: int) -> wp.vec3:
    """Return the origin of button `piece` or, for `FRAMES + slider`, of a slider's fixed frame [m]."""
    return read3(state.dynamics_info[w], ORIGINS + 3 * piece)


@wp.func
def frame_yaw(state: State, w: int, slider: int) -> float:
    """Return the yaw of a slider's frame, which turns its handle towards the middle of the table [rad]."""
    if slider == DRAWER:
        return wp.where(mirror_sign(state, w) > 0.0, CABINET_YAW, 0.0)
    return wp.where(mirror_sign(state, w) > 0.0, 0.0, wp.pi)


@wp.func
def slide_axis(state: State, w: int, slider: int) -> wp.vec3:
    """Return the unit vector along which a slider's slide grows."""
    return wp.quat_rotate(yaw_rotation(frame_yaw(state, w, slider)), SLIDE_AXES[slider])


@wp.func
def handle_at(state: State, w: int, slider: int, slide: float) -> wp.vec3:
    """Return where a slider's grasp point would be at the given slide [m]."""
    local = GRASP_POINTS[slider] + SLIDE_AXES[slider] * slide
    return origin_of(state, w, FRAMES + slider) + wp.quat_rotate(yaw_rotation(frame_yaw(state, w, slider)), local)


@wp.func
def drawer_spot(task: TaskParams, state: State, w: int, across: float, depth: float) -> wp.vec3:
    """Return a block's place in the drawer, `across` in x from its middle and `depth` behind its grasp point [m]."""
    handle = handle_at(state, w, DRAWER, slide_of(task, state, w, DRAWER))
    x = origin_of(state, w, FRAMES + DRAWER)[0] + across
    return wp.vec3(x, handle[1] - depth * mirror_sign(state, w), IN_DRAWER_HEIGHT)


@wp.func
def cubes_in_drawer(task: TaskParams, state: State, w: int) -> int:
    """Return the set of blocks that are in the drawer."""
    centre = at_height(drawer_spot(task, state, w, 0.0, INSIDE_DEPTH), INSIDE_HEIGHT)
    members = int(0)
    for cube in range(task.size):
        if wp.max(wp.abs(body_position(state, w, cube) - centre) - INSIDE_HALF_SIZE) <= 0.0:
            members = members | (1 << cube)
    return members


@wp.func
def cubes_are_done(task: TaskParams, state: State, w: int) -> bool:
    """Return whether the blocks are where the task wants them."""
    stowed = cubes_in_drawer(task, state, w)
    if goal_kind(task) == STOW:
        return stowed == (1 << task.size) - 1
    return stowed == 0 and is_tower(task, state, w)  # one block on the table is a tower


@wp.func
def slider_is_placed(task: TaskParams, state: State, w: int, slider: int) -> bool:
    """Return whether a slider is near enough to its goal."""
    return wp.abs(slide_of(task, state, w, slider) - slide_goal(task, slider)) <= TOLERANCE


@wp.func
def sample_cube_counts(task: TaskParams, rng: Rng) -> wp.vec2i:
    """Return how many blocks start inside the drawer, and how many on the cabinet's roof. The rest are on the table."""
    if task.size == 1:
        return wp.vec2i(wp.where(goal_kind(task) == UNPACK, 1, 0), 0)
    if goal_kind(task) == STOW:
        return wp.vec2i(0, 1 + randint(rng, 2))
    if task.size == 2:
        inside = 1 + randint(rng, 2)
        return wp.vec2i(inside, 2 - inside)
    draw = randint(rng, 5)  # one of (1, 0), (1, 1), (1, 2), (2, 0) and (2, 1)
    return wp.vec2i(1 + draw // 3, draw % 3)


@wp.func
def reset_cubes(task: TaskParams, state: State, w: int, rng: Rng) -> None:
    """Share the blocks out at random between the drawer, the cabinet's roof and the table."""
    counts = sample_cube_counts(task, rng)
    order = random_permutation(rng, task.size)
    on_table = int(0)
    for rank in range(task.size):
        cube = order[rank]
        if rank >= counts[0] + counts[1]:
            low = apply_mirror(state, w, FLOOR_LOW)
            scatter_cube(task.coverage, state, w, rng, cube, on_table, low, apply_mirror(state, w, FLOOR_HIGH))
            on_table = on_table | (1 << cube)
            continue
        inside = rank < counts[0]
        across = sample_start(task, rng, LONE_CUBE_X[0], LONE_CUBE_X[1])
        if wp.where(inside, counts[0], counts[1]) == 2:
            across = PAIR_SPACING * float(rank % 2) - PAIR_SPACING / 2.0 + uniform_symmetric(rng, PAIR_JITTER)
        spot = drawer_spot(task, state, w, across, uniform(rng, IN_DRAWER_DEPTH[0], IN_DRAWER_DEPTH[1]))
        if not inside:
            forward = uniform(rng, ON_ROOF_FORWARD[0], ON_ROOF_FORWARD[1]) * mirror_sign(state, w)
            spot = wp.vec3(spot[0], origin_of(state, w, FRAMES + DRAWER)[1] + forward, ON_ROOF_HEIGHT)
        place_body(state, w, cube, spot, uniform(rng, 0.0, wp.tau))


@wp.func
def set_origin(state: State, w: int, piece: int, x: float, y: float, z: float) -> None:
    """Store what `origin_of` returns, given a position in the unmirrored layout."""
    write3(state.dynamics_info[w], ORIGINS + 3 * piece, apply_mirror(state, w, wp.vec3(x, y, z)))


@wp.func
def reset(task: TaskParams, state: State, w: int, rng: Rng) -> None:
    """Draw the layout, the slides and the blocks. The drawer starts locked, and the window does half of the time."""
    state.dynamics_info[w, MIRRORED] = wp.where(random_sign(rng) < 0.0, 1.0, 0.0)
    set_origin(state, w, DRAWER, BUTTON_X, -BUTTON_Y, ORIGIN_HEIGHT)
    set_origin(state, w, WINDOW, BUTTON_X, BUTTON_Y, ORIGIN_HEIGHT)
    x = sample_start(task, rng, CABINET_X[0], CABINET_X[1])
    set_origin(state, w, FRAMES + DRAWER, x, sample_start(task, rng, CABINET_Y[0], CABINET_Y[1]), CABINET_Z)
    x = sample_start(task, rng, WINDOW_X[0], WINDOW_X[1])
    set_origin(state, w, FRAMES + WINDOW, x, sample_start(task, rng, WINDOW_Y[0], WINDOW_Y[1]), WINDOW_Z)
    slides = body_address(task.size) + FRAMES
    state.qpos[w, slides + DRAWER] = sample_start(task, rng, DRAWER_START[0], DRAWER_START[1])
    state.qpos[w, slides + WINDOW] = sample_start(task, rng, WINDOW_START[0], WINDOW_START[1])
    state.button_states[w, DRAWER] = LOCKED
    state.button_states[w, WINDOW] = wp.where(bernoulli(rng, 0.5), LOCKED, UNLOCKED)
    reset_cubes(task, state, w, rng)


@wp.func
def set_lock(task: TaskParams, state: State, w: int, slider: int) -> None:
    """Make a slider's lock agree with its button. Locking holds the slider where it is now."""
    state.dynamics_info[w, slider] = float(state.button_states[w, slider])
    state.locked[w, slider] = state.button_states[w, slider] == LOCKED
    state.latch[w, slider] = slide_of(task, state, w, slider)


@wp.func
def derive_state(task: TaskParams, state: State, w: int) -> None:
    """Move the buttons and the furniture to this world's layout, and set the locks."""
    take_new_presses(state, w, body_address(task.size))  # so that a plunger which starts down is not a press
    for slider in range(2):
        place_mocap(state, w, slider, origin_of(state, w, slider), 0.0)
        place_mocap(state, w, FRAMES + slider, origin_of(state, w, FRAMES + slider), frame_yaw(state, w, slider))
        set_lock(task, state, w, slider)


@wp.func
def apply_rules(task: TaskParams, state: State, w: int) -> StepResult:
    """Toggle the lock of each pressed button. Pay 1 once the blocks and both sliders are placed, and both locked."""
    presses = take_new_presses(state, w, body_address(task.size))
    solved = cubes_are_done(task, state, w)
    for slider in range(2):
        if contains(presses, slider):
            state.button_states[w, slider] = 1 - state.button_states[w, slider]
            set_lock(task, state, w, slider)
        solved = solved and slider_is_placed(task, state, w, slider) and state.button_states[w, slider] == LOCKED
    return sparse_reward(healthy=bodies_are_healthy(task, state, w), failed=False, solved=solved)


@wp.func
def observe(task: TaskParams, state: State, w: int, row: wp.array[float]) -> None:
    """Write the entries that `columns` names: the blocks, the two buttons, the mirrored flag and the two sliders."""
    observe_cubes(task, state, w, row)
    first_qpos = body_address(task.size)
    first_qvel = ROBOT_DOFS + 6 * task.size
    at = CUBE_ENTRIES * task.size
    for button in range(2):
        row[at] = float(state.button_states[w, button] == LOCKED)
        row[at + 1] = float(state.button_states[w, button] == UNLOCKED)
        write_position(row, at + 2, origin_of(state, w, button))
        write_plunger(row, at + 5, state.qpos[w, first_qpos + button], state.qvel[w, first_qvel + button])
        at += BUTTON_ENTRIES
    row[at] = state.dynamics_info[w, MIRRORED]
    at += 1
    for slider in range(2):
        row[at] = SLIDE_SCALES[slider] * slide_of(task, state, w, slider)
        row[at + 1] = state.qvel[w, first_qvel + FRAMES + slider]
        write_position(row, at + 2, origin_of(state, w, FRAMES + slider))
        at += SLIDER_ENTRIES


def columns(task: Task) -> Columns:
    states = numbered("button", 2, ["state"])
    return Columns(
        observation=[
            *cube_names(task.size),
            *numbered("button", 2, BUTTON_NAMES),
            "mirrored",
            *named("drawer", SLIDER_NAMES),
            *named("window", SLIDER_NAMES),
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
    reset=reset,
    apply_rules=apply_rules,
    observe=observe,
    derive_state=derive_state,
    start_box=((0.25, 0.60), (-0.20, 0.20)),
    max_contacts=lambda task: 48 + 8 * task.size,
    sizes=range(1, 4),
)
