"""The `warp` back end, on a GPU if there is one: steps per second of wall time, and what a control step launches."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import warp as wp

from benchmarks import FAMILIES, Config, Row
from benchmarks.generation import generate
from ocbench_data import Knobs, get_task
from ocbench_data.generate.recorder import Recorder
from ocbench_data.generate.tape import TAPE_LENGTH
from ocbench_data.outcome import Outcome
from ocbench_data.sim.physics import choose_backend

ALL_CORES = True
PAPER = "the paper on an H100", 200_000
SECONDS = 8


@contextlib.contextmanager
def watching(owner: Any, *names: str) -> Iterator[list[mock.MagicMock]]:
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)))
            for name in names
        ]


def recorder_of(task: str, worlds: int) -> tuple[Recorder, int]:
    """Also the kernels in its graph that have work to do. The solver's loop is counted once."""
    recorder = Recorder(get_task(task), Knobs(), worlds, backend="warp")
    with watching(wp, "launch", "launch_tiled") as spies:
        recorder.sim.program(recorder.stages)
    sizes = [call.kwargs["dim"] if "dim" in call.kwargs else call.args[1] for spy in spies for call in spy.mock_calls]
    return recorder, sum(bool(np.prod(size)) for size in sizes)


def steady_rate(recorder: Recorder) -> tuple[float, int]:
    """Steps per second with every world busy, and how many episodes overflowed or diverged."""
    seeds = itertools.count()
    harvest = recorder(list(itertools.islice(seeds, 2 * recorder.sim.worlds)))
    began, steps, broken = time.perf_counter(), 0, 0
    while time.perf_counter() - began < SECONDS:
        harvest = recorder(list(itertools.islice(seeds, harvest.room)))
        steps += harvest.steps
        broken += sum(episode.outcome == Outcome.BROKEN for episode in harvest.episodes)
    return steps / (time.perf_counter() - began), broken


def run(config: Config, scratch: Path) -> Iterator[Row]:
    on_gpu = choose_backend("warp")[1] != "cpu"
    for task in FAMILIES:
        peer = PAPER if on_gpu else ("reference", config.ask("generate", task=task))
        for worlds in (2048, 8192) if on_gpu else (8,):
            recorder, launches = recorder_of(task, worlds)
            speed, broken = steady_rate(recorder)
            yield Row(f"{task}, {worlds} worlds{f', {broken} broken' * bool(broken)}", speed, *peer)
        yield Row(f"kernel launches, {task}", launches)
    with watching(wp.array, "numpy", "assign") as spies:
        recorder([])
    yield Row("host transfers per control step", sum(spy.call_count for spy in spies) / TAPE_LENGTH)

    for episodes in (1, 20_000 if on_gpu else 100):  # the first compiles
        steps, cost = generate(scratch / "data", FAMILIES[0], episodes, "--backend", "warp", "--workers", 1)
    peer = PAPER if on_gpu else ("reference", config.ask("generate", task=FAMILIES[0]))
    yield Row(f"the whole `ocb-gen` command, {FAMILIES[0]}", steps / cost.wall, *peer)
