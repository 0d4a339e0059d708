"""Writes the files inside a dataset that other tools read: LeRobot's metadata, and the card for the Hub.

All of them derive from the manifest, which is the dataset's index file, and from the parts, which are the groups of
files that hold its episodes. So they can be written again at any time. LeRobot's metadata describes the mirror: the
optional Parquet copy of the steps, with a file for each part, that `export.py` writes.
"""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa

from ocbench_data.store import lerobot_format as lerobot
from ocbench_data.store import statistics
from ocbench_data.store.card import write_card
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.files import write_atomically
from ocbench_data.store.integrity import read_table
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.reader import Reader
from ocbench_data.store.statistics import Sketch

EPISODES = lerobot.file_path(lerobot.EPISODES_PATH, 0)
DERIVED_FILES = (lerobot.INFO, lerobot.STATS, lerobot.TASKS, EPISODES)
"""LeRobot's metadata. Every change to a dataset's parts deletes these files, until `write_metadata` is called."""


def mirror_path(position: int) -> str:
    """Return the path of the Parquet copy of the part at this position in `Manifest.ordered_parts`."""
    return lerobot.file_path(lerobot.DATA_PATH, position)


def step_readers(root: Path, manifest: Manifest) -> dict[str, lerobot.StepReader]:
    """Return a reader of LeRobot's columns for each split that has episodes, the training split first."""
    sentences = lerobot.task_sentences(root, manifest)
    return {
        split: lerobot.StepReader(Reader(root, split, images=False, manifest=manifest), sentences)
        for split in SPLITS
        if manifest.episodes(split)
    }


def write_metadata(root: Path, manifest: Manifest, repo: str | None = None) -> None:
    """Write LeRobot's metadata and the card, and save the manifest with the metadata's checksums.

    Call it with the dataset's lock held.

    Args:
        root: The dataset's folder.
        manifest: Its manifest, which must list at least one training episode.
        repo: The Hub repo that the card's examples load the dataset from. Default: they load a folder.
    """
    readers = step_readers(root, manifest)
    sentences = readers["train"].sentences  # the text of each of the dataset's tasks
    # A sketch summarises one part's values. Merging them gives the statistics without reading the steps.
    sketches = (Sketch.from_table(read_table(root, part, "sketches")) for part in manifest.parts_of("train"))
    files = {
        lerobot.TASKS: lerobot.tasks_bytes(sentences),
        EPISODES: lerobot.parquet_bytes(_episodes_table(manifest, list(readers.values()))),
        lerobot.STATS: json.dumps(statistics.merge(sketches).statistics(), indent=1).encode(),
        lerobot.INFO: lerobot.info_bytes(
            manifest.task,
            lerobot.step_features(manifest),
            episodes={split: manifest.episodes(split) for split in SPLITS},
            steps=sum(part.steps for part in manifest.parts),
            tasks=len(sentences),
        ),
    }
    write_card(root, manifest, repo)
    manifest.derived = {name: Checksum.of_bytes(content) for name, content in files.items()}
    manifest.save(root)
    for name, content in files.items():  # last, because a command that finds them all has nothing left to do
        write_atomically(root / name, content)


def _episodes_table(manifest: Manifest, splits: list[lerobot.StepReader]) -> pa.Table:
    """Return LeRobot's table with a row per episode, with each one's `success` added if the dataset has outcomes.

    Each episode's statistics (mean, extremes and so on) take a pass over every step, so they are added only once there
    is a mirror for LeRobot to read.
    """
    lengths = np.concatenate([split.reader.lengths for split in splits])
    parts = manifest.ordered_parts
    data_files = np.repeat(np.arange(len(parts)), [part.episodes for part in parts])
    columns = lerobot.episode_index_columns(lengths, data_files)
    columns |= lerobot.file_columns("meta/episodes", np.zeros_like(lengths))  # this table is a single file, 0
    if manifest.has_outcomes:  # then every split has them
        columns["success"] = np.concatenate([split.success for split in splits if split.success is not None])
    if not manifest.mirror:
        tasks = [[split.sentences[task]] for split in splits for task in split.episode_tasks]
        return pa.table(columns | {"tasks": tasks})
    summaries = pa.concat_tables(
        pa.table(lerobot.episode_summaries(split.read(start, stop), split.reader.lengths[start:stop], split.sentences))
        for split in splits
        for start, stop in split.reader.blocks(0, len(split.reader))
    )
    return pa.table(columns | {name: summaries[name] for name in summaries.column_names})
