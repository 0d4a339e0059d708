"""Exports a dataset as a standalone LeRobot v3.0 dataset that `lerobot-train` accepts.

It differs from the mirror inside a dataset's own folder in ways that LeRobot's trainer needs:

- The state is split into the robot's entries, `observation.state`, and the rest, `observation.environment_state`.
- A visual export has a video frame for every step, and no object state, since LeRobot feeds every `observation.*`
  feature to the policy.
- It holds only the chosen episodes, since LeRobot ignores splits and outcomes.

The episodes are cut into groups, and workers write each group's files (`export_files.py`). The groups do not depend on
the number of workers, so a repeated command skips those that are done. `meta/info.json` comes last, and LeRobot cannot
open the folder before then.
"""

import contextlib
import functools
import json
import queue
import shutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow.parquet as pq
from tqdm import tqdm

from ocbench_data.actions import ActionSpaceName, get_action_space
from ocbench_data.convert.lerobot.card import write_export_card
from ocbench_data.convert.lerobot.export_files import (
    ENVIRONMENT_STATE,
    STATE,
    Draw,
    EpisodeGroup,
    ExportContent,
    FileWriter,
    group_bounds,
)
from ocbench_data.convert.lerobot.language import LANGUAGE, LANGUAGE_FEATURE, Timeline, timeline
from ocbench_data.convert.lerobot.video import video_feature
from ocbench_data.data.action_spaces import require_action_space
from ocbench_data.data.labels import segment_sentences
from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.runtime.locks import file_lock
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.runtime.prefetch import prefetched
from ocbench_data.runtime.workers import start_workers
from ocbench_data.store import lerobot_format as lerobot
from ocbench_data.store import statistics
from ocbench_data.store.files import disk_shortage, foreign_files, write_atomically
from ocbench_data.store.manifest import IMAGE_KEYS, Feature, Manifest, Split, json_digest
from ocbench_data.store.reader import Reader
from ocbench_data.store.statistics import Sketch

RECORD = "meta/ocbench_export.json"
"""The file that marks a folder as an export, and says what it was made from and with which options."""
DEFAULT_RESOLUTION = 224
TARGET_GROUPS = 64
"""The episodes are cut into about this many groups, to keep many cores busy, within the following two limits."""
STATE_GROUP_STEPS = (2**16, 2**18)
"""The fewest and the most steps in a group without videos."""
VIDEO_GROUP_STEPS = (2**8, 2**14)
"""The same with videos, whose drawing is so slow that small groups are worth sharing out."""
VIDEO_BYTES_PER_PIXEL = 0.05
"""Roughly what our scenes take in a video. It serves to refuse an export that cannot fit on the disk."""

MakeDraw = Callable[[int], Draw]
"""A picklable function that builds a renderer of the dataset's task, given the images' side [pixels]."""


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """What a LeRobot export holds."""

    split: Split = "train"
    """The split to export."""
    outcomes: Literal["success", "failure", "all"] = "success"
    """Which episodes to export. A dataset that has no successes and failures, such as bowling, is exported whole."""
    episodes: int | None = None
    """Export only this many of those episodes, from the first. Default: all."""
    observations: Literal["states", "images"] | None = None
    """What the policy sees besides the robot's state: the objects' state, or a video from each camera. Default: images
    if the dataset is visual."""
    resolution: int | None = None
    """The side of the images that are drawn, in pixels. Default: that of the dataset's images, or 224."""
    action_space: ActionSpaceName | None = None
    """The action space. Evaluate in the same one. Default: the stored actions, which for our tasks are joint_delta."""
    subtasks: bool = True
    """Add the sentence of each subtask, which language-conditioned policies can use."""

    def __post_init__(self) -> None:
        if self.episodes is not None:
            require_within("episodes", self.episodes, 1)
        if self.resolution is not None:
            require_within("resolution", self.resolution, 16, 1024)


def export_lerobot(
    root: Path, out: Path, options: ExportOptions, *, make_draw: MakeDraw | None = None, workers: int | None = None
) -> dict[str, Any]:
    """Write a LeRobot dataset, or finish one that was interrupted. A finished one is left as it is.

    Args:
        root: The folder of the dataset to export.
        out: The folder to write. It must be empty, or hold the same export.
        options: What to export.
        make_draw: Builds the renderer for a visual export of a dataset that lacks an image for some steps.
        workers: The number of processes. Default: one for each core.

    Returns:
        The content of the export's `RECORD`.
    """
    reader = Reader(root, options.split)
    if reader.manifest.unfinished:
        warnings.warn(f"{reader.manifest.unfinished}, so only what it has is exported", stacklevel=1)
    if out.resolve().is_relative_to(root.resolve()):
        raise UsageError(f"{out} lies inside the dataset: give the export a folder of its own")
    content = _content(reader, out, options, make_draw)
    episodes = _chosen_episodes(reader, options)
    record = _record(reader, content, episodes, options)
    _check_folder(out, record)
    if (out / lerobot.INFO).exists():
        return record
    groups = _groups(reader, episodes, options.subtasks, VIDEO_GROUP_STEPS if content.cameras else STATE_GROUP_STEPS)
    _check_space(content, sum(group.steps for group in groups if not group.is_written(out)))
    with file_lock(out / ".staging" / "export.lock"):
        _check_folder(out, record)  # again, since another export may have held the lock
        if not (out / lerobot.INFO).exists():
            if not (out / RECORD).exists():
                for stale in (out / ".staging").glob("sketch-*"):  # `rm -r out/*` spares hidden folders
                    stale.unlink()
                write_atomically(out / RECORD, json.dumps(record, indent=1).encode())
            _write_groups(content, groups, workers or usable_cores())
            _write_metadata(content, groups, record)
    shutil.rmtree(out / ".staging", ignore_errors=True)
    return record


def _content(reader: Reader, out: Path, options: ExportOptions, make_draw: MakeDraw | None) -> ExportContent:
    """Work out an export's features and cameras, and refuse options that the dataset cannot meet."""
    manifest, features = reader.manifest, lerobot.step_features(reader.manifest)
    is_visual = options.observations == "images" if options.observations else manifest.visual
    if options.resolution and not is_visual:
        raise UsageError("--resolution is the size of the videos: add --observations images, or leave it out")
    cameras, draws = _cameras(reader, options.resolution) if is_visual else ({}, False)
    if draws and make_draw is None:
        raise UsageError("this export has to draw its images, so it needs make_draw")
    if not cameras and not any(key.startswith("observation.") for key in features):
        raise DatasetError(
            f"{reader.root} does not have a state for every step, and LeRobot needs an observation at each: "
            "export it with --observations images, or generate the task with ocb-gen"
        )

    robot_entries = None
    if manifest.task.simulated and STATE in features:
        from ocbench_data.tasks.observation import OBJECTS

        robot_entries, whole = OBJECTS, features[STATE]
        features[STATE] = _entries(whole, slice(robot_entries))
        if not is_visual:
            features[ENVIRONMENT_STATE] = _entries(whole, slice(robot_entries, None))
    if options.action_space:
        require_action_space(reader, options.action_space)
        space = get_action_space(options.action_space)
        features["action"] = Feature("float32", [space.size], list(space.names))

    expected = (*features, *cameras, *lerobot.INDEX_FEATURES, *lerobot.SIMULATOR_STATE)
    considered = [key for key, feature in manifest.features.items() if is_visual or feature.group == "part"]
    if left_out := [key for key in considered if key not in expected]:
        warnings.warn(
            f"{', '.join(left_out)} will not be exported: only numbers and colour images at every step are",
            stacklevel=1,
        )
    side = next(iter(cameras.values()))[0] if draws else 0
    return ExportContent(
        root=reader.root,
        manifest=manifest,
        split=options.split,
        out=out.absolute(),
        features=features,
        robot_entries=robot_entries,
        action_space=options.action_space,
        sentences=lerobot.task_sentences(reader.root, manifest),
        cameras=cameras,
        make_draw=functools.partial(make_draw, side) if draws and make_draw else None,
    )


def _entries(vector: Feature, entries: slice) -> Feature:
    """Return the feature that holds some of a vector's entries."""
    size = len(range(vector.shape[0])[entries])
    return replace(vector, shape=[size], names=vector.names and vector.names[entries])


def _cameras(reader: Reader, resolution: int | None) -> tuple[dict[str, tuple[int, int]], bool]:
    """Return the (height, width) of each video of a visual export, and whether its frames have to be drawn."""
    stored = {
        key: (feature.shape[0], feature.shape[1])
        for key, feature in reader.features.items()
        if feature.kind == "image" and feature.interval == 1 and feature.shape[2] == 3
    }
    if stored and (resolution is None or set(stored.values()) == {(resolution, resolution)}):
        return stored, False
    if not (reader.task.simulated and "qpos" in reader.features):
        raise DatasetError(
            f"{reader.root} has neither an image {'of that size ' if stored else ''}for every step nor the simulator's "
            f"state to draw one from: {'leave out --resolution' if stored else 'export it with --observations states'}"
        )
    declared = reader.manifest.features.get(IMAGE_KEYS[0])
    side = resolution or (declared.shape[0] if declared else DEFAULT_RESOLUTION)
    return dict.fromkeys(IMAGE_KEYS, (side, side)), True


def _is_pass_or_fail(manifest: Manifest) -> bool:
    """Return whether a dataset's episodes divide into successes and failures."""
    return manifest.has_outcomes and not manifest.task.scored_by_return


def _chosen_episodes(reader: Reader, options: ExportOptions) -> np.ndarray:
    """Return the indices of the episodes to export."""
    chosen = np.arange(len(reader))
    if options.outcomes != "all" and _is_pass_or_fail(reader.manifest):
        chosen = np.flatnonzero(reader.table("outcomes")["success"].to_numpy() == (options.outcomes == "success"))
    elif options.outcomes == "failure":
        raise DatasetError(f"{reader.root} does not divide into successes and failures: leave out --outcomes")
    if len(chosen) < (options.episodes or 1):
        raise DatasetError(
            f"{reader.root} has {len(chosen):,} {options.split} episodes that match --outcomes {options.outcomes}: "
            f"{'lower --episodes' if len(chosen) else 'pass --outcomes all'}, or add episodes to the dataset"
        )
    return chosen[: options.episodes]


def _record(reader: Reader, content: ExportContent, episodes: np.ndarray, options: ExportOptions) -> dict[str, Any]:
    """Return the content of `RECORD`: all that the export's files depend on, with no default left open."""
    task = reader.task
    parts = [part for part in reader.parts if part.first_episode <= episodes[-1]]
    reads_images = bool(content.cameras) and content.make_draw is None
    record = asdict(options) | {
        "task": task.name,
        "simulated": task.simulated,
        "source": json_digest([part.files if reads_images else part.files_without_images for part in parts])[:16],
        "outcomes": options.outcomes if _is_pass_or_fail(reader.manifest) else "all",
        "episodes": len(episodes),
        "steps": int(reader.lengths[episodes].sum()),
        "observations": "images" if content.cameras else "states",
        "resolution": next(iter(content.cameras.values()))[0] if content.cameras else None,
        "action_space": options.action_space or ("joint_delta" if task.simulated else None),
    }
    return record


def read_record(out: Path) -> dict[str, Any]:
    """Return the content of an export's `RECORD`."""
    try:
        return dict(json.loads((out / RECORD).read_bytes()))
    except (ValueError, TypeError) as error:
        raise DatasetError(f"{out / RECORD} is damaged ({error}): export again, into an empty folder") from error


def _check_folder(out: Path, record: dict[str, Any]) -> None:
    """Refuse a folder that holds anything but the export that `record` describes."""
    if not (out / RECORD).exists():
        if any(path.name != "meta" or foreign_files(path) for path in foreign_files(out)):
            raise DatasetError(f"{out} holds other files: give --lerobot an empty folder")
        return
    stored = read_record(out)
    changed = [name for name, value in record.items() if stored.get(name) != value]
    if changed:
        settings = [
            f"{name} {stored.get(name)}, not {record[name]}" for name in changed if name not in ("source", "steps")
        ]
        raise DatasetError(
            f"{out} holds an export made with {'; '.join(settings) or 'other episodes'}: "
            "delete it, or give --lerobot another folder"
        )


def _check_space(content: ExportContent, steps: int) -> None:
    """Refuse to start if so many more steps will not fit on the disk."""
    step_bytes = sum(feature.row_bytes for feature in content.features.values())
    frame_bytes = VIDEO_BYTES_PER_PIXEL * sum(height * width for height, width in content.cameras.values())
    if shortage := disk_shortage(content.out, steps * (step_bytes + frame_bytes), "export fewer with --episodes"):
        raise UsageError(shortage)


def _groups(reader: Reader, episodes: np.ndarray, subtasks: bool, limits: tuple[int, int]) -> list[EpisodeGroup]:
    """Cut the chosen episodes into groups, each of a number of steps within `limits` or of one longer episode."""
    lengths = reader.lengths[episodes]
    timelines = _timelines(reader, episodes) if subtasks else None
    offsets = np.cumsum([0, *lengths]).tolist()
    bounds = group_bounds(lengths, int(np.clip(offsets[-1] // TARGET_GROUPS, *limits)))
    return [
        EpisodeGroup(
            number=number,
            episodes=episodes[start:stop],
            first_episode=start,
            first_step=offsets[start],
            steps=offsets[stop] - offsets[start],
            timelines=timelines[start:stop] if timelines else None,
        )
        for number, (start, stop) in enumerate(bounds)
    ]


def _timelines(reader: Reader, episodes: np.ndarray) -> list[Timeline] | None:
    """Return the subtask sentences of each of some episodes, or None if the dataset has no segments."""
    table = reader.table("segments")
    if table.empty:
        return None
    segments: dict[int, list[tuple[int, int, str]]] = {}
    columns = [table[name].tolist() for name in ("episode_index", "start", "stop")]
    for episode, start, stop, sentence in zip(*columns, segment_sentences(reader), strict=True):
        segments.setdefault(episode, []).append((start, stop, sentence))
    return [timeline(segments.get(episode, []), int(reader.lengths[episode])) for episode in episodes.tolist()]


def _write_groups(content: ExportContent, groups: list[EpisodeGroup], workers: int) -> None:
    """Write the groups that are not there yet, in as many processes as `workers` allows."""
    missing = [group for group in groups if not group.is_written(content.out)]
    if not missing:
        return
    total = sum(group.steps for group in groups)
    done = total - sum(group.steps for group in missing)
    bar = tqdm(desc="exporting", total=total, initial=done, unit=" steps", unit_scale=True, leave=False, disable=None)
    idle: queue.SimpleQueue[Callable[[EpisodeGroup], None]] = queue.SimpleQueue()

    def write(group: EpisodeGroup) -> int:
        worker = idle.get()
        try:
            worker(group)
        finally:
            idle.put(worker)
        return group.steps

    # The workers are closed before the threads that wait for them, so that Ctrl-C does not wait for a whole group.
    with bar, contextlib.ExitStack() as threads, contextlib.ExitStack() as processes:
        count = min(workers, len(missing))
        for worker in start_workers(processes, functools.partial(FileWriter, content), count):
            idle.put(worker)
        results: Iterator[int] = map(write, missing)
        if count > 1:
            results = threads.enter_context(contextlib.closing(prefetched(write, missing, 2 * count)))
        for steps in results:
            bar.update(steps)


def _write_metadata(content: ExportContent, groups: list[EpisodeGroup], record: dict[str, Any]) -> None:
    """Write the files that describe the whole export, `meta/info.json` last."""
    out, task = content.out, content.manifest.task
    sketches = (Sketch.from_table(pq.read_table(group.sketch_path(out))) for group in groups)
    shapes = {key: feature.shape or [1] for key, feature in content.features.items()}
    shapes |= dict.fromkeys(content.cameras, [3, 1, 1])  # noqa: RUF024
    stats = {
        key: {name: v if name == "count" else np.reshape(v, shapes[key]).tolist() for name, v in values.items()}
        for key, values in statistics.merge(sketches).statistics().items()
    }
    other_features = {key: video_feature(size, task.fps) for key, size in content.cameras.items()}
    if groups[0].timelines:
        other_features[LANGUAGE] = LANGUAGE_FEATURE
    info = lerobot.info_bytes(
        task,
        content.features,
        episodes={"train": record["episodes"]},
        steps=record["steps"],
        tasks=len(content.sentences),
        other_features=other_features,
    )
    write_atomically(out / lerobot.TASKS, lerobot.tasks_bytes(content.sentences))
    write_atomically(out / lerobot.STATS, json.dumps(stats, indent=1).encode())
    write_export_card(out, record)
    write_atomically(out / lerobot.INFO, info)
