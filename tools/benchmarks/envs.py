"""Steps per second of environments under small random actions, and actions per second of the oracle."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from common import rate

from benchmarks import FAMILIES, Config, Row
from ocbench_data import BatchedEnv, Oracle


def stepper(env: Any, *shape: int) -> Callable[[], None]:
    rng = np.random.default_rng(0)
    env.reset(seed=0)

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(rng.uniform(-0.1, 0.1, (*shape, 7)))
        if not shape and (terminated or truncated):
            env.reset()

    return step


def run(config: Config, scratch: Path) -> Iterator[Row]:
    for task in (*FAMILIES, "block-lite-triple-task2"):
        name, peer = f"ocbench/{task}-v0", ("reference", config.ask("generate", task=task, demonstrate=False))
        yield Row(f"single Gymnasium, {task}", rate(stepper(gymnasium.make(name)), 1, 2), *peer)
        yield Row(f"vector of 64, {task}", rate(stepper(gymnasium.make_vec(name, 64), 64), 64, 2), *peer)
    peer = "reference's loop", config.ask("generate", task=FAMILIES[0])
    for count in (1, 256):
        env, oracle = BatchedEnv(FAMILIES[0], count), Oracle(FAMILIES[0])
        env.reset(0)
        for length in (1, 25):
            speed = rate(functools.partial(oracle.chunk, env.get_state(), length), count * length, 1)
            yield Row(f"oracle, chunks of {length}, {count} at once", speed, *peer)
