"""Imports a LeRobot dataset, v3.0 or v2.1, into a dataset of ours. `converter.py` says what each feature becomes.

LeRobot records neither outcomes nor the state after the last action, so the dataset has neither. The data files are
read twice: first to check all of them and to collect the texts, then to copy. A repeated command continues the copy.
"""

from pathlib import Path

from tqdm import tqdm

from ocbench_data.convert.lerobot.converter import EpisodeConverter, ImportOptions
from ocbench_data.convert.lerobot.source import LeRobotSource
from ocbench_data.convert.lerobot.steps import read_steps
from ocbench_data.errors import UsageError, require_within
from ocbench_data.store.checksums import Checksum, json_digest
from ocbench_data.store.episode_writer import EpisodeWriter
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.schema import TaskInfo
from ocbench_data.store.staging import dataset_lock, require_dataset_or_empty

CHUNK_SECONDS = 0.5
"""How long the dataset's default action chunk is, as in the benchmark's full tasks."""
FRAME_COMPRESSION = 0.4
"""Roughly the share of its raw size that a decoded video frame takes on disk."""


def import_lerobot(source: LeRobotSource, name: str, root: Path, options: ImportOptions) -> None:
    """Copy a LeRobot dataset, or finish an interrupted copy. Whatever is left out unasked is named in a warning.

    Args:
        source: The dataset to import.
        name: What to call its task.
        root: The folder to write. It must be empty, or hold the same import.
        options: What to import.
    """
    if options.episodes is not None:
        require_within(f"episodes ({name} has {len(source.episodes)})", options.episodes, 1, len(source.episodes))
    require_dataset_or_empty(root)
    episodes = source.episodes[: options.episodes]
    converter = EpisodeConverter(source, episodes, options)
    splits = {"train": [episode for episode in episodes if not source.is_held_out(episode)]}
    splits["val"] = [episode for episode in episodes if source.is_held_out(episode)]
    if not splits["train"]:
        splits = {"train": episodes, "val": []}

    fps, sentences = source.info["fps"], source.sentences
    task = TaskInfo(
        name=name,
        goal=sentences[0] if len(sentences) == 1 else f"{len(sentences):,} tasks, such as: {sentences[0]}",
        fps=fps,
        chunk_length=max(1, round(CHUNK_SECONDS * fps)),
        robot=source.info.get("robot_type"),
    )
    data_files = dict.fromkeys(episode.data_file for episode in episodes)
    recipe = {
        "imported": "lerobot",
        "episodes": len(episodes),
        "columns": sorted(converter.features),
        "resolution": options.resolution,
        "content": json_digest([converter.keys, sentences, [Checksum.of(source.root / f) for f in data_files]])[:16],
    }
    planned = {split: len(chosen) for split, chosen in splits.items()}
    with (
        dataset_lock(root, "import"),
        EpisodeWriter(root, task, features=converter.features, recipe=recipe, planned=planned) as writer,
    ):
        missing = {split: chosen[writer.count(split) :] for split, chosen in splits.items()}
        steps = sum(episode.length for chosen in missing.values() for episode in chosen)
        step_bytes = sum(f.row_bytes * (FRAME_COMPRESSION if f.is_frame else 1) for f in converter.features.values())
        if shortage := disk_shortage(root, steps * step_bytes, "pass --resolution, --no-images or --episodes"):
            raise UsageError(shortage)
        with tqdm(desc="importing", total=steps, unit=" steps", unit_scale=True, leave=False, disable=None) as bar:
            for split, chosen in missing.items():
                for episode_steps in read_steps(source, chosen, converter.parquet_keys):
                    writer.add_episode(converter.episode(episode_steps), split=split)
                    bar.update(episode_steps.episode.length)
