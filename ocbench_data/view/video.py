"""Videos of episodes: the cameras' images side by side, over a panel with a timeline and the task's goal."""

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.card import PREVIEW
from ocbench_data.store.files import atomic_file
from ocbench_data.store.reader import Reader
from ocbench_data.tasks.registry import Task, get_task
from ocbench_data.view.cameras import DEFAULT_RESOLUTION, Cameras
from ocbench_data.view.captions import Segment, with_panel
from ocbench_data.view.scene import DRAWN_FIELDS

VIDEO_FPS = 10
STATES_PER_PASS = 64
"""So many states are drawn at once, which bounds the memory that a long episode takes."""


def write_video(path: Path, frames: Iterable[np.ndarray], fps: int = VIDEO_FPS) -> None:
    """Write (H, W, 3) frames of bytes as an MP4 or a GIF, by the path's suffix. The file is either whole or absent."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"cannot write {path}: end its name with .mp4 or .gif")
    with atomic_file(path) as draft:
        if path.suffix.lower() == ".gif":
            method = Image.Quantize.FASTOCTREE  # median cut would spend the palette on greys
            first, *others = (Image.fromarray(frame).quantize(method=method) for frame in frames)
            first.save(draft, "GIF", save_all=True, append_images=others, duration=1000 // fps, loop=0)
            return
        with av.open(str(draft), "w", format="mp4") as container:
            for number, frame in enumerate(frames):
                if number == 0:
                    height, width = (size - size % 2 for size in frame.shape[:2])  # H.264 needs them even
                    stream = container.add_stream("libx264", rate=fps, height=height, width=width)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())


def write_states_video(path: Path, task: Task, states: Mapping[str, np.ndarray], *, ending: str = "") -> None:
    """Write the video of an episode of a rollout, as an MP4 or a GIF of `VIDEO_FPS` frames a second.

    Args:
        path: The file to write.
        task: The episode's task.
        states: A row for each frame of `qpos`, and of `button_states` and `dynamics_info` where the task has them.
            With `step`, the frames are labelled with it. Without, they are taken to be in real time.
        ending: How the episode ended, such as `success`. The last frame shows it.
    """
    steps = states.get("step", np.arange(len(states["qpos"])) * _steps_per_frame(task.fps, speed=1))
    write_video(path, _drawn_frames(task, states, steps.tolist(), DEFAULT_RESOLUTION, ending))


def episode_frames(
    demos: Reader, index: int, *, speed: float = 1, resolution: int = DEFAULT_RESOLUTION
) -> Iterator[np.ndarray]:
    """Yield the frames of a video of a stored episode, for `write_video`.

    They are drawn from its simulator states. A dataset without those gives its stored images.

    Args:
        demos: What `load_dataset` returns.
        index: The episode.
        speed: How many times faster than real time the video plays. Images that are far apart make it faster still.
        resolution: The height of each camera's image [pixels].
    """
    can_draw = has_states(demos)
    if not (can_draw or demos.image_keys):
        raise DatasetError(f"{demos.root} has neither simulator states nor images: import it again with either")
    rows = demos.episode(index, images=not can_draw)
    length, ending = len(rows["action"]), demos.episodes["outcome"].iloc[index]
    segments = demos.segments[demos.segments["episode_index"] == index].to_dict("records")
    if can_draw:
        names = [name for name in DRAWN_FIELDS if name in rows]
        steps = [*range(0, length, _steps_per_frame(demos.task.fps, speed)), length]
        states = {name: np.vstack([rows[name], rows.get(f"final.{name}", rows[name][-1])])[steps] for name in names}
        yield from _drawn_frames(get_task(demos.task.name), states, steps, resolution, ending, segments)
        return
    intervals = {key: demos.features[key].interval for key in demos.image_keys}
    for step in range(0, length, max(*intervals.values(), _steps_per_frame(demos.task.fps, speed))):
        picture = np.concatenate([_resized(rows[key][step // n], resolution) for key, n in intervals.items()], axis=1)
        yield with_panel(picture, step, length, goal=demos.task.goal, segments=segments)


def has_states(demos: Reader) -> bool:
    """Return whether a dataset holds states of our simulator, from which its episodes can be drawn."""
    return demos.task.simulated and "qpos" in demos.features


def add_preview(root: Path) -> None:
    """Draw the picture for a dataset's card: its first episode's beginning, middle and end, one below the other.

    Nothing is done if the dataset already has a picture, or has no simulator states.
    """
    demos = Reader(root)
    if has_states(demos) and not (root / PREVIEW).exists():
        half_length = (demos.lengths[0] + 1) // 2
        frames = episode_frames(demos, 0, speed=half_length * VIDEO_FPS / demos.task.fps)
        with atomic_file(root / PREVIEW) as draft:
            Image.fromarray(np.concatenate(list(frames))).save(draft, "PNG")


def _steps_per_frame(task_fps: float, speed: float) -> int:
    return max(1, round(speed * task_fps / VIDEO_FPS))


def _resized(image: np.ndarray, height: int) -> np.ndarray:
    """Return a stored (H, W, channels) image as RGB of another height, in the same proportions."""
    picture = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).convert("RGB")
    return np.asarray(picture.resize((max(1, round(picture.width * height / picture.height)), height)))


def _drawn_frames(
    task: Task,
    states: Mapping[str, np.ndarray],
    steps: list[int],
    resolution: int,
    ending: str,
    segments: Sequence[Segment] = (),
) -> Iterator[np.ndarray]:
    """Yield a frame for each row of `states`. `steps` holds each row's step, of which the last ends the episode."""
    cameras = _video_cameras(task, resolution)
    for first in range(0, len(steps), STATES_PER_PASS):
        rows = slice(first, first + STATES_PER_PASS)
        images = cameras.draw({name: states[name][rows] for name in DRAWN_FIELDS if name in states})
        for step, views in zip(steps[rows], images, strict=True):
            picture = np.concatenate(views, axis=1)
            yield with_panel(picture, step, steps[-1], goal=task.goal, ending=ending, segments=segments)


@functools.lru_cache(maxsize=1)
def _video_cameras(task: Task, resolution: int) -> Cameras:
    """Return the cameras for a video. The last ones are kept, because building them takes as long as a short video."""
    return Cameras(task, STATES_PER_PASS, resolution, for_video=True)
