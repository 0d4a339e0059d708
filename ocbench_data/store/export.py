"""Keeps a dataset's mirror and metadata up to date, which is the last step of every command that writes.

The mirror is a copy of the steps as Parquet files under `data/`, one for each part. It lets the `datasets` library and
LeRobot open the dataset's own folder. LeRobot numbers all episodes together, so in the mirror the validation episodes
follow the training ones. To train with LeRobot, use the standalone export in `convert/lerobot/export.py` instead.
"""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from tqdm import tqdm

from ocbench_data.store import lerobot_format as lerobot
from ocbench_data.store.card import CARD
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.integrity import is_intact
from ocbench_data.store.manifest import Manifest, Part
from ocbench_data.store.metadata import DERIVED_FILES, mirror_path, step_readers, write_metadata
from ocbench_data.store.reader import select_parts
from ocbench_data.store.staging import dataset_lock


def export(root: Path, repo: str | None = None) -> Manifest:
    """Write every file of the mirror that is missing, damaged or outdated, and then the metadata and the card.

    Args:
        root: The dataset's folder.
        repo: The Hub repo that the card's examples load the dataset from. Default: they load a folder.

    Returns:
        The manifest, which lists the mirror's files.
    """
    select_parts(Manifest.load(root), "train", None)  # refuses a dataset without training episodes
    with dataset_lock(root):
        manifest = Manifest.load(root)
        manifest.mirror = {name: stored for name, stored in manifest.mirror.items() if is_intact(root / name, stored)}
        _complete_mirror(root, manifest)
        write_metadata(root, manifest, repo)
    return manifest


def update_metadata(root: Path, *, mirror: bool = False) -> None:
    """Bring the metadata, the card and any mirror up to date after a dataset has changed. Otherwise do nothing.

    Args:
        root: The dataset's folder.
        mirror: Write the mirror even if the manifest lists none of its files.
    """
    if all((root / name).exists() for name in (*DERIVED_FILES, CARD)):
        return
    with dataset_lock(root):
        manifest = Manifest.load(root)
        if not manifest.episodes("train"):
            return
        if manifest.mirror or mirror:
            _complete_mirror(root, manifest)
        write_metadata(root, manifest)


def _complete_mirror(root: Path, manifest: Manifest) -> None:
    """Write the mirror of each part that has none, or one with other columns, and list them all in `manifest`."""
    readers = step_readers(root, manifest)
    column_names = [*lerobot.step_features(manifest), *lerobot.INDEX_FEATURES]
    mirror, episodes_before, steps_before = {}, 0, 0
    for position, part in enumerate(tqdm(manifest.ordered_parts, "exporting", unit="part", leave=False, disable=None)):
        name = mirror_path(position)
        if name in manifest.mirror and _column_names(root / name) == column_names:
            mirror[name] = manifest.mirror[name]
        else:
            lerobot.write_steps(root / name, _tables(readers[part.split], part, episodes_before, steps_before))
            mirror[name] = Checksum.of(root / name)
        episodes_before, steps_before = episodes_before + part.episodes, steps_before + part.steps
    manifest.mirror = mirror


def _column_names(path: Path) -> list[str]:
    """Return the names of a Parquet file's columns, or none if it cannot be read."""
    try:
        return pq.read_schema(path).names
    except (OSError, pa.ArrowException):
        return []


def _tables(steps: lerobot.StepReader, part: Part, episodes_before: int, steps_before: int) -> Iterator[pa.Table]:
    """Yield a part's rows, a block of episodes at a time, numbered to follow so many episodes and steps."""
    reader = steps.reader
    for start, stop in reader.blocks(part.first_episode, part.first_episode + part.episodes):
        lengths = reader.lengths[start:stop]
        yield lerobot.step_table(steps.read(start, stop), lengths, episodes_before, steps_before, reader.task.fps)
        episodes_before, steps_before = episodes_before + len(lengths), steps_before + int(lengths.sum())
