"""Videos of episodes: the three cameras over a timeline of subtasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.card import PREVIEW
from ocbench_data.store.files import atomic_file
from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_data.store.reader import Reader
from ocbench_data.tasks.registry import Task, get_task
from ocbench_data.tasks.simulation import Simulation
from ocbench_data.view.cameras import Cameras
from ocbench_data.view.scene import DRAWN_FIELDS

VIDEO_FPS = 10
STATES_PER_PASS = 64
BAR_HEIGHT = 44
SUBTASK_COLOURS = {"cube": "#598ce8", "button": "#ffb036", "drawer": "#10bd36", "window": "#99b8f0"}
OTHER_COLOUR, MISTAKE_COLOUR = "#598ce8", "#f54254"


def write_video(path: Path, frames: Iterable[np.ndarray], fps: int = VIDEO_FPS) -> None:
    """An MP4 or a GIF, by the path's suffix."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise UsageError(f"cannot write {path}: end its name with .mp4 or .gif")
    with atomic_file(path) as draft:
        if path.suffix.lower() == ".gif":
            method = Image.Quantize.FASTOCTREE  # median cut would spend the palette on greys
            first, *others = (Image.fromarray(frame).quantize(method=method) for frame in frames)
            first.save(draft, "GIF", save_all=True, append_images=others, duration=1000 // fps, loop=0)
            return
        with av.open(str(draft), "w", format="mp4") as container:
            stream = container.add_stream("libx264", rate=fps)
            for number, frame in enumerate(frames):
                if number == 0:
                    stream.height, stream.width = (size - size % 2 for size in frame.shape[:2])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
            container.mux(stream.encode())


def drawn(cameras: Cameras, states: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """The three views of each state, side by side."""
    for first in range(0, len(states["qpos"]), STATES_PER_PASS):
        for views in cameras.draw({name: rows[first : first + STATES_PER_PASS] for name, rows in states.items()}):
            yield np.concatenate(views, axis=1)


def with_timeline(
    picture: np.ndarray, segments: Sequence[Mapping[Any, Any]], step: int, length: int, ending: str
) -> np.ndarray:
    """Add a bar of the subtasks, with mistakes in red, a cursor and a caption."""
    height, width = picture.shape[:2]
    canvas = Image.new("RGB", (width, height + BAR_HEIGHT), "#14161c")
    canvas.paste(Image.fromarray(picture))
    pen, scale = ImageDraw.Draw(canvas), (width - 16) / length
    caption = ending if step == length else ""
    for segment in segments:
        colour = MISTAKE_COLOUR if segment["is_mistake"] else SUBTASK_COLOURS.get(segment["subtask"], OTHER_COLOUR)
        pen.rectangle(
            (8 + segment["start"] * scale, height + 7, 8 + segment["stop"] * scale, height + 19), colour, "#14161c"
        )
        if segment["start"] <= step < segment["stop"]:
            remarks = " (mistake)" * segment["is_mistake"] + " (fails)" * (not segment["success"])
            caption = f"{segment['subtask']}{remarks}"
    pen.line((8 + step * scale, height + 3, 8 + step * scale, height + 23), "white", 2)
    pen.text((8, height + 26), f"step {step} of {length}   {caption}", "white", ImageFont.load_default(13))
    return np.asarray(canvas)


def episode_frames(demos: Reader, index: int, *, speed: float = 1, resolution: int = 224) -> Iterator[np.ndarray]:
    """An episode at `speed` times real time, drawn from its states or, if it has none, from its stored images."""
    rows = demos.episode(index, images="qpos" not in demos.features)
    length, ending = len(rows["action"]), demos.episodes["outcome"].iloc[index]
    if "qpos" in rows:
        states = {
            name: np.vstack([rows[name], rows.get(f"final.{name}", rows[name][-1])])
            for name in DRAWN_FIELDS
            if name in rows
        }
        steps = [*range(0, length, max(1, round(speed * demos.task.fps / VIDEO_FPS))), length]
        pictures = drawn(
            Cameras(get_task(demos.task.name), STATES_PER_PASS, resolution), {k: v[steps] for k, v in states.items()}
        )
    elif IMAGE_KEYS[0] in rows:
        steps = list(range(0, length, demos.features[IMAGE_KEYS[0]].interval))
        pictures = iter(np.concatenate([rows[key] for key in IMAGE_KEYS], axis=2))
    else:
        raise DatasetError(f"{demos.root} has neither simulator states nor images: import shards that hold qpos")
    segments = demos.segments[demos.segments["episode_index"] == index].to_dict("records")
    for step, picture in zip(steps, pictures, strict=True):
        yield with_timeline(picture, segments, step, length, ending)


def add_preview(root: Path) -> None:
    """Draw the card's picture, if the dataset has states: its first episode's beginning, middle and end."""
    demos = Reader(root)
    if "qpos" in demos.features and not (root / PREVIEW).exists():
        frames = episode_frames(demos, 0, speed=(demos.lengths[0] + 1) // 2 * VIDEO_FPS / demos.task.fps)
        with atomic_file(root / PREVIEW) as draft:
            Image.fromarray(np.concatenate(list(frames))).save(draft, "PNG")


class VideoRecorder:
    """Notes the states of the first few worlds of a rollout, to draw them afterwards."""

    def __init__(self, task: Task, worlds: int) -> None:
        self.task, self.worlds = task, worlds
        self.shots: list[dict[str, np.ndarray]] = []

    def shoot(self, sim: Simulation) -> None:
        self.shots.append(
            {name: getattr(sim.state, name).numpy()[: self.worlds].copy() for name in (*DRAWN_FIELDS, "step")}
        )

    def save(self, folder: Path) -> None:
        cameras = Cameras(self.task, STATES_PER_PASS)
        for w, length in enumerate(self.shots[-1]["step"]):
            steps = [*range(0, length, max(1, self.task.fps // VIDEO_FPS)), length]
            states = {name: np.stack([self.shots[step][name][w] for step in steps]) for name in DRAWN_FIELDS}
            write_video(folder / f"episode-{w}.mp4", drawn(cameras, states))
