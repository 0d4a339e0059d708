"""Writing episodes into the files of one part, in a staging folder from which they later join a dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ocbench_data.errors import DatasetError
from ocbench_data.outcome import Outcome
from ocbench_data.runtime.machine import library_versions
from ocbench_data.store import statistics, tables
from ocbench_data.store.arrays import array_writer, write_group
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.episode import Episode, EpisodeLabels, ending_flags
from ocbench_data.store.files import flush
from ocbench_data.store.manifest import Manifest, column_table
from ocbench_data.store.schema import MAIN_GROUP, Feature
from ocbench_data.store.statistics import Sketch

SKETCH_STEPS = 2**16
"""How many steps are kept in memory before they are summarised for the statistics."""


@dataclass(frozen=True)
class StagedPart:
    """The description of a finished part that is not in a dataset yet."""

    episodes: int
    steps: int
    files: dict[str, Checksum]
    """Its files, by their paths within its staging folder."""
    versions: dict[str, str]
    """The versions of the libraries that made it."""


class PartWriter:
    """Writes consecutive episodes into an empty folder, one at a time, so that a part may be larger than memory.

    The folder gets a `GROUP.zarr` for each group of arrays and a `TABLE.parquet` for each table.

    Args:
        folder: The staging folder.
        manifest: Gives the columns that every episode has.
        first_episode: The index of the first episode within its split. It may be changed until `finish` is called.
        images: Whether the episodes come with the manifest's camera data. Otherwise those are drawn later.
    """

    def __init__(self, folder: Path, manifest: Manifest, first_episode: int, *, images: bool = False) -> None:
        self.folder, self.first_episode, self.episodes, self.steps = folder, first_episode, 0, 0
        self.manifest = manifest
        self._features = {key: f for key, f in manifest.features.items() if images or f.group == MAIN_GROUP}
        self._arrays: dict[str, Any] = {}
        for key, feature in self._features.items():
            for name in (key, f"final/{key}") if feature.final else (key,):
                path = folder / f"{feature.group}.zarr" / name
                write_group(path.parent)
                self._arrays[name] = array_writer(path, feature)
        self._episode_rows: list[dict[str, Any]] = []
        self._segment_rows: list[dict[str, Any]] = []
        self._sketches: list[Sketch] = []
        self._unsketched: dict[str, list[np.ndarray]] = {}

    def add(self, episode: Episode) -> None:
        """Append a demonstration. If it lacks an array, it is refused before any of it is written."""
        self.add_checked(_arrays_of(episode, self._features), episode)

    def add_checked(self, arrays: Mapping[str, Any], labels: EpisodeLabels, values: Mapping[str, Any] = {}) -> None:
        """Append an episode that is known to fit the manifest.

        Args:
            arrays: The rows of each array, and under `final/KEY` its one final row.
            labels: Its outcome, segments and so on.
            values: The values of its per-episode columns, and of its origin if it is a copy.
        """
        for name, rows in arrays.items():
            if name in self.manifest.sketched:
                # This copy is the caller's no longer. It is transposed, as both the sketch and the array need it.
                rows = np.array(rows, order="F")
                self._unsketched.setdefault(name, []).append(rows)
            self._arrays[name].append(rows)
        length, outcome = len(arrays["action"]), labels.outcome
        self._episode_rows.append(
            {
                "episode_index": self.episodes,
                "length": length,
                "success": None if outcome is None else outcome == Outcome.SUCCESS,
                "outcome": tables.UNKNOWN_OUTCOME if outcome is None else outcome.name.lower(),
                "return": float(arrays["next.reward"].sum()) if "next.reward" in arrays else None,
                **{name: getattr(labels, name) for name in ("seed", "pace", "mistake_probability", "redraws")},
                **values,
            }
        )
        for position, segment in enumerate(labels.segments):
            self._segment_rows.append({"episode_index": self.episodes, "segment_index": position, **segment})
        if self.steps // SKETCH_STEPS < (self.steps + length) // SKETCH_STEPS:
            self._sketch()
        self.episodes, self.steps = self.episodes + 1, self.steps + length

    def finish(self) -> StagedPart:
        """Complete the files, flush them to the disk, and return their description. It can be called once."""
        self._sketch()
        for name, table in self._tables().items():
            tables.write_table(self.folder / f"{name}.parquet", table)
        shards = {path: checksum for array in self._arrays.values() for path, checksum in array.finish().items()}
        return StagedPart(self.episodes, self.steps, seal(self.folder, shards), library_versions())

    def _tables(self) -> dict[str, pa.Table]:
        for row in (*self._episode_rows, *self._segment_rows):
            row["episode_index"] += self.first_episode
        found = {
            "outcomes": pa.Table.from_pylist(self._episode_rows, tables.OUTCOMES),
            "segments": pa.Table.from_pylist(
                self._segment_rows, pa.schema(tables.segment_types(self.manifest.targets))
            ),
            "sketches": statistics.merge(self._sketches).to_table(),
        }
        if "origin.episode" in self._episode_rows[0]:
            found["origins"] = pa.Table.from_pylist(self._episode_rows, tables.ORIGINS)
        for name, dtype in self.manifest.episode_columns.items():
            found[column_table(name)] = tables.episode_column(name, dtype, [row[name] for row in self._episode_rows])
        return found

    def _sketch(self) -> None:
        if self._unsketched:
            self._sketches.append(Sketch.of(self._unsketched))
            self._unsketched = {}


def _arrays_of(episode: Episode, features: Mapping[str, Feature]) -> dict[str, np.ndarray]:
    """Return the rows that a demonstration adds to each array, including those under `final/`."""
    given = episode.states | {"action": episode.action, "next.reward": episode.reward}
    given |= ending_flags(len(episode), episode.outcome)
    arrays = {}
    for key, feature in features.items():
        rows = feature.rows(len(episode))
        if key not in given or len(given[key]) < rows + feature.final or list(given[key].shape[1:]) != feature.shape:
            found = f"shape {given[key].shape}" if key in given else "none"
            raise DatasetError(f"an episode needs {key} of shape {(rows + feature.final, *feature.shape)}, got {found}")
        arrays[key] = given[key][:rows]
        if feature.final:
            arrays[f"final/{key}"] = given[key][-1:]
    return arrays


def seal(folder: Path, known: Mapping[Path, Checksum] = {}) -> dict[str, Checksum]:
    """Flush everything under a folder to the disk, and return its files' checksums, by their paths within it.

    Files whose checksums are `known` are not read.
    """
    paths = sorted(folder.rglob("[!.]*"))
    for path in paths:
        flush(path, uncache=path in known)
    files = filter(Path.is_file, paths)
    return {path.relative_to(folder).as_posix(): known.get(path) or Checksum.of(path) for path in files}
