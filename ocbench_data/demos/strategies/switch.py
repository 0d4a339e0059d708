"""The switch demonstrator: work through a shortest solution, with many wrong presses that must be undone."""

import warp as wp

from ocbench_data.demos.actor import Actor, Subtask, errs, mistaken, no_subtask
from ocbench_data.demos.plan import SHUT
from ocbench_data.demos.skills.press import button_target, flip, is_flipped, press
from ocbench_data.demos.strategy import Strategy, SubtaskKind
from ocbench_data.sim.geometry import ground_distance
from ocbench_data.sim.rng import below, has, one_of, size_of
from ocbench_data.tasks.buttons import AIM_HEIGHT
from ocbench_data.tasks.switch import DARK, button_position, buttons_in, flipped_by, present_buttons

Sets = wp.types.vector(25, wp.int32)


@wp.func
def fewest_presses(side: int, present: int, flips: int) -> int:
    """A smallest set of presses that flips exactly the set `flips`: Gaussian elimination over GF(2)."""
    effects = Sets()  # by lowest button flipped
    causes = Sets()  # the presses that have that effect
    idle = Sets()  # independent sets of presses that change nothing
    idle_count = int(0)
    presses = int(0)
    for row in range(side * side + 1):  # reduce each button's effect, and last of all `flips`
        is_button = row < side * side
        if is_button and not has(present, row):
            continue
        effect = wp.where(is_button, flipped_by(side, row) & present, flips)
        presses = int(is_button) << row
        for lowest in range(side * side):
            if has(effect, lowest):
                if effects[lowest] == 0:
                    effects[lowest] = effect
                    causes[lowest] = presses
                    break
                effect = effect ^ effects[lowest]
                presses = presses ^ causes[lowest]
        if is_button and effect == 0:
            idle[idle_count] = presses
            idle_count += 1
    best = presses
    for subset in range(1 << idle_count):
        candidate = presses
        for i in range(idle_count):
            candidate = candidate ^ (idle[i] * int(has(subset, i)))
        if size_of(candidate) < size_of(best):
            best = candidate
    return best


@wp.func
def solution(me: wp.ref[Actor], colour: int) -> int:
    return fewest_presses(me.setup.size, present_buttons(me.state, me.w), buttons_in(me.state, me.w, 1 - colour))


@wp.func
def intend(me: wp.ref[Actor]) -> None:
    me.mind.goal = below(me.rng, 2)
    me.mind.todo = solution(me, me.mind.goal)
    me.mind.board = buttons_in(me.state, me.w, DARK)


@wp.func
def update_todo(me: wp.ref[Actor]) -> None:
    """Follow what happened on the board. A press that was not on the list will have to be undone."""
    present = present_buttons(me.state, me.w)
    change = buttons_in(me.state, me.w, DARK) ^ me.mind.board
    me.mind.board = me.mind.board ^ change
    if change == 0:
        return
    for button in range(me.setup.size * me.setup.size):
        if has(present, button) and (flipped_by(me.setup.size, button) & present) == change:
            me.mind.todo = me.mind.todo ^ (1 << button)
            return
    me.mind.todo = solution(me, me.mind.goal)


@wp.func
def top_of(me: wp.ref[Actor], button: int) -> wp.vec3:
    return button_position(me.setup.size, button, AIM_HEIGHT)


@wp.func
def nearest_of(me: wp.ref[Actor], buttons: int) -> int:
    nearest = int(-1)
    least = float(wp.inf)
    for button in range(me.setup.size * me.setup.size):
        distance = ground_distance(top_of(me, button), me.gripper.p)
        if has(buttons, button) and distance < least:
            nearest = button
            least = distance
    return nearest


@wp.func
def choose(me: wp.ref[Actor]) -> Subtask:
    update_todo(me)
    button = one_of(me.rng, me.mind.todo)
    if button < 0:
        return no_subtask()
    if me.manner.forgetful:  # without a memory, only a choice that follows from the state gets carried through
        button = nearest_of(me, me.mind.todo)
    if errs(me):
        present = present_buttons(me.state, me.w)
        button = one_of(me.rng, wp.where(present == me.mind.todo, present & ~(1 << button), present & ~me.mind.todo))
        return mistaken(flip(me, 0, button, top_of(me, button)))
    return flip(me, 0, button, top_of(me, button))


@wp.func
def plan(me: wp.ref[Actor]) -> None:
    press(me, SHUT)


STRATEGY = Strategy(
    (SubtaskKind("button", button_target),),
    choose,
    plan,
    is_flipped,
    intend,
    patience=8.2,
    mistake_probability=(0.2, 1.0),
)
