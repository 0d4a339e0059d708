"""Adding parts to a dataset safely, from any number of processes that share its folder.

A process claims a range of episodes with a file lock, which the system frees if the process dies. It
builds the part in `.staging/`. Whoever holds the dataset's lock then moves finished parts into place,
in order, and replaces the manifest. A dataset is therefore always the first episodes of its recipe.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from ocbench_data.errors import DatasetError
from ocbench_data.store.episode import Episode
from ocbench_data.store.files import move_into_place, write_atomically
from ocbench_data.store.manifest import MANIFEST, SPLITS, Checksum, Manifest, Part
from ocbench_data.store.metadata import DERIVED_FILES, write_metadata
from ocbench_data.store.parts import seal, write_part
from ocbench_data.store.reader import check_sizes

STAGING = ".staging"


def dataset_lock(root: Path, name: str = "dataset") -> BaseFileLock:
    (root / STAGING).mkdir(parents=True, exist_ok=True)
    return FileLock(root / STAGING / f"{name}.lock", thread_local=False)


def try_lock(root: Path, name: str) -> BaseFileLock | None:
    """A held lock, or None if someone else has it."""
    lock = dataset_lock(root, name)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock


def install(root: Path, folder: Path, part: Part, files: Mapping[str, Checksum]) -> None:
    """Move the groups and tables of a staged folder to their places, and enter their files in `part`."""

    def place(name: str) -> str:
        stem, suffix = name.split(".")
        return part.group(stem) if suffix == "zarr" else part.table(stem)

    for name in {path.partition("/")[0] for path in files}:
        move_into_place(folder / name, root / place(name))
    for path, checksum in files.items():
        name, slash, rest = path.partition("/")
        part.files[place(name) + slash + rest] = Checksum(*checksum)
    shutil.rmtree(folder)


def describe_dataset(root: Path) -> None:
    """Write the card and LeRobot's metadata."""
    with dataset_lock(root):
        write_metadata(root, Manifest.load(root))


class Writer:
    """Opens the dataset at `root` for adding, or creates it from `blank`, a manifest without parts."""

    def __init__(self, root: Path, blank: Manifest) -> None:
        self.root = root
        ours = {STAGING, "meta", MANIFEST, "meta/.ocbench.json.draft"}
        found = {path.relative_to(root).as_posix() for path in (*root.glob("*"), *root.glob("meta/*"))}
        if found - ours and not (root / MANIFEST).exists():
            raise DatasetError(f"{root} holds files that are not a dataset: choose an empty folder with --out")
        with dataset_lock(root):
            if not (root / MANIFEST).exists():
                blank.save(root)
            self.manifest = Manifest.load(root)
        if changes := list(differences(_identity(self.manifest), _identity(blank))):
            raise DatasetError(f"{root} was made with {'; '.join(changes)}: repeat that, or choose another --out")
        check_sizes(root, self.manifest.files)

    def claim(self, split: str, first: int) -> BaseFileLock | None:
        """The right to make the part that starts at an episode, unless it exists or someone is making it."""
        if lock := try_lock(self.root, f"{split}-{first}"):
            with dataset_lock(self.root):
                self.manifest = Manifest.load(self.root)
                if self.manifest.episodes(split) <= first and not self._receipt(split, first).exists():
                    return lock
            lock.release()
        return None

    def stage(self, split: str, first: int, episodes: Sequence[Episode]) -> None:
        """Write a claimed part aside. It joins the dataset at a later `commit`."""
        receipt = self._receipt(split, first)
        folder = receipt.with_suffix("")
        shutil.rmtree(folder, ignore_errors=True)
        try:
            write_part(folder, self.manifest, first, episodes)
            entry = {"episodes": len(episodes), "steps": sum(map(len, episodes)), "files": seal(folder)}
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise OSError(error.errno, error.strerror, str(folder)) from error
        write_atomically(receipt, json.dumps(entry).encode())

    def commit(self, wanted: Mapping[str, int]) -> bool:
        """Add the staged parts that come next, up to so many episodes a split. Returns whether all are there."""
        with dataset_lock(self.root):
            manifest = Manifest.load(self.root)
            for split in SPLITS:
                while (first := manifest.episodes(split)) < wanted[split] and self._receipt(split, first).exists():
                    self._append(manifest, split, first, wanted[split])
                if first < wanted[split]:
                    break
            self.manifest = manifest
            if whole := not manifest.missing(wanted):
                self._sweep()
        return whole

    def _sweep(self) -> None:
        """Remove the locks of parts that are in the dataset, and what interrupted runs left of them."""
        for split in SPLITS:
            for path in (self.root / STAGING).glob(f"{split}-*.lock"):
                is_stored = int(path.stem.removeprefix(f"{split}-")) < self.manifest.episodes(split)
                if is_stored and (lock := try_lock(self.root, path.stem)):
                    shutil.rmtree(path.with_suffix(""), ignore_errors=True)
                    path.with_suffix(".json").unlink(missing_ok=True)
                    path.unlink(missing_ok=True)
                    lock.release()

    def _append(self, manifest: Manifest, split: str, first: int, limit: int) -> None:
        receipt = self._receipt(split, first)
        entry = json.loads(receipt.read_bytes())
        receipt.unlink()  # from here on, a crash means that the part is made again
        if first + entry["episodes"] > limit:
            return  # left by a run that asked for more
        stale, manifest.mirror = [*manifest.mirror, *DERIVED_FILES], {}
        part = Part(len(manifest.parts), split, first, entry["episodes"], entry["steps"], {})
        install(self.root, receipt.with_suffix(""), part, entry["files"])
        manifest.parts.append(part)
        manifest.save(self.root)
        for path in stale:
            (self.root / path).unlink(missing_ok=True)

    def _receipt(self, split: str, first: int) -> Path:
        return self.root / STAGING / f"{split}-{first}.json"


def _identity(manifest: Manifest) -> dict[str, Any]:
    return json.loads(json.dumps({"task": manifest.task.name, **manifest.recipe}))


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> Iterator[str]:
    for name in dict.fromkeys([*stored, *asked]):
        old, new = stored.get(name), asked.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from differences(old, new)
        elif old != new:
            yield f"{name} {old}, not {new}"
