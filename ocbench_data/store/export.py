"""The Parquet mirror, which `datasets` and LeRobot read."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from ocbench_data.store.files import built_aside
from ocbench_data.store.manifest import SPLITS, Checksum, Manifest, Part
from ocbench_data.store.metadata import mirror_path, mirrored_features, write_metadata
from ocbench_data.store.reader import Reader, select_parts
from ocbench_data.store.writer import dataset_lock

ROW_GROUP = 2**16


def export(root: Path, repo: str | None = None) -> Manifest:
    """Write the mirror unless a sound one is there, and bring the card and LeRobot's metadata up to date."""
    select_parts(Manifest.load(root), "train", None)
    with dataset_lock(root):
        manifest = Manifest.load(root)
        readers = {split: Reader(root, split, images=False) for split in filter(manifest.episodes, SPLITS)}
        mirror, episodes, steps = {}, 0, 0
        for position, part in enumerate(
            tqdm(manifest.ordered_parts, "exporting", unit="part", leave=False, disable=None)
        ):
            name = mirror_path(position)
            if (
                name not in manifest.mirror
                or not (root / name).exists()
                or Checksum.of(root / name) != manifest.mirror[name]
            ):
                with built_aside(root / name) as draft:
                    _write(draft, _steps(readers[part.split], part, episodes, steps))
            mirror[name] = Checksum.of(root / name)
            episodes, steps = episodes + part.episodes, steps + part.steps
        manifest.mirror = mirror
        manifest.save(root)
        write_metadata(root, manifest, repo)
    return manifest


def _steps(reader: Reader, part: Part, first_episode: int, first_step: int) -> pa.Table:
    start, stop = part.first_episode, part.first_episode + part.episodes
    lengths = reader.lengths[start:stop]
    frame = np.arange(part.steps) - np.repeat(lengths.cumsum() - lengths, lengths)
    columns = {key: reader.read(key, start, stop) for key in mirrored_features(reader.manifest)} | {
        "timestamp": (frame / reader.task.fps).astype(np.float32),
        "frame_index": frame,
        "episode_index": first_episode + np.repeat(np.arange(part.episodes), lengths),
        "index": first_step + np.arange(part.steps),
        "task_index": np.zeros(part.steps, np.int64),
    }
    return pa.table(
        {
            key: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]) if values.ndim == 2 else values
            for key, values in columns.items()
        }
    )


def _write(path: Path, table: pa.Table) -> None:
    vectors = [f"{field.name}.list.element" for field in table.schema if pa.types.is_fixed_size_list(field.type)]
    pq.write_table(
        table,
        path,
        ROW_GROUP,
        compression="zstd",
        use_dictionary=False,
        use_byte_stream_split=vectors,
        write_page_checksum=True,
    )
