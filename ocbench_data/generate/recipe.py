"""Describing a task and its demonstrator in the terms of the store."""

import json
from collections.abc import Collection
from dataclasses import asdict, fields, replace

import numpy as np

from ocbench_data.demos.context import Subtask
from ocbench_data.demos.knobs import Knobs
from ocbench_data.demos.strategy import strategy_of
from ocbench_data.store.manifest import Feature, Manifest, TaskInfo
from ocbench_data.store.parts import STEP_FEATURES
from ocbench_data.store.writer import differences
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import column_names

REVISION = 3
"""Raise it when the same seed comes to give other episodes, so that old datasets are not extended with new ones."""


def task_info(task: Task) -> TaskInfo:
    """A visual task's data are its state-based twin's, with images added."""
    return TaskInfo(**{entry.name: getattr(replace(task, visual=False), entry.name) for entry in fields(TaskInfo)})


def blank_manifest(task: Task, knobs: Knobs, seed: int, backend: str) -> Manifest:
    """Return the manifest of a dataset that has no episodes yet."""
    features = {
        key: Feature("int8" if key == "button_states" else "float32", [len(names)], names, final=key != "action")
        for key, names in column_names(task).items()
    }
    example = np.zeros(1, Subtask.numpy_dtype())[0]  # type: ignore[attr-defined]
    targets = {
        name: type(value).__name__
        for kind in strategy_of(task).subtasks
        for name, value in kind.columns(example).items()
    }
    recipe = {"revision": REVISION, "seed": seed, "backend": backend, "knobs": asdict(knobs)}
    return Manifest(task_info(task), recipe, features | STEP_FEATURES, targets, visual=task.visual)


def recipe_differences(stored: Manifest, asked: Manifest, ignored: Collection[str] = ()) -> list[str]:
    """Return a phrase for each setting in which a stored dataset differs from the one asked for.

    A knob that did not exist when the dataset was made counts as its default, which is always the earlier behaviour.
    """
    if "knobs" not in stored.recipe:
        return ["ocb-import, not a demonstrator"]

    def settings(manifest: Manifest) -> dict[str, object]:
        recipe = manifest.recipe | {"knobs": asdict(Knobs()) | manifest.recipe["knobs"]}
        return json.loads(json.dumps({name: value for name, value in recipe.items() if name not in ignored}))

    if stored.task.name != asked.task.name:
        return [f"task {stored.task.name}, not {asked.task.name}"]
    return list(differences(settings(stored), settings(asked)))
