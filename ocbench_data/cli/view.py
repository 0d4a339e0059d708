"""`ocb-view`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from ocbench_data.cli.command import command
from ocbench_data.errors import require_within


@dataclass(frozen=True)
class Config:
    """Make a video of an episode: the three cameras over a timeline of its subtasks, with mistakes in red."""

    dataset: Positional[str]
    """A folder, a Hub repo or ocbench/TASK. It needs no images."""
    episode: int = 0
    split: Literal["train", "val"] = "train"
    out: Path | None = None
    """An .mp4 or a .gif. Default: TASK-SPLIT-EPISODE.mp4."""
    speed: float = 1.0
    """Times real time."""
    resolution: int = 224


@command(Config)
def main(config: Config) -> None:
    require_within("speed", config.speed, 0.01, 1000)
    require_within("episode", config.episode, 0)
    from ocbench_data import get_task, load_dataset
    from ocbench_data.data.demonstrations import names_a_repo

    needed = config.episode + 1 if names_a_repo(config.dataset) else None  # download or build no more than that
    demos = load_dataset(config.dataset, config.split, episodes=needed, images=False)
    if "qpos" not in demos.features:
        demos = load_dataset(config.dataset, config.split, episodes=needed)
    demos.part_of(config.episode)
    from ocbench_data.view.video import episode_frames, write_video

    path = (config.out or Path(f"{get_task(demos.task.name).name}-{config.split}-{config.episode}.mp4")).expanduser()
    write_video(path, episode_frames(demos, config.episode, speed=config.speed, resolution=config.resolution))
    print(f"wrote {path}")
