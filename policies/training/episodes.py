"""Opening the stored episodes of a run, and checking that a resumed run gets the ones that it began with."""

import contextlib
import hashlib
import re
import warnings
from dataclasses import replace
from typing import Any

from ocbench_data import Demonstrations, GenerationConfig, generate_dataset, get_task, load_dataset
from ocbench_data.canonical import canonical_task
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.schema import IMAGE_KEYS
from ocbench_data.tasks.registry import Task
from ocbench_policies.training.config import DEFAULT_TASK, RunConfig, TrainConfig
from ocbench_policies.training.default_data import choose_folder, default_dataset, existing_folders
from ocbench_policies.training.presets import ForeignTask
from ocbench_policies.training.ranks import Ranks

FINGERPRINT_SEPARATOR = " + "
"""Joins the fingerprints of a mixture's datasets in the run's stored config."""


def tasks_of(config: TrainConfig) -> list[Task | ForeignTask]:
    """Return the task of each of a run's datasets. Nothing is generated."""
    if not config.data:
        return [get_task(config.task or DEFAULT_TASK)]
    return [_task_of(source, config.task) for source in config.data]


def _task_of(source: str, named_task: str | None) -> Task | ForeignTask:
    """Return the task that a dataset was made for, or `named_task` if that is the same one with or without images."""
    if not (stored := (canonical := canonical_task(source))):
        demos = load_dataset(source, episodes=1, images=False)
        if not demos.task.simulated:
            if named_task:
                raise DatasetError(f"{source} does not hold a task of the benchmark: leave --task out")
            folder_name = re.sub(r"[^\w.-]+", "-", demos.task.name).strip(".-") or "imported"
            return ForeignTask(folder_name, bool(demos.manifest.image_keys), demos.task.chunk_length)
        stored = get_task(demos.task_id)
    task = get_task(named_task) if named_task else stored
    if replace(task, visual=False).name != replace(stored, visual=False).name:
        raise DatasetError(f"{source} holds {stored.name}, not {task.name}: leave --task out, or give other --data")
    if canonical and task.visual and not canonical.visual:
        raise DatasetError(f"{source} has no images: give --data ocbench/{task.name}")
    return task


def fingerprint(demos: Demonstrations) -> str:
    """Return a text that identifies a set of episodes wherever they are stored. It begins with their number."""
    text = f"{len(demos)} episodes with digest {demos.digest}"
    if demos.task.simulated and (images := demos.features.get(IMAGE_KEYS[0])):
        # Images are rendered from the episodes, so those of the first episode show how all of them were rendered.
        digest = hashlib.sha256(b"".join(demos.read(key, 0, 1).tobytes() for key in IMAGE_KEYS)).hexdigest()[:8]
        text += f", and {images.shape[0]} px images every {images.interval} steps with digest {digest}"
    return text


def _has_fingerprint(demos: Demonstrations, saved: str) -> bool:
    """Return whether a run's saved fingerprint is that of these episodes."""
    if " starting with " not in saved:
        return fingerprint(demos) == saved
    first = demos.parts[0]  # checkpoint format 1 identified episodes by the statistics of their first part
    return saved == f"{len(demos)} episodes starting with {first.files[first.table('sketches')].sha256[:12]}"


def _episode_count(saved_fingerprint: str) -> int:
    return int(saved_fingerprint.split()[0])


def open_training_episodes(config: RunConfig, ranks: Ranks, saved: dict[str, Any] | None) -> list[Demonstrations]:
    """Return the training episodes of each of a run's datasets. A missing default dataset is generated first.

    Args:
        config: The run's settings.
        ranks: The processes of the run. All must call this function.
        saved: The stored config of a resumed run, or None. Episodes other than those that it names are refused.
    """
    if config.data:
        datasets = [load_dataset(source, episodes=config.episodes, images=config.visual) for source in config.data]
    else:
        datasets = [_open_default_dataset(config, ranks, saved["data"] if saved and saved["default_data"] else None)]
    if saved:
        _require_same_episodes(config, datasets, saved["data"].split(FINGERPRINT_SEPARATOR))
    return datasets


def _open_default_dataset(config: RunConfig, ranks: Ranks, saved_fingerprint: str | None) -> Demonstrations:
    """Return the episodes of a run without `--data`."""
    dataset = default_dataset(config)
    # A run goes on with the episodes that it began with, even if today's simulator would generate others.
    if saved_fingerprint:
        for folder in existing_folders(dataset):
            with contextlib.suppress(UsageError):
                demos = load_dataset(folder, episodes=_episode_count(saved_fingerprint), images=config.visual)
                if _has_fingerprint(demos, saved_fingerprint):
                    return demos
    folder, message = ranks.run_on_first(lambda: choose_folder(dataset))
    if message:
        ranks.print(message)
        generate_dataset(replace(dataset, out=folder))
    return load_dataset(folder, episodes=dataset.wanted["train"], images=config.visual)


def _require_same_episodes(config: RunConfig, datasets: list[Demonstrations], saved: list[str]) -> None:
    """Refuse datasets that do not have a resumed run's saved fingerprints, in the same order."""
    remedy = "give the run's own with --data, or choose another --out"
    if len(saved) != len(datasets):
        raise UsageError(f"{config.out} holds a run on {len(saved)} datasets, not {len(datasets)}: {remedy}")
    for source, demos, expected in zip(config.data or [datasets[0].root], datasets, saved, strict=True):
        if not _has_fingerprint(demos, expected):
            if (count := _episode_count(expected)) < len(demos):
                remedy = f"pass --episodes {count} if they have only been extended, {remedy}"
            raise UsageError(f"{config.out} holds a run on other data ({expected}) than those in {source}: {remedy}")


def open_validation_episodes(source: str | None, training: Demonstrations, *, images: bool) -> Demonstrations | None:
    """Return the validation episodes that go with some training episodes, or None if the dataset has none.

    A dataset that the user made gives all of its own. A default or canonical dataset gives as many as `ocb-gen` makes
    for that number of training episodes, so that the metrics do not depend on how much of it happens to be stored.

    Args:
        source: The dataset as `--data` names it, or None for the default dataset.
        training: Its training episodes.
        images: Whether to open the images too.
    """
    stored_count, count = training.manifest.episodes("val"), None
    if not source or canonical_task(source):
        usual_count = GenerationConfig(task=training.task.name, episodes=len(training)).wanted["val"]
        if source and training.source == "built":
            return load_dataset(source, "val", episodes=usual_count, images=images)
        count = min(usual_count, stored_count)
    if stored_count:
        return load_dataset(source or training.root, "val", episodes=count, images=images)
    if training.manifest.planned.get("val"):
        warnings.warn(f"{source} is unfinished, so there are no validation episodes to measure on", stacklevel=2)
    return None
