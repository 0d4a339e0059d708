"""The switch demonstrator: work through a shortest solution, with many wrong presses that must be undone."""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, errs, mistaken, no_subtask
from ocbench_data.demos.plan import SHUT
from ocbench_data.demos.skills.press import button_target, flip, is_flipped, press
from ocbench_data.demos.strategy import Strategy, SubtaskKind
from ocbench_data.families.switch.scene import DARK, button_position, buttons_in, flipped_by, present_buttons
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import horizontal_distance
from ocbench_data.sim.rng import randint, random_member
from ocbench_data.tasks.buttons import AIM_HEIGHT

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
        if is_button and not contains(present, row):
            continue
        effect = wp.where(is_button, flipped_by(side, row) & present, flips)
        presses = int(is_button) << row
        for lowest in range(side * side):
            if contains(effect, lowest):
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
            candidate = candidate ^ (idle[i] * int(contains(subset, i)))
        if wp.bit_count(candidate) < wp.bit_count(best):
            best = candidate
    return best


@wp.func
def solution(ctx: wp.ref[DemonstratorContext], colour: int) -> int:
    return fewest_presses(ctx.setup.size, present_buttons(ctx.state, ctx.w), buttons_in(ctx.state, ctx.w, 1 - colour))


@wp.func
def intend(ctx: wp.ref[DemonstratorContext]) -> None:
    ctx.memory.goal = randint(ctx.rng, 2)
    ctx.memory.todo = solution(ctx, ctx.memory.goal)
    ctx.memory.board = buttons_in(ctx.state, ctx.w, DARK)


@wp.func
def update_todo(ctx: wp.ref[DemonstratorContext]) -> None:
    """Follow what happened on the board. A press that was not on the list will have to be undone."""
    present = present_buttons(ctx.state, ctx.w)
    change = buttons_in(ctx.state, ctx.w, DARK) ^ ctx.memory.board
    ctx.memory.board = ctx.memory.board ^ change
    if change == 0:
        return
    for button in range(ctx.setup.size * ctx.setup.size):
        if contains(present, button) and (flipped_by(ctx.setup.size, button) & present) == change:
            ctx.memory.todo = ctx.memory.todo ^ (1 << button)
            return
    ctx.memory.todo = solution(ctx, ctx.memory.goal)


@wp.func
def top_of(ctx: wp.ref[DemonstratorContext], button: int) -> wp.vec3:
    return button_position(ctx.setup.size, button, AIM_HEIGHT)


@wp.func
def nearest_of(ctx: wp.ref[DemonstratorContext], buttons: int) -> int:
    nearest = int(-1)
    least = float(wp.inf)
    for button in range(ctx.setup.size * ctx.setup.size):
        distance = horizontal_distance(top_of(ctx, button), ctx.gripper.p)
        if contains(buttons, button) and distance < least:
            nearest = button
            least = distance
    return nearest


@wp.func
def choose(ctx: wp.ref[DemonstratorContext]) -> Subtask:
    update_todo(ctx)
    button = random_member(ctx.rng, ctx.memory.todo)
    if button < 0:
        return no_subtask()
    if ctx.params.forgetful:  # without a memory, only a choice that follows from the state gets carried through
        button = nearest_of(ctx, ctx.memory.todo)
    if errs(ctx):
        present = present_buttons(ctx.state, ctx.w)
        button = random_member(
            ctx.rng, wp.where(present == ctx.memory.todo, present & ~(1 << button), present & ~ctx.memory.todo)
        )
        return mistaken(flip(ctx, 0, button, top_of(ctx, button)))
    return flip(ctx, 0, button, top_of(ctx, button))


@wp.func
def plan(ctx: wp.ref[DemonstratorContext]) -> None:
    press(ctx, SHUT)


STRATEGY = Strategy(
    (SubtaskKind("button", button_target),),
    choose,
    plan,
    is_flipped,
    intend,
    patience=8.2,
    mistake_probability=(0.2, 1.0),
)
