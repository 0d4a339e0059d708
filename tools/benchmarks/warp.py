"""The `warp` back end, on a GPU if there is one: steps per second of wall time, and what a control step launches."""

import contextlib
import itertools
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import warp as wp

from benchmarks import FAMILIES, Config, Row
from benchmarks.generation import generate
from benchmarks.launches import count_launches
from ocbench_data import Knobs, get_task
from ocbench_data.generate.recorder import Recorder
from ocbench_data.generate.step_buffer import BUFFER_STEPS
from ocbench_data.outcome import Outcome
from ocbench_data.sim.physics import choose_backend

ALL_CORES = True
PAPER = "the paper on an H100", 200_000
SECONDS = 8
"""How long each speed is measured for."""


@contextlib.contextmanager
def counting_calls(owner: Any, *names: str) -> Iterator[list[mock.MagicMock]]:
    """Give a mock for each named method of a class, which counts its calls while the method still works."""
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name)))
            for name in names
        ]


def steady_rate(recorder: Recorder) -> tuple[float, int]:
    """Return the steps per second of generation with every world busy, and how many episodes' physics broke."""
    seeds = itertools.count()
    result = recorder(list(itertools.islice(seeds, 2 * recorder.sim.worlds)))
    began, steps, broken = time.perf_counter(), 0, 0
    while time.perf_counter() - began < SECONDS:
        result = recorder(list(itertools.islice(seeds, result.room)))
        steps += result.steps
        broken += sum(episode.outcome == Outcome.BROKEN for episode in result.episodes)
    return steps / (time.perf_counter() - began), broken


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield the kernel counts, the speed of generation, the transfers to and from the host, and `ocb-gen`'s speed."""
    on_gpu = choose_backend("warp")[1] != "cpu"
    for task, counts in count_launches(FAMILIES, 2048).items():
        for what, ours, unfused in zip(("in the graph", "run at most"), *counts, strict=True):
            yield Row(f"kernels of a control step on a GPU, {what}, {task}", ours, "MuJoCo Warp's own step", unfused)
    for task in FAMILIES:
        peer = PAPER if on_gpu else ("reference", config.ask("generate", task=task))
        for worlds in (2048, 8192) if on_gpu else (8,):
            recorder = Recorder(get_task(task), Knobs(), worlds, backend="warp")
            speed, broken = steady_rate(recorder)
            yield Row(f"{task}, {worlds} worlds" + (f", {broken} broken" if broken else ""), speed, *peer)
    with counting_calls(wp.array, "numpy", "assign") as spies:
        recorder([])
    yield Row("host transfers per control step", sum(spy.call_count for spy in spies) / BUFFER_STEPS)

    for episodes in (1, 20_000 if on_gpu else 100):  # the first compiles
        steps, cost = generate(scratch / "data", FAMILIES[0], episodes, "--backend", "warp", "--workers", 1)
    peer = PAPER if on_gpu else ("reference", config.ask("generate", task=FAMILIES[0]))
    yield Row(f"the whole `ocb-gen` command, {FAMILIES[0]}", steps / cost.wall, *peer)
