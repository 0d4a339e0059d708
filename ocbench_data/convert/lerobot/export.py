"""Exports a dataset as a standalone LeRobot v3.0 dataset that `lerobot-train` accepts.

It differs from the mirror inside a dataset's own folder in ways that LeRobot's trainer needs:

- The state is split into the robot's entries, `observation.state`, and the rest, `observation.environment_state`.
- A visual export has a video frame for every step, and no object state, since LeRobot feeds every `observation.*`
  feature to the policy.
- It holds only the chosen episodes, since LeRobot ignores splits and outcomes.

The episodes are cut into groups (`export_plan.py`), and workers write each group's files (`export_files.py`). The
groups do not depend on the number of workers, so a repeated command skips those that are done. `meta/info.json` comes
last, and LeRobot cannot open the folder before then.
"""

import contextlib
import functools
import json
import queue
import shutil
import warnings
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from tqdm import tqdm

from ocbench_data.convert.lerobot.card import write_export_card
from ocbench_data.convert.lerobot.export_files import EpisodeGroup, ExportContent, FileWriter
from ocbench_data.convert.lerobot.export_plan import (
    ExportOptions,
    MakeDraw,
    choose_episodes,
    is_pass_or_fail,
    plan_content,
    plan_groups,
)
from ocbench_data.convert.lerobot.language import LANGUAGE, LANGUAGE_FEATURE
from ocbench_data.convert.lerobot.video import video_feature
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.runtime.locks import file_lock
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.runtime.prefetch import prefetched
from ocbench_data.runtime.workers import start_workers
from ocbench_data.store import lerobot_format as lerobot
from ocbench_data.store import statistics
from ocbench_data.store.checksums import json_digest
from ocbench_data.store.files import disk_shortage, foreign_files, write_atomically
from ocbench_data.store.reader import Reader
from ocbench_data.store.statistics import Sketch

RECORD = "meta/ocbench_export.json"
"""The file that marks a folder as an export, and says what it was made from and with which options."""
VIDEO_BYTES_PER_PIXEL = 0.05
"""Roughly what our scenes take in a video. It serves to refuse an export that cannot fit on the disk."""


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
    content = plan_content(reader, out, options, make_draw)
    episodes = choose_episodes(reader, options)
    record = _record(reader, content, episodes, options)
    _check_folder(out, record)
    if (out / lerobot.INFO).exists():
        return record
    groups = plan_groups(reader, episodes, subtasks=options.subtasks, videos=bool(content.cameras))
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


def _record(reader: Reader, content: ExportContent, episodes: np.ndarray, options: ExportOptions) -> dict[str, Any]:
    """Return the content of `RECORD`: all that the export's files depend on, with no default left open."""
    task = reader.task
    parts = [part for part in reader.parts if part.first_episode <= episodes[-1]]
    reads_images = bool(content.cameras) and content.make_draw is None
    return asdict(options) | {
        "task": task.name,
        "simulated": task.simulated,
        "source": json_digest([part.files if reads_images else part.files_without_images for part in parts])[:16],
        "outcomes": options.outcomes if is_pass_or_fail(reader.manifest) else "all",
        "episodes": len(episodes),
        "steps": int(reader.lengths[episodes].sum()),
        "observations": "images" if content.cameras else "states",
        "resolution": next(iter(content.cameras.values()))[0] if content.cameras else None,
        "action_space": options.action_space or ("joint_delta" if task.simulated else None),
    }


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
    shapes |= {key: [3, 1, 1] for key in content.cameras}  # a value for each colour channel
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
