"""Writes the files of a LeRobot export for one group of episodes. Each worker of `export.py` runs a `FileWriter`.

A group gets one data file, one video for each camera, and one file of the episodes table, all with the group's number.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from ocbench_data.convert.lerobot.language import LANGUAGE, Timeline, language_column
from ocbench_data.convert.lerobot.video import video_encoder
from ocbench_data.data.action_spaces import read_actions
from ocbench_data.store import lerobot_format as lerobot
from ocbench_data.store.files import write_atomically
from ocbench_data.store.frames import FrameReader
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.reader import Reader
from ocbench_data.store.schema import Feature
from ocbench_data.store.statistics import Sketch

STATE, ENVIRONMENT_STATE = "observation.state", "observation.environment_state"
ROW_GROUP_STEPS = 2**13
"""About how many steps of a data file a reader has to decode at once."""
FRAMES_AT_ONCE = 64
"""How many frames of each camera are drawn or read before they are encoded."""
SAMPLED_PIXELS = 16
"""How many pixels of each frame, at random places, go into the statistics of its camera."""

Draw = Callable[[Mapping[str, np.ndarray]], np.ndarray]
"""From N rows of the simulator's state to their (N, cameras, H, W, 3) images."""


@dataclass(frozen=True, kw_only=True)
class ExportContent:
    """What every file of an export holds, and where it comes from."""

    root: Path
    """The folder of the dataset that is exported."""
    manifest: Manifest
    split: str
    out: Path
    """The export's folder."""
    features: dict[str, Feature]
    """The columns of the data files, apart from LeRobot's indices."""
    robot_entries: int | None
    """How many entries at the start of the stored state describe the robot, or None to leave the state whole."""
    action_space: str | None
    """The action space to convert to, or None to copy the stored actions."""
    sentences: list[str]
    """The sentence of each `task_index`."""
    cameras: dict[str, tuple[int, int]]
    """The height and width [pixels] of each video, by key."""
    make_draw: Callable[[], Draw] | None
    """A picklable function that builds the renderer, or None if the videos are made of stored images."""


@dataclass(frozen=True, kw_only=True)
class EpisodeGroup:
    """The episodes that share one data file."""

    number: int
    episodes: np.ndarray
    """Their indices in the dataset that is exported, in increasing order."""
    first_episode: int
    """How many episodes come before them in the export."""
    first_step: int
    """How many steps come before them in the export."""
    steps: int
    timelines: list[Timeline] | None
    """Each episode's subtask sentences, or None to write none."""

    def sketch_path(self, out: Path) -> Path:
        """Return the file that summarises the group's values, which is merged into `stats.json` at the end."""
        return out / ".staging" / f"sketch-{self.number}.parquet"

    def is_written(self, out: Path) -> bool:
        """Return whether all of the group's files are there. Each appears whole, and the sketch comes last."""
        return self.sketch_path(out).exists()


def group_bounds(lengths: np.ndarray, steps: int) -> list[tuple[int, int]]:
    """Cut episodes of these lengths into consecutive (start, stop) ranges of about `steps` steps."""
    firsts = np.flatnonzero(np.diff((lengths.cumsum() - lengths) // steps, prepend=-1))
    return list(itertools.pairwise([*firsts.tolist(), len(lengths)]))


class FileWriter:
    """Writes all the files of an `EpisodeGroup` when it is called with one."""

    def __init__(self, content: ExportContent) -> None:
        self.content = content
        reads_images = bool(content.cameras) and content.make_draw is None
        self.reader = Reader(content.root, content.split, images=reads_images, manifest=content.manifest)
        self.steps = lerobot.StepReader(self.reader, content.sentences)
        self.draw = content.make_draw() if content.make_draw else None

    def __call__(self, group: EpisodeGroup) -> None:
        content, fps = self.content, self.reader.task.fps
        lengths = self.reader.lengths[group.episodes]
        columns = self._read(group.episodes)
        lerobot.write_steps(
            content.out / lerobot.file_path(lerobot.DATA_PATH, group.number), self._tables(group, columns, lengths)
        )
        pixels = self._write_videos(group)

        numbers = np.full(len(lengths), group.number)
        episodes = lerobot.episode_index_columns(lengths, numbers, group.first_episode, group.first_step)
        episodes |= lerobot.file_columns("meta/episodes", numbers)
        episodes["source_episode_index"] = group.episodes
        if self.steps.success is not None:
            episodes["success"] = self.steps.success[group.episodes]
        episodes |= lerobot.episode_summaries(columns, lengths, content.sentences)
        for key, sample in pixels.items():
            episodes |= lerobot.file_columns(f"videos/{key}", numbers)
            episodes[f"videos/{key}/from_timestamp"] = (lengths.cumsum() - lengths) / fps
            episodes[f"videos/{key}/to_timestamp"] = lengths.cumsum() / fps
            episodes |= lerobot.episode_statistics(key, sample, lengths * SAMPLED_PIXELS)
        path = content.out / lerobot.file_path(lerobot.EPISODES_PATH, group.number)
        write_atomically(path, lerobot.parquet_bytes(pa.table(episodes)))

        sketch = Sketch.of({key: [rows] for key, rows in (columns | pixels).items() if key != "task_index"})
        write_atomically(group.sketch_path(content.out), lerobot.parquet_bytes(sketch.to_table()))

    def _read(self, episodes: np.ndarray) -> lerobot.Columns:
        """Return the export's features and `task_index` for some episodes."""
        content, blocks = self.content, []
        for start, stop in self.reader.blocks(int(episodes[0]), int(episodes[-1]) + 1):
            is_chosen = np.repeat(np.isin(np.arange(start, stop), episodes), self.reader.lengths[start:stop])
            columns = self.steps.read(start, stop)
            if content.action_space:
                columns["action"] = read_actions(self.reader, content.action_space, start, stop)
            if content.robot_entries:
                columns[STATE], columns[ENVIRONMENT_STATE] = np.hsplit(columns[STATE], [content.robot_entries])
            blocks.append({key: columns[key][is_chosen] for key in (*content.features, "task_index")})
        return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}

    def _tables(self, group: EpisodeGroup, columns: lerobot.Columns, lengths: np.ndarray) -> Iterator[pa.Table]:
        """Yield the row groups of a data file."""
        fps, offsets = self.reader.task.fps, np.cumsum([0, *lengths])
        for start, stop in group_bounds(lengths, ROW_GROUP_STEPS):
            rows = {key: values[offsets[start] : offsets[stop]] for key, values in columns.items()}
            first_episode, first_step = group.first_episode + start, group.first_step + offsets[start]
            table = lerobot.step_table(rows, lengths[start:stop], first_episode, first_step, fps)
            if group.timelines is not None:
                sentences = language_column(group.timelines[start:stop], lengths[start:stop], fps)
                table = table.append_column(LANGUAGE, sentences)
            yield table

    def _write_videos(self, group: EpisodeGroup) -> lerobot.Columns:
        """Write each camera's video. Return a sample of its pixels, of shape (steps * SAMPLED_PIXELS, 3), in [0, 1]."""
        content, rng = self.content, np.random.default_rng(group.number)
        if not content.cameras:
            return {}
        samples: dict[str, list[np.ndarray]] = {key: [] for key in content.cameras}
        with contextlib.ExitStack() as stack:
            encoders = {}
            for key, size in content.cameras.items():
                path = content.out / lerobot.file_path(lerobot.VIDEO_PATH, group.number, video_key=key)
                encoders[key] = stack.enter_context(video_encoder(path, size, self.reader.task.fps))
            for episode in group.episodes.tolist():
                for key, frames in self._frames(episode):
                    for frame in frames:
                        encoders[key](frame)
                        pixels = frame.reshape(-1, 3)
                        samples[key].append(pixels[rng.integers(len(pixels), size=SAMPLED_PIXELS)])
        return {key: np.concatenate(pixels) / np.float32(255) for key, pixels in samples.items()}

    def _frames(self, episode: int) -> Iterator[tuple[str, np.ndarray]]:
        """Yield a frame for every step of an episode, as pairs of a camera's key and its next (N, H, W, 3) frames."""
        reader, cameras = self.reader, self.content.cameras
        steps = np.arange(reader.lengths[episode])
        batches = np.split(steps, steps[FRAMES_AT_ONCE::FRAMES_AT_ONCE])
        if self.draw is None:
            stored = FrameReader(reader)
            yield from ((key, stored.read(key, np.array(episode), batch)) for batch in batches for key in cameras)
            return
        keys = [key for key in lerobot.SIMULATOR_STATE if key in reader.features]
        states = {key: reader.read(key, episode, episode + 1) for key in keys}
        for batch in batches:
            images = self.draw({key: rows[batch] for key, rows in states.items()})
            yield from zip(cameras, images.swapaxes(0, 1), strict=True)
