"""Writes the files of LeRobot's dataset format, version 3.0, without importing LeRobot.

Such a dataset is a folder of:

- `data/chunk-000/file-000.parquet` and so on: a row per step, with whole episodes back to back;
- `videos/KEY/chunk-000/file-000.mp4` and so on: a frame per step, if there are cameras;
- `meta/episodes/chunk-000/file-000.parquet`: a row per episode, with its place in those files and its statistics;
- `meta/tasks.parquet`: the sentence that each `task_index` stands for;
- `meta/info.json` and `meta/stats.json`: the features, and their statistics over all steps.

Both the mirror inside our own datasets (`export.py`) and the standalone export (`convert/lerobot/export.py`) use this.
"""

import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ocbench_data.store.files import atomic_file
from ocbench_data.store.integrity import read_table
from ocbench_data.store.manifest import Manifest, column_table
from ocbench_data.store.schema import Feature, TaskInfo
from ocbench_data.store.statistics import QUANTILES

if TYPE_CHECKING:
    from ocbench_data.store.reader import Reader

VERSION = "v3.0"
INFO, STATS, TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
VIDEO_PATH = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
EPISODES_PATH = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
FILES_PER_CHUNK = 1000
"""LeRobot calls a folder of files a chunk."""
INDEX_FEATURES = {"timestamp": Feature("float32", [])} | {
    key: Feature("int64", []) for key in ("frame_index", "episode_index", "index", "task_index")
}
"""The columns that every LeRobot dataset has: a step's time [s] and number within its episode, its episode, its number
within the dataset, and its task."""
SUCCESS = "next.success"
"""The column that is True at the last step of a successful episode."""
SIMULATOR_STATE = ("qpos", "qvel", "button_states", "dynamics_info")

Columns = dict[str, np.ndarray]
"""Arrays by key, each with a row per step of some consecutive episodes."""


def file_path(template: str, number: int, **fields: str) -> str:
    """Return the path of the file with this number, counted from 0, from one of the `*_PATH` templates."""
    chunk_index, file_index = divmod(number, FILES_PER_CHUNK)
    return template.format(chunk_index=chunk_index, file_index=file_index, **fields)


def file_columns(prefix: str, numbers: np.ndarray) -> dict[str, np.ndarray]:
    """Return the two columns of the episodes table that say which file under `prefix` holds each episode."""
    return {f"{prefix}/chunk_index": numbers // FILES_PER_CHUNK, f"{prefix}/file_index": numbers % FILES_PER_CHUNK}


def step_features(manifest: Manifest) -> dict[str, Feature]:
    """Return the features of a dataset that become Parquet columns, apart from `INDEX_FEATURES`.

    LeRobot has a single frame rate, so arrays that lack a row for some steps are left out. So are the images and the
    simulator's state.
    """
    features = {
        key: feature
        for key, feature in manifest.features.items()
        if feature.group == "part" and feature.interval == 1 and key not in (*INDEX_FEATURES, *SIMULATOR_STATE)
    }
    if manifest.has_outcomes:
        features.setdefault(SUCCESS, Feature("bool", []))
    return features


def task_sentences(root: Path, manifest: Manifest) -> list[str]:
    """Return the sentences that describe a dataset's tasks. A step's `task_index` is a position in this list."""
    if "task_index" in manifest.features and (names := manifest.features["task_index"].names):
        return names
    if manifest.episode_columns.get("task") == "string":
        tables = [read_table(root, part, column_table("task")) for part in manifest.ordered_parts]
        return pa.concat_tables(tables)["task"].unique().to_pylist()
    return [manifest.task.goal]


class StepReader:
    """Reads the episodes of one split as LeRobot's columns.

    Attributes:
        episode_tasks: The `task_index` at which each episode starts.
        success: Whether each episode succeeded, or None if the dataset does not say.
    """

    def __init__(self, reader: "Reader", sentences: Sequence[str]) -> None:
        self.reader, self.sentences = reader, sentences
        outcomes = reader.table("outcomes")
        self.success = outcomes["success"].to_numpy(bool) if reader.manifest.has_outcomes else None
        positions = {sentence: position for position, sentence in enumerate(sentences)}
        named = outcomes["task"] if "task" in outcomes else [""] * len(reader)
        self.episode_tasks = np.array([positions.get(sentence, 0) for sentence in named], np.int64)

    def read(self, start: int, stop: int) -> Columns:
        """Return the `step_features` and the `task_index` of the episodes from `start` up to `stop`."""
        reader, lengths = self.reader, self.reader.lengths[start:stop]
        stored = reader.manifest.features
        columns = {key: reader.read(key, start, stop) for key in step_features(reader.manifest) if key in stored}
        if self.success is not None and SUCCESS not in columns:
            columns[SUCCESS] = np.zeros(lengths.sum(), bool)
            columns[SUCCESS][lengths.cumsum() - 1] = self.success[start:stop]
        if "task_index" in stored and stored["task_index"].names:
            return columns | {"task_index": reader.read("task_index", start, stop).astype(np.int64)}
        return columns | {"task_index": np.repeat(self.episode_tasks[start:stop], lengths)}


def step_table(columns: Columns, lengths: np.ndarray, first_episode: int, first_step: int, fps: float) -> pa.Table:
    """Return the rows of a data file: `columns`, followed by the `INDEX_FEATURES`.

    Args:
        columns: The steps of some episodes, with their `task_index`.
        lengths: The number of steps in each of those episodes.
        first_episode: How many episodes come before them in the LeRobot dataset.
        first_step: How many steps come before them.
        fps: Steps per second.
    """
    step = np.arange(lengths.sum())
    frame = step - np.repeat(lengths.cumsum() - lengths, lengths)
    indices = {
        "timestamp": (frame / fps).astype(np.float32),
        "frame_index": frame,
        "episode_index": first_episode + np.repeat(np.arange(len(lengths)), lengths),
        "index": first_step + step,
        "task_index": columns["task_index"],
    }
    values = {key: rows for key, rows in columns.items() if key not in indices}
    # LeRobot stores a vector with a single entry as a plain number.
    arrays = {key: _arrow(rows[:, 0] if rows.shape[1:] == (1,) else rows) for key, rows in values.items()}
    return pa.table(arrays | indices)


def _arrow(rows: np.ndarray) -> pa.Array:
    """Return an array of any shape as an Arrow column, with a level of fixed-size lists for each axis of a row."""
    array = pa.array(rows.ravel())
    for size in reversed(rows.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def write_steps(path: Path, tables: Iterator[pa.Table]) -> None:
    """Write a data file, with a Parquet row group for each table. The file appears only once it is whole."""
    first = next(tables)
    float_vectors = [
        f"{field.name}.list.element"
        for field in first.schema
        if pa.types.is_fixed_size_list(field.type) and pa.types.is_floating(field.type.value_type)
    ]
    options = {"use_dictionary": False, "use_byte_stream_split": float_vectors, "write_page_checksum": True}
    with (
        atomic_file(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, first.schema, compression="zstd", **options) as writer,
    ):
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def episode_index_columns(
    lengths: np.ndarray, data_files: np.ndarray, first_episode: int = 0, first_step: int = 0
) -> dict[str, np.ndarray]:
    """Return the columns of the episodes table that locate some consecutive episodes among the steps.

    Args:
        lengths: The number of steps in each episode.
        data_files: The number of the data file that holds each episode.
        first_episode: How many episodes come before them in the LeRobot dataset.
        first_step: How many steps come before them.
    """
    ends = first_step + lengths.cumsum()
    return {
        "episode_index": first_episode + np.arange(len(lengths)),
        "length": lengths,
        **file_columns("data", data_files),
        "dataset_from_index": ends - lengths,
        "dataset_to_index": ends,
    }


def episode_summaries(columns: Columns, lengths: np.ndarray, sentences: Sequence[str]) -> dict[str, pa.Array]:
    """Return the columns of the episodes table that summarise some episodes' steps: `tasks`, and the statistics."""
    task_indices = np.split(columns["task_index"], lengths.cumsum()[:-1])
    summaries = {"tasks": pa.array([[sentences[task] for task in np.unique(steps)] for steps in task_indices])}
    for key, rows in columns.items():
        if key != "task_index" and rows.ndim <= 2:  # LeRobot's tools cannot merge the statistics of matrices
            summaries |= episode_statistics(key, rows.reshape(len(rows), -1), lengths)
    return summaries


def episode_statistics(key: str, rows: np.ndarray, lengths: np.ndarray) -> dict[str, pa.Array]:
    """Return the columns `stats/KEY/mean` and so on, for (steps, entries) `rows` cut into episodes of these lengths.

    LeRobot's tools rebuild `stats.json` from these whenever they delete, split or merge episodes. Without them they
    write an empty one, and training then runs on unnormalised data with no warning.
    """
    starts = lengths.cumsum() - lengths
    entries = np.array(rows.T, np.float64, order="C")
    for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
        entries[:, start : start + length].sort()
    values = {
        name: entries[:, starts + np.rint(level * (lengths - 1)).astype(int)] for name, level in QUANTILES.items()
    }
    values["mean"] = np.add.reduceat(entries, starts, axis=1) / lengths
    entries -= np.repeat(values["mean"], lengths, axis=1)
    values["std"] = np.sqrt(np.add.reduceat(entries**2, starts, axis=1) / lengths)
    values["count"] = lengths[None]
    return {f"stats/{key}/{name}": _lists(value.T) for name, value in values.items()}


def _lists(rows: np.ndarray) -> pa.Array:
    """Return a matrix as a column of variable-length lists, which is the type that LeRobot gives statistics."""
    return pa.ListArray.from_arrays(np.arange(0, rows.size + 1, rows.shape[1], dtype=np.int32), rows.ravel())


def parquet_bytes(table: pa.Table) -> bytes:
    """Return the content of a Parquet file that holds a table."""
    buffer = pa.BufferOutputStream()
    pq.write_table(table, buffer, compression="zstd")
    return buffer.getvalue().to_pybytes()


def tasks_bytes(sentences: Sequence[str]) -> bytes:
    """Return the content of `meta/tasks.parquet`, in which LeRobot expects the sentences as the pandas index."""
    import pandas as pd

    return pd.DataFrame({"task_index": np.arange(len(sentences))}, index=pd.Index(sentences, name="task")).to_parquet()


def info_bytes(
    task: TaskInfo,
    features: Mapping[str, Feature],
    *,
    episodes: Mapping[str, int],
    steps: int,
    tasks: int,
    other_features: Mapping[str, dict[str, Any]] | None = None,
) -> bytes:
    """Return the content of `meta/info.json`.

    Args:
        task: The source of the robot's name and the frame rate.
        features: The columns of the data files, apart from `INDEX_FEATURES`.
        episodes: The number of episodes in each split, in the order in which they are numbered.
        steps: The number of steps in all.
        tasks: The number of task sentences.
        other_features: Videos and language columns, already described in LeRobot's terms.
    """
    described = {key: _described(feature) for key, feature in {**features, **INDEX_FEATURES}.items()}
    described |= other_features or {}
    ends = dict(zip(episodes, itertools.accumulate(episodes.values()), strict=True))
    info = {
        "codebase_version": VERSION,
        "robot_type": "ur5e" if task.simulated else task.robot,
        "total_episodes": sum(episodes.values()),
        "total_frames": steps,
        "total_tasks": tasks,
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,  # LeRobot's defaults, which apply only to files that it adds
        "video_files_size_in_mb": 200,
        "fps": task.fps,
        "splits": {split: f"{ends[split] - count}:{ends[split]}" for split, count in episodes.items() if count},
        "data_path": DATA_PATH,
        "video_path": VIDEO_PATH if any(entry["dtype"] == "video" for entry in described.values()) else None,
        "features": described,
    }
    return json.dumps(info, indent=1).encode()


def _described(feature: Feature) -> dict[str, Any]:
    """Return a feature's entry in `meta/info.json`. There `names` are of entries, so a label's classes go apart."""
    if feature.shape:
        return {"dtype": feature.dtype, "shape": feature.shape, "names": feature.names}
    return {"dtype": feature.dtype, "shape": [1], "names": None} | ({"classes": feature.names} if feature.names else {})
