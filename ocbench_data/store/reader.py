"""Reading one split of a dataset folder as NumPy arrays and tables. Every byte is checked as it is read."""

import functools
import hashlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.store import statistics
from ocbench_data.store.manifest import SPLITS, Checksum, Manifest, Part

if TYPE_CHECKING:
    import pandas as pd
    import zarr

REMEDY = "restore it from a copy, or download or generate the dataset again"


def damaged(path: Path | str, fault: str) -> DatasetError:
    return DatasetError(f"{path} {fault}: {REMEDY}")


def check_sizes(root: Path, files: Mapping[str, Checksum]) -> None:
    """Refuse missing and truncated files. Zarr would read a missing shard as zeros."""
    for name, checksum in files.items():
        path = f"{root}/{name}"
        try:
            size = os.stat(path).st_size  # noqa: PTH116 (pathlib would triple the time to open a large dataset)
        except FileNotFoundError:
            raise damaged(path, "is missing") from None
        if size != checksum.size:
            raise damaged(path, f"has {size} bytes instead of {checksum.size}")


def verify(root: Path) -> int:
    """Check the hash of every file, and return how many there are."""
    files = Manifest.load(root).files
    check_sizes(root, files)
    for name, checksum in files.items():
        if Checksum.of(root / name) != checksum:
            raise damaged(root / name, "has been altered")
    return len(files)


def read_checked(root: Path, part: Part, name: str) -> bytes:
    """A small file of a part, which has no checksum inside it."""
    if name not in part.files:
        raise damaged(root / name, "is not in the manifest")
    check_sizes(root, {name: part.files[name]})
    content = (root / name).read_bytes()
    if hashlib.sha256(content).hexdigest() != part.files[name].sha256:
        raise damaged(root / name, "has been altered")
    return content


def read_table(root: Path, part: Part, name: str) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(read_checked(root, part, part.table(name)))).read(use_threads=False)


def select_parts(manifest: Manifest, split: str, episodes: int | None) -> list[Part]:
    """The parts that hold the first episodes of a split."""
    if split not in SPLITS:
        raise UsageError(f"unknown split {split!r}: choose {' or '.join(SPLITS)}")
    if not (stored := manifest.episodes(split)):
        flag = "--episodes" if split == "train" else "--val-episodes"
        raise DatasetError(f"the dataset has no {split} episodes: add some by running ocb-gen again with {flag}")
    if episodes is not None:
        require_within(f"episodes (the {split} split has {stored})", episodes, 1, stored)
    return [part for part in manifest.parts_of(split) if episodes is None or part.first_episode < episodes]


class Reader:
    """The first `episodes` episodes of a split, or all of them. With `images=False` those are left out."""

    def __init__(self, root: Path, split: str = "train", episodes: int | None = None, *, images: bool = True) -> None:
        self.root, self.split = root.absolute(), split
        self.manifest = manifest = Manifest.load(root)
        self.task = manifest.task
        self.parts = select_parts(manifest, split, episodes)
        self._count = episodes or manifest.episodes(split)
        self._firsts = np.array([part.first_episode for part in self.parts])
        groups = {"part", "images"} if images and all(part.has_group("images") for part in self.parts) else {"part"}
        self.features = {key: feature for key, feature in manifest.features.items() if feature.group in groups}
        for part in self.parts:
            check_sizes(root, part.files if "images" in groups else part.files_without_images)
        self._arrays: dict[str, tuple[zarr.Array, dict[str, Checksum]]] = {}
        self._offsets: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_arrays": {}}

    @functools.cached_property
    def episodes(self) -> "pd.DataFrame":
        """A row per episode: length, success, outcome, return, seed, pace and so on."""
        return self._frame("outcomes")

    @functools.cached_property
    def segments(self) -> "pd.DataFrame":
        """A row per subtask: its episode, its steps from `start` up to `stop`, its labels and its target."""
        return self._frame("segments")

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        return self.episodes["length"].to_numpy()

    @functools.cached_property
    def stats(self) -> dict[str, dict[str, list[float]]]:
        """Moments, extremes and quantiles over all steps of the parts that were opened."""
        return statistics.merge([read_table(self.root, part, "sketches") for part in self.parts])

    def offsets(self, key: str) -> np.ndarray:
        """Where each episode starts among the split's rows of an array, and where the last one ends."""
        feature = self.features[key]
        if feature.interval not in self._offsets:
            self._offsets[feature.interval] = np.concatenate([[0], np.cumsum(feature.rows(self.lengths))])
        return self._offsets[feature.interval]

    def part_of(self, episode: int) -> Part:
        if not 0 <= episode < len(self):
            raise UsageError(f"there is no episode {episode}: the {self.split} split has episodes 0 to {len(self) - 1}")
        return self.parts[np.searchsorted(self._firsts, episode, side="right") - 1]

    def runs(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cut a range of episodes where the parts meet."""
        while start < stop:
            part = self.part_of(start)
            end = min(stop, part.first_episode + part.episodes)
            yield start, end
            start = end

    def read(self, key: str, start: int, stop: int, *, final: bool = False) -> np.ndarray:
        """The rows of a range of episodes, back to back; or, with `final`, each one's row after its last action."""
        pieces = []
        for first, end in self.runs(start, stop):
            part = self.part_of(first)
            rows = np.array([part.first_episode, first, end])
            base, low, high = rows if final else self.offsets(key)[rows]
            name = f"{part.group(self.features[key].group)}/{'final/' * final}{key}"
            pieces.append(self._slice(part, name, slice(int(low - base), int(high - base))))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def episode(self, index: int, *, images: bool = True) -> dict[str, np.ndarray]:
        """Every array of one episode, time first, and its last state under `final.<key>`."""
        features = {key: f for key, f in self.features.items() if images or f.group != "images"}
        return {key: self.read(key, index, index + 1) for key in features} | {
            f"final.{key}": self.read(key, index, index + 1, final=True)[0] for key, f in features.items() if f.final
        }

    def _slice(self, part: Part, name: str, rows: slice) -> np.ndarray:
        import zarr

        if name not in self._arrays:
            read_checked(self.root, part, f"{name}/zarr.json")
            shards = {path: checksum for path, checksum in part.files.items() if path.startswith(f"{name}/")}
            self._arrays[name] = zarr.open_array(self.root / name, mode="r", zarr_format=3), shards
        array, shards = self._arrays[name]
        check_sizes(self.root, shards)
        try:
            return np.asarray(array[rows])
        except (ValueError, RuntimeError) as error:
            raise damaged(self.root / name, "fails its checksum") from error

    def _frame(self, table: str) -> "pd.DataFrame":
        frame = pa.concat_tables([read_table(self.root, part, table) for part in self.parts]).to_pandas()
        return frame[frame["episode_index"] < len(self)]
