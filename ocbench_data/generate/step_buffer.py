"""The buffer on the simulation's device in which worlds record their steps, and the queue of their next seeds.

At every step each world writes one row: its state, its action, and the reward and status that the previous action led
to. A world whose episode has just ended writes its final state, and starts the episode of the next seed in the queue.
The host therefore has to look only once every `BUFFER_STEPS` steps.
"""

import warp as wp

from ocbench_data.outcome import Outcome
from ocbench_data.sim.state import State
from ocbench_data.tasks.family import TaskParams
from ocbench_data.tasks.step import StepIO

BUFFER_STEPS = 32
PENDING_PER_WORLD = 2
"""The queue holds this many seeds for each world."""


@wp.struct
class StepBuffer:
    """The last `BUFFER_STEPS` steps of every world."""

    rows: wp.array3d[float]  # (worlds, steps, columns): the arrays of `column_names` side by side, then the reward
    status: wp.array2d[int]  # (worlds, steps): the Outcome at each row; a row whose status is IDLE holds nothing
    seeds: wp.array2d[wp.uint64]  # (worlds, steps): the seed of the episode that each row belongs to
    cursor: wp.array[int]  # (worlds,): the step that is written next
    queue: wp.array[wp.uint64]  # (PENDING_PER_WORLD * worlds,): the seeds of the episodes to start next
    queue_counts: wp.array[int]  # (2,): how many seeds the queue holds, and how many the worlds have asked for


def empty_step_buffer(worlds: int, columns: int) -> StepBuffer:
    """Allocate a buffer on Warp's current device."""
    buffer = StepBuffer()
    buffer.rows = wp.zeros((worlds, BUFFER_STEPS, columns))
    buffer.status = wp.zeros((worlds, BUFFER_STEPS), dtype=int)
    buffer.seeds = wp.zeros((worlds, BUFFER_STEPS), dtype=wp.uint64)
    buffer.cursor = wp.zeros(worlds, dtype=int)
    buffer.queue = wp.zeros(PENDING_PER_WORLD * worlds, dtype=wp.uint64)
    buffer.queue_counts = wp.zeros(2, dtype=int)
    return buffer


@wp.func
def append(row: wp.array[float], first: int, values: wp.array[float]) -> int:
    """Copy values into a row from column `first` on, and return the next free column."""
    for i in range(values.shape[0]):
        row[first + i] = values[i]
    return first + values.shape[0]


@wp.kernel(enable_backward=False)
def record(params: TaskParams, state: State, io: StepIO, buffer: StepBuffer) -> None:
    """Write each world's row for this step, and give a world that has no running episode the next seed."""
    w = wp.tid()
    step = buffer.cursor[w]
    buffer.cursor[w] = (step + 1) % buffer.status.shape[1]
    buffer.status[w, step] = state.status[w]
    buffer.seeds[w, step] = state.seed[w]
    if state.status[w] != Outcome.IDLE:
        row = buffer.rows[w, step]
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
        position = wp.atomic_add(buffer.queue_counts, 1, 1)
        if position < buffer.queue_counts[0]:
            state.seed[w] = buffer.queue[position]
            io.restart[w] = True
