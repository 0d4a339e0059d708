"""Reading one split of a dataset folder as NumPy arrays and tables. Every byte is checked as it is read."""

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.store import statistics
from ocbench_data.store.integrity import check_hashes, check_sizes, damaged, read_checked, read_outcomes, read_table
from ocbench_data.store.manifest import MANIFEST, SPLITS, Checksum, Manifest, Part, json_digest
from ocbench_data.store.statistics import SKETCHED, Sketch

if TYPE_CHECKING:
    import pandas as pd
    import zarr

BLOCK_STEPS = 2**16
"""Whole parts are read in blocks of about so many steps, to keep memory flat."""
INDEX_NAME = "episode"
"""The name of the index of `episodes`. A mask that still carries it can be matched to episodes in any order."""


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
    """The first `episodes` episodes of a split, or all of them. With `images=False` those are left out.

    A caller that has already loaded the dataset's `manifest` can pass it on.
    """

    def __init__(
        self,
        root: Path,
        split: str = "train",
        episodes: int | None = None,
        *,
        images: bool = True,
        manifest: Manifest | None = None,
    ) -> None:
        self.root, self.split = root.absolute(), split
        self.manifest = manifest = manifest or Manifest.load(root)
        self.task = manifest.task
        self.parts = select_parts(manifest, split, episodes)
        self._count = int(episodes or manifest.episodes(split))
        self.task_id, self.wants_images = manifest.task_id, images and manifest.visual
        self._firsts = np.array([part.first_episode for part in self.parts])
        groups = {"part", "images"} if images and all(part.has_group("images") for part in self.parts) else {"part"}
        self.features = {key: feature for key, feature in manifest.features.items() if feature.group in groups}
        for part in self.parts:
            check_sizes(root, part.files if "images" in groups else part.files_without_images)
        self._arrays: dict[str, tuple[zarr.Array, dict[str, Checksum]]] = {}
        self._offsets: dict[int, np.ndarray] = {}
        self._rows_per_shard: dict[tuple[int, str], int] = {}

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_arrays": {}}

    @functools.cached_property
    def episodes(self) -> "pd.DataFrame":
        """A row per episode: length, success, outcome, return, seed, pace and so on.

        It is yours to sort or change. Reading and sampling use a copy of their own.
        """
        return self.table("outcomes").rename_axis(INDEX_NAME)

    @functools.cached_property
    def segments(self) -> "pd.DataFrame":
        """A row per subtask: its episode, its steps from `start` up to `stop`, its labels and its target."""
        return self.table("segments")

    def table(self, name: str) -> "pd.DataFrame":
        """Return a fresh copy of the `outcomes` or the `segments` of the opened episodes, in stored order."""
        if name == "outcomes":
            return self._outcomes.to_pandas()
        frame = pa.concat_tables([read_table(self.root, part, name) for part in self.parts]).to_pandas()
        return frame[frame["episode_index"] < len(self)].copy()

    @functools.cached_property
    def _outcomes(self) -> pa.Table:
        return read_outcomes(self.root, self.parts)[: len(self)]

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """The steps of each episode, as a read-only array."""
        lengths = self._outcomes["length"].to_numpy()
        lengths.flags.writeable = False
        return lengths

    @functools.cached_property
    def digest(self) -> str:
        """A hash that identifies the opened episodes. Moving, extending or adding images does not change it."""
        if "knobs" in self.manifest.recipe:  # the same episodes may be cut into parts in another way
            columns = [self._outcomes[name].to_pylist() for name in ("seed", "length", "return")]
            return json_digest([self.task.name, self.manifest.recipe, columns])[:24]
        observed_in_images = "observation.state" not in self.manifest.features
        files = [part.files if observed_in_images else part.files_without_images for part in self.parts]
        return json_digest([self.task.name, len(self), files])[:24]

    @functools.cached_property
    def stats(self) -> dict[str, dict[str, list[float]]]:
        """Moments, extremes and quantiles over all steps of the opened episodes."""
        return statistics.merge(self._sketches()).statistics()

    def _sketches(self) -> Iterator[Sketch]:
        for part in self.parts:
            if part.first_episode + part.episodes <= len(self):
                yield Sketch.from_table(read_table(self.root, part, "sketches"))
                continue
            for block in self.blocks(part.first_episode, len(self)):  # its own sketch covers more than was opened
                yield Sketch.of({key: [self.read(key, *block)] for key in self.features if key in SKETCHED})

    def blocks(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Cut a range of episodes into ranges of about `BLOCK_STEPS` steps."""
        steps_before = self.offsets("action")[start:stop]
        firsts = start + np.flatnonzero(np.diff((steps_before - steps_before[0]) // BLOCK_STEPS, prepend=-1))
        return itertools.pairwise([*firsts.tolist(), stop])

    def rows_per_shard(self, part: Part, key: str) -> int:
        """Return how many rows each file of an array holds, which differs between format versions."""
        if (part.number, key) not in self._rows_per_shard:
            name = f"{part.group(self.features[key].group)}/{key}"
            metadata = json.loads(read_checked(self.root, part, f"{name}/zarr.json"))
            self._check_layout(part, key, False, metadata["shape"], metadata["data_type"])
            self._rows_per_shard[part.number, key] = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        return self._rows_per_shard[part.number, key]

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
        if key not in self.features or (final and not self.features[key].final):
            raise UsageError(f"there is no {'final ' * final}array {key!r}: the dataset has {', '.join(self.features)}")
        if not 0 <= start < stop <= len(self):
            self.part_of(start)
            raise UsageError(f"cannot read episodes {start} up to {stop}: the {self.split} split has {len(self)}")
        pieces = []
        for first, end in self.runs(start, stop):
            part = self.part_of(first)
            rows = np.array([part.first_episode, first, end])
            base, low, high = rows if final else self.offsets(key)[rows]
            pieces.append(self._slice(part, key, final, slice(int(low - base), int(high - base))))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def episode(self, index: int, *, images: bool = True) -> dict[str, np.ndarray]:
        """Every array of one episode, time first, and its last state under `final.<key>`."""
        features = {key: f for key, f in self.features.items() if images or f.group != "images"}
        return {key: self.read(key, index, index + 1) for key in features} | {
            f"final.{key}": self.read(key, index, index + 1, final=True)[0] for key, f in features.items() if f.final
        }

    def _slice(self, part: Part, key: str, final: bool, rows: slice) -> np.ndarray:
        import zarr

        name = f"{part.group(self.features[key].group)}/{'final/' * final}{key}"
        if name not in self._arrays:
            read_checked(self.root, part, f"{name}/zarr.json")
            array = zarr.open_array(self.root / name, mode="r", zarr_format=3)
            self._check_layout(part, key, final, list(array.shape), array.dtype.name)
            shards = {path: checksum for path, checksum in part.files.items() if path.startswith(f"{name}/")}
            self._arrays[name] = array, shards
        array, shards = self._arrays[name]
        check_sizes(self.root, shards)
        try:
            return np.asarray(array[rows])
        except (ValueError, RuntimeError) as error:
            check_hashes(self.root, shards)  # to name the file
            raise damaged(self.root, name, "fails its checksum") from error

    def _check_layout(self, part: Part, key: str, final: bool, shape: list[int], dtype: str) -> None:
        """Refuse a manifest that describes an array wrongly. One of format version 1 has no checksum of its own."""
        feature = self.features[key]
        rows = part.episodes if final else feature.rows(read_outcomes(self.root, [part])["length"].to_numpy()).sum()
        if (shape, dtype) != ([rows, *feature.shape], feature.dtype):
            raise damaged(self.root, MANIFEST, f"does not describe {key} as it is stored")
