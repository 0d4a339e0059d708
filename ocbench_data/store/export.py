"""The Parquet mirror, which `datasets` and LeRobot read, and the last step of every command that writes."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from ocbench_data.store.card import CARD
from ocbench_data.store.files import atomic_file
from ocbench_data.store.integrity import is_intact
from ocbench_data.store.manifest import SPLITS, Checksum, Manifest
from ocbench_data.store.metadata import DERIVED_FILES, mirror_path, mirrored_features, write_metadata
from ocbench_data.store.reader import Reader, select_parts
from ocbench_data.store.writer import dataset_lock


def export(root: Path, repo: str | None = None) -> Manifest:
    """Write whatever the mirror lacks or has damaged, and bring the card and LeRobot's metadata up to date."""
    select_parts(Manifest.load(root), "train", None)
    with dataset_lock(root):
        manifest = Manifest.load(root)
        manifest.mirror = {name: stored for name, stored in manifest.mirror.items() if is_intact(root / name, stored)}
        _complete_mirror(root, manifest)
        write_metadata(root, manifest, repo)
    return manifest


def update_metadata(root: Path, *, mirror: bool = False) -> None:
    """Bring the card and LeRobot's metadata up to date, and the mirror if there is one or `mirror` asks for it."""
    if all((root / name).exists() for name in (*DERIVED_FILES, CARD)):  # every change to the parts removes the former
        return
    with dataset_lock(root):
        manifest = Manifest.load(root)
        if manifest.mirror or mirror:
            _complete_mirror(root, manifest)
        if manifest.episodes("train"):
            write_metadata(root, manifest)


def _complete_mirror(root: Path, manifest: Manifest) -> None:
    readers = {
        split: Reader(root, split, images=False, manifest=manifest) for split in filter(manifest.episodes, SPLITS)
    }
    mirror = {}
    for position, part in enumerate(tqdm(manifest.ordered_parts, "exporting", unit="part", leave=False, disable=None)):
        name = mirror_path(position)
        if name not in manifest.mirror:
            reader = readers[part.split]
            earlier = [readers["train"]] if part.split == "val" else []  # LeRobot numbers both splits together
            before = sum(map(len, earlier)), sum(int(other.lengths.sum()) for other in earlier)
            blocks = reader.blocks(part.first_episode, part.first_episode + part.episodes)
            _write(root / name, (_steps(reader, *block, *before) for block in blocks))
        mirror[name] = manifest.mirror.get(name) or Checksum.of(root / name)
    manifest.mirror = mirror


def _steps(reader: Reader, start: int, stop: int, episodes_before: int, steps_before: int) -> pa.Table:
    """Return LeRobot's rows for a range of episodes, in a split that comes after so many episodes and steps."""
    lengths, offsets = reader.lengths[start:stop], reader.offsets("action")
    step = np.arange(offsets[start], offsets[stop])
    frame = step - np.repeat(offsets[start:stop], lengths)
    columns = {key: reader.read(key, start, stop) for key in mirrored_features(reader.manifest)} | {
        "timestamp": (frame / reader.task.fps).astype(np.float32),
        "frame_index": frame,
        "episode_index": episodes_before + np.repeat(np.arange(start, stop), lengths),
        "index": steps_before + step,
        "task_index": np.zeros(len(step), np.int64),
    }
    return pa.table(
        {
            key: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim == 2 else values
            for key, values in columns.items()
        }
    )


def _write(path: Path, tables: Iterator[pa.Table]) -> None:
    """Write a Parquet file with a row group for each table."""
    first = next(tables)
    vectors = [f"{field.name}.list.element" for field in first.schema if pa.types.is_fixed_size_list(field.type)]
    options = {"use_dictionary": False, "use_byte_stream_split": vectors, "write_page_checksum": True}
    with (
        atomic_file(path) as draft,
        draft.open("wb") as file,
        pq.ParquetWriter(file, first.schema, compression="zstd", **options) as writer,
    ):
        for table in itertools.chain([first], tables):
            writer.write_table(table)
