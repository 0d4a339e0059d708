"""Measure how many successful demonstrations still succeed when their actions are replayed in another action space.

The replay is open-loop: it starts from the episode's seed, and gets the converted actions and not one step more.
"""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from common import print_header, print_row

from ocbench_data import BatchedEnv, Demonstrations, GenerationConfig, generate_dataset, load_dataset
from ocbench_data.cli.command import command
from ocbench_data.data.action_spaces import read_actions

ABSOLUTE_SPACES = ("joint_position", "end_effector_pose")


@dataclass(frozen=True)
class Config:
    """Generate demonstrations, replay them as joint positions and as end-effector poses, and print a table."""

    tasks: tuple[str, ...] = (
        "block-lite-double-task2",
        "chamber-lite-easy-task2",
        "switch-lite-3x3-task2",
        "hanoi-lite-single-task2",
        "block-double-task2",
        "chamber-easy-task1",
        "switch-3x3-task2",
        "hanoi-single-task2",
        "bowling-task1",
    )
    """The tasks to measure. The default is one of each family, lite and full."""
    episodes: int = 100
    """How many demonstrations to generate for each task."""
    seed: int = 0
    """The seed of the demonstrations."""


def replayed_returns(demos: Demonstrations, episodes: np.ndarray, action_space: str) -> np.ndarray:
    """Return what each of some episodes earns when its actions are replayed. Outside bowling, success earns 1."""
    lengths, first_rows = demos.lengths[episodes], demos.offsets("action")[episodes]
    actions = read_actions(demos, action_space, 0, len(demos))
    env = BatchedEnv(demos.task.name, len(episodes), backend="mujoco", autoreset=False, action_space=action_space)
    env.reset(demos.episodes["seed"].to_numpy()[episodes])
    returns = np.zeros(len(episodes))
    for step in range(lengths.max()):
        _, rewards, _ = env.step_on_host(actions[first_rows + np.minimum(step, lengths - 1)])
        returns += np.where(step < lengths, rewards, 0)
    return returns


@command(Config)
def main(config: Config) -> None:
    """Print a row for each task. Bowling has no success, so its row gives total returns instead."""
    print_header("Task", "Episodes", "Successes", *(f"Kept as `{space}`" for space in ABSOLUTE_SPACES))
    for task in config.tasks:
        with tempfile.TemporaryDirectory() as folder:
            sizes = {"episodes": config.episodes, "val_episodes": 0, "seed": config.seed, "workers": 1}
            generate_dataset(GenerationConfig(task=task, out=Path(folder), backend="mujoco", **sizes))  # type: ignore[arg-type]
            demos = load_dataset(folder)
            stored = demos.episodes["return"].to_numpy()
            kept = [replayed_returns(demos, np.flatnonzero(stored > 0), space).sum() for space in ABSOLUTE_SPACES]
        cells = [f"{total:.4g} ({total / stored.sum():.1%})" for total in kept]
        print_row(
            [task, config.episodes, f"{'return ' if demos.task.scored_by_return else ''}{stored.sum():.4g}", *cells]
        )


if __name__ == "__main__":
    main()
