"""Runs demonstrators in a batch of worlds, a length of tape at a time, and cuts what they do into episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import warp as wp

from ocbench_data.demos.demonstrator import Demonstrator
from ocbench_data.demos.knobs import Knobs
from ocbench_data.generate.tape import TAPE_LENGTH, blank_tape, record
from ocbench_data.outcome import Outcome
from ocbench_data.sim.physics import Stage
from ocbench_data.store.episode import Episode
from ocbench_data.tasks.catalogue import Task
from ocbench_data.tasks.simulation import Simulation, column_names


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
        with wp.ScopedDevice(sim.device):
            self.tape = tape = blank_tape(worlds, sum(self.widths.values()) + 1)
        self.stages = [Stage(self.demonstrator.act), Stage(lambda: sim.launch(record, tape))]
        self.step = sim.program(before=self.stages)
        self.ahead = sim.backend == "warp"
        """Whether the device plays the next length of tape while the host cuts the last."""

        self.waiting: list[int] = []
        self.pending = 0
        self.reels = np.empty((worlds, task.step_limit + 1, tape.rows.shape[2]), np.float32)
        self.filled = np.zeros(worlds, int)
        self.segments: dict[int, list[np.void]] = defaultdict(list)

    def __call__(self, seeds: Sequence[int]) -> Harvest:
        """Queue more episodes, and harvest a length of tape."""
        self.waiting += seeds
        self.pending += len(seeds)
        if not self.ahead:
            self._play()
        rows, status, played = self._read()
        self.pending -= int((status > Outcome.RUNNING).sum())
        if self.ahead and self.pending:
            self._play()
        # Ahead, seeds are asked for a tape early, and an idle world costs a full step.
        room = max(0, self.sim.worlds * (2 if self.ahead else 1) - self.pending)
        return Harvest(self._episodes(rows, status, played), int((status == Outcome.RUNNING).sum()), self.pending, room)

    def _play(self) -> None:
        """On a GPU this returns at once."""
        queue = np.zeros(len(self.tape.queue), np.uint64)
        count = min(len(self.waiting), len(queue))
        queue[:count] = self.waiting[:count]
        self.tape.queue.assign(queue)
        self.tape.queued.assign(np.array([count, 0], np.int32))
        for _ in range(TAPE_LENGTH):
            self.step()

    def _read(self) -> list[np.ndarray]:
        """Wait for the tape, copy out its rows, statuses and seeds, and blank it."""
        tape = self.tape
        del self.waiting[: tape.queued.numpy().min()]
        for segment in self.demonstrator.take_segments():
            self.segments[int(segment["seed"])].append(segment)
        copies = [wp.clone(array, "cpu").numpy() for array in (tape.rows, tape.status, tape.seeds)]
        tape.status.zero_()
        tape.queued.zero_()
        return copies

    def _episodes(self, rows: np.ndarray, status: np.ndarray, played: np.ndarray) -> list[Episode]:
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
        return episodes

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
