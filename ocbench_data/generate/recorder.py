"""Runs demonstrators in a batch of worlds and cuts what they do into episodes.

At every step each world writes one row to a tape: its state, its action, and the reward and status
that the last action led to. A world whose episode has just ended writes its final state, and takes
the next seed from a queue. The host reads the tape and tops up the queue every `TAPE_LENGTH` steps.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import warp as wp

from ocbench_data.demos.demonstrator import Demonstrator
from ocbench_data.demos.knobs import Knobs
from ocbench_data.outcome import Outcome
from ocbench_data.sim.physics import Stage
from ocbench_data.sim.state import State
from ocbench_data.store.episode import Episode
from ocbench_data.tasks.catalogue import Task
from ocbench_data.tasks.family import Setup
from ocbench_data.tasks.simulation import Exchange, Simulation, column_names

TAPE_LENGTH = 32


@wp.struct
class Tape:
    rows: wp.array3d[float]  # (world, step, column): the arrays of `column_names`, then the reward
    status: wp.array2d[int]
    seeds: wp.array2d[wp.uint64]
    cursor: wp.array[int]  # per world
    queue: wp.array[wp.uint64]
    queued: wp.array[int]  # how many seeds the queue holds, and how many were asked of it


@wp.func
def append(row: wp.array[float], first: int, values: wp.array[float]) -> int:
    for i in range(values.shape[0]):
        row[first + i] = values[i]
    return first + values.shape[0]


@wp.kernel(enable_backward=False)
def record(setup: Setup, state: State, io: Exchange, tape: Tape) -> None:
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
        ticket = wp.atomic_add(tape.queued, 1, 1)
        if ticket < tape.queued[0]:
            state.seed[w] = tape.queue[ticket]
            io.restart[w] = True


class Harvest(NamedTuple):
    """What a length of tape has brought."""

    episodes: list[Episode]
    """Those that ended, valid or not."""
    steps: int
    pending: int
    """Episodes that are queued or under way."""
    room: int
    """How many more seeds would keep every world busy."""


class Recorder:
    """Call it with seeds, and again until nothing is pending. An episode depends on its seed alone."""

    def __init__(self, task: Task, knobs: Knobs, worlds: int, *, backend: str, device: str | None = None) -> None:
        self.sim = sim = Simulation(
            task, worlds, backend=backend, device=device, sleep=True, threaded=False, coverage=knobs.coverage
        )
        self.demonstrator = Demonstrator(sim, knobs, log_size=worlds * TAPE_LENGTH)
        self.widths = {key: len(names) for key, names in column_names(task).items()}
        self.tape = tape = Tape()
        with wp.ScopedDevice(sim.device):
            tape.rows = wp.zeros((worlds, TAPE_LENGTH, sum(self.widths.values()) + 1))
            tape.status = wp.zeros((worlds, TAPE_LENGTH), dtype=int)
            tape.seeds = wp.zeros((worlds, TAPE_LENGTH), dtype=wp.uint64)
            tape.cursor, tape.queued = wp.zeros(worlds, dtype=int), wp.zeros(2, dtype=int)
            tape.queue = wp.zeros(2 * worlds, dtype=wp.uint64)
        self.step = sim.program(before=[Stage(self.demonstrator.act), Stage(lambda: sim.launch(record, tape))])

        self.waiting: list[int] = []
        self.pending = 0
        self.reels = np.empty((worlds, task.step_limit + 1, tape.rows.shape[2]), np.float32)
        self.filled = np.zeros(worlds, int)
        self.segments: dict[int, list[np.void]] = defaultdict(list)

    def __call__(self, seeds: Sequence[int]) -> Harvest:
        """Queue more episodes, and run for the length of the tape."""
        self.waiting += seeds
        self.pending += len(seeds)
        tape = self.tape
        queue = np.zeros(len(tape.queue), np.uint64)
        count = min(len(self.waiting), len(queue))
        queue[:count] = self.waiting[:count]
        tape.queue.assign(queue)
        tape.queued.assign(np.array([count, 0], np.int32))
        for _ in range(TAPE_LENGTH):
            self.step()
        del self.waiting[: tape.queued.numpy().min()]
        for segment in self.demonstrator.take_segments():
            self.segments[int(segment["seed"])].append(segment)

        rows, status, played = tape.rows.numpy(), tape.status.numpy(), tape.seeds.numpy()
        episodes, steady = [], (status == Outcome.RUNNING).all(axis=1)
        for w in np.flatnonzero(status.any(axis=1)):
            if steady[w]:
                self._wind(w, rows[w])
                continue
            start = 0
            for end in (np.flatnonzero(status[w] > Outcome.RUNNING) + 1).tolist():
                self._wind(w, rows[w, start:end][status[w, start:end] != Outcome.IDLE])
                episodes.append(self._cut(w, int(played[w, end - 1]), Outcome(status[w, end - 1])))
                start = end
            self._wind(w, rows[w, start:][status[w, start:] != Outcome.IDLE])
        self.pending -= len(episodes)
        spare = self.sim.worlds // 2 if self.sim.backend == "warp" else 0  # there, an idle world costs a full step
        room = max(0, self.sim.worlds + spare - self.pending)
        return Harvest(episodes, int((status == Outcome.RUNNING).sum()), self.pending, room)

    def _wind(self, w: np.integer, rows: np.ndarray) -> None:
        start = self.filled[w]
        self.filled[w] += len(rows)
        self.reels[w, start : start + len(rows)] = rows

    def _cut(self, w: np.integer, seed: int, outcome: Outcome) -> Episode:
        reel = self.reels[w, : self.filled[w]].copy()
        self.filled[w] = 0
        *arrays, reward = np.split(reel, np.cumsum(list(self.widths.values())), axis=1)
        states, reward = dict(zip(self.widths, arrays, strict=True)), reward[1:, 0]
        segments = sorted(self.segments.pop(seed, []), key=lambda segment: segment["start"])
        strategy = self.demonstrator.strategy
        paced = segments and not strategy.control
        return Episode(
            action=states.pop("action")[:-1],
            states=states,
            reward=reward,
            outcome=outcome,
            seed=seed,
            pace=float(segments[0]["pace"]) if paced else None,
            mistake_probability=float(segments[0]["mistake_probability"]) if paced else None,
            segments=[self._label(segment, reward) for segment in segments],
        )

    def _label(self, segment: np.void, reward: np.ndarray) -> dict[str, object]:
        subtask, start, stop = segment["subtask"], int(segment["start"]), int(segment["stop"])
        kind = self.demonstrator.strategy.subtasks[subtask["kind"]]
        return {
            "start": start,
            "stop": stop,
            "subtask": kind.name,
            "is_mistake": bool(subtask["is_mistake"]),
            "success": bool(segment["success"]),
            "return": float(reward[start:stop].sum()),
            **kind.columns(subtask),
        }
