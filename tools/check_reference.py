"""Check our simulator and our importer against the authors' `ocbench` package ("the reference").

There are four checks: that both give the same observation of a state, that the reference's shard files import exactly,
that one step from the same state agrees (`paired_steps.py`), and that a policy scores the same (`paired_policies.py`).
"""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from common import ask_reference, matching_tasks, print_header, print_row, run_command
from paired_steps import EPISODES, compare_steps, recorded_steps
from tyro.conf import Positional

from ocbench_data import Demonstrations, GenerationConfig, generate_dataset, load_dataset
from ocbench_data.cli.command import command
from ocbench_data.tasks.observation import PROPRIOCEPTION

TOLERANCE = 1e-4
"""The most by which an entry of the two observations of one state may differ."""
STATE_KEYS = ("qpos", "qvel", "button_states", "dynamics_info")
STEPS_OF_A_KIND = {"mujoco": 500, "warp": 100}
"""How many steps of each kind are compared. On a CPU the warp back end is slow."""


@dataclass(frozen=True)
class Config:
    """Compare our simulator with the authors' package, and exit with 1 if a check is beyond its limit."""

    reference: Path
    """The Python of an environment that has the authors' `ocbench`."""
    tasks: Positional[tuple[str, ...]] = ()
    """Patterns of task names. Default: for steps, a task of each family at each rate; for data, the lite tasks and
    bowling."""
    checks: tuple[Literal["data", "steps", "warp"], ...] | None = None
    """data: observations of stored states, and the shard format. steps: paired single steps of the mujoco back end and
    their simulator. warp: the same steps on our two back ends. Default: all three, or with --policy none."""
    policy: tuple[Path, ...] = ()
    """Training runs whose policies are played in both simulators, from the same starts."""
    episodes: int | None = None
    """How many episodes each policy plays in each simulator."""
    seed: int = 4
    """The seed of the episodes that the single steps come from. The physics was fitted on seeds 0 to 3."""
    recordings: Path | None = None
    """A folder in which to keep what the reference has played, for the next run."""


def observation_error(python: Path, demos: Demonstrations) -> float:
    """Return the largest difference between our observations and the reference's, over 40 states of an episode.

    The touch entry is left out, because the reference cannot restore it from a state.
    """
    episode = demos.episode(0)
    steps = np.linspace(0, len(episode["action"]) - 1, 40).astype(int)
    states = [{key: episode[key][step].tolist() for key in STATE_KEYS if key in episode} for step in steps]
    error = np.abs(
        ask_reference(python, "observe", task=demos.task.name, states=states) - episode["observation.state"][steps]
    )
    return float(np.delete(error, PROPRIOCEPTION.index("gripper.touch"), axis=1).max())


def shard_imports_exactly(python: Path, demos: Demonstrations, folder: Path, interval: int, compressed: bool) -> bool:
    """Return whether `ocb-import` and the reference's loader read the same bytes from a shard.

    The shard is written from `demos` in the authors' format, with an observation every `interval` steps.
    """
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


def check_data(python: Path, tasks: list[str], scratch: Path) -> bool:
    """Check the observations of each task and four kinds of shard, print the results, and return whether all pass."""
    print_header("Check", "Result")
    passed = []
    for task in tasks:
        generate_dataset(GenerationConfig(task=task, episodes=2, val_episodes=0, out=scratch / task, workers=1))
        demos = load_dataset(scratch / task)
        error = observation_error(python, demos)
        passed.append(error < TOLERANCE)
        print_row([f"largest observation error in {task}", f"{error:.1e}"])
    for interval, compressed in ((1, False), (1, True), (25, False), (25, True)):
        passed.append(shard_imports_exactly(python, demos, scratch, interval, compressed))
        print_row([f"shard with interval {interval}{', compressed,' * compressed} imports exactly", passed[-1]])
    return all(passed)


def check_steps(config: Config, backend: str, folder: Path) -> bool:
    """Print the errors of paired single steps on each task, and return whether all are within their limits."""
    passed: list[bool] = []
    for task in matching_tasks(config.tasks or EPISODES):
        steps = recorded_steps(config.reference, task, EPISODES.get(task, 6), config.seed, folder)
        passed.append(compare_steps(task, steps, backend, STEPS_OF_A_KIND[backend], header=not passed))
    return all(passed)


def run_checks(config: Config, scratch: Path) -> Iterator[bool]:
    """Print each check's table, and yield whether it passed."""
    folder = config.recordings or scratch
    for check in config.checks or (() if config.policy else ("data", "steps", "warp")):
        if check == "data":
            yield check_data(config.reference, matching_tasks(config.tasks or ("*-lite-*", "bowling-*")), scratch)
        else:
            yield check_steps(config, "mujoco" if check == "steps" else "warp", folder)
    for run in config.policy:
        from paired_policies import check_policy  # it loads torch

        yield check_policy(run, config.reference, config.episodes, folder=folder)


@command(Config)
def main(config: Config) -> None:
    passed = []
    with tempfile.TemporaryDirectory() as scratch:
        for result in run_checks(config, Path(scratch)):
            passed.append(result)
            print()
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
