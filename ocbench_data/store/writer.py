"""Adding parts to a dataset safely, from any number of processes that share its folder.

The first process to arrive cuts the missing episodes into ranges, and all follow that plan. A process claims a range
with a file lock, which the system frees if the process dies. It builds the part under `.staging/`, and writes a receipt
beside it. Whoever holds the dataset's lock then moves finished parts into place, in order, and replaces the manifest.
A dataset is therefore always the first episodes of its recipe.
"""

import contextlib
import itertools
import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from ocbench_data.errors import DatasetError
from ocbench_data.runtime.locks import file_lock, try_lock
from ocbench_data.runtime.machine import library_versions
from ocbench_data.store.files import foreign_files, move_into_place, write_atomically
from ocbench_data.store.integrity import check_sizes
from ocbench_data.store.manifest import (
    MANIFEST,
    SPLITS,
    Checksum,
    Manifest,
    Part,
    dump_checked,
    json_digest,
    without_checksum,
)
from ocbench_data.store.metadata import DERIVED_FILES, mirror_path
from ocbench_data.store.parts import PartWriter

STAGING = ".staging"


def dataset_lock(root: Path, name: str = "dataset") -> BaseFileLock:
    """Return the lock that guards a dataset's manifest, or another of its locks."""
    return file_lock(root / STAGING / f"{name}.lock")


def install(root: Path, folder: Path, manifest: Manifest, part: Part, files: Mapping[str, Checksum]) -> None:
    """Move a staged folder's groups and tables to their places in `part`, and save the manifest that lists them.

    Call it with the dataset's lock held.
    """

    def place(name: str) -> str:
        stem, suffix = name.split(".")
        return part.group(stem) if suffix == "zarr" else part.table(stem)

    manifest.derived = {}
    for name in DERIVED_FILES:
        (root / name).unlink(missing_ok=True)
    for name in {path.partition("/")[0] for path in files}:
        move_into_place(folder / name, root / place(name))
        part.files = {path: checksum for path, checksum in part.files.items() if not path.startswith(place(name))}
    for path, checksum in files.items():
        name, slash, rest = path.partition("/")
        part.files[place(name) + slash + rest] = Checksum(*checksum)
    manifest.save(root)
    shutil.rmtree(folder)


class Writer:
    """Opens the dataset at `root` for adding, or creates it from `blank`, a manifest without parts.

    `wanted` is how many episodes each split should have in the end.
    """

    def __init__(self, root: Path, blank: Manifest, wanted: Mapping[str, int]) -> None:
        self.root, self.wanted, self._identity = root, wanted, _identity(blank)
        # Named after the recipe, so that what a process with another recipe writes can never join this dataset.
        self.staging = root / STAGING / f"parts-{json_digest(self._identity)[:16]}"
        strangers = [path for path in foreign_files(root) if path.name != "meta" or foreign_files(path)]
        if strangers and not (root / MANIFEST).exists():
            raise DatasetError(f"{root} holds files that are not a dataset: choose an empty folder with --out")
        with dataset_lock(root):
            if not (root / MANIFEST).exists():
                for leftover in (root / STAGING).glob("parts-*"):  # `rm -rf out/*` spares hidden folders
                    shutil.rmtree(leftover)
                blank.save(root)
            manifest = self._reload()
            check_sizes(root, {name: stored for part in manifest.parts for name, stored in part.files.items()})
            manifest.planned = {split: max(wanted[split], manifest.planned.get(split, 0)) for split in SPLITS}
            manifest.save(root)

    def plan(self, split: str, cut: Callable[[range], list[int]]) -> list[range]:
        """Return the ranges in which a split's missing episodes are to be made.

        Episodes that no process has planned yet are passed to `cut`, which returns where each of their parts ends.
        """
        path = self.staging / f"{split}-plan.json"
        with dataset_lock(self.root):
            bounds = (_read_note(path) or {"bounds": [self._reload().episodes(split)]})["bounds"]
            if bounds[-1] < self.wanted[split]:
                bounds += cut(range(bounds[-1], self.wanted[split]))
                write_atomically(path, dump_checked({"bounds": bounds}))
        return [range(*pair) for pair in itertools.pairwise(bounds) if pair[0] < self.wanted[split]]

    def claim(self, split: str, planned: range) -> tuple[range, BaseFileLock] | None:
        """Return the episodes of a planned range that are still to be made, with a held lock that reserves them.

        Returns None if there are none, or if another process is making them.
        """
        stop = min(planned.stop, self.wanted[split])
        if stop <= self.manifest.episodes(split):
            return None
        with dataset_lock(self.root):
            start = planned.start
            stored = self._reload().episodes(split)
            while (start := max(start, stored)) < stop and (receipt := self._receipt(split, start)):
                start += receipt["episodes"]
            lock = try_lock(self.staging / f"{split}-{planned.start}.lock") if start < stop else None
        return (range(start, stop), lock) if lock else None

    def begin(self, split: str, first: int, *, images: bool = False) -> PartWriter:
        """Return the writer of a claimed part that starts at episode `first`."""
        folder = self.staging / f"{split}-{first}"
        shutil.rmtree(folder, ignore_errors=True)
        with os_errors_naming(folder):
            return PartWriter(folder, self.manifest, first, images=images)

    def stage(self, part: PartWriter) -> None:
        """Complete a part. It joins the dataset at a later `commit`, by this process or another."""
        with os_errors_naming(part.folder):
            files = part.finish()
        receipt = {"episodes": part.episodes, "steps": part.steps, "files": files, "versions": library_versions()}
        write_atomically(part.folder.with_suffix(".json"), dump_checked(receipt))

    def commit(self) -> bool:
        """Add the staged parts that come next, training episodes first. Returns whether all that is wanted is there."""
        with dataset_lock(self.root):
            manifest = self._reload()
            for split in SPLITS:
                while receipt := self._receipt(split, manifest.episodes(split)):
                    self._append(manifest, split, receipt)
                if manifest.episodes(split) < self.wanted[split]:
                    break
            if not manifest.missing(manifest.planned):
                shutil.rmtree(self.staging, ignore_errors=True)
        return not manifest.missing(self.wanted)

    def _append(self, manifest: Manifest, split: str, receipt: dict[str, Any]) -> None:
        part = Part(len(manifest.parts), split, manifest.episodes(split), receipt["episodes"], receipt["steps"], {})
        folder = self.staging / f"{split}-{part.first_episode}"
        folder.with_suffix(".json").unlink()  # from here on, a crash means that the part is made again
        # The mirror numbers validation episodes after the training ones, so a new training part outdates their files.
        renumbered = range(len(manifest.parts_of("train")), len(manifest.parts)) if split == "train" else ()
        stale = [name for name in map(mirror_path, renumbered) if manifest.mirror.pop(name, None)]
        manifest.parts.append(part)
        if receipt["versions"] not in manifest.versions:
            manifest.versions.append(receipt["versions"])
        install(self.root, folder, manifest, part, receipt["files"])
        for name in stale:
            (self.root / name).unlink(missing_ok=True)

    def _receipt(self, split: str, first: int) -> dict[str, Any] | None:
        """Return the receipt of the staged part that starts at an episode, if there is one and its files are there."""
        folder = self.staging / f"{split}-{first}"
        if receipt := _read_note(folder.with_suffix(".json")):
            with contextlib.suppress(DatasetError):
                check_sizes(folder, {name: Checksum(*entry) for name, entry in receipt["files"].items()})
                return receipt
        return None

    def _reload(self) -> Manifest:
        """Load the manifest, which another process may have extended, or replaced with that of another recipe."""
        manifest = Manifest.load(self.root)
        if changes := list(differences(_identity(manifest), self._identity)):
            raise DatasetError(f"{self.root} was made with {'; '.join(changes)}: repeat that, or choose another --out")
        self.manifest = manifest
        return manifest


@contextlib.contextmanager
def os_errors_naming(folder: Path) -> Iterator[None]:
    """Make an error such as a full disk name the folder that was being written."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, error.filename or str(folder)) from error


def _read_note(path: Path) -> dict[str, Any] | None:
    """Return a plan or a receipt. One that is damaged counts as missing, which only costs some work."""
    try:
        return without_checksum(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, AttributeError):
        return None


def _identity(manifest: Manifest) -> dict[str, Any]:
    return json.loads(json.dumps({"task": manifest.task.name, **manifest.recipe}))


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> Iterator[str]:
    """Yield a phrase such as "seed 0, not 5" for each setting that differs between two nested mappings."""
    for name in dict.fromkeys([*stored, *asked]):
        old, new = stored.get(name), asked.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from differences(old, new)
        elif old != new:
            yield f"{name} {old}, not {new}"
