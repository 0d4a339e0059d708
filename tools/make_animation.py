"""Draw the README's animation: a successful episode of each family, side by side."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from make_task_pictures import SIDE_CAMERA, best_episode

from ocbench_data import get_task
from ocbench_data.cli.command import command
from ocbench_data.view.cameras import Cameras
from ocbench_data.view.video import write_video

TASKS = ("block-double-task2", "chamber-easy-task1", "switch-3x3-task2", "hanoi-single-task2", "bowling-task1")


@dataclass(frozen=True)
class Config:
    """Draw one demonstration of each family, from the side camera, into one animation."""

    out: Path = Path("docs/families.gif")
    """The file to write."""
    frames: int = 80
    """The number of frames. Each episode is sped up to fit."""
    resolution: int = 168
    """The height and width of each family's picture [pixels]."""


def side_view(name: str, config: Config) -> np.ndarray:
    """Return evenly spaced frames of a good demonstration of a task, with shape (frames, height, width, 3)."""
    task = get_task(name)
    states = best_episode(task)
    steps = np.linspace(0, len(states["qpos"]) - 1, config.frames).astype(int)
    cameras = Cameras(task, config.frames, config.resolution, for_video=True)
    return cameras.draw({key: rows[steps] for key, rows in states.items()})[:, SIDE_CAMERA]


@command(Config)
def main(config: Config) -> None:
    write_video(config.out, np.concatenate([side_view(task, config) for task in TASKS], axis=2))


if __name__ == "__main__":
    main()
