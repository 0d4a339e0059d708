"""Checks against the authors' package that need no statistics: observations, and their shard format."""

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from common import ask_reference, matching_tasks, print_header, print_row, run_command
from tyro.conf import Positional

from ocbench_data import Demonstrations, GenerationConfig, generate_dataset, load_dataset
from ocbench_data.cli.command import command
from ocbench_data.tasks.observation import PROPRIOCEPTION

TOLERANCE = 1e-4
STATE_KEYS = ("qpos", "qvel", "button_states", "dynamics_info")


@dataclass(frozen=True)
class Config:
    """Set our stored states in the reference and compare observations; then import shards that its loader accepts."""

    reference: Path
    """The Python of an environment that has the authors' `ocbench`."""
    tasks: Positional[tuple[str, ...]] = ("*-lite-*", "bowling-*")


def observation_error(python: Path, demos: Demonstrations) -> float:
    """The largest difference in any entry but touch, which the reference cannot restore."""
    episode = demos.episode(0)
    steps = np.linspace(0, len(episode["action"]) - 1, 40).astype(int)
    states = [{key: episode[key][step].tolist() for key in STATE_KEYS if key in episode} for step in steps]
    error = np.abs(
        ask_reference(python, "observe", task=demos.task.name, states=states) - episode["observation.state"][steps]
    )
    return float(np.delete(error, PROPRIOCEPTION.index("gripper.touch"), axis=1).max())


def shard_imports_exactly(python: Path, demos: Demonstrations, folder: Path, interval: int, compressed: bool) -> bool:
    episodes = [demos.episode(index) for index in range(len(demos))]
    arrays = {key: np.concatenate([episode[key] for episode in episodes]) for key in episodes[0] if "final." not in key}
    observed = [np.vstack([e["observation.state"][::interval], e["final.observation.state"]]) for e in episodes]
    shard: dict[str, Any] = {
        "observations": np.concatenate(observed),
        "observation_interval": np.int64(interval),
        "actions": arrays["action"],
        "rewards": arrays["next.reward"],
        "terminals": arrays["next.done"],
        "masks": (arrays["next.truncated"] | ~arrays["next.done"]).astype(np.float32),
    } | {key: arrays[key] for key in STATE_KEYS if key in arrays}
    path = folder / f"shard-{interval}-{compressed}.npz"
    (np.savez_compressed if compressed else np.savez)(path, **shard)
    theirs = ask_reference(python, "load", path=str(path))
    run_command("ocb-import", path, "--task", demos.task.name, "--out", path.with_suffix(""))
    imported = load_dataset(path.with_suffix(""))
    ours = {
        name: imported.read(key, 0, len(demos)) for name, key in (("actions", "action"), ("rewards", "next.reward"))
    }
    ours["observations"] = np.concatenate(
        [
            np.vstack([e["observation.state"], e["final.observation.state"]])
            for e in map(imported.episode, range(len(demos)))
        ]
    )
    return all(rows.tobytes().hex() == theirs[name] for name, rows in ours.items())


@command(Config)
def main(config: Config) -> None:
    print_header("Check", "Result")
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        for task in matching_tasks(config.tasks):
            generate_dataset(
                GenerationConfig(task=task, episodes=2, val_episodes=0, out=Path(scratch, task), workers=1)
            )
            demos = load_dataset(Path(scratch, task))
            error = observation_error(config.reference, demos)
            passed.append(error < TOLERANCE)
            print_row([f"largest observation error in {task}", f"{error:.1e}"])
        for interval, compressed in ((1, False), (1, True), (25, False), (25, True)):
            passed.append(shard_imports_exactly(config.reference, demos, Path(scratch), interval, compressed))
            print_row([f"shard with interval {interval}{', compressed,' * compressed} imports exactly", passed[-1]])
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
