"""The columns of the Parquet tables that describe a part's episodes and their segments."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

UNKNOWN_OUTCOME = "unknown"

OUTCOMES = pa.schema(
    {
        "episode_index": pa.int64(),
        "length": pa.int64(),
        "success": pa.bool_(),
        "outcome": pa.string(),
        "return": pa.float32(),
        "seed": pa.int64(),
        "pace": pa.float32(),
        "mistake_probability": pa.float32(),
        "redraws": pa.int64(),
    }
)
"""A row per episode."""
ORIGINS = pa.schema({"origin.dataset": pa.string(), "origin.episode": pa.int64()})
"""A row per episode of a part that was copied: the name of the dataset that it came from, and its index there."""
SEGMENT_COLUMNS = {
    "episode_index": pa.int64(),
    "segment_index": pa.int64(),
    "start": pa.int64(),
    "stop": pa.int64(),
    "subtask": pa.string(),
    "is_mistake": pa.bool_(),
    "success": pa.bool_(),
    "return": pa.float32(),
}
TARGET_TYPES = {"int": pa.int64(), "float": pa.float32(), "list": pa.list_(pa.float32())}


def segment_types(targets: Mapping[str, str]) -> dict[str, pa.DataType]:
    """Return the columns of the table that has a row per segment, given a manifest's `targets`."""
    return SEGMENT_COLUMNS | {name: TARGET_TYPES[kind] for name, kind in targets.items()}


def episode_column(name: str, dtype: str, values: Sequence[object]) -> pa.Table:
    """Return the table of one of a user's per-episode columns. `dtype` is a NumPy type or "string"."""
    return pa.table({name: pa.array(values, pa.string()) if dtype == "string" else np.array(values, dtype)})


def write_table(path: Path, table: pa.Table) -> None:
    """Write a table to a Parquet file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        pq.write_table(table, file, compression="zstd")
