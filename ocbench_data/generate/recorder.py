"""Runs demonstrators in a batch of worlds, a length of tape at a time, and cuts what they do into episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import warp as wp

from ocbench_data.demos.demonstrator import Demonstrator
from ocbench_data.demos.knobs import Knobs
from ocbench_data.generate.step_buffer import BUFFER_STEPS, blank_tape, record
from ocbench_data.outcome import Outcome
from ocbench_data.sim.physics import Stage
from ocbench_data.sim.state import field_types
from ocbench_data.store.episode import Episode
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import Simulation, StepIO, column_names

SHRINK_FACTOR = 3
"""Near the end of a job, the warp back end drops its idle worlds once only one in so many is busy."""
FEW_GPU_WORLDS = 512
"""With so few, a GPU's step is taken to cost its kernel launches, which a smaller batch would not save."""


class RecorderResult(NamedTuple):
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
        self.knobs = knobs
        self.widths = {key: len(names) for key, names in column_names(task).items()}
        self._build(task, worlds, backend, device)
        self.ahead = self.sim.backend == "warp"
        """Whether the device plays the next length of tape while the host cuts the last."""
        self.waiting: list[int] = []
        self.pending = 0
        self.episode_buffers = [self._blank_reel() for _ in range(worlds)]
        """Per world, the (step limit + 1, columns) rows of its present episode, of which `filled` are written."""
        self.filled = [0] * worlds
        self.segments: dict[int, list[np.void]] = defaultdict(list)

    def _build(self, task: Task, worlds: int, backend: str, device: str | None) -> None:
        self.sim = sim = Simulation(
            task, worlds, backend=backend, device=device, threaded=False, coverage=self.knobs.coverage
        )
        self.demonstrator = Demonstrator(sim, self.knobs, log_size=worlds * BUFFER_STEPS)
        with wp.ScopedDevice(sim.device):
            self.tape = tape = blank_tape(worlds, sum(self.widths.values()) + 1)
        self.copies = [  # a GPU writes to pinned memory by itself, several times faster than to any other
            (wp.empty_like(array, device="cpu", pinned=sim.device != "cpu"), array)
            for array in (tape.rows, tape.status, tape.seeds)
        ]
        if sim.backend == "mujoco":  # nothing overwrites the rows while they are cut
            self.copies[0] = tape.rows, tape.rows
        self.stages = [Stage(self.demonstrator.act), Stage(lambda: sim.launch(record, tape))]
        self.step = sim.program(before=self.stages)

    def _blank_reel(self) -> np.ndarray:
        return np.empty((self.sim.task.step_limit + 1, self.tape.rows.shape[2]), np.float32)

    def __call__(self, seeds: Sequence[int]) -> RecorderResult:
        """Queue more episodes, and harvest a length of tape. Give it all the seeds that it has room for."""
        self.waiting += seeds
        self.pending += len(seeds)
        was_short_of_seeds = self.pending < self.sim.worlds
        if not self.ahead:
            self._play()
        rows, status, played = self._read()
        self.pending -= int((status > Outcome.RUNNING).sum())
        is_mostly_idle = was_short_of_seeds and 0 < SHRINK_FACTOR * self.pending <= self.sim.worlds
        shrinks = self.ahead and is_mostly_idle and (self.sim.device == "cpu" or self.sim.worlds > FEW_GPU_WORLDS)
        if self.ahead and self.pending and not shrinks:
            self._play()
        episodes = self._episodes(rows, status, played)
        if shrinks:
            self._shrink()
            self._play()
        # The warp back end asks for seeds a tape early, so keep two episodes pending for each of its worlds.
        room = max(0, self.sim.worlds * (2 if self.ahead else 1) - self.pending)
        return RecorderResult(episodes, int((status == Outcome.RUNNING).sum()), self.pending, room)

    def _shrink(self) -> None:
        """Move the unfinished episodes to a smaller simulation. On the warp back end, idle worlds cost a full step."""
        sim, demonstrator = self.sim, self.demonstrator
        state = sim.get_state()
        kept = np.argsort(state["status"] == Outcome.IDLE, kind="stable")[: self.pending]
        self._build(sim.task, len(kept), sim.backend, sim.device)
        self.sim.set_state({name: rows[kept] for name, rows in state.items()})
        for name in field_types(StepIO):
            getattr(self.sim.io, name).assign(getattr(sim.io, name).numpy()[kept])
        self.demonstrator.copy_worlds_from(demonstrator, kept)
        self.episode_buffers, self.filled = [self.episode_buffers[w] for w in kept], [self.filled[w] for w in kept]

    def _play(self) -> None:
        """On a GPU this returns at once."""
        queue = np.zeros(len(self.tape.queue), np.uint64)
        count = min(len(self.waiting), len(queue))
        queue[:count] = self.waiting[:count]
        self.tape.queue.assign(queue)
        self.tape.queued.assign(np.array([count, 0], np.int32))
        for _ in range(BUFFER_STEPS):
            self.step()

    def _read(self) -> list[np.ndarray]:
        """Wait for the tape, copy out its rows, statuses and seeds, and blank it."""
        tape = self.tape
        del self.waiting[: tape.queued.numpy().min()]
        for segment in self.demonstrator.take_segments():
            self.segments[int(segment["seed"])].append(segment)
        for copy, array in self.copies:
            if copy is not array:
                wp.copy(copy, array)
        tape.status.zero_()
        tape.queued.zero_()
        wp.synchronize_device(self.sim.device)
        return [copy.numpy() for copy, _ in self.copies]

    def _episodes(self, rows: np.ndarray, status: np.ndarray, played: np.ndarray) -> list[Episode]:
        episodes, steady = [], (status == Outcome.RUNNING).all(axis=1).tolist()
        for w in np.flatnonzero(status.any(axis=1)).tolist():
            if steady[w]:
                self._wind(w, rows[w])
                continue
            start = 0
            for end in (np.flatnonzero(status[w] > Outcome.RUNNING) + 1).tolist():
                self._wind(w, rows[w, start:end][status[w, start:end] != Outcome.IDLE])
                episodes.append(self._cut(w, int(played[w, end - 1]), Outcome(status[w, end - 1])))
                start = end
            self._wind(w, rows[w, start:][status[w, start:] != Outcome.IDLE])
        return episodes

    def _wind(self, w: int, rows: np.ndarray) -> None:
        start = self.filled[w]
        self.filled[w] += len(rows)
        self.episode_buffers[w][start : start + len(rows)] = rows

    def _cut(self, w: int, seed: int, outcome: Outcome) -> Episode:
        reel = self.episode_buffers[w][: self.filled[w]]  # the episode keeps this memory, which saves a copy
        self.episode_buffers[w], self.filled[w] = self._blank_reel(), 0
        *arrays, reward = np.split(reel, np.cumsum(list(self.widths.values())), axis=1)
        states, reward = dict(zip(self.widths, arrays, strict=True)), reward[1:, 0]
        segments = sorted(self.segments.pop(seed, []), key=lambda segment: segment["start"])
        paced = segments and self.demonstrator.spec.has_pace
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
        kind = self.demonstrator.spec.subtasks[subtask["kind"]]
        return {
            "start": start,
            "stop": stop,
            "subtask": kind.name,
            "is_mistake": bool(subtask["is_mistake"]),
            "success": bool(segment["success"]),
            "return": float(reward[start:stop].sum()),
            **kind.columns(subtask),
        }
