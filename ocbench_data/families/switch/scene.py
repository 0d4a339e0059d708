"""The switch family: Lights Out on a board of buttons, some of them absent in task 2.

Sets of buttons are bit masks. Button `n * row + column` has its row along +x and its column along +y.
"""

import mujoco
import warp as wp

from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.rng import Rng, bernoulli, randint, random_member
from ocbench_data.sim.robot import ROBOT_DOFS
from ocbench_data.sim.state import State, place_mocap
from ocbench_data.tasks.buttons import ORIGIN_HEIGHT, PLUNGER, add_button, new_presses, show_plunger
from ocbench_data.tasks.family import MOST_DRAWS, Columns, Family, Setup, Verdict, sparse_verdict
from ocbench_data.tasks.observation import numbered
from ocbench_data.tasks.registry import Task

BLUE, DARK, ABSENT = 0, 1, 2
WITH_GAPS = 2
"""The number of the task in which buttons may be absent."""
PITCH = 0.1


@wp.func
def button_position(side: int, button: int, height: float) -> wp.vec3:
    middle = float(side - 1) / 2.0
    return wp.vec3(0.425 + PITCH * (float(button // side) - middle), PITCH * (float(button % side) - middle), height)


def build(spec: mujoco.MjSpec, task: Task) -> None:
    for button in range(task.size**2):
        x, y, _ = button_position(task.size, button, 0.0)
        add_button(spec, button, x, y, movable=task.number == WITH_GAPS)


@wp.func
def buttons_in(state: State, w: int, value: int) -> int:
    """The set of buttons that are blue, dark or absent."""
    members = int(0)
    for button in range(state.button_states.shape[1]):
        if state.button_states[w, button] == value:
            members = members | (1 << button)
    return members


@wp.func
def present_buttons(state: State, w: int) -> int:
    return buttons_in(state, w, BLUE) | buttons_in(state, w, DARK)


@wp.func
def flipped_by(side: int, button: int) -> int:
    """The set of a button and its edge neighbours, present or not."""
    row = ((1 << side) - 1) << (button // side * side)
    own = 1 << button
    return (own | own << 1 | own >> 1) & row | (own << side | own >> side) & ((1 << side * side) - 1)


@wp.func
def press(setup: Setup, state: State, w: int, presses: int) -> None:
    flips = int(0)
    for button in range(setup.size * setup.size):
        if contains(presses, button) and state.button_states[w, button] != ABSENT:
            flips = flips ^ flipped_by(setup.size, button)
    for button in range(setup.size * setup.size):
        if contains(flips, button) and state.button_states[w, button] != ABSENT:
            state.button_states[w, button] = 1 - state.button_states[w, button]


@wp.func
def is_solved(state: State, w: int) -> bool:
    return buttons_in(state, w, BLUE) == 0 or buttons_in(state, w, DARK) == 0


@wp.func
def draw_gaps(side: int, rng: Rng) -> int:
    """A set of absent buttons, uniform over all sets of at most one (3x3) or two."""
    count = side * side
    draw = randint(rng, 1 + count + wp.where(side > 3, count * (count - 1) // 2, 0))
    gaps = int(0)
    for _ in range(int(draw > 0) + int(draw > count)):
        gaps = gaps | (1 << random_member(rng, ((1 << count) - 1) & ~gaps))
    return gaps


@wp.func
def start(setup: Setup, state: State, w: int, rng: Rng) -> None:
    gaps = int(0)
    if setup.number == WITH_GAPS:
        gaps = draw_gaps(setup.size, rng)
    for _ in range(MOST_DRAWS):
        colour = randint(rng, 2)
        presses = int(0)
        for button in range(setup.size * setup.size):
            state.button_states[w, button] = wp.where(contains(gaps, button), ABSENT, colour)
            presses = presses | (int(bernoulli(rng, 0.5)) << button)
        press(setup, state, w, presses)
        if not is_solved(state, w):
            return


@wp.func
def arrange(setup: Setup, state: State, w: int) -> None:
    new_presses(state, w, ROBOT_DOFS)  # a plunger that starts down has not been pressed
    for button in range(state.mocap_pos.shape[1]):
        height = wp.where(state.button_states[w, button] == ABSENT, -1.0, ORIGIN_HEIGHT)  # under the table
        place_mocap(state, w, button, button_position(setup.size, button, height), 0.0)


@wp.func
def judge(setup: Setup, state: State, w: int) -> Verdict:
    press(setup, state, w, new_presses(state, w, ROBOT_DOFS))
    return sparse_verdict(True, False, is_solved(state, w))


@wp.func
def observe(setup: Setup, state: State, w: int, row: wp.array[float]) -> None:
    for button in range(setup.size * setup.size):
        for value in range(3):
            row[5 * button + value] = float(state.button_states[w, button] == value)
        shown = float(state.button_states[w, button] != ABSENT)
        joint = ROBOT_DOFS + button
        show_plunger(row, 5 * button + 3, shown * state.qpos[w, joint], shown * state.qvel[w, joint])


FAMILY = Family(
    build=build,
    columns=lambda task: Columns(
        numbered("button", task.size**2, ["blue", "dark", "absent", *PLUNGER]),
        numbered("button", task.size**2, ["state"]),
        [],
    ),
    start=start,
    judge=judge,
    observe=observe,
    arrange=arrange,
    start_box=((0.25, 0.60), (-0.35, 0.35)),
    contacts=lambda task: 48,
    sizes=range(3, 6),
)
