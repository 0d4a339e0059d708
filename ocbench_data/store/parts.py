"""Turning episodes into the files of one part."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ocbench_data.errors import DatasetError
from ocbench_data.outcome import Outcome
from ocbench_data.store import statistics
from ocbench_data.store.arrays import array_writer, write_group
from ocbench_data.store.episode import Episode
from ocbench_data.store.files import flush
from ocbench_data.store.manifest import Checksum, Feature, Manifest
from ocbench_data.store.statistics import SKETCHED, Sketch

SKETCH_STEPS = 2**16
"""Steps that are kept in memory until they are summarised for the statistics."""
STEP_FEATURES = {
    "next.reward": Feature("float32", []),
    "next.done": Feature("bool", []),
    "next.truncated": Feature("bool", []),
}

OUTCOMES = pa.schema(
    {
        "episode_index": pa.int64(),
        "length": pa.int64(),
        "success": pa.bool_(),
        "outcome": pa.string(),
        "return": pa.float32(),
        "seed": pa.int64(),
        "pace": pa.float32(),
        "mistake_probability": pa.float32(),
        "redraws": pa.int64(),
    }
)
_SEGMENT_COLUMNS = {
    "episode_index": pa.int64(),
    "segment_index": pa.int64(),
    "start": pa.int64(),
    "stop": pa.int64(),
    "subtask": pa.string(),
    "is_mistake": pa.bool_(),
    "success": pa.bool_(),
    "return": pa.float32(),
}
_TARGET_TYPES = {"int": pa.int64(), "float": pa.float32(), "list": pa.list_(pa.float32())}


def segment_schema(manifest: Manifest) -> pa.Schema:
    return pa.schema(_SEGMENT_COLUMNS | {name: _TARGET_TYPES[kind] for name, kind in manifest.targets.items()})


class PartWriter:
    """Writes consecutive episodes into an empty folder, one at a time, so that a part may be larger than memory.

    The folder gets `part.zarr`, a Parquet file for each table, and `images.zarr` if the episodes come with images.
    """

    def __init__(self, folder: Path, manifest: Manifest, first_episode: int, *, images: bool = False) -> None:
        self.folder, self.first_episode, self.episodes, self.steps = folder, first_episode, 0, 0
        self._features = {key: f for key, f in manifest.features.items() if images or f.group != "images"}
        self._segment_schema = segment_schema(manifest)
        self._arrays = {}
        for key, feature in self._features.items():
            for name in (key, f"final/{key}") if feature.final else (key,):
                path = folder / f"{feature.group}.zarr" / name
                write_group(path.parent)
                self._arrays[name] = array_writer(path, feature)
        self._outcomes: list[dict[str, object]] = []
        self._segments: list[dict[str, object]] = []
        self._sketches: list[Sketch] = []
        self._unsketched: dict[str, list[np.ndarray]] = {}

    def add(self, episode: Episode) -> None:
        """Append the next episode. If it lacks an array, it is refused before any of it is written."""
        index = self.first_episode + self.episodes
        columns = _columns(episode, self._features)
        for name, rows in columns.items():
            if name in SKETCHED:
                rows = np.asfortranarray(rows)  # the sketch and the array both go entry by entry, so transpose once
                self._unsketched.setdefault(name, []).append(rows)
            self._arrays[name].append(rows)
        self._outcomes.append(
            {
                "episode_index": index,
                "length": len(episode),
                "success": episode.outcome == Outcome.SUCCESS,
                "outcome": episode.outcome.name.lower(),
                "return": float(episode.reward.sum()),
                **{name: getattr(episode, name) for name in ("seed", "pace", "mistake_probability", "redraws")},
            }
        )
        self._segments += [
            {"episode_index": index, "segment_index": rank, **segment} for rank, segment in enumerate(episode.segments)
        ]
        if self.steps // SKETCH_STEPS < (self.steps + len(episode)) // SKETCH_STEPS:
            self._sketch()
        self.episodes, self.steps = self.episodes + 1, self.steps + len(episode)

    def finish(self) -> dict[str, Checksum]:
        """Complete the files and flush them to the disk. Returns their checksums, by path within the folder."""
        self._sketch()
        tables = {
            "outcomes": pa.Table.from_pylist(self._outcomes, OUTCOMES),
            "segments": pa.Table.from_pylist(self._segments, self._segment_schema),
            "sketches": statistics.merge(self._sketches).to_table(),
        }
        for name, table in tables.items():
            with (self.folder / f"{name}.parquet").open("wb") as file:
                pq.write_table(table, file, compression="zstd")
        return seal(self.folder, {path: hashed for a in self._arrays.values() for path, hashed in a.finish().items()})

    def _sketch(self) -> None:
        if self._unsketched:
            self._sketches.append(Sketch.of(self._unsketched))
            self._unsketched = {}


def _columns(episode: Episode, features: Mapping[str, Feature]) -> dict[str, np.ndarray]:
    """Return the rows that an episode adds to each array, including those under `final/`."""
    done = np.zeros(len(episode), bool)
    done[-1] = True
    given = episode.states | {
        "action": episode.action,
        "next.reward": episode.reward,
        "next.done": done,
        "next.truncated": done & (episode.outcome == Outcome.TIMEOUT),
    }
    columns = {}
    for key, feature in features.items():
        rows = feature.rows(len(episode))
        if key not in given or len(given[key]) < rows + feature.final or list(given[key].shape[1:]) != feature.shape:
            found = f"shape {given[key].shape}" if key in given else "none"
            raise DatasetError(f"an episode needs {key} of shape {(rows + feature.final, *feature.shape)}, got {found}")
        columns[key] = given[key][:rows]
        if feature.final:
            columns[f"final/{key}"] = given[key][-1:]
    return columns


def seal(folder: Path, known: Mapping[Path, Checksum] = {}) -> dict[str, Checksum]:
    """Flush everything under a folder to the disk, and return its files' checksums, reading those not `known`."""
    paths = sorted(folder.rglob("[!.]*"))
    for path in paths:
        flush(path, uncache=path in known)
    return {p.relative_to(folder).as_posix(): known.get(p) or Checksum.of(p) for p in paths if p.is_file()}
