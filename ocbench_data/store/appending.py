"""Appending episodes to the end of a dataset, a part at a time.

Each part grows in a staging folder of its own, beside a lock that shows that its process is alive. Its episodes get
their indices only when it joins the dataset, so several processes can append to one dataset at once.
"""

import contextlib
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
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
"""The age at which a part of a user's episodes is committed, to limit what a kill can lose. There is no timer: the age
is checked whenever an episode is added. A merge or an import can be resumed from its source, so it ignores this."""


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
        planned: A merge or an import gives the number of episodes that each split will have in the end, so that an
            interrupted one shows as unfinished. None means that the episodes are a user's own. The manifest of a
            generated, imported or merged dataset then records that it has been edited.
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

        Args:
            manifest: Describes the dataset's columns. A new dataset starts with this manifest.
            split: "train" or "val".
            arrays: The rows of each per-step array, by key, and its last state under `final/KEY`.
            labels: The episode's outcome, segments, seed and so on.
            values: The value of each per-episode column, by name.
        """
        with deferred_interrupts():  # half an episode would spoil the whole part
            part = self.open_parts.get(split) or self._begin(manifest, split)
            with self._writing(split):
                part.writer.add_checked(arrays, labels, values)
            if self._is_full(part):
                self._commit(split)

    def commit(self) -> None:
        """Add the open parts to the dataset. If one fails, the other is still committed."""
        with deferred_interrupts(), contextlib.ExitStack() as commits:
            for split in sorted(self.open_parts, key=SPLITS.index, reverse=True):  # the stack runs them last to first
                commits.callback(self._commit, split)

    def _begin(self, manifest: Manifest, split: str) -> _OpenPart:
        folder = self.root / STAGING / f"append-{uuid.uuid4().hex}"
        with dataset_lock(self.root), os_errors_naming(folder):
            count_appenders(self.root)  # this clears away what killed ones have left
            lock = file_lock(folder.with_suffix(".lock"))
            lock.acquire()
            writer = PartWriter(folder, manifest, first_episode=0, images=True)  # the commit sets the first episode
            self.open_parts[split] = _OpenPart(writer, lock, time.monotonic())
        return self.open_parts[split]

    def _is_full(self, part: _OpenPart) -> bool:
        writer = part.writer
        frames = sum(writer.steps // f.interval for f in writer.manifest.features.values() if f.is_frame)
        is_old = self.planned is None and time.monotonic() - part.began >= PART_SECONDS
        return writer.steps >= PART_STEPS or writer.episodes >= PART_EPISODES or frames >= PART_FRAMES or is_old

    def _commit(self, split: str) -> None:
        """Add a split's open part to the dataset. If the lock or the manifest cannot be had, the part stays open."""
        writer = self.open_parts[split].writer
        with dataset_lock(self.root):
            stored = Manifest.find(self.root)
            if not stored or _columns(stored) == _columns(writer.manifest):
                self._move_in(split, self.root, stored)
                return
        # The episodes may be irreplaceable, so they become a dataset of their own beside this one.
        elsewhere = self.root.with_name(f"{self.root.name}-{writer.folder.name}")
        self._move_in(split, elsewhere, None)
        raise DatasetError(
            f"another process has given {self.root} other columns or another task, so the latest episodes are "
            f"stored in {elsewhere} instead: give each kind of episode a folder of its own"
        )

    def _move_in(self, split: str, root: Path, manifest: Manifest | None) -> None:
        """Complete a split's open part and append it to the dataset in `root`, which is new without a `manifest`."""
        writer = self.open_parts[split].writer
        if not manifest:
            manifest = replace(writer.manifest, parts=[], mirror={}, derived={}, planned={}, versions=[])
            if self.planned is None:
                manifest.recipe = {"written": True}
            manifest.save(root)  # before any file is moved in, or a crash would leave a folder of unknown files
        if self.planned is None:
            manifest.mark_edited()
        for name, count in (self.planned or {}).items():
            manifest.planned[name] = max(count, manifest.planned.get(name, 0))
        writer.first_episode = manifest.episodes(split)
        with self._writing(split):
            append_part(root, writer.folder, manifest, split, writer.finish())
        self._discard(split)

    @contextlib.contextmanager
    def _writing(self, split: str) -> Iterator[None]:
        """Guard a write to an open part's files. A failure leaves them half written, so the part is given up."""
        writer = self.open_parts[split].writer
        try:
            with os_errors_naming(writer.folder):
                yield
        except BaseException as error:
            error.add_note(f"The {writer.episodes:,} {split} episodes since the last commit were not stored.")
            self._discard(split)
            raise

    def _discard(self, split: str) -> None:
        """Remove an open part's staging folder and its lock."""
        part = self.open_parts.pop(split)
        shutil.rmtree(part.writer.folder, ignore_errors=True)
        Path(part.lock.lock_file).unlink(missing_ok=True)
        part.lock.release()


def _columns(manifest: Manifest) -> tuple[object, ...]:
    """Return what two manifests must share for a part of one to fit the other."""
    # ocb-render may add camera features to a manifest at any time, and render them later from the stored `qpos`. A part
    # without them still fits, so for such a dataset only the main group is compared, which is all but the camera data.
    can_render = "qpos" in manifest.features and not manifest.visual
    features = {key: f for key, f in manifest.features.items() if f.group == MAIN_GROUP or not can_render}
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
    """Refuse to append to a dataset, or to add a column, if it is a download, is damaged or is unfinished.

    An interrupted ocb-gen, merge or import refuses to resume on an edited dataset, so it must be finished first.
    """
    if is_download(root):
        raise DatasetError(f"{root} is a download, which must stay as it is: change a copy, made with demos.save")
    if manifest.unfinished:
        raise DatasetError(
            f"{root}: {manifest.unfinished}, and an edited dataset cannot be resumed. "
            "Repeat the command that made it, or change a copy, made with demos.save"
        )
    check_sizes(root, manifest.part_files)
