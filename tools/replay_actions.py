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


def table_row(demos: Demonstrations) -> list[object]:
    """Return the cells of a dataset's row: its task, its size, its successes, and what each space keeps of them.

    Bowling has no success. All its episodes are replayed, and its cells compare total returns, with a standard error.
    """
    stored, by_return = demos.episodes["return"].to_numpy(), demos.task.scored_by_return
    episodes = np.arange(len(demos)) if by_return else np.flatnonzero(stored > 0)
    row = [demos.task.name, len(demos), f"return {stored.sum():.4g}" if by_return else len(episodes)]
    for space in ABSOLUTE_SPACES:
        returns = replayed_returns(demos, episodes, space)
        error = f" ± {(returns - stored).std() * len(stored) ** 0.5 / stored.sum():.1%}" if by_return else ""
        row.append(f"{returns.sum():.4g} ({returns.sum() / stored.sum():.1%}{error})")
    return row


@command(Config)
def main(config: Config) -> None:
    """Generate each task's demonstrations in a temporary folder, and print its row."""
    print_header("Task", "Episodes", "Successes", *(f"Kept as `{space}`" for space in ABSOLUTE_SPACES))
    for task in config.tasks:
        with tempfile.TemporaryDirectory() as folder:
            generation = GenerationConfig(
                task=task,
                out=Path(folder),
                episodes=config.episodes,
                val_episodes=0,
                seed=config.seed,
                backend="mujoco",
                workers=1,
            )
            generate_dataset(generation)
            print_row(table_row(load_dataset(folder)))


if __name__ == "__main__":
    main()
