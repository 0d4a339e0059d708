"""Filling a dataset with the episodes of one recipe, from any number of processes that share its folder.

The first process to arrive cuts the missing episodes into ranges, and all follow that plan. A process reserves a range
with a file lock, which the system frees if the process dies. It builds the part under `.staging/`, and writes a receipt
beside it that lists the part's files. Whoever holds the dataset's lock then adds finished parts to the dataset, in
order. A dataset is therefore always the first episodes of its recipe.

Episodes that follow no recipe are appended by `episode_writer` instead.
"""

import itertools
import json
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from ocbench_data.errors import DatasetError
from ocbench_data.runtime.locks import try_lock
from ocbench_data.store.checksums import Checksum, dump_checked, json_digest, without_checksum
from ocbench_data.store.files import write_atomically
from ocbench_data.store.integrity import check_sizes
from ocbench_data.store.manifest import MANIFEST, SPLITS, Manifest, differences
from ocbench_data.store.parts import PartWriter, StagedPart
from ocbench_data.store.staging import STAGING, append_part, dataset_lock, os_errors_naming, require_dataset_or_empty


class Writer:
    """Opens a dataset to add the missing episodes of its recipe, or creates it.

    Args:
        root: The dataset's folder.
        blank: A manifest without parts. A dataset that exists must have the same task and recipe.
        wanted: How many episodes each split should have in the end.
    """

    manifest: Manifest
    """The dataset's manifest when it was last read. Other processes may have added parts since."""

    def __init__(self, root: Path, blank: Manifest, wanted: Mapping[str, int]) -> None:
        self.root, self.wanted, self._identity = root, wanted, _identity(blank)
        # The folder is named after the recipe, so that parts made for another recipe can never join this dataset.
        self.staging = root / STAGING / f"parts-{json_digest(self._identity)[:16]}"
        require_dataset_or_empty(root)
        with dataset_lock(root):
            if not (root / MANIFEST).exists():
                for leftover in (root / STAGING).glob("parts-*"):  # `rm -rf out/*` spares hidden folders
                    shutil.rmtree(leftover)
                blank.save(root)
            manifest = self._reload()
            check_sizes(root, manifest.part_files)
            manifest.planned = {split: max(wanted[split], manifest.planned.get(split, 0)) for split in SPLITS}
            manifest.save(root)

    def plan(self, split: str, cut: Callable[[range], list[int]]) -> list[range]:
        """Return the ranges in which a split's missing episodes are to be made, a part for each.

        Episodes that no process has planned yet are passed to `cut`, which returns where each of their parts ends.
        """
        path = self.staging / f"{split}-plan.json"
        with dataset_lock(self.root):
            bounds = (_read_json(path) or {"bounds": [self._reload().episodes(split)]})["bounds"]
            if bounds[-1] < self.wanted[split]:
                bounds += cut(range(bounds[-1], self.wanted[split]))
                write_atomically(path, dump_checked({"bounds": bounds}))
        return [range(*pair) for pair in itertools.pairwise(bounds) if pair[0] < self.wanted[split]]

    def reserve(self, split: str, planned: range) -> tuple[range, BaseFileLock] | None:
        """Return the episodes of a planned range that are still to be made, with a held lock that reserves them.

        Returns None if there are none, or if another process is making them.
        """
        stop = min(planned.stop, self.wanted[split])
        if stop <= self.manifest.episodes(split):
            return None
        with dataset_lock(self.root):
            start = max(planned.start, self._reload().episodes(split))
            while start < stop and (staged := self._staged_part(split, start)):
                start += staged.episodes
            lock = try_lock(self.staging / f"{split}-{planned.start}.lock") if start < stop else None
        return (range(start, stop), lock) if lock else None

    def part_folder(self, split: str, first: int) -> Path:
        """Return the staging folder of the part that starts at episode `first`."""
        return self.staging / f"{split}-{first}"

    def begin(self, split: str, first: int, *, images: bool = False) -> PartWriter:
        """Return the writer of a reserved part that starts at episode `first`."""
        folder = self.part_folder(split, first)
        shutil.rmtree(folder, ignore_errors=True)
        with os_errors_naming(folder):
            return PartWriter(folder, self.manifest, first, images=images)

    def stage(self, part: PartWriter) -> None:
        """Complete a part. It joins the dataset at a later `commit`, by this process or another."""
        with os_errors_naming(part.folder):
            self.write_receipt(part.folder, part.finish())

    def write_receipt(self, folder: Path, staged: StagedPart) -> None:
        """Record that the part in a `part_folder` is complete, whichever process has made it."""
        write_atomically(folder.with_suffix(".json"), dump_checked(vars(staged)))

    def commit(self) -> bool:
        """Add the staged parts that come next, training episodes first. Returns whether all that is wanted is there."""
        with dataset_lock(self.root):
            manifest = self._reload()
            for split in SPLITS:
                while staged := self._staged_part(split, manifest.episodes(split)):
                    folder = self.part_folder(split, manifest.episodes(split))
                    folder.with_suffix(".json").unlink()  # from here on, a crash means that the part is made again
                    append_part(self.root, folder, manifest, split, staged)
                if manifest.episodes(split) < self.wanted[split]:
                    break
            if not manifest.missing(manifest.planned):
                shutil.rmtree(self.staging, ignore_errors=True)
        return not manifest.missing(self.wanted)

    def _staged_part(self, split: str, first: int) -> StagedPart | None:
        """Return the staged part that starts at an episode, if it has a receipt and all its files are there."""
        folder = self.part_folder(split, first)
        if not (receipt := _read_json(folder.with_suffix(".json"))):
            return None
        receipt["files"] = {name: Checksum(*entry) for name, entry in receipt["files"].items()}
        staged = StagedPart(**receipt)
        try:
            check_sizes(folder, staged.files)
        except DatasetError:
            return None
        return staged

    def _reload(self) -> Manifest:
        """Load the manifest, which another process may have extended, or replaced with that of another recipe."""
        manifest = Manifest.load(self.root)
        if manifest.is_written:
            raise DatasetError(f"{self.root} holds episodes or columns that a user wrote: choose another --out")
        if changes := list(differences(_identity(manifest), self._identity)):
            raise DatasetError(f"{self.root} was made with {'; '.join(changes)}: repeat that, or choose another --out")
        self.manifest = manifest
        return manifest


def _read_json(path: Path) -> dict[str, Any] | None:
    """Return a plan or a receipt. One that is damaged counts as missing, which only costs some work."""
    try:
        return without_checksum(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, AttributeError):
        return None


def _identity(manifest: Manifest) -> dict[str, Any]:
    """Return the task and the recipe in the types that they have after being stored as JSON."""
    return json.loads(json.dumps({"task": manifest.task.name, **manifest.recipe}))
