"""Record the demonstrator of the authors' package as a shard for `ocb-import`.

Run it with the Python that has their `ocbench`. It imports nothing of ours.
"""

import argparse
from collections import defaultdict

import numpy as np
from reference_side import demonstrator, make


def record(task: str, seeds: range) -> dict[str, np.ndarray]:
    """Return the arrays of a shard with one episode for each seed. `observations` includes each episode's last."""
    env, rows = make(task), defaultdict(list)
    controller = demonstrator(task, env)
    for seed in seeds:
        np.random.seed(seed)  # noqa: NPY002 (in case the demonstrator draws from NumPy's global generator)
        observation, info = env.reset(seed=seed)
        controller.reset(observation, info)
        rows["observations"].append(observation)
        ended = False
        while not ended:
            rows["qpos"].append(info["qpos"].copy())
            rows["qvel"].append(info["qvel"].copy())
            action = np.clip(controller.select_action(observation, info), -1, 1)
            observation, reward, terminated, truncated, info = env.step(action)
            ended = terminated or truncated
            step = {"observations": observation, "actions": action, "rewards": reward}
            for name, value in (step | {"terminals": ended, "masks": not terminated}).items():
                rows[name].append(value)
    return {name: np.array(values, bool if name == "terminals" else np.float32) for name, values in rows.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", help="a task id, such as block-lite-single-task1")
    parser.add_argument("out", help="the .npz file to write")
    parser.add_argument("--episodes", type=int, default=2000, help="how many episodes to record (default: 2000)")
    arguments = parser.parse_args()
    np.savez(arguments.out, **record(arguments.task, range(arguments.episodes)))  # type: ignore[arg-type]
