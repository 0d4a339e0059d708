"""Steps per second of environments under small random actions, and actions per second of the oracle."""

import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from common import rate
from replay_actions import ABSOLUTE_SPACES

from benchmarks import FAMILIES, Config, Row
from ocbench_data import BatchedEnv, Oracle
from ocbench_data.actions import convert_actions

REPLAY_STEPS = 6400


def stepper(env: Any, *shape: int) -> Callable[[], None]:
    """Reset a Gymnasium environment, and return a function that steps it. `shape` is () for a single one."""
    rng = np.random.default_rng(0)
    env.reset(seed=0)

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(rng.uniform(-0.1, 0.1, (*shape, 7)))
        if not shape and (terminated or truncated):
            env.reset()

    return step


def replay_rate(count: int, action_space: str) -> float:
    """Return the steps per CPU-second of `count` environments under small random moves, given in an action space."""
    env = BatchedEnv(FAMILIES[0], count, backend="mujoco", action_space=action_space)
    env.reset(0)
    seconds = 0.0
    for step in range(-1, REPLAY_STEPS // count):
        deltas = np.random.default_rng(step + 1).uniform(-0.1, 0.1, (count, 7))
        actions = convert_actions(deltas, action_space, env.task.fps, states=env.states())
        began = time.process_time()
        env.step_on_host(actions)
        seconds += time.process_time() - began if step >= 0 else 0  # the first step captures the graph
    return REPLAY_STEPS // count * count / seconds


def conversion_rates() -> Iterator[Row]:
    """Yield the stored actions per second that are converted to each absolute space."""
    deltas, qpos = np.random.default_rng(0).uniform(-1, 1, (2, 2**15, 7)).astype(np.float32)
    for space in ABSOLUTE_SPACES:
        convert = functools.partial(convert_actions, deltas, space, 50, qpos=qpos)
        yield Row(f"converting stored actions to `{space}`", rate(convert, len(deltas), 1))


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield the speeds of single and vector environments, of each action space, and of the oracle."""
    for task in (*FAMILIES, "block-lite-triple-task2"):
        name, peer = f"ocbench/{task}-v0", ("reference", config.ask("generate", task=task, demonstrate=False))
        yield Row(f"single Gymnasium, {task}", rate(stepper(gymnasium.make(name)), 1, 2), *peer)
        yield Row(f"vector of 64, {task}", rate(stepper(gymnasium.make_vec(name, 64), 64), 64, 2), *peer)
    for count in (1, 64):
        as_deltas = replay_rate(count, "joint_delta")
        for space in ABSOLUTE_SPACES:
            yield Row(f"`{space}` actions, {count} at once", replay_rate(count, space), "`joint_delta`", as_deltas)
    yield from conversion_rates()
    peer = "reference's loop", config.ask("generate", task=FAMILIES[0])
    for count in (1, 256):
        env, oracle = BatchedEnv(FAMILIES[0], count), Oracle(FAMILIES[0])
        env.reset(0)
        for length in (1, 25):
            speed = rate(functools.partial(oracle.chunk, env.get_state(), length), count * length, 1)
            yield Row(f"oracle, chunks of {length}, {count} at once", speed, *peer)
