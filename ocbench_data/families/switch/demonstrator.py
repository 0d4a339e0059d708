"""The switch family's demonstrator, which solves Lights Out with many wrong presses along the way.

It draws a goal colour, and finds a smallest set of presses that reaches it. The order of presses does not matter, so
it takes them at random. A mistake presses a button outside that set, which must later be pressed again to undo it.
A set of buttons is a bit mask.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext, Subtask, as_mistake, no_subtask
from ocbench_data.demos.controller import Planner
from ocbench_data.demos.plan import CLOSED
from ocbench_data.demos.sampling import makes_mistake
from ocbench_data.demos.skills.press import BUTTON_KIND, is_press_achieved, plan_press, press_subtask, resume_press
from ocbench_data.demos.spec import DemonstratorSpec
from ocbench_data.families.switch.scene import (
    DARK,
    MAX_SIDE,
    button_position,
    buttons_in,
    flipped_by,
    present_buttons,
)
from ocbench_data.sim.bitsets import contains
from ocbench_data.sim.geometry import horizontal_distance
from ocbench_data.sim.rng import randint, random_member
from ocbench_data.tasks.buttons import AIM_HEIGHT

PRESS = 0
"""The only kind of subtask."""
ButtonSets = wp.types.vector(MAX_SIDE**2, wp.int32)


@wp.struct
class SwitchMemory:
    """What the demonstrator remembers between presses."""

    goal_colour: int  # `BLUE` or `DARK`
    to_press: int  # the set of buttons that are still to be pressed
    dark_buttons: int  # the set of dark buttons when `to_press` was last brought up to date


@wp.func
def fewest_presses(side: int, present: int, flips: int) -> int:
    """Return a smallest set of presses that flips exactly the set `flips`, on a board with the buttons `present`.

    Presses add by exclusive or, so this is a linear system over GF(2). Gaussian elimination gives one solution and a
    basis of the null space. Every combination of that basis, of which there are few, is then tried.
    """
    effects = ButtonSets()  # entry i is a set of flips whose lowest button is i, or empty
    causes = ButtonSets()  # entry i is a set of presses that has `effects[i]`
    null_basis = ButtonSets()  # independent sets of presses that change nothing
    nullity = int(0)
    presses = int(0)
    for row in range(side * side + 1):  # reduce the effect of each button, and last of all `flips`
        is_button = row < side * side
        if is_button and not contains(present, row):
            continue
        effect = wp.where(is_button, flipped_by(side, row) & present, flips)
        presses = wp.where(is_button, 1 << row, 0)
        for lowest in range(side * side):
            if contains(effect, lowest):
                if effects[lowest] == 0:
                    effects[lowest] = effect
                    causes[lowest] = presses
                    break
                effect = effect ^ effects[lowest]
                presses = presses ^ causes[lowest]
        if is_button and effect == 0:
            null_basis[nullity] = presses
            nullity += 1
    best = presses
    for subset in range(1 << nullity):
        candidate = presses
        for i in range(nullity):
            if contains(subset, i):
                candidate = candidate ^ null_basis[i]
        if wp.bit_count(candidate) < wp.bit_count(best):
            best = candidate
    return best


@wp.func
def solve(ctx: wp.ref[DemonstratorContext], colour: int) -> int:
    """Return a smallest set of presses that gives the whole board one colour."""
    return fewest_presses(ctx.task.size, present_buttons(ctx.state, ctx.w), buttons_in(ctx.state, ctx.w, 1 - colour))


@wp.func
def begin_episode(ctx: wp.ref[DemonstratorContext], memory: wp.ref[SwitchMemory]) -> None:
    """Choose the goal colour by a coin toss, as the benchmark does, and solve for it."""
    memory.goal_colour = randint(ctx.rng, 2)
    memory.to_press = solve(ctx, memory.goal_colour)
    memory.dark_buttons = buttons_in(ctx.state, ctx.w, DARK)


@wp.func
def update_memory(ctx: wp.ref[DemonstratorContext], memory: wp.ref[SwitchMemory]) -> None:
    """Account for what has happened on the board, whatever was intended.

    If one press explains the change, that button leaves `to_press`, or joins it to be undone. Otherwise the board is
    solved afresh.
    """
    present = present_buttons(ctx.state, ctx.w)
    dark = buttons_in(ctx.state, ctx.w, DARK)
    change = dark ^ memory.dark_buttons
    memory.dark_buttons = dark
    if change == 0:
        return
    for button in range(ctx.task.size * ctx.task.size):
        if contains(present, button) and (flipped_by(ctx.task.size, button) & present) == change:
            memory.to_press = memory.to_press ^ (1 << button)
            return
    memory.to_press = solve(ctx, memory.goal_colour)


@wp.func
def button_top(ctx: wp.ref[DemonstratorContext], button: int) -> wp.vec3:
    return button_position(ctx.task.size, button, AIM_HEIGHT)


@wp.func
def nearest_button(ctx: wp.ref[DemonstratorContext], buttons: int) -> int:
    """Return the member of a set of buttons that is nearest to the gripper."""
    nearest = int(-1)
    least = float(wp.inf)
    for button in range(ctx.task.size * ctx.task.size):
        distance = horizontal_distance(button_top(ctx, button), ctx.gripper.p)
        if contains(buttons, button) and distance < least:
            nearest = button
            least = distance
    return nearest


@wp.func
def choose_subtask(ctx: wp.ref[DemonstratorContext], memory: wp.ref[SwitchMemory]) -> Subtask:
    update_memory(ctx, memory)
    button = random_member(ctx.rng, memory.to_press)
    if button < 0:
        return no_subtask()
    if ctx.params.memoryless:  # the oracle chooses at every step, so only a choice that follows from the state lasts
        button = nearest_button(ctx, memory.to_press)
    if makes_mistake(ctx):
        present = present_buttons(ctx.state, ctx.w)
        wrong = present & ~memory.to_press
        if present == memory.to_press:  # every button is right, so take any but the chosen one
            wrong = present & ~(1 << button)
        button = random_member(ctx.rng, wrong)
        return as_mistake(press_subtask(ctx, PRESS, button, button_top(ctx, button)))
    return press_subtask(ctx, PRESS, button, button_top(ctx, button))


@wp.func
def plan(ctx: wp.ref[DemonstratorContext]) -> None:
    plan_press(ctx, resting_closure=CLOSED)


@wp.func
def resume(ctx: wp.ref[DemonstratorContext]) -> None:
    resume_press(ctx, resting_closure=CLOSED)


TIMEOUT = 8.2  # for a subtask, in units of the episode's pace; at the mean pace it is the benchmark's 9 s

DEMONSTRATOR = DemonstratorSpec(
    subtasks=(BUTTON_KIND,),
    memory=SwitchMemory,
    begin_episode=begin_episode,
    choose_subtask=choose_subtask,
    is_achieved=is_press_achieved,
    motion=Planner(plan=plan, resume=resume, timeout=TIMEOUT),
    mistake_probability=(0.2, 1.0),
)
