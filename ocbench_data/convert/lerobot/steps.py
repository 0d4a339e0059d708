"""Reads the steps of a LeRobot dataset from its Parquet files, and checks them against its metadata."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ocbench_data.convert.lerobot.source import LeRobotSource, SourceEpisode, reading
from ocbench_data.errors import DatasetError

NUMBER_TYPES = {"bool", "float16", "float32", "float64"} | {
    f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
"""The values of a feature's `dtype` that mean an array of numbers."""


@dataclass(frozen=True)
class EpisodeSteps:
    """The steps of one episode, as its data file holds them."""

    episode: SourceEpisode
    path: Path
    """The data file."""
    numbers: dict[str, np.ndarray]
    """Each column of numbers, of shape (steps, *its declared shape)."""
    others: pa.Table
    """The other columns: text, language entries and embedded images."""
    file_columns: list[str]
    """The names of all the columns in the data file, including those that were not read."""


def read_steps(source: LeRobotSource, episodes: Sequence[SourceEpisode], keys: Sequence[str]) -> Iterator[EpisodeSteps]:
    """Yield these columns of some episodes, in order. One data file is in memory at a time."""
    for name, in_file in itertools.groupby(episodes, lambda episode: episode.data_file):
        path = source.root / name
        with reading(path):
            file = pq.ParquetFile(path, page_checksum_verification=True)
            file_columns = file.schema_arrow.names
            if missing := [key for key in ("episode_index", *keys) if key not in file_columns]:
                raise ValueError(f"it has no column {missing[0]}, which meta/info.json lists")
            table = file.read(list(dict.fromkeys(["episode_index", *keys])))
            indices = table["episode_index"].to_numpy()
            if (np.diff(indices) < 0).any():
                table, indices = table.take(indices.argsort(kind="stable")), np.sort(indices)
            number_keys = [key for key in keys if source.features[key]["dtype"] in NUMBER_TYPES]
            numbers = {key: _numbers(key, table[key], source.features[key]) for key in number_keys}
            others = table.select([key for key in keys if key not in numbers])
            for episode in in_file:
                start, stop = indices.searchsorted([episode.index, episode.index + 1]).tolist()
                if stop - start != episode.length:
                    raise ValueError(
                        f"it has {stop - start} steps of episode {episode.index}, but its length is {episode.length}"
                    )
                rows = {key: values[start:stop] for key, values in numbers.items()}
                yield EpisodeSteps(episode, path, rows, others[start:stop], file_columns)


def _numbers(key: str, column: pa.ChunkedArray, feature: Mapping[str, Any]) -> np.ndarray:
    """Return a column of numbers or nested lists of them as an array, after checking it against its declared shape."""
    values, shape = column.combine_chunks(), tuple(feature["shape"])
    if isinstance(values, pa.ExtensionArray):  # how the `datasets` library stores matrices
        values = values.storage
    is_ragged = False
    while pa.types.is_nested(values.type) and not values.null_count:
        is_ragged |= len(pc.unique(pc.list_value_length(values))) > 1
        values = values.flatten()
    if values.null_count:
        raise ValueError(f"its column {key} has missing values")
    if is_ragged or len(values) != len(column) * math.prod(shape):
        raise ValueError(f"the rows of {key} do not have the shape {list(shape)} that meta/info.json gives")
    values = values.cast(pa.from_numpy_dtype(np.dtype(feature["dtype"])))  # refuses to cut a fraction off
    return values.to_numpy(zero_copy_only=False).reshape(len(column), *shape)


def require_valid(steps: EpisodeSteps, tasks: int) -> None:
    """Refuse an episode with a number that is not finite, or a `task_index` that is not below `tasks`."""
    where = f"episode {steps.episode.index} of {steps.path}"
    for key, rows in steps.numbers.items():
        if rows.dtype.kind == "f" and not np.isfinite(rows).all():
            raise DatasetError(f"{key} is NaN or infinite in {where}: mend it, or pass --exclude {key}")
    task_indices = steps.numbers["task_index"]
    if task_indices.min() < 0 or task_indices.max() >= tasks:
        raise DatasetError(
            f"{where} has a task_index that is not among the {tasks} tasks under meta/: mend the dataset"
        )
