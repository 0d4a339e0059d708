"""Steps per CPU-second of `generate_dataset` and of evaluation, beside the calls to MuJoCo within them."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import FAMILIES, Config, Row
from ocbench_data import GenerationConfig, generate_dataset, get_task
from ocbench_data.sim import physics_mujoco
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout.evaluation import evaluate

LITE = "block-lite-single-task1"
RUNS = [*((task, 3000) for task in (*FAMILIES, LITE)), (FAMILIES[0], 30_000), (FAMILIES[1], 20_000)]
"""The tasks to generate, each with the simulated seconds to generate."""


@contextlib.contextmanager
def physics_clock() -> Iterator[list[float]]:
    """Give a list that receives the CPU seconds of each call to MuJoCo, by simulations that are built in the block."""
    seconds: list[float] = []

    class TimedBatch(physics_mujoco.Batch):
        def step(self, *arguments: Any) -> None:
            began = time.thread_time()
            super().step(*arguments)
            seconds.append(time.thread_time() - began)

    with mock.patch.object(physics_mujoco, "Batch", TimedBatch):
        yield seconds


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield the speed of generating each of `RUNS`, then of evaluating a small policy, beside that of physics."""
    for name, seconds in RUNS:
        task = get_task(name)
        for episodes in (1, seconds * task.fps // task.usual_length):  # the first loads the kernels
            out = scratch / f"{name}-{seconds}-{episodes}"
            with physics_clock() as physics:
                began = time.process_time()
                steps = generate_dataset(
                    GenerationConfig(task=task.name, episodes=episodes, val_episodes=0, backend="mujoco", out=out)
                )
        what = f"generating {episodes:,} episodes of {name}"
        yield Row(what, steps / (time.process_time() - began), "physics", steps / sum(physics))

    for name, episodes in ((FAMILIES[0], 10), (FAMILIES[0], 100), (LITE, 100)):
        shape = {"width": 256, "depth": 8, "chunk_length": get_task(name).chunk_length, "state_size": 28}
        policy = Policy(Architecture(task=name, head="flow", **shape))  # type: ignore[arg-type]
        policy.normalization.action_scale[:] = 0.05  # untrained, it would flail
        with physics_clock() as physics:
            began = time.process_time()
            played = episodes * evaluate(policy, episodes, backend="mujoco")["mean_length"]
        what = f"evaluating flow [256] x 8, {episodes} episodes of {name}"
        yield Row(what, played / (time.process_time() - began), "physics", played / sum(physics))
