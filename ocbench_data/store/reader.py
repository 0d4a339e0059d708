"""Reading one split of a dataset folder as NumPy arrays and tables. Every byte is checked as it is read."""

import functools
import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.store import statistics
from ocbench_data.store.checksums import Checksum, json_digest
from ocbench_data.store.episode import EpisodeLabels
from ocbench_data.store.integrity import check_hashes, check_sizes, damaged, read_checked, read_outcomes, read_table
from ocbench_data.store.manifest import MANIFEST, Manifest, Part, column_table, require_split
from ocbench_data.store.schema import CAMERA_GROUPS, MAIN_GROUP
from ocbench_data.store.statistics import Sketch
from ocbench_data.store.tables import ORIGINS

if TYPE_CHECKING:
    import pandas as pd
    import zarr

BLOCK_STEPS = 2**16
"""Long ranges of episodes are read in blocks of about this many steps, to keep memory flat."""
INDEX_NAME = "episode"
"""The name of the index of `episodes`. A mask that still carries it can be matched to episodes in any order."""


def select_parts(manifest: Manifest, split: str, episodes: int | None) -> list[Part]:
    """Return the parts that hold the first `episodes` of a split, or all of it. Refuses an empty split."""
    require_split(split)
    if not (stored := manifest.episodes(split)):
        flag = "--episodes" if split == "train" else "--val-episodes"
        remedy = f"running ocb-gen again with {flag}" if manifest.is_generated else f"writing with split={split!r}"
        raise DatasetError(f"the dataset has no {split} episodes: add some by {remedy}")
    if episodes is not None:
        require_within(f"episodes (the {split} split has {stored})", episodes, 1, stored)
    return [part for part in manifest.parts_of(split) if episodes is None or part.first_episode < episodes]


class Reader:
    """Reads the first episodes of one split. Each array holds the rows of all episodes, back to back.

    Args:
        root: The dataset's folder.
        split: "train" or "val".
        episodes: How many episodes to open. Default: all.
        images: False leaves out the images and other camera data.
        manifest: The dataset's manifest, if the caller has already loaded it.

    Attributes:
        task: The dataset's `TaskInfo`.
        features: The `Feature` of each array that all the opened episodes have, by key.
        image_keys: The keys of those that are images.
        episode_columns: The user's per-episode columns, each with its type.
        has_outcomes: Whether it is known which episodes succeeded.
        wants_images: Whether the images are to be served by default.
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
        self.parts = select_parts(manifest, split, episodes)
        self.task, self.task_id, self.has_outcomes = manifest.task, manifest.task_id, manifest.has_outcomes
        self.wants_images, self.episode_columns = images and manifest.visual, dict(manifest.episode_columns)
        cameras = [name for name in CAMERA_GROUPS.values() if images and all(p.has_group(name) for p in self.parts)]
        self.features = {key: f for key, f in manifest.features.items() if f.group in (MAIN_GROUP, *cameras)}
        self.image_keys = [key for key in manifest.image_keys if key in self.features]
        for part in self.parts:
            check_sizes(root, part.files if cameras else part.files_without_images)
        self._count = int(episodes or manifest.episodes(split))
        self._first_episodes = np.array([part.first_episode for part in self.parts])
        self._arrays: dict[str, tuple[zarr.Array, dict[str, Checksum]]] = {}
        self._offsets: dict[int, np.ndarray] = {}
        self._rows_per_shard: dict[tuple[int, str], int] = {}
        self._last_segments: dict[int, pa.Table] = {}

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_arrays": {}}  # another process opens the Zarr arrays anew

    @functools.cached_property
    def episodes(self) -> "pd.DataFrame":
        """A table with a row per episode: its length, success, outcome, return, seed, pace and your own columns.

        You may sort or change it. Reading and sampling use a copy of their own.
        """
        return self.table("outcomes").rename_axis(INDEX_NAME)

    @functools.cached_property
    def segments(self) -> "pd.DataFrame":
        """A table with a row per subtask: its episode, its steps from `start` up to `stop`, its labels and target."""
        return self.table("segments")

    def table(self, name: str) -> "pd.DataFrame":
        """Return a fresh copy of the "outcomes" or the "segments" of the opened episodes, in stored order."""
        if name == "outcomes":
            return self.episode_table.to_pandas()
        frame = pa.concat_tables([read_table(self.root, part, name) for part in self.parts]).to_pandas()
        return frame[frame["episode_index"] < len(self)].copy()

    @functools.cached_property
    def episode_table(self) -> pa.Table:
        """The content of `episodes` as an Arrow table, which cannot be changed."""
        extras = [[read_table(self.root, p, column_table(name)) for p in self.parts] for name in self.episode_columns]
        if any(part.table("origins") in part.files for part in self.parts):
            extras.append([self._origins(part) for part in self.parts])
        table = read_outcomes(self.root, self.parts)
        for extra in map(pa.concat_tables, extras):
            for name in extra.column_names:
                table = table.append_column(name, extra[name])
        return table[: len(self)]

    def _origins(self, part: Part) -> pa.Table:
        """Return where a part's episodes were copied from, or nulls if they were appended to a copy."""
        if part.table("origins") in part.files:
            return read_table(self.root, part, "origins")
        return pa.Table.from_pylist([{}] * part.episodes, ORIGINS)

    @functools.cached_property
    def lengths(self) -> np.ndarray:
        """The number of steps of each episode, as a read-only array."""
        lengths = self.episode_table["length"].to_numpy()
        lengths.flags.writeable = False
        return lengths

    @functools.cached_property
    def digest(self) -> str:
        """A hash that identifies the opened episodes with their columns.

        It does not change when the dataset is moved or extended, or when images are drawn for it.
        """
        manifest = self.manifest
        if recipe := manifest.generating_recipe(self.split, len(self)):
            # Generated episodes are the same however they were cut into parts, so their files are not hashed.
            columns = [self.episode_table[name].to_pylist() for name in ("seed", "length", "return")]
            added = [part.column_files(name) for name in manifest.added_columns for part in self.parts]
            return json_digest([self.task.name, recipe, columns, *added])[:24]
        has_original_images = "observation.state" not in manifest.features or not self.task.simulated
        files = [part.files if has_original_images else part.files_without_images for part in self.parts]
        return json_digest([self.task.name, len(self), files])[:24]

    @functools.cached_property
    def stats(self) -> dict[str, dict[str, list[float]]]:
        """The mean, standard deviation, extremes and quantiles of the observations, actions and rewards, by key."""
        return statistics.merge(self._sketches()).statistics()

    def _sketches(self) -> Iterator[Sketch]:
        keys = [key for key in self.features if key in self.manifest.sketched]
        for part in self.parts:
            if part.episode_range.stop <= len(self):
                yield Sketch.from_table(read_table(self.root, part, "sketches"))
                continue
            for block in self.blocks(part.first_episode, len(self)):  # its stored sketch covers more than was opened
                yield Sketch.of({key: [self.read(key, *block)] for key in keys})

    def blocks(self, start: int, stop: int, steps: int = BLOCK_STEPS) -> Iterator[tuple[int, int]]:
        """Cut the episodes from `start` up to `stop` into (start, stop) ranges of about `steps` steps."""
        steps_before = self.offsets("action")[start:stop]
        firsts = start + np.flatnonzero(np.diff((steps_before - steps_before[0]) // steps, prepend=-1))
        return itertools.pairwise([*firsts.tolist(), stop])

    def rows_per_shard(self, part: Part, key: str) -> int:
        """Return how many rows each file of an array holds in a part. That differs between format versions."""
        if (part.number, key) not in self._rows_per_shard:
            name = f"{part.group(self.features[key].group)}/{key}"
            metadata = json.loads(read_checked(self.root, part, f"{name}/zarr.json"))
            self._check_layout(part, key, False, metadata["shape"], metadata["data_type"])
            self._rows_per_shard[part.number, key] = metadata["chunk_grid"]["configuration"]["chunk_shape"][0]
        return self._rows_per_shard[part.number, key]

    def offsets(self, key: str) -> np.ndarray:
        """Return the row of array `key` at which each episode starts, then the total. Shape (episodes + 1,)."""
        feature = self.features[key]
        if feature.interval not in self._offsets:
            self._offsets[feature.interval] = np.concatenate([[0], np.cumsum(feature.rows(self.lengths))])
        return self._offsets[feature.interval]

    def part_of(self, episode: int) -> Part:
        """Return the part that holds an episode. Raises a UsageError if there is no such episode."""
        if not 0 <= episode < len(self):
            raise UsageError(f"there is no episode {episode}: the {self.split} split has episodes 0 to {len(self) - 1}")
        return self.parts[np.searchsorted(self._first_episodes, episode, side="right") - 1]

    def read(self, key: str, start: int, stop: int, *, final: bool = False) -> np.ndarray:
        """Return the rows of array `key` for the episodes from `start` up to `stop`, back to back.

        With `final`, return one row per episode instead: its state after its last action.
        """
        if key not in self.features or (final and not self.features[key].final):
            what = "final array" if final else "array"
            raise UsageError(f"there is no {what} {key!r}: the dataset has {', '.join(self.features)}")
        if not 0 <= start < stop <= len(self):
            self.part_of(start)
            raise UsageError(f"cannot read episodes {start} up to {stop}: the {self.split} split has {len(self)}")
        pieces = []
        while start < stop:
            part = self.part_of(start)
            end = min(stop, part.episode_range.stop)
            episodes = np.array([part.first_episode, start, end])
            base, low, high = episodes if final else self.offsets(key)[episodes]
            pieces.append(self._read_rows(part, key, final, slice(int(low - base), int(high - base))))
            start = end
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def episode(self, index: int, *, images: bool = True) -> dict[str, np.ndarray]:
        """Return every array of one episode, time first, and its last state under `final.KEY`."""
        keys = [key for key, feature in self.features.items() if images or feature.group == MAIN_GROUP]
        self.part_of(index)  # this refuses an episode that does not exist
        return next(self.read_episodes([index], keys))

    def read_episodes(self, indices: Sequence[int], keys: Collection[str]) -> Iterator[dict[str, np.ndarray]]:
        """Yield some arrays of each of some episodes, as `episode` gives them. The indices must be increasing.

        The whole range from the first to the last is decoded at once, which is several times faster than one by one.
        """
        start, stop = indices[0], indices[-1] + 1
        arrays = {key: (self.read(key, start, stop), self.offsets(key)[start : stop + 1]) for key in keys}
        finals = {key: self.read(key, start, stop, final=True) for key in keys if self.features[key].final}
        for i in (index - start for index in indices):
            episode = {key: rows[slice(*(bounds[i : i + 2] - bounds[0]))] for key, (rows, bounds) in arrays.items()}
            yield episode | {f"final.{key}": rows[i, ...] for key, rows in finals.items()}

    def read_labels(self, indices: Sequence[int]) -> list[EpisodeLabels]:
        """Return the outcome, seed, segments and so on of some episodes, which must be in one part."""
        part = self.part_of(indices[0])
        if part.number not in self._last_segments:
            self._last_segments = {part.number: read_table(self.root, part, "segments")}
        table = self._last_segments[part.number]
        segments: dict[int, list[dict[str, object]]] = {index: [] for index in indices}
        for row in table.filter(np.isin(table["episode_index"].to_numpy(), indices)).to_pylist():
            del row["segment_index"]
            segments[row.pop("episode_index")].append({name: value for name, value in row.items() if value is not None})
        episodes = self.episode_table[min(indices) : max(indices) + 1].take(np.subtract(indices, min(indices)))
        return [
            EpisodeLabels(
                outcome=Outcome.__members__.get(row["outcome"].upper()),
                segments=segments[row["episode_index"]],
                **{name: row[name] for name in ("seed", "pace", "mistake_probability", "redraws")},
            )
            for row in episodes.to_pylist()
        ]

    def _read_rows(self, part: Part, key: str, final: bool, rows: slice) -> np.ndarray:
        """Return some rows of one of a part's Zarr arrays, counted from the part's start."""
        import zarr

        group = part.group(self.features[key].group)
        name = f"{group}/final/{key}" if final else f"{group}/{key}"
        if name not in self._arrays:
            read_checked(self.root, part, f"{name}/zarr.json")
            array = zarr.open_array(self.root / name, mode="r", zarr_format=3)
            self._check_layout(part, key, final, list(array.shape), array.dtype.name)
            shards = {path: checksum for path, checksum in part.files.items() if path.startswith(f"{name}/")}
            if key in self.manifest.added_columns:  # it may have been overwritten since the manifest was read
                check_hashes(self.root, shards)
            self._arrays[name] = array, shards
        array, shards = self._arrays[name]
        check_sizes(self.root, shards)
        try:
            return np.asarray(array[rows])
        except (ValueError, RuntimeError) as error:
            check_hashes(self.root, shards)  # this raises an error that names the file
            raise damaged(self.root, name, "fails its checksum") from error

    def _check_layout(self, part: Part, key: str, final: bool, shape: list[int], dtype: str) -> None:
        """Refuse a manifest that describes an array wrongly. One of format version 1 has no checksum to show that."""
        feature = self.features[key]
        rows = part.episodes if final else feature.rows(read_outcomes(self.root, [part])["length"].to_numpy()).sum()
        if (shape, dtype) != ([rows, *feature.shape], feature.dtype):
            raise damaged(self.root, MANIFEST, f"does not describe {key} as it is stored")
