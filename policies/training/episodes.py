"""Opening the stored episodes of a run, and checking that a resumed run gets the ones that it began with."""

import contextlib
import hashlib
import warnings
from dataclasses import replace
from typing import Any

from ocbench_data import Demonstrations, GenerationConfig, generate_dataset, get_task, load_dataset
from ocbench_data.canonical import canonical_task
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_data.tasks.registry import Task
from ocbench_policies.training.config import DEFAULT_TASK, RunConfig, TrainConfig
from ocbench_policies.training.default_data import choose_folder, default_dataset, existing_folders
from ocbench_policies.training.ranks import Ranks


def task_of(config: TrainConfig) -> Task:
    """Return the task of a run: the one that it names, or else that of its data. Nothing is generated."""
    if not config.data:
        return get_task(config.task or DEFAULT_TASK)
    canonical = canonical_task(config.data)
    stored = canonical or get_task(load_dataset(config.data, episodes=1, images=False).task_id)
    task = get_task(config.task) if config.task else stored
    if replace(task, visual=False).name != replace(stored, visual=False).name:
        raise DatasetError(
            f"{config.data} holds {stored.name}, not {task.name}: leave --task out, or give other --data"
        )
    if canonical and task.visual and not canonical.visual:
        raise DatasetError(f"{config.data} has no images: give --data ocbench/{task.name}")
    return task


def fingerprint(demos: Demonstrations) -> str:
    """Return a text that identifies a set of episodes wherever they are stored. It begins with their number."""
    text = f"{len(demos)} episodes with digest {demos.digest}"
    if images := demos.features.get(IMAGE_KEYS[0]):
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


def open_training_episodes(config: RunConfig, ranks: Ranks, saved: dict[str, Any] | None) -> Demonstrations:
    """Return a run's training episodes, after generating the default dataset if it is needed and missing.

    Args:
        config: The run's settings.
        ranks: The processes of the run. All must call this function.
        saved: The stored config of a resumed run, or None. Episodes other than those that it names are refused.
    """
    visual = get_task(config.task).visual
    saved_count = int(saved["data"].split()[0]) if saved else None
    if config.data:
        demos = load_dataset(config.data, episodes=config.episodes, images=visual)
    else:
        dataset = default_dataset(config)
        # A run goes on with the episodes that it began with, even if today's simulator would generate others.
        if saved and saved["default_data"]:
            for folder in existing_folders(dataset):
                with contextlib.suppress(UsageError):
                    demos = load_dataset(folder, episodes=saved_count, images=visual)
                    if _has_fingerprint(demos, saved["data"]):
                        return demos
        folder, message = ranks.run_on_first(lambda: choose_folder(dataset))
        if message:
            ranks.print(message)
            generate_dataset(replace(dataset, out=folder))
        demos = load_dataset(folder, episodes=dataset.wanted["train"], images=visual)
    if saved and not _has_fingerprint(demos, saved["data"]):
        has_grown = saved_count and saved_count < len(demos)
        hint = f"pass --episodes {saved_count} if they have only been extended, " if has_grown else ""
        raise UsageError(
            f"{config.out} holds a run on other data ({saved['data']}) than those in {config.data or demos.root}: "
            f"{hint}give the run's own with --data, or choose another --out"
        )
    return demos


def open_validation_episodes(config: RunConfig, training: Demonstrations) -> Demonstrations | None:
    """Return the validation episodes that go with a run's training episodes, or None if the dataset has none.

    A dataset that the user made gives all of its own. A default or canonical dataset gives as many as `ocb-gen` makes
    for that number of training episodes, so that the metrics do not depend on how much of it happens to be stored.
    """
    visual, stored_count = get_task(config.task).visual, training.manifest.episodes("val")
    usual_count = GenerationConfig(task=config.task, episodes=len(training)).wanted["val"]
    if config.data and training.source == "built":
        return load_dataset(config.data, "val", episodes=usual_count, images=visual)
    if not stored_count:
        if training.manifest.planned.get("val"):
            message = f"{config.data} is unfinished, so there are no validation episodes to measure on"
            warnings.warn(message, stacklevel=2)
        return None
    count = None if config.data and not canonical_task(config.data) else min(usual_count, stored_count)
    return load_dataset(config.data or training.root, "val", episodes=count, images=visual)
