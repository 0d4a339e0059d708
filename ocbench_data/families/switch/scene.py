"""The scene and rules of the switch family: the Lights Out puzzle, on a square board of push buttons.

Pressing a button flips its colour and that of its edge neighbours. The goal is a board of one colour, either one.
The board has `side = task.size` buttons along each side. Button `side * row + column` has its row along +x and its
column along +y. A set of buttons is a bit mask, and `w` is the index of a world.
"""

import mujoco
import warp as wp

from ocbench_data.arm import ROBOT_DOFS
from ocbench_data.families.switch.labels import PITCH
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.rng import Rng, bernoulli, randint, random_member
from ocbench_data.sim.state import State, place_mocap
from ocbench_data.tasks.buttons import ORIGIN_HEIGHT, PLUNGER, add_button, take_new_presses, write_plunger
from ocbench_data.tasks.family import Columns, Family, StepResult, TaskParams
from ocbench_data.tasks.observation import numbered
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.rules import sparse_reward
from ocbench_data.tasks.starts import MAX_DRAWS

BLUE, DARK, ABSENT = 0, 1, 2
"""The values of `button_states`."""
WITH_GAPS = 2
"""The number of the task in which buttons may be absent."""
MAX_SIDE = 5
BOARD_X = 0.425
"""The x of the board's centre [m]."""
HIDDEN_HEIGHT = -1.0
"""Absent buttons are moved to this height, under the table [m]."""

STATE_NAMES = ["blue", "dark", "absent"]
STATE_COUNT, BUTTON_ENTRIES = len(STATE_NAMES), len(STATE_NAMES + PLUNGER)


@wp.func
def button_position(side: int, button: int, height: float) -> wp.vec3:
    """Return the point at a given height on a button's axis, world frame [m]."""
    middle = float(side - 1) / 2.0
    return wp.vec3(BOARD_X + PITCH * (float(button // side) - middle), PITCH * (float(button % side) - middle), height)


def build(spec: mujoco.MjSpec, task: Task) -> None:
    """Add the buttons. Where some may be absent, they are mocap bodies, which `derive_state` can hide."""
    for button in range(task.size**2):
        x, y, _ = button_position(task.size, button, 0.0)
        add_button(spec, button, x, y, movable=task.number == WITH_GAPS)


@wp.func
def buttons_in(state: State, w: int, value: int) -> int:
    """Return the set of buttons whose state is `value`: `BLUE`, `DARK` or `ABSENT`."""
    members = int(0)
    for button in range(state.button_states.shape[1]):
        if state.button_states[w, button] == value:
            members = members | (1 << button)
    return members


@wp.func
def present_buttons(state: State, w: int) -> int:
    """Return the set of buttons that are not absent."""
    return buttons_in(state, w, BLUE) | buttons_in(state, w, DARK)


@wp.func
def flipped_by(side: int, button: int) -> int:
    """Return the set of a button and its edge neighbours, whether or not they are present."""
    own = 1 << button
    own_row = ((1 << side) - 1) << (button // side * side)
    board = (1 << side * side) - 1
    return ((own | own << 1 | own >> 1) & own_row) | ((own << side | own >> side) & board)


@wp.func
def apply_presses(task: TaskParams, state: State, w: int, presses: int) -> None:
    """Flip the colours that pressing a set of buttons flips. Absent buttons neither act nor change."""
    flips = int(0)
    for button in range(task.size * task.size):
        if contains(presses, button) and state.button_states[w, button] != ABSENT:
            flips = flips ^ flipped_by(task.size, button)
    for button in range(task.size * task.size):
        if contains(flips, button) and state.button_states[w, button] != ABSENT:
            state.button_states[w, button] = 1 - state.button_states[w, button]


@wp.func
def is_solved(state: State, w: int) -> bool:
    """Return whether all the present buttons have the same colour."""
    return buttons_in(state, w, BLUE) == 0 or buttons_in(state, w, DARK) == 0


@wp.func
def sample_gaps(side: int, rng: Rng) -> int:
    """Return a set of absent buttons, uniform over all sets of at most two, or of at most one on a 3x3 board."""
    singles = side * side
    pairs = wp.where(side > 3, singles * (singles - 1) // 2, 0)
    draw = randint(rng, 1 + singles + pairs)
    gap_count = wp.where(draw > singles, 2, wp.min(draw, 1))
    gaps = int(0)
    for _ in range(gap_count):
        gaps = gaps | (1 << random_member(rng, ((1 << singles) - 1) & ~gaps))
    return gaps


@wp.func
def reset(task: TaskParams, state: State, w: int, rng: Rng) -> None:
    """Scramble a board of one colour by random presses, so that it can be solved, until it is not solved already."""
    gaps = int(0)
    if task.number == WITH_GAPS:
        gaps = sample_gaps(task.size, rng)
    for _ in range(MAX_DRAWS):
        colour = randint(rng, 2)
        presses = int(0)
        for button in range(task.size * task.size):
            state.button_states[w, button] = wp.where(contains(gaps, button), ABSENT, colour)
            if bernoulli(rng, 0.5):
                presses = presses | (1 << button)
        apply_presses(task, state, w, presses)
        if not is_solved(state, w):
            return


@wp.func
def derive_state(task: TaskParams, state: State, w: int) -> None:
    """Hide the absent buttons, and put the others on the board."""
    take_new_presses(state, w, ROBOT_DOFS)  # so that a plunger which starts down is not a press
    for button in range(state.mocap_pos.shape[1]):
        height = wp.where(state.button_states[w, button] == ABSENT, HIDDEN_HEIGHT, ORIGIN_HEIGHT)
        place_mocap(state, w, button, button_position(task.size, button, height), 0.0)


@wp.func
def apply_rules(task: TaskParams, state: State, w: int) -> StepResult:
    """Flip colours for this step's presses, and pay 1 for a board of one colour."""
    apply_presses(task, state, w, take_new_presses(state, w, ROBOT_DOFS))
    return sparse_reward(healthy=True, failed=False, solved=is_solved(state, w))


@wp.func
def observe(task: TaskParams, state: State, w: int, row: wp.array[float]) -> None:
    """Write each button's state, one-hot, then its plunger's position and velocity, which are 0 if it is absent."""
    for button in range(task.size * task.size):
        first = BUTTON_ENTRIES * button
        for value in range(STATE_COUNT):
            row[first + value] = float(state.button_states[w, button] == value)
        scale = wp.where(state.button_states[w, button] == ABSENT, 0.0, 1.0)
        joint = ROBOT_DOFS + button
        write_plunger(row, first + STATE_COUNT, scale * state.qpos[w, joint], scale * state.qvel[w, joint])


FAMILY = Family(
    build=build,
    columns=lambda task: Columns(
        observation=numbered("button", task.size**2, STATE_NAMES + PLUNGER),
        button_states=numbered("button", task.size**2, ["state"]),
        dynamics_info=[],
    ),
    reset=reset,
    apply_rules=apply_rules,
    observe=observe,
    derive_state=derive_state,
    start_box=((0.25, 0.60), (-0.35, 0.35)),
    max_contacts=lambda task: 48,
    sizes=range(3, MAX_SIDE + 1),
)
