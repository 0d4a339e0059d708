"""Running the scripted demonstrator in a batch of worlds, and cutting what it does into episodes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import warp as wp

from ocbench_data.demos.demonstrator import Demonstrator
from ocbench_data.demos.knobs import Knobs
from ocbench_data.generate.step_buffer import BUFFER_STEPS, PENDING_PER_WORLD, empty_step_buffer, record
from ocbench_data.outcome import Outcome
from ocbench_data.sim.program import Stage
from ocbench_data.sim.state import field_types
from ocbench_data.store.episode import Episode
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import Simulation, column_names
from ocbench_data.tasks.step import StepIO

SHRINK_FACTOR = 3
"""Near the end of a job, the warp back end drops its idle worlds once only one world in this many is busy."""
FEW_GPU_WORLDS = 512
"""With this few worlds, a GPU's step is taken to cost its kernel launches, which a smaller batch would not save."""


class RecorderResult(NamedTuple):
    """Finished episodes and progress counts from one rollout of `BUFFER_STEPS` steps."""

    episodes: list[Episode]
    """The episodes that ended, valid or not."""
    steps: int
    """The steps that were simulated, over all worlds."""
    pending: int
    """How many episodes are queued or under way."""
    room: int
    """How many more seeds would keep every world busy."""


class Recorder:
    """Simulates the demonstration of each seed that it is given. An episode depends on its seed alone.

    Each call queues more seeds and advances all worlds by `BUFFER_STEPS` steps. Call it until nothing is pending.

    Args:
        task: The task to demonstrate.
        knobs: How the demonstrator behaves.
        worlds: How many episodes are simulated at once.
        backend: "mujoco" or "warp".
        device: Where the warp back end runs.
    """

    def __init__(self, task: Task, knobs: Knobs, worlds: int, *, backend: str, device: str | None = None) -> None:
        self.knobs = knobs
        self.widths = {key: len(names) for key, names in column_names(task).items()}
        """How many columns of a recorded row each array takes."""
        self._build(task, worlds, backend, device)
        self.is_pipelined = self.sim.backend == "warp"
        """Whether the device simulates the next rollout while the host cuts the last one into episodes."""
        self.queued_seeds: list[int] = []
        self.pending = 0
        self.episode_buffers = [self._empty_episode_buffer() for _ in range(worlds)]
        """For each world, the (step limit + 1, columns) rows of its present episode, on the host."""
        self.filled = [0] * worlds
        """How many rows of each episode buffer are written."""
        self.segments: dict[int, list[np.void]] = defaultdict(list)
        """The finished segments of the episodes under way, by the episode's seed."""

    def __call__(self, seeds: Sequence[int]) -> RecorderResult:
        """Queue more episodes, and return the result of one rollout. Give it as many seeds as it had `room` for."""
        self.queued_seeds += seeds
        self.pending += len(seeds)
        is_running_out = self.pending < self.sim.worlds
        if not self.is_pipelined:
            self._start_rollout()
        rows, status, row_seeds = self._collect_rollout()
        self.pending -= int((status > Outcome.RUNNING).sum())
        is_mostly_idle = is_running_out and 0 < SHRINK_FACTOR * self.pending <= self.sim.worlds
        can_shrink = self.is_pipelined and (self.sim.device == "cpu" or self.sim.worlds > FEW_GPU_WORLDS)
        shrinks = is_mostly_idle and can_shrink
        if self.is_pipelined and self.pending and not shrinks:
            self._start_rollout()
        episodes = self._cut_episodes(rows, status, row_seeds)
        if shrinks:
            self._shrink()
            self._start_rollout()
        # A pipelined recorder needs its seeds a rollout early, and its idle worlds cost as much as busy ones.
        room = max(0, self.sim.worlds * (PENDING_PER_WORLD if self.is_pipelined else 1) - self.pending)
        return RecorderResult(episodes, int((status == Outcome.RUNNING).sum()), self.pending, room)

    def _build(self, task: Task, worlds: int, backend: str, device: str | None) -> None:
        """Create the simulation, the demonstrator and the step buffer for a number of worlds."""
        self.sim = sim = Simulation(
            task, worlds, backend=backend, device=device, threaded=False, coverage=self.knobs.coverage
        )
        self.demonstrator = Demonstrator(sim, self.knobs, log_size=worlds * BUFFER_STEPS)
        with wp.ScopedDevice(sim.device):
            self.buffer = buffer = empty_step_buffer(worlds, sum(self.widths.values()) + 1)
        # Pairs of a host array and the buffer's array that it copies. A GPU copies much faster to pinned memory.
        self.host_copies = [
            (wp.empty_like(array, device="cpu", pinned=sim.device != "cpu"), array)
            for array in (buffer.rows, buffer.status, buffer.seeds)
        ]
        if sim.backend == "mujoco":  # nothing overwrites the rows while they are cut, so they need no copy
            self.host_copies[0] = buffer.rows, buffer.rows
        self.stages = [Stage(self.demonstrator.act), Stage(lambda: sim.launch(record, buffer))]
        self.step = sim.program(before=self.stages)

    def _shrink(self) -> None:
        """Move the unfinished episodes to a simulation that has just enough worlds for them."""
        sim, demonstrator = self.sim, self.demonstrator
        state = sim.get_state()
        kept = np.argsort(state["status"] == Outcome.IDLE, kind="stable")[: self.pending]
        self._build(sim.task, len(kept), sim.backend, sim.device)
        self.sim.set_state({name: rows[kept] for name, rows in state.items()})
        for name in field_types(StepIO):
            getattr(self.sim.io, name).assign(getattr(sim.io, name).numpy()[kept])
        self.demonstrator.copy_worlds_from(demonstrator, kept)
        self.episode_buffers, self.filled = [self.episode_buffers[w] for w in kept], [self.filled[w] for w in kept]

    def _start_rollout(self) -> None:
        """Fill the device's queue of seeds, and run `BUFFER_STEPS` steps. On a GPU this returns at once."""
        queue = np.zeros(len(self.buffer.queue), np.uint64)
        count = min(len(self.queued_seeds), len(queue))
        queue[:count] = self.queued_seeds[:count]
        self.buffer.queue.assign(queue)
        self.buffer.queue_counts.assign(np.array([count, 0], np.int32))
        for _ in range(BUFFER_STEPS):
            self.step()

    def _collect_rollout(self) -> list[np.ndarray]:
        """Wait for the rollout, and empty the step buffer. Returns its `rows`, `status` and `seeds` on the host."""
        buffer = self.buffer
        del self.queued_seeds[: buffer.queue_counts.numpy().min()]  # those that were both offered and asked for
        for segment in self.demonstrator.take_segments():
            self.segments[int(segment["seed"])].append(segment)
        for copy, array in self.host_copies:
            if copy is not array:
                wp.copy(copy, array)
        buffer.status.zero_()
        buffer.queue_counts.zero_()
        wp.synchronize_device(self.sim.device)
        return [copy.numpy() for copy, _ in self.host_copies]

    def _cut_episodes(self, rows: np.ndarray, status: np.ndarray, seeds: np.ndarray) -> list[Episode]:
        """Add a rollout's rows to the worlds' episode buffers, and return the episodes that have ended."""
        episodes, ran_throughout = [], (status == Outcome.RUNNING).all(axis=1).tolist()
        for w in np.flatnonzero(status.any(axis=1)).tolist():
            if ran_throughout[w]:
                self._append_rows(w, rows[w])
                continue
            start = 0
            for end in (np.flatnonzero(status[w] > Outcome.RUNNING) + 1).tolist():
                self._append_rows(w, rows[w, start:end][status[w, start:end] != Outcome.IDLE])
                episodes.append(self._finish_episode(w, int(seeds[w, end - 1]), Outcome(status[w, end - 1])))
                start = end
            self._append_rows(w, rows[w, start:][status[w, start:] != Outcome.IDLE])
        return episodes

    def _empty_episode_buffer(self) -> np.ndarray:
        return np.empty((self.sim.task.step_limit + 1, self.buffer.rows.shape[2]), np.float32)

    def _append_rows(self, w: int, rows: np.ndarray) -> None:
        start = self.filled[w]
        self.filled[w] += len(rows)
        self.episode_buffers[w][start : start + len(rows)] = rows

    def _finish_episode(self, w: int, seed: int, outcome: Outcome) -> Episode:
        """Turn world `w`'s episode buffer into an episode, and give the world an empty one."""
        rows = self.episode_buffers[w][: self.filled[w]]  # the episode keeps this memory, which saves a copy
        self.episode_buffers[w], self.filled[w] = self._empty_episode_buffer(), 0
        *arrays, rewards = np.split(rows, np.cumsum(list(self.widths.values())), axis=1)
        states = dict(zip(self.widths, arrays, strict=True))
        reward = rewards[1:, 0]  # a row holds the reward of the action before it
        segments = sorted(self.segments.pop(seed, []), key=lambda segment: segment["start"])
        has_pace = segments and self.demonstrator.spec.has_pace
        return Episode(
            action=states.pop("action")[:-1],
            states=states,
            reward=reward,
            outcome=outcome,
            seed=seed,
            pace=float(segments[0]["pace"]) if has_pace else None,
            mistake_probability=float(segments[0]["mistake_probability"]) if has_pace else None,
            segments=[self._segment_row(segment, reward) for segment in segments],
        )

    def _segment_row(self, segment: np.void, reward: np.ndarray) -> dict[str, object]:
        """Return a segment that the demonstrator has logged as a row of the segments table."""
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
