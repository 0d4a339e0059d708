"""Converting opened episodes to a Hugging Face `Dataset` with a row per step."""

import io
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from PIL import Image

from ocbench_data.runtime.locks import file_lock
from ocbench_data.store.checksums import json_digest
from ocbench_data.store.files import atomic_file
from ocbench_data.store.reader import BLOCK_STEPS, Reader
from ocbench_data.store.schema import MAIN_GROUP, Feature

BLOCK_FRAMES = 256
"""About how many frames of each camera are converted at once."""


def steps_dataset(reader: Reader, *, images: bool) -> datasets.Dataset:
    """Return the steps of the opened episodes, memory-mapped from an Arrow file in the cache of `datasets`.

    The file is written a block at a time, and is reused until the episodes or their columns change.
    """
    features = {key: feature for key, feature in reader.features.items() if images or feature.group == MAIN_GROUP}
    name = json_digest([[part.files for part in reader.parts], len(reader), features])[:24]
    path = Path(datasets.config.HF_DATASETS_CACHE, "ocbench-data", f"{name}.arrow")
    with file_lock(path.with_suffix(".lock")):
        if not path.exists():
            _write(path, reader, features)
    return datasets.Dataset.from_file(str(path))


def _write(path: Path, reader: Reader, features: dict[str, Feature]) -> None:
    steps = min([BLOCK_STEPS, *(BLOCK_FRAMES * feature.interval for feature in features.values() if feature.is_frame)])
    blocks = (_steps(reader, features, *block) for block in reader.blocks(0, len(reader), steps))
    first = next(blocks)
    columns = datasets.Features.from_arrow_schema(first.schema)
    columns.update({key: datasets.Image() for key, feature in features.items() if feature.kind == "image"})
    schema = columns.arrow_schema
    with atomic_file(path) as draft, draft.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        writer.write_table(first.cast(schema))
        for table in blocks:
            writer.write_table(table.cast(schema))


def _steps(reader: Reader, features: dict[str, Feature], start: int, stop: int) -> pa.Table:
    """Return a row for each step of the episodes from `start` up to `stop`."""
    lengths = reader.lengths[start:stop]
    episode = np.repeat(np.arange(start, stop), lengths)
    step = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    columns: dict[str, Any] = {"episode_index": episode, "frame_index": step}
    for key, feature in features.items():
        rows = reader.read(key, start, stop)
        column = _png_column(rows) if feature.kind == "image" else _number_column(rows)
        if feature.interval > 1:  # a step without a row of its own gets a null
            is_recorded = step % feature.interval == 0
            column = column.take(pa.array(is_recorded.cumsum() - 1, mask=~is_recorded))
        columns[key] = column
    for name in [*(["success"] if reader.has_outcomes else []), *reader.episode_columns]:
        columns[name] = reader.episode_table[name].take(episode)
    return pa.table(columns)


def _number_column(rows: np.ndarray) -> pa.Array:
    """Return an array of shape (rows, ...) as nested lists of fixed size."""
    column = pa.array(rows.ravel())
    for size in reversed(rows.shape[1:]):
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column


def _png_column(images: np.ndarray) -> pa.Array:
    """Return (frames, H, W, C) images in the form in which `datasets` stores them."""
    encoded = []
    for image in images:
        Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(
            file := io.BytesIO(), "PNG", compress_level=1
        )
        encoded.append({"bytes": file.getvalue()})
    return pa.array(encoded, datasets.Image.pa_type)
