"""Appending episodes to the end of a dataset, a part at a time.

Each part grows in a staging folder of its own, beside a lock that shows that its process is alive. Its episodes get
their indices only when it joins the dataset, so several processes can append to one dataset at once.
"""

import shutil
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from ocbench_data.errors import DatasetError
from ocbench_data.runtime.interrupts import deferred_interrupts
from ocbench_data.runtime.locks import file_lock, try_lock
from ocbench_data.store.episode import EpisodeLabels
from ocbench_data.store.files import is_download
from ocbench_data.store.integrity import check_sizes
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.parts import PartWriter
from ocbench_data.store.schema import MAIN_GROUP
from ocbench_data.store.staging import STAGING, append_part, dataset_lock, os_errors_naming

PART_STEPS, PART_EPISODES, PART_FRAMES = 2_500_000, 20_000, 150_000
"""A part is committed once it has this many steps, episodes, or frames from all cameras together."""
PART_SECONDS = 180
"""A part of episodes that no command can make again is also committed at this age, since a kill would lose it."""


@dataclass
class _OpenPart:
    """A part that is being written."""

    writer: PartWriter
    lock: BaseFileLock
    began: float
    """When its first episode came, by `time.monotonic`."""


class PartAppender:
    """Appends checked episodes to a dataset, or creates it at the first commit.

    Args:
        root: The dataset's folder.
        planned: For a command that makes the dataset's recipe and can resume, the episodes that each split will have
            in the end. Without it, a dataset that has a recipe is marked as edited when episodes are committed.
    """

    def __init__(self, root: Path, planned: Mapping[str, int] | None = None) -> None:
        self.root, self.planned = root, planned
        self.open_parts: dict[str, _OpenPart] = {}

    def add(
        self,
        manifest: Manifest,
        split: str,
        arrays: Mapping[str, Any],
        labels: EpisodeLabels,
        values: Mapping[str, Any],
    ) -> None:
        """Write an episode to its split's open part, and commit the part if it is full.

        `manifest` describes the dataset's columns, and the last three arguments are those of `PartWriter.add_checked`.
        """
        with deferred_interrupts():  # half an episode would spoil the whole part
            part = self.open_parts.get(split) or self._begin(manifest, split)
            try:
                with os_errors_naming(part.writer.folder):
                    part.writer.add_checked(arrays, labels, values)
            except BaseException as error:
                error.add_note(f"The {part.writer.episodes:,} {split} episodes since the last commit were not stored.")
                self._discard(split)
                raise
            if self._is_full(part):
                self._commit(split)

    def commit(self) -> None:
        """Add the open parts to the dataset."""
        with deferred_interrupts():
            for split in SPLITS:
                if split in self.open_parts:
                    self._commit(split)

    def _begin(self, manifest: Manifest, split: str) -> _OpenPart:
        folder = self.root / STAGING / f"append-{uuid.uuid4().hex}"
        with dataset_lock(self.root), os_errors_naming(folder):
            count_appenders(self.root)  # this clears away what killed ones have left
            lock = file_lock(folder.with_suffix(".lock"))
            lock.acquire()
            self.open_parts[split] = _OpenPart(PartWriter(folder, manifest, 0, images=True), lock, time.monotonic())
        return self.open_parts[split]

    def _is_full(self, part: _OpenPart) -> bool:
        writer = part.writer
        frames = sum(writer.steps // f.interval for f in writer.manifest.features.values() if f.is_frame)
        is_old = self.planned is None and time.monotonic() - part.began >= PART_SECONDS
        return writer.steps >= PART_STEPS or writer.episodes >= PART_EPISODES or frames >= PART_FRAMES or is_old

    def _commit(self, split: str) -> None:
        writer = self.open_parts[split].writer
        try:
            with dataset_lock(self.root), os_errors_naming(writer.folder):
                manifest = self._current_manifest(writer.manifest)
                writer.first_episode = manifest.episodes(split)
                staged = writer.finish()
                if self.planned is None:
                    manifest.mark_edited()
                for name, count in (self.planned or {}).items():
                    manifest.planned[name] = max(count, manifest.planned.get(name, 0))
                append_part(self.root, writer.folder, manifest, split, staged)
        finally:
            self._discard(split)

    def _current_manifest(self, expected: Manifest) -> Manifest:
        """Return the stored manifest, after checking that it has the expected columns. A new dataset's is saved."""
        if not (manifest := Manifest.find(self.root)):
            expected.save(self.root)  # before any file is moved in, or a crash would leave a folder of unknown files
            return Manifest.load(self.root)
        if _columns(manifest) != _columns(expected):
            raise DatasetError(
                f"another process has given {self.root} other columns or another task, so the latest episodes "
                "were not stored: give each kind of episode a folder of its own"
            )
        return manifest

    def _discard(self, split: str) -> None:
        part = self.open_parts.pop(split)
        shutil.rmtree(part.writer.folder, ignore_errors=True)
        Path(part.lock.lock_file).unlink(missing_ok=True)
        part.lock.release()


def _columns(manifest: Manifest) -> tuple[object, ...]:
    """Return what two manifests must share for a part of one to fit the other."""
    # Camera data that is declared later, to be drawn from the stored states, does not stop a part from fitting.
    can_draw = "qpos" in manifest.features and not manifest.visual
    features = {key: f for key, f in manifest.features.items() if f.group == MAIN_GROUP or not can_draw}
    return manifest.task.name, features, manifest.episode_columns, manifest.targets, manifest.has_outcomes


def count_appenders(root: Path) -> int:
    """Return how many parts live processes are appending, and delete those of dead ones. Hold the dataset's lock."""
    live = 0
    for path in (root / STAGING).glob("append-*.lock"):
        if lock := try_lock(path):
            shutil.rmtree(path.with_suffix(""), ignore_errors=True)
            path.unlink(missing_ok=True)
            lock.release()
        else:
            live += 1
    return live


def require_editable(root: Path, manifest: Manifest) -> None:
    """Refuse to change a dataset that is a download, is damaged, or could no longer be finished afterwards."""
    if is_download(root):
        raise DatasetError(f"{root} is a download, which must stay as it is: change a copy, made with demos.save")
    if manifest.unfinished:
        raise DatasetError(
            f"{root}: {manifest.unfinished}, and could not be finished once it is changed. "
            "Repeat the command that made it, or change a copy, made with demos.save"
        )
    check_sizes(root, manifest.part_files)
