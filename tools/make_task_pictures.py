"""Draw the pictures of the task pages: for each task, the first and the last state of a successful demonstration."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from ocbench_data import GenerationConfig, Knobs, generate_dataset, get_task, list_tasks, load_dataset
from ocbench_data.arm import ROBOT_DOFS
from ocbench_data.cli.command import command
from ocbench_data.demos.spec import demonstrator_spec
from ocbench_data.tasks.registry import Task
from ocbench_data.view.cameras import Cameras

FRONT_CAMERA, SIDE_CAMERA = 0, 1
STATE_KEYS = ("qpos", "button_states", "dynamics_info")
CROP = {"block": 0.08}
"""For a family whose objects look small, how much is cut off each side, as a fraction of what is left."""


@dataclass(frozen=True)
class Config:
    """Draw a picture of each task, with its start on the left and its end on the right."""

    out: Path = Path("docs/tasks/pictures")
    """The folder for the pictures, which are named after the tasks' full forms."""
    only: str = ""
    """Draw only the tasks whose id contains this text."""
    resolution: int = 240
    """The height of a picture [pixels]. It is drawn at twice this size, and scaled down to smooth its edges."""


def rank(episode: dict[str, np.ndarray]) -> tuple[float, int]:
    """Return the key that orders episodes: their return, and then whether the scene has an absent button to show."""
    return episode["next.reward"].sum(), np.max(episode.get("button_states", 0))


def best_episode(task: Task, episodes: int = 6) -> dict[str, np.ndarray]:
    """Return every state, the final one included, of the best of a few demonstrations that make no mistakes."""
    knobs = Knobs() if demonstrator_spec(task).mistake_probability is None else Knobs(mistake_probability=0)
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "data")
        generate_dataset(
            GenerationConfig(task=task.name, episodes=episodes, val_episodes=0, out=root, workers=1, knobs=knobs)
        )
        demos = load_dataset(root)
        best = max((demos.episode(i) for i in range(episodes)), key=rank)
    if best["next.reward"].sum() == 0:
        raise RuntimeError(f"none of {episodes} demonstrations of {task.name} succeeded")
    return {key: np.vstack([best[key], best[f"final.{key}"]]) for key in STATE_KEYS if key in best}


def front_view(task: Task, state: dict[str, np.ndarray], size: int, *, marks_goals: bool) -> np.ndarray:
    """Return the front camera's (size, size, 3) image of one state."""
    margin = round(size * CROP.get(task.family, 0))
    cameras = Cameras(task, resolution=size + 2 * margin, for_video=marks_goals)
    image = cameras.draw({key: row[None] for key, row in state.items()})[0, FRONT_CAMERA]
    return image[margin : margin + size, margin : margin + size]


@command(Config)
def main(config: Config) -> None:
    config.out.mkdir(parents=True, exist_ok=True)
    tasks, size = [get_task(name) for name in list_tasks() if config.only in name], 2 * config.resolution
    # A lite form looks the same as its full form and is quicker to simulate. It is listed later, so it takes the place.
    for name, task in {task.name.replace("-lite", ""): task for task in tasks}.items():
        states = best_episode(task)
        start, end = ({key: rows[step] for key, rows in states.items()} for step in (0, -1))
        end["qpos"][:ROBOT_DOFS] = start["qpos"][:ROBOT_DOFS]  # move the arm back, so that it hides nothing
        gap = np.full((size, 8, 3), 255, np.uint8)
        halves = front_view(task, start, size, marks_goals=True), gap, front_view(task, end, size, marks_goals=False)
        Image.fromarray(np.hstack(halves)).reduce(2).save(config.out / f"{name}.webp", quality=85)


if __name__ == "__main__":
    main()
