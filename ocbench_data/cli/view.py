"""The `ocb-view` command, which makes a video of a stored episode."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from ocbench_data.cli.command import command
from ocbench_data.errors import require_within


@dataclass(frozen=True)
class Config:
    """Make a video of an episode: the three cameras, the goal, and a timeline of the subtasks with mistakes in red."""

    dataset: Positional[str]
    """A folder, a Hub repo or ocbench/TASK. It needs no stored images if it has the simulator's states."""
    episode: int = 0
    """The episode's index within its split."""
    split: Literal["train", "val"] = "train"
    """The split that the episode is in."""
    out: Path | None = None
    """The .mp4 or .gif file to write. Default: TASK-SPLIT-EPISODE.mp4."""
    speed: float = 1.0
    """How many times faster than real time the video plays."""
    resolution: int = 224
    """The height of each camera's image, in pixels."""


@command(Config)
def main(config: Config) -> None:
    """Load the episode, write its video and print the file's name."""
    require_within("speed", config.speed, 0.01, 1000)
    require_within("episode", config.episode, 0)
    # The imports wait until the flags have been checked, so that --help and errors come quickly.
    from ocbench_data import load_dataset
    from ocbench_data.data.demonstrations import names_a_repo

    needed = config.episode + 1 if names_a_repo(config.dataset) else None  # download or build no more than that
    demos = load_dataset(config.dataset, config.split, episodes=needed, images=False)
    demos.part_of(config.episode)  # this refuses an episode that the dataset lacks
    from ocbench_data.view.video import episode_frames, has_states, write_video

    if not has_states(demos):
        demos = load_dataset(config.dataset, config.split, episodes=needed)
    path = (config.out or Path(f"{_file_name(demos.task.name)}-{config.split}-{config.episode}.mp4")).expanduser()
    write_video(path, episode_frames(demos, config.episode, speed=config.speed, resolution=config.resolution))
    print(f"wrote {path}")


def _file_name(task: str) -> str:
    """Return a task's name as part of a file name. It comes from the dataset, and must not choose the folder."""
    return re.sub(r"[^\w-]+", "-", task).strip("-")
