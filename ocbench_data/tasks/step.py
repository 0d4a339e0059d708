"""The kernels that run before and after the physics in each control step. Each thread handles one world, `w`.

`begin_step` turns actions into servo targets. After the physics, a family's `end_step` applies its rules, restarts the
worlds that were asked to restart, and writes the observations. `Simulation` launches them.
"""

import functools
from typing import NamedTuple

import warp as wp

from ocbench_data.outcome import Outcome
from ocbench_data.sim.control import set_servo_targets
from ocbench_data.sim.rng import NEXT_EPISODE_STREAM, START_STREAM, Rng, first_counter
from ocbench_data.sim.state import State
from ocbench_data.sim.touch import read_touch
from ocbench_data.tasks.family import Family, TaskParams
from ocbench_data.tasks.observation import OBJECTS, write_robot
from ocbench_data.tasks.starts import reset_arm

DIVERGED = 1e9
"""A row of the state whose magnitudes sum to this or more counts as diverged, as one with a NaN does."""


@wp.struct
class StepIO:
    """The inputs and outputs of a control step."""

    action: wp.array2d[float]  # (worlds, 7), input: joint and gripper offsets in [-1, 1]
    observation: wp.array2d[float]  # (worlds, entries), output
    reward: wp.array[float]  # (worlds,), output
    restart: wp.array[bool]  # (worlds,), input: at the end of this step, begin the episode of `state.seed`
    counters: wp.array[wp.uint64]  # (worlds,): the state of the random stream that draws starts
    max_steps: wp.array[int]  # (worlds,), input: truncate after so many steps; by default the task's step limit
    last_qpos: wp.array2d[float]  # (worlds, nq): `qpos` before this step, restored if the physics breaks
    last_qvel: wp.array2d[float]  # (worlds, nv): likewise


@wp.func
def is_finite(row: wp.array[float]) -> bool:
    """Return whether a row has no NaN, and nothing absurdly large."""
    total = float(0.0)
    for i in range(row.shape[0]):
        total += wp.abs(row[i])
    return total < DIVERGED


@wp.func
def copy_row(destination: wp.array[float], source: wp.array[float]) -> None:
    for i in range(source.shape[0]):
        destination[i] = source[i]


@wp.func
def zero_row(row: wp.array[float]) -> None:
    for i in range(row.shape[0]):
        row[i] = 0.0


@wp.func
def end_broken_episode(state: State, io: StepIO, w: int) -> None:
    """End an episode whose physics has broken, in the state before this step, so that nothing read from it is NaN."""
    copy_row(state.qpos[w], io.last_qpos[w])
    copy_row(state.qvel[w], io.last_qvel[w])
    zero_row(state.sensordata[w])
    state.placed[w] = True
    state.status[w] = Outcome.BROKEN


@wp.kernel(enable_backward=False)
def begin_step(task: TaskParams, state: State, io: StepIO, autoreset: bool) -> None:
    """Apply the action of each running world. With `autoreset`, ask the others to restart, each with its next seed."""
    w = wp.tid()
    state.moving[w] = state.status[w] == Outcome.RUNNING
    io.reward[w] = 0.0
    if state.moving[w]:
        copy_row(io.last_qpos[w], state.qpos[w])
        copy_row(io.last_qvel[w], state.qvel[w])
        set_servo_targets(state, w, io.action[w], task.period)
    elif autoreset:
        io.restart[w] = True
        state.seed[w] = first_counter(state.seed[w], NEXT_EPISODE_STREAM)


class FamilyKernels(NamedTuple):
    """The kernels that call one family's functions. Both take `(task, state, io)`."""

    end_step: wp.Kernel
    """Applies the rules to the worlds that moved, restarts those with `io.restart` set, and observes both."""
    start_from_stored: wp.Kernel
    """Begins an episode in every world, from the `qpos`, `qvel`, `button_states` and `dynamics_info` that it has."""


@functools.cache
def family_kernels(family: Family) -> FamilyKernels:
    """Return a family's kernels. Warp compiles them at their first launch, and caches them on disk."""
    reset, apply_rules, observe, derive_state = family.reset, family.apply_rules, family.observe, family.derive_state
    module = wp.get_module(f"{reset.module.name}.kernels")  # one per family, so that each is compiled on its own
    wp.set_module_options({"enable_backward": False}, module)

    @wp.func
    def begin_episode(task: TaskParams, state: State, w: int) -> None:
        state.marks[w] = 0
        state.step[w] = 0
        state.status[w] = Outcome.RUNNING
        state.placed[w] = True
        derive_state(task, state, w)

    @wp.func
    def write_observation(task: TaskParams, state: State, w: int, io: StepIO) -> None:
        write_robot(io.observation[w], state, w)
        observe(task, state, w, io.observation[w, OBJECTS:])

    @wp.kernel(module=module)
    def end_step(task: TaskParams, state: State, io: StepIO) -> None:
        w = wp.tid()
        if io.restart[w]:
            zero_row(state.qpos[w])
            zero_row(state.qvel[w])
            state.touch[w] = 0.0
            io.counters[w] = first_counter(state.seed[w], START_STREAM)
            rng = Rng(io.counters, w)
            reset_arm(task, state, w, rng)
            reset(task, state, w, rng)
            begin_episode(task, state, w)
        elif state.moving[w]:
            state.step[w] += 1
            finite = is_finite(state.qpos[w]) and is_finite(state.qvel[w]) and is_finite(state.sensordata[w])
            if state.overflowed[w] or not finite:
                end_broken_episode(state, io, w)
            else:
                state.touch[w] = read_touch(state, w)
                result = apply_rules(task, state, w)
                io.reward[w] = result.reward
                state.status[w] = result.outcome
                if result.outcome == Outcome.RUNNING and state.step[w] >= io.max_steps[w]:
                    state.status[w] = Outcome.TIMEOUT
        if io.restart[w] or state.moving[w]:
            write_observation(task, state, w, io)
        io.restart[w] = False
        state.moving[w] = False

    @wp.kernel(module=module)
    def start_from_stored(task: TaskParams, state: State, io: StepIO) -> None:
        w = wp.tid()
        begin_episode(task, state, w)
        write_observation(task, state, w, io)

    return FamilyKernels(end_step, start_from_stored)
