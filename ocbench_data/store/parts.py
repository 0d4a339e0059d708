"""Turning episodes into the files of one part."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ocbench_data.outcome import Outcome
from ocbench_data.store import statistics
from ocbench_data.store.arrays import create_array, create_group
from ocbench_data.store.episode import Episode
from ocbench_data.store.files import flush
from ocbench_data.store.manifest import Checksum, Feature, Manifest

LARGEST_PART = 2**28
"""Bytes of a part before compression. Its writer holds about twice this."""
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


def write_part(folder: Path, manifest: Manifest, first_episode: int, episodes: Sequence[Episode]) -> None:
    """Write `part.zarr`, perhaps `images.zarr`, and a Parquet file for each table, into an empty folder."""
    groups, sketches = {}, []
    for key, feature in manifest.features.items():
        if feature.group == "images" and key not in episodes[0].states:
            continue  # they will be drawn from the states
        if feature.group not in groups:
            groups[feature.group] = create_group(folder / f"{feature.group}.zarr")
        values = np.concatenate(
            [_rows(episode, key, feature) for episode in episodes], dtype=feature.dtype, casting="unsafe"
        )
        create_array(groups[feature.group], key, feature, len(values))[:] = values
        if feature.final:
            finals = np.array([episode.states[key][-1] for episode in episodes], feature.dtype)
            create_array(groups[feature.group], f"final/{key}", feature, len(finals))[:] = finals
        if key in statistics.SKETCHED:
            sketches.append(statistics.sketch(key, values))

    numbered = list(enumerate(episodes, first_episode))
    outcomes = [
        {
            "episode_index": index,
            "length": len(episode),
            "success": episode.outcome == Outcome.SUCCESS,
            "outcome": episode.outcome.name.lower(),
            "return": float(episode.reward.sum()),
            **{name: getattr(episode, name) for name in ("seed", "pace", "mistake_probability", "redraws")},
        }
        for index, episode in numbered
    ]
    segments = [
        {"episode_index": index, "segment_index": rank, **segment}
        for index, episode in numbered
        for rank, segment in enumerate(episode.segments)
    ]
    tables = {
        "outcomes": pa.Table.from_pylist(outcomes, OUTCOMES),
        "segments": pa.Table.from_pylist(segments, segment_schema(manifest)),
        "sketches": pa.concat_tables(sketches),
    }
    for name, table in tables.items():
        pq.write_table(table, folder / f"{name}.parquet", compression="zstd")


def _rows(episode: Episode, key: str, feature: Feature) -> np.ndarray:
    if key in episode.states:
        return episode.states[key][: feature.rows(len(episode))]
    if key in ("action", "next.reward"):
        return episode.action if key == "action" else episode.reward
    flag = np.zeros(len(episode), bool)
    flag[-1] = key == "next.done" or episode.outcome == Outcome.TIMEOUT
    return flag


def seal(folder: Path) -> dict[str, Checksum]:
    """Flush everything under a folder to the disk, and return the checksums of its files."""
    paths = sorted(folder.rglob("*"))
    for path in paths:
        flush(path)
    return {path.relative_to(folder).as_posix(): Checksum.of(path) for path in paths if path.is_file()}
