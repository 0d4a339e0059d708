"""Drives the authors' `ocbench` package as a black box. It runs in their environment and imports nothing of ours."""

import json
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

warnings.simplefilter("ignore")
import ocbench  # noqa: E402
import ocbench.oracles  # noqa: E402


def make(task: str) -> Any:
    visual = "visual-" * task.startswith("visual-")
    family, rest = task.removeprefix(visual).split("-", 1)
    return ocbench.make(f"{visual}{family}-cpu-{rest}-v0")


def demonstrator(task: str, env: Any) -> Any:
    return getattr(ocbench.oracles, f"{task.split('-')[0].capitalize()}Controller")(env)


def demonstrate(env: Any, controller: Any, seed: int) -> Iterator[tuple[np.ndarray, float, dict[str, Any]]]:
    """Play one episode with its demonstrator, and yield each step's action, reward and info."""
    np.random.seed(seed)  # noqa: NPY002
    observation, info = env.reset(seed=seed)
    controller.reset(observation, info)
    terminated = truncated = False
    while not (terminated or truncated):
        action = controller.select_action(observation, info)
        observation, reward, terminated, truncated, info = env.step(action)
        yield action, reward, info


def outcomes(task: str, seeds: list[int]) -> list[tuple[float, int]]:
    """The return and the length of its demonstrator's episode from each seed."""
    env = make(task)
    controller = demonstrator(task, env)
    episodes = ([reward for _, reward, _ in demonstrate(env, controller, seed)] for seed in seeds)
    return [(float(sum(rewards)), len(rewards)) for rewards in episodes]


def per_cpu_second(work: Callable[[], int], seconds: float) -> float:
    began, count = time.process_time(), 0
    while time.process_time() - began < seconds:
        count += work()
    return count / (time.process_time() - began)


def generate(task: str, seconds: float, demonstrate: bool = True) -> float:
    """Steps per CPU-second of the environment with its demonstrator, or with small random actions."""
    env, rng = make(task), np.random.default_rng(0)
    controller = demonstrator(task, env)
    observation, info = env.reset(seed=0)
    controller.reset(observation, info)

    def step() -> int:
        nonlocal observation, info
        action = controller.select_action(observation, info) if demonstrate else rng.uniform(-0.1, 0.1, 7)
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            observation, info = env.reset()
            controller.reset(observation, info)
        return 1

    return per_cpu_second(step, seconds)


def draw(task: str, seconds: float) -> float:
    """Images per CPU-second."""
    env = make(f"visual-{task}")
    env.reset(seed=0)
    return per_cpu_second(lambda: len(env.unwrapped.compute_observation()), seconds)


def observe(task: str, states: list[dict[str, list[float]]]) -> list[list[float]]:
    """Its observation of each of our states."""
    env, observations = make(task), []
    env.reset(seed=0)
    for state in states:
        env.unwrapped.set_state(**{name: np.array(values) for name, values in state.items()})
        observations.append(env.unwrapped.compute_observation().tolist())
    return observations


def load(path: str) -> dict[str, str]:
    """The bytes, in hexadecimal, of each array that its loader returns."""
    return {name: np.asarray(rows).tobytes().hex() for name, rows in ocbench.load_dataset([path]).items()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
