"""Set the demonstrators beside the paper's Table 5, and exit with 1 if any task is out of tolerance."""

import sys
from dataclasses import dataclass
from typing import Literal

import numpy as np
from common import matching_tasks, print_header, print_row
from tyro.conf import Positional

from ocbench_data import GenerationConfig
from ocbench_data.cli.command import command
from ocbench_data.generate.job import plan_team
from ocbench_data.generate.stream import Ticket

SUCCESS_POINTS, BOWLING_POINTS, LENGTH_SHARE = 7, 5, 0.10


@dataclass(frozen=True)
class Config:
    """Print a Markdown table of demonstrator success and mean length beside the paper's."""

    tasks: Positional[tuple[str, ...]] = ("*",)
    """Patterns of task names, such as 'block-*'."""
    episodes: int = 300
    seed: int = 0
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    workers: int | None = None


def calibrate(name: str, config: Config) -> bool:
    generation = GenerationConfig(task=name, seed=config.seed, backend=config.backend, workers=config.workers)
    team = plan_team(generation, config.episodes)
    returns, lengths, redraws = np.array(
        [
            (100 * episode.reward.sum(), len(episode), episode.redraws)
            for _, episode in team.run(Ticket("train", index) for index in range(config.episodes))
        ]
    ).T
    paper, points = team.task.paper, BOWLING_POINTS if team.task.scored_by_return else SUCCESS_POINTS
    within = True  # a task that is not the paper's has nothing to match
    if paper.score is not None and paper.length:
        within = abs(returns.mean() - paper.score) <= points and abs(lengths.mean() / paper.length - 1) <= LENGTH_SHARE
    ours = [
        f"{x.mean():.{digits}f} ± {x.std() / len(x) ** 0.5:.{digits}f}" for x, digits in ((returns, 1), (lengths, 0))
    ]
    cells = [name, ours[0], paper.score, ours[1], paper.length, int(redraws.sum()), "yes" if within else "**no**"]
    print_row(cells)
    return within


@command(Config)
def main(config: Config) -> None:
    print_header("Task", "Success", "Paper", "Length", "Paper", "Redrawn", "Within tolerance")
    results = [calibrate(name, config) for name in matching_tasks(config.tasks)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
