"""Turns the episodes of a LeRobot dataset into dictionaries of arrays that our writer takes.

| In LeRobot | Here |
| --- | --- |
| A column of numbers | An array with the same key and type |
| A video, or a column of images | Frames, stored without further loss |
| A column of text, and `task_index` | An integer label, whose feature's `names` hold the texts |
| Subtask sentences | Segments |
| An episode's first task | The per-episode column `task` |
| Its `episode_index`, and entries that someone added to its metadata | Per-episode columns `lerobot.NAME` |
"""

import math
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from ocbench_data.convert.lerobot.frames import Camera
from ocbench_data.convert.lerobot.language import LANGUAGE, subtask_segments
from ocbench_data.convert.lerobot.source import LeRobotSource, SourceEpisode, reading
from ocbench_data.convert.lerobot.steps import NUMBER_TYPES, EpisodeSteps, read_steps, require_valid
from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.store.checking import ENDING_FLAGS, RESERVED_NAMES
from ocbench_data.store.lerobot_format import INFO
from ocbench_data.store.schema import COLUMN_NAME, STEP_FEATURES, Feature

COUNTERS = ("index", "episode_index", "frame_index")
"""Columns that only number the steps. Our loader works them out, so they are not stored."""
MAX_TEXTS = 100_000
"""The most distinct values in a column of text. The manifest lists them all."""


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """Which part of a LeRobot dataset to import, and under which names."""

    episodes: int | None = None
    """How many episodes to import, from the first. None imports all."""
    images: bool = True
    """Whether to import the cameras. Without them, the videos need not exist."""
    resolution: int | None = None
    """Larger frames are shrunk until their shorter side has this many pixels. None keeps their size."""
    rename: Mapping[str, str] = field(default_factory=dict)
    """The new key of some features, by their key in LeRobot."""
    exclude: tuple[str, ...] = ()
    """The keys of features to leave out."""

    def __post_init__(self) -> None:
        if self.episodes is not None:
            require_within("episodes", self.episodes, 1)
        if self.resolution is not None:
            require_within("resolution", self.resolution, 1)


class EpisodeConverter:
    """Turns a LeRobot dataset's episodes into ours. Building it fetches and checks the files of `episodes`.

    Attributes:
        keys: Our key for each LeRobot feature that becomes an array.
        parquet_keys: The columns that `episode` needs from the data files.
        features: The description of each array, by our key.
    """

    def __init__(self, source: LeRobotSource, episodes: list[SourceEpisode], options: ImportOptions) -> None:
        self._source = source
        self.keys = _choose_keys(source, options)
        dtypes = {key: source.features[key]["dtype"] for key in self.keys}
        self._cameras = {
            key: Camera(source.features[key], options.resolution)
            for key, dtype in dtypes.items()
            if dtype in ("image", "video")
        }
        self._text_keys = [key for key, dtype in dtypes.items() if dtype == "string"]
        self._has_language = LANGUAGE in source.features and LANGUAGE not in options.exclude
        self.parquet_keys = [key for key, dtype in dtypes.items() if dtype != "video"]
        self.parquet_keys += [LANGUAGE] if self._has_language else []
        self._extra_types = _extra_types(episodes)
        for key, camera in self._cameras.items():
            if camera.has_audio:
                _warn_left_out(f"the sound of {key}", "only its frames are")

        source.require_files(episodes, [key for key, dtype in dtypes.items() if dtype == "video"])
        self._texts = self._check_steps(episodes)
        first = next(read_steps(source, episodes[:1], self.parquet_keys))
        self.features = {ours: self._feature(key, first) for key, ours in self.keys.items()}

    def episode(self, steps: EpisodeSteps) -> dict[str, Any]:
        """Return an episode as `EpisodeWriter.add_episode` takes it. Its frames are decoded as they are consumed."""
        episode: dict[str, Any] = {}
        for key, ours in self.keys.items():
            if key in self._cameras:
                episode[ours] = self._frames(key, steps, self.features[ours].shape)
            elif key in self._texts:
                episode[ours] = pc.index_in(_text_column(steps, key), self._texts[key]).to_numpy()
            else:
                episode[ours] = steps.numbers[key].reshape(-1, *self.features[ours].shape)
        episode["task"] = self._source.sentences[steps.numbers["task_index"].item(0)]
        episode["lerobot.episode_index"] = steps.episode.index
        episode |= {f"lerobot.{name}": kind(steps.episode.extra[name]) for name, kind in self._extra_types.items()}
        if self._has_language:
            episode["segments"] = subtask_segments(_language_entries(steps), steps.numbers["timestamp"].ravel())
        return episode

    def _check_steps(self, episodes: list[SourceEpisode]) -> dict[str, pa.Array]:
        """Check the data files of all episodes. Return the distinct values of each column of text, in sorted order."""
        texts: dict[str, set[str]] = {key: set() for key in self._text_keys}
        columns: set[str] = set()
        styles: set[str | None] = set()
        keys = [key for key in self.parquet_keys if key not in self._cameras]
        all_steps = read_steps(self._source, episodes, keys)
        for steps in tqdm(all_steps, "checking", len(episodes), unit="episode", leave=False, disable=None):
            require_valid(steps, len(self._source.sentences))
            columns.update(steps.file_columns)
            if self._has_language:
                styles.update(entry["style"] for entry in _language_entries(steps))
            for key, seen in texts.items():
                seen.update(_text_column(steps, key).unique().to_pylist())
                if len(seen) > MAX_TEXTS:
                    raise DatasetError(f"{key} has more than {MAX_TEXTS:,} distinct texts: pass --exclude {key}")
        for column in sorted(columns - {*self._source.features, *COUNTERS}):
            _warn_left_out(f"the column {column}", f"{INFO} does not list it")
        for style in sorted(map(str, styles - {"subtask"})):
            _warn_left_out(f"the {style} entries of {LANGUAGE}", "only subtasks are")
        return {key: pa.array(sorted(seen), pa.string()) for key, seen in texts.items()}

    def _feature(self, key: str, first: EpisodeSteps) -> Feature:
        """Return the description of the array that a LeRobot feature becomes, given the first episode."""
        described, ours = self._source.features[key], self.keys[key]
        if key in self._cameras:  # its declared shape may be in either order of the axes, so look at a frame
            frame = next(self._frames(key, first, None))
            return Feature(frame.dtype.name, list(frame.shape), kind="depth" if frame.ndim == 2 else "image")
        if key in self._texts:
            return Feature("int32", [], self._texts[key].to_pylist())
        if key == "task_index":
            return Feature("int64", [], self._source.sentences)
        if ours in ENDING_FLAGS:
            return STEP_FEATURES[ours]
        shape, is_model_input = list(described["shape"]), ours.startswith(("observation.", "action"))
        if shape == [1] and not is_model_input:  # LeRobot declares a scalar as a vector of one entry
            shape = []
        is_real = np.dtype(described["dtype"]).kind == "f"
        listed = _entry_names(described.get("names"))
        names = listed if [len(listed)] == shape else None
        return Feature(described["dtype"], shape, names, kind="vector" if is_real or is_model_input else "label")

    def _frames(self, key: str, steps: EpisodeSteps, shape: list[int] | None) -> Iterator[np.ndarray]:
        """Yield a camera's frame for each step of an episode, and refuse one that does not have `shape`, if given."""
        camera, path = self._cameras[key], steps.path
        if key in steps.episode.videos:
            name, start_time = steps.episode.videos[key]
            path, times = self._source.root / name, start_time + steps.numbers["timestamp"].ravel().astype(float)
            frames = camera.video_frames(path, times, self._source.info["fps"])
        else:
            frames = camera.embedded_frames(path, steps.others[key])
        for frame in frames:
            if shape and list(frame.shape) != shape:
                raise DatasetError(
                    f"{path} has a frame of shape {list(frame.shape)}, and the first had {shape}: pass --exclude {key}"
                )
            yield frame


def _choose_keys(source: LeRobotSource, options: ImportOptions) -> dict[str, str]:
    """Return our key for each LeRobot feature that becomes an array. Refuse a choice that leaves nothing to learn."""
    path, listed = source.root / INFO, ", ".join(key for key in source.features if key not in COUNTERS)
    for key in (*options.rename, *options.exclude):
        if key not in source.features:
            raise UsageError(f"{path} has no feature {key!r} to rename or exclude: it has {listed}")
        if key in ("timestamp", "task_index"):
            raise UsageError(f"the import needs {key} as it is: do not rename or exclude it")
    keys = {}
    for key, feature in source.features.items():
        is_camera = feature["dtype"] in ("image", "video")
        if key in (*COUNTERS, LANGUAGE, *options.exclude) or (is_camera and not options.images):
            continue
        if is_camera or feature["dtype"] in (*NUMBER_TYPES, "string"):
            keys[key] = _usable_name(options.rename.get(key, key))
        else:
            _warn_left_out(key, f"its type is {feature['dtype']}")
    ours = list(keys.values())
    if repeated := [key for key in ours if ours.count(key) > 1]:
        raise UsageError(f"two features would both be called {repeated[0]}: give one another name with --rename")
    action = next((source.features[key] for key in keys if keys[key] == "action"), None)
    if not action or len(action["shape"]) != 1 or action["dtype"] not in NUMBER_TYPES:
        raise DatasetError(f"{path} has no vector called action: choose one of {listed} with --rename KEY action")
    if not any(key.startswith("observation.") for key in ours):
        raise DatasetError(
            f"none of the chosen features of {path} is called observation.*: "
            f"choose one of {listed} with --rename KEY observation.state"
        )
    return keys


def _usable_name(key: str) -> str:
    """Return a key unchanged if one of our arrays can have it. Otherwise warn, and return one that it can."""
    if COLUMN_NAME.fullmatch(key) and key not in (*RESERVED_NAMES, "task") and not key.startswith("final."):
        return key
    name = "lerobot." + re.sub(r"[^\w.-]", "_", key)
    warnings.warn(f"{key!r} cannot be the key of an array here, so it is imported as {name}", stacklevel=1)
    return name


def _entry_names(names: Any) -> list[str]:
    """Return a feature's `names` as a flat list. LeRobot also allows None, groups of names, and a name-to-index map."""
    if isinstance(names, dict):
        is_index_map = all(isinstance(index, int) for index in names.values())
        names = sorted(names, key=names.__getitem__) if is_index_map else list(names.values())
    if isinstance(names, list):
        return [name for group in names for name in _entry_names(group)]
    return [] if names is None else [str(names)]


def _extra_types(episodes: list[SourceEpisode]) -> dict[str, type]:
    """Return the type of each added entry of the episodes' metadata that is one number, flag or text in all of them."""
    types = {}
    for name in dict.fromkeys(name for episode in episodes for name in episode.extra):
        values = [episode.extra.get(name) for episode in episodes]
        found = {type(None if isinstance(value, float) and not math.isfinite(value) else value) for value in values}
        found = {float} if found == {int, float} else found
        if len(found) == 1 and found <= {bool, int, float, str} and COLUMN_NAME.fullmatch(name):
            types[name] = found.pop()
        else:
            _warn_left_out(f"{name} in the episodes' metadata", "it is not one number, flag or text for each episode")
    return types


def _text_column(steps: EpisodeSteps, key: str) -> pa.ChunkedArray:
    with reading(steps.path):
        return steps.others[key].cast(pa.string()).fill_null("")


def _language_entries(steps: EpisodeSteps) -> list[dict[str, Any]]:
    """Return an episode's language entries, which each of its steps repeats."""
    return steps.others[LANGUAGE][0].as_py() or []


def _warn_left_out(what: str, reason: str) -> None:
    warnings.warn(f"{what} will not be imported: {reason}", stacklevel=1)
