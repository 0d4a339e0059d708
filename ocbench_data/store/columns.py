"""Adding a column to all the episodes of a stored dataset.

The column gets files of its own in each part, and nothing that is stored is rewritten. One replacement of the manifest
then adds all of them, so a crash leaves the dataset with the whole column or without it.
"""

import itertools
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.runtime.interrupts import deferred_interrupts
from ocbench_data.store import checking, tables
from ocbench_data.store.appending import count_appenders, require_editable
from ocbench_data.store.arrays import array_writer
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.export import update_metadata
from ocbench_data.store.files import move_into_place
from ocbench_data.store.integrity import read_outcomes
from ocbench_data.store.manifest import Manifest, Part, column_table
from ocbench_data.store.parts import seal
from ocbench_data.store.schema import MAIN_GROUP, Feature
from ocbench_data.store.staging import STAGING, dataset_lock, discard_derived, os_errors_naming

RECORDED_KEYS = ("action", "qpos", "qvel", "button_states", "dynamics_info")
RECORDED_PREFIXES = ("observation.", "next.")
"""Arrays with these keys or prefixes are what happened in an episode, unless they were added later."""


def add_column(root: Path, name: str, values: Mapping[str, Iterable[Any]], *, overwrite: bool = False) -> None:
    """Give every episode of the dataset in `root` a new column.

    Args:
        root: The dataset's folder.
        name: The column's name.
        values: For each split, a value per episode, in order: an array with a row per step, or one number, flag or
            string. They are read one at a time.
        overwrite: Replace a column of the user's own that has this name.
    """
    checking.require_column_name(name)
    manifest = Manifest.load(root)
    _require_free_name(manifest, name, overwrite)
    require_editable(root, manifest)
    folder = root / STAGING / "column"
    with dataset_lock(root, "column"):
        with dataset_lock(root):
            _require_unchanged(root, manifest)
        shutil.rmtree(folder, ignore_errors=True)
        try:
            column = _stage(root, folder, manifest, name, values)
            with deferred_interrupts(), dataset_lock(root):
                had_mirror = _install(root, folder, _require_unchanged(root, manifest), name, column, seal(folder))
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    update_metadata(root, mirror=had_mirror)


def _require_free_name(manifest: Manifest, name: str, overwrite: bool) -> None:
    feature = manifest.features.get(name)
    if not feature and name not in manifest.episode_columns:
        return
    is_recorded = name in RECORDED_KEYS or name.startswith(RECORDED_PREFIXES) or name in manifest.sketched
    if feature and name not in manifest.added_columns and (is_recorded or feature.final or feature.group != MAIN_GROUP):
        raise UsageError(f"{name!r} is part of the recorded episodes, and cannot be replaced: choose another name")
    if not overwrite:
        raise UsageError(f"the dataset already has a column {name!r}: pass overwrite=True to replace it")


def _require_unchanged(root: Path, earlier: Manifest) -> Manifest:
    """Return the stored manifest, unless episodes have been or are being added since `earlier`. Hold the lock."""
    manifest = Manifest.load(root)
    is_same = [p.files_without_images for p in manifest.parts] == [p.files_without_images for p in earlier.parts]
    if count_appenders(root) or manifest.unfinished or not is_same:
        raise DatasetError(f"{root} is being written to: close or flush its writers, then add the column")
    return manifest


def _stage(
    root: Path, folder: Path, manifest: Manifest, name: str, values: Mapping[str, Iterable[Any]]
) -> Feature | str:
    """Check the values and write their files under `folder`, at the paths that they will have in the dataset.

    Returns the `Feature` of a per-step column, or the type of a per-episode column.
    """
    episodes = _episode_values(root, manifest, name, values)
    first = next(episodes)
    by_part = itertools.groupby(itertools.chain([first], episodes), key=lambda episode: episode[0])
    example = first[-1]
    if example.ndim:
        feature = Feature(
            example.dtype.name, [*example.shape[1:]], kind="vector" if example.dtype.kind == "f" else "label"
        )
        for part, some in by_part:
            writer = array_writer(folder / part.group(MAIN_GROUP) / name, feature)
            for _, what, length, rows in some:
                checked = checking.checked_rows(what, rows, feature, length)
                with os_errors_naming(folder):
                    writer.append(checked)
            with os_errors_naming(folder):
                writer.finish()
        return feature

    dtype = checking.dtype_name(example)
    columns: list[tuple[Part, list[object]]] = []
    for part, some in by_part:
        columns.append((part, column := []))
        for _, what, _, value in some:
            if value.ndim:
                raise UsageError(f"{what!r} must be one value, as it is for the first episode: got shape {value.shape}")
            if "string" not in (dtype, checking.dtype_name(value)):
                dtype = np.promote_types(dtype, value.dtype).name  # a first value of 0 may be followed by 0.5
            column.append(checking.converted(what, value, dtype).item())
    for part, column in columns:
        tables.write_table(folder / part.table(column_table(name)), tables.episode_column(name, dtype, column))
    return dtype


def _episode_values(
    root: Path, manifest: Manifest, name: str, values: Mapping[str, Iterable[Any]]
) -> Iterator[tuple[Part, str, int, np.ndarray]]:
    """Yield, for each episode, its part, what to call its value in an error, its length and its value."""
    iterators = {split: iter(some) for split, some in values.items()}
    for part in manifest.ordered_parts:
        lengths = read_outcomes(root, [part])["length"].to_pylist()
        for index, length in zip(part.episode_range, lengths, strict=True):
            what = f"{name} of {part.split} episode {index}"
            yield part, what, length, checking.as_array(what, next(iterators[part.split]))


def _install(
    root: Path, folder: Path, manifest: Manifest, name: str, column: Feature | str, files: Mapping[str, Checksum]
) -> bool:
    """Move a staged column into the dataset, in place of any of that name. Returns whether there was a mirror."""
    had_mirror = bool(manifest.mirror)
    manifest.mirror = {}
    manifest.mark_edited()
    discard_derived(root, manifest)
    if replaced := {path for part in manifest.parts for path in part.column_files(name)}:
        # The old column is taken out first, so that the manifest never lists a file that has changed.
        manifest.features.pop(name, None)
        manifest.episode_columns.pop(name, None)
        manifest.added_columns = [added for added in manifest.added_columns if added != name]
        for part in manifest.parts:
            part.files = {path: checksum for path, checksum in part.files.items() if path not in replaced}
        manifest.save(root)
        for path in replaced:
            (root / path).unlink()
    for part in manifest.parts:
        place = f"{part.group(MAIN_GROUP)}/{name}" if isinstance(column, Feature) else part.table(column_table(name))
        move_into_place(folder / place, root / place)
        part.files |= {path: checksum for path, checksum in files.items() if path.startswith(place)}
    if isinstance(column, Feature):
        manifest.features[name] = column
    else:
        manifest.episode_columns[name] = column
    manifest.added_columns.append(name)
    manifest.sketched = [key for key in manifest.sketched if key != name]  # the parts' sketches do not cover it
    manifest.save(root)
    return had_mirror
