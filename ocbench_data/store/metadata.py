"""The files that other tools read: LeRobot v3.0's metadata and the card. All derive from the manifest and the parts."""

import json
from pathlib import Path

import numpy as np

from ocbench_data.store import statistics
from ocbench_data.store.card import write_card
from ocbench_data.store.files import write_atomically
from ocbench_data.store.integrity import read_outcomes, read_table
from ocbench_data.store.manifest import SPLITS, Checksum, Feature, Manifest
from ocbench_data.store.statistics import Sketch

INFO, STATS, TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
EPISODES = "meta/episodes/chunk-000/file-000.parquet"
DERIVED_FILES = (INFO, STATS, TASKS, EPISODES)
DATA_PATH = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
FILES_PER_CHUNK = 1000
INDEX_FEATURES = {"timestamp": Feature("float32", [])} | {
    key: Feature("int64", []) for key in ("frame_index", "episode_index", "index", "task_index")
}


def mirrored_features(manifest: Manifest) -> dict[str, Feature]:
    """LeRobot has one frame rate, so what is recorded less often stays in Zarr, with the privileged state."""
    return {
        key: feature
        for key, feature in manifest.features.items()
        if key.startswith(("observation.state", "action", "next.")) and feature.interval == 1
    }


def mirror_path(position: int) -> str:
    chunk, file = divmod(position, FILES_PER_CHUNK)
    return DATA_PATH.format(chunk_index=chunk, file_index=file)


def write_metadata(root: Path, manifest: Manifest, repo: str | None = None) -> None:
    """Write LeRobot's metadata and the card, and save the manifest with the former's checksums.

    Call it with the dataset's lock held. The card's examples name `repo` if there is one.
    """
    import pandas as pd

    parts = manifest.ordered_parts
    lengths = read_outcomes(root, parts)["length"].to_numpy()
    position = np.repeat(np.arange(len(parts)), [part.episodes for part in parts])
    episodes = pd.DataFrame(
        {
            "episode_index": np.arange(len(lengths)),
            "tasks": [[manifest.task.goal]] * len(lengths),
            "length": lengths,
            "data/chunk_index": position // FILES_PER_CHUNK,
            "data/file_index": position % FILES_PER_CHUNK,
            "dataset_from_index": lengths.cumsum() - lengths,
            "dataset_to_index": lengths.cumsum(),
            "meta/episodes/chunk_index": 0,
            "meta/episodes/file_index": 0,
        }
    )
    bounds = np.cumsum([0, *map(manifest.episodes, SPLITS)])
    info = {
        "codebase_version": "v3.0",
        "robot_type": "ur5e",
        "total_episodes": len(lengths),
        "total_frames": int(lengths.sum()),
        "total_tasks": 1,
        "chunks_size": FILES_PER_CHUNK,
        "data_files_size_in_mb": 100,
        "video_files_size_in_mb": 200,
        "fps": manifest.task.fps,
        "splits": {split: f"{bounds[i]}:{bounds[i + 1]}" for i, split in enumerate(SPLITS) if manifest.episodes(split)},
        "data_path": DATA_PATH,
        "video_path": None,
        "features": {
            key: {"dtype": feature.dtype, "shape": feature.shape or [1], "names": feature.names}
            for key, feature in (mirrored_features(manifest) | INDEX_FEATURES).items()
        },
    }
    sketches = (Sketch.from_table(read_table(root, part, "sketches")) for part in manifest.parts_of("train"))
    stats = statistics.merge(sketches).statistics()
    files = {
        TASKS: pd.DataFrame({"task_index": [0]}, index=pd.Index([manifest.task.goal], name="task")).to_parquet(),
        EPISODES: episodes.to_parquet(index=False),
        STATS: json.dumps(stats, indent=1).encode(),
        INFO: json.dumps(info, indent=1).encode(),
    }
    write_card(root, manifest, repo)
    manifest.derived = {name: Checksum.of_bytes(content) for name, content in files.items()}
    manifest.save(root)
    for name, content in files.items():  # last, because a command that finds them all has nothing left to do
        write_atomically(root / name, content)
