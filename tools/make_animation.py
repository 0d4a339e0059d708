"""Draw the README's animation: a successful episode of each family, side by side."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ocbench_data import GenerationConfig
from ocbench_data.cli.command import command
from ocbench_data.generate.job import plan_pool
from ocbench_data.generate.pool import EpisodeRequest
from ocbench_data.view.cameras import Cameras
from ocbench_data.view.video import write_video

TASKS = ("block-double-task2", "chamber-easy-task1", "switch-3x3-task2", "hanoi-single-task2", "bowling-task1")


@dataclass(frozen=True)
class Config:
    out: Path = Path("docs/families.gif")
    frames: int = 80
    resolution: int = 168


def side_view(task: str, config: Config) -> np.ndarray:
    worker_pool = plan_pool(GenerationConfig(task=task, workers=1), 12)
    episodes = [episode for _, episode in worker_pool.run(EpisodeRequest("train", index) for index in range(12))]
    best = max(episodes, key=lambda episode: (episode.reward.sum(), episode.seed))
    steps = np.linspace(0, len(best), config.frames).astype(int)
    return Cameras(worker_pool.task, config.frames, config.resolution).draw(
        {key: rows[steps] for key, rows in best.states.items()}
    )[:, 1]


@command(Config)
def main(config: Config) -> None:
    write_video(config.out, np.concatenate([side_view(task, config) for task in TASKS], axis=2))


if __name__ == "__main__":
    main()
