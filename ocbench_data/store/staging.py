"""Changing a dataset so that a crash at any moment leaves it whole.

New files are written under the dataset's `.staging/` folder. The process that holds the dataset's lock then moves them
into place, and last replaces the manifest. Until the manifest lists a file, readers ignore it.
"""

import contextlib
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from filelock import BaseFileLock

from ocbench_data.errors import DatasetError
from ocbench_data.runtime.locks import file_lock
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.files import foreign_files, move_into_place
from ocbench_data.store.manifest import MANIFEST, Manifest, Part
from ocbench_data.store.metadata import DERIVED_FILES, mirror_path
from ocbench_data.store.parts import StagedPart

STAGING = ".staging"


def dataset_lock(root: Path, name: str = "dataset") -> BaseFileLock:
    """Return the lock that guards a dataset's manifest, or with a `name`, another of its locks."""
    return file_lock(root / STAGING / f"{name}.lock")


def require_dataset_or_empty(root: Path) -> None:
    """Refuse to write into a folder that holds visible files other than a dataset's."""
    strangers = [path for path in foreign_files(root) if path.name != "meta" or foreign_files(path)]
    if strangers and not (root / MANIFEST).exists():
        raise DatasetError(f"{root} holds files that are not a dataset: choose an empty folder as the output")


def discard_derived(root: Path, manifest: Manifest) -> None:
    """Delete LeRobot's metadata, which a change to the parts outdates. `update_metadata` writes it again."""
    manifest.derived = {}
    for name in DERIVED_FILES:
        (root / name).unlink(missing_ok=True)


def install(root: Path, folder: Path, manifest: Manifest, part: Part, files: Mapping[str, Checksum]) -> None:
    """Move the groups and tables in a staging folder into a part, and save the manifest. Hold the dataset's lock.

    Args:
        root: The dataset's folder.
        folder: The staging folder, which is removed afterwards.
        manifest: The dataset's manifest, which is updated in place.
        part: One of the manifest's parts. A group or a table that it already has is replaced whole.
        files: The checksums of the staged files, by their paths within `folder`.
    """
    discard_derived(root, manifest)
    places = {}  # from each staged table or group to its path in the dataset
    for path in files:
        if (top := path.partition("/")[0]).endswith(".zarr"):
            places[f"{top}/"] = part.group(top.removesuffix(".zarr")) + "/"
        else:
            places[path] = part.table(path.removesuffix(".parquet"))
    for staged, place in places.items():
        move_into_place(folder / staged, root / place)
        part.files = {path: checksum for path, checksum in part.files.items() if not path.startswith(place)}
        part.files |= {place + path.removeprefix(staged): files[path] for path in files if path.startswith(staged)}
    manifest.save(root)
    shutil.rmtree(folder)


def append_part(root: Path, folder: Path, manifest: Manifest, split: str, staged: StagedPart) -> None:
    """Add the part in a staging folder to the end of a split, and save the manifest. Hold the dataset's lock."""
    part = Part(len(manifest.parts), split, manifest.episodes(split), staged.episodes, staged.steps, {})
    # The mirror numbers validation episodes after the training ones, so a new training part outdates their files.
    renumbered = range(len(manifest.parts_of("train")), len(manifest.parts)) if split == "train" else ()
    outdated = [name for name in map(mirror_path, renumbered) if manifest.mirror.pop(name, None)]
    manifest.parts.append(part)
    if staged.versions not in manifest.versions:
        manifest.versions.append(staged.versions)
    install(root, folder, manifest, part, staged.files)
    for name in outdated:
        (root / name).unlink(missing_ok=True)


@contextlib.contextmanager
def os_errors_naming(folder: Path) -> Iterator[None]:
    """Make an error of the operating system, such as a full disk, name the folder that was being written."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, error.filename or str(folder)) from error
