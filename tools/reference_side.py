"""Measurements of the authors' `ocbench` package ("the reference"), made through its public interface alone.

This script runs with the Python that has their package, so it imports nothing of ours. `common.ask_reference` starts it
with a function's name as the argument and that function's keyword arguments as JSON on standard input. The result is
printed as JSON.
"""

import copy
import itertools
import json
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

warnings.simplefilter("ignore")
import ocbench  # noqa: E402
import ocbench.oracles  # noqa: E402

STATE_KEYS = ("qpos", "qvel", "button_states", "dynamics_info")


def make(task: str) -> Any:
    """Return the reference's Gymnasium environment for a task, on its CPU back end."""
    visual = "visual-" * task.startswith("visual-")
    family, rest = task.removeprefix(visual).split("-", 1)
    return ocbench.make(f"{visual}{family}-cpu-{rest}-v0")


def demonstrator(task: str, env: Any) -> Any:
    """Return the reference's scripted demonstrator for an environment."""
    return getattr(ocbench.oracles, f"{task.split('-')[0].capitalize()}Controller")(env)


def demonstrate(env: Any, controller: Any, seed: int, disturbances: Iterable[Any] = ()) -> Iterator[dict[str, Any]]:
    """Play one episode with the demonstrator, and yield each step's info, with its action and reward added.

    The `disturbances`, one for each step, are added to the demonstrator's actions.
    """
    np.random.seed(seed)  # noqa: NPY002 - the demonstrators draw from NumPy's global generator
    observation, info = env.reset(seed=seed)
    controller.reset(observation, info)
    for disturbance in itertools.chain(disturbances, itertools.repeat(0)):
        action = np.clip(controller.select_action(observation, info) + disturbance, -1, 1)
        observation, reward, terminated, truncated, info = env.step(action)
        yield info | {"action": action, "reward": reward}
        if terminated or truncated:
            return


def outcomes(task: str, seeds: list[int]) -> list[tuple[float, int]]:
    """Return the total reward and the length of the demonstrator's episode from each seed."""
    env = make(task)
    controller = demonstrator(task, env)
    episodes = ([info["reward"] for info in demonstrate(env, controller, seed)] for seed in seeds)
    return [(float(sum(rewards)), len(rewards)) for rewards in episodes]


def record(task: str, seeds: list[int], noise: list[float], hold: int, path: str) -> None:
    """Save each step of the demonstrator's episodes as an .npz file: the state, the action and the state after it.

    With an odd seed, the actions are disturbed by normal noise of deviation `noise`, redrawn every `hold` steps.
    """
    env, steps = make(task), []
    controller = demonstrator(task, env)
    for seed in seeds:
        draws = np.random.default_rng(seed).normal(0, noise, (env.spec.max_episode_steps // hold, len(noise)))
        for info in demonstrate(env, controller, seed, draws.repeat(hold, axis=0) * (seed % 2)):
            before = {key: info[f"prev_{key}"] for key in STATE_KEYS if key in info}
            after = {
                "next.qpos": info["qpos"],
                "next.qvel": info["qvel"],
                "next.touch": info["proprio/gripper_contact"],
            }
            steps.append(copy.deepcopy(before | after | {"action": info["action"], "seed": seed}))
    np.savez(path, allow_pickle=False, **{key: np.array([step[key] for step in steps]) for key in steps[0]})


def per_cpu_second(work: Callable[[], int], seconds: float) -> float:
    """Call `work` for `seconds` of CPU time, and return the items handled per CPU-second. It returns its own count."""
    began, count = time.process_time(), 0
    while time.process_time() - began < seconds:
        count += work()
    return count / (time.process_time() - began)


def generate(task: str, seconds: float, demonstrate: bool = True) -> float:
    """Return the environment's steps per CPU-second, with its demonstrator or else with small random actions."""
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
    """Return the images that the reference draws per CPU-second."""
    env = make(f"visual-{task}")
    env.reset(seed=0)
    return per_cpu_second(lambda: len(env.unwrapped.compute_observation()), seconds)


def observe(task: str, states: list[dict[str, list[float]]]) -> list[list[float]]:
    """Return the reference's observation of each simulator state."""
    env, observations = make(task), []
    env.reset(seed=0)
    for state in states:
        env.unwrapped.set_state(**{name: np.array(values) for name, values in state.items()})
        observations.append(env.unwrapped.compute_observation().tolist())
    return observations


def load(path: str) -> dict[str, str]:
    """Load a shard with the reference's loader, and return the bytes of each array in hexadecimal."""
    return {name: np.asarray(rows).tobytes().hex() for name, rows in ocbench.load_dataset([path]).items()}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
