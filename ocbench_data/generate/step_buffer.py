"""What the worlds write down as they play, and the queue from which they take their next episode.

At every step each world writes one row: its state, its action, and the reward and status that the last
action led to. A world whose episode has just ended writes its final state, and takes the next seed.
"""

import warp as wp

from ocbench_data.outcome import Outcome
from ocbench_data.sim.state import State
from ocbench_data.tasks.family import Setup
from ocbench_data.tasks.simulation import StepIO

BUFFER_STEPS = 32


@wp.struct
class StepBuffer:
    rows: wp.array3d[float]  # (world, step, column): the arrays of `column_names`, then the reward
    status: wp.array2d[int]
    seeds: wp.array2d[wp.uint64]
    cursor: wp.array[int]  # per world
    queue: wp.array[wp.uint64]
    queued: wp.array[int]  # how many seeds the queue holds, and how many were asked of it


def blank_tape(worlds: int, columns: int) -> StepBuffer:
    """On the current device."""
    tape = StepBuffer()
    tape.rows = wp.zeros((worlds, BUFFER_STEPS, columns))
    tape.status = wp.zeros((worlds, BUFFER_STEPS), dtype=int)
    tape.seeds = wp.zeros((worlds, BUFFER_STEPS), dtype=wp.uint64)
    tape.cursor, tape.queued = wp.zeros(worlds, dtype=int), wp.zeros(2, dtype=int)
    tape.queue = wp.zeros(2 * worlds, dtype=wp.uint64)
    return tape


@wp.func
def append(row: wp.array[float], first: int, values: wp.array[float]) -> int:
    for i in range(values.shape[0]):
        row[first + i] = values[i]
    return first + values.shape[0]


@wp.kernel(enable_backward=False)
def record(setup: Setup, state: State, io: StepIO, tape: StepBuffer) -> None:
    w = wp.tid()
    t = tape.cursor[w]
    tape.cursor[w] = (t + 1) % tape.status.shape[1]
    tape.status[w, t] = state.status[w]
    tape.seeds[w, t] = state.seed[w]
    if state.status[w] != Outcome.IDLE:
        row = tape.rows[w, t]
        end = append(row, 0, io.observation[w])
        end = append(row, end, io.action[w])
        end = append(row, end, state.qpos[w])
        end = append(row, end, state.qvel[w])
        for button in range(state.button_states.shape[1]):
            row[end + button] = float(state.button_states[w, button])
        end = append(row, end + state.button_states.shape[1], state.dynamics_info[w])
        row[end] = io.reward[w]
    if state.status[w] != Outcome.RUNNING:
        state.status[w] = Outcome.IDLE
        request = wp.atomic_add(tape.queued, 1, 1)
        if request < tape.queued[0]:
            state.seed[w] = tape.queue[request]
            io.restart[w] = True
