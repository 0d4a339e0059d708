"""Describing a task and its demonstrator in the terms of the store."""

from dataclasses import asdict, fields, replace

import numpy as np

from ocbench_data.demos.actor import Subtask
from ocbench_data.demos.knobs import Knobs
from ocbench_data.demos.strategy import strategy_of
from ocbench_data.store.manifest import Feature, Manifest, TaskInfo
from ocbench_data.store.parts import STEP_FEATURES
from ocbench_data.tasks.catalogue import Task
from ocbench_data.tasks.simulation import column_names

REVISION = 3
"""Raise it when the same seed comes to give other episodes, so that old datasets are not extended with new ones."""


def task_info(task: Task) -> TaskInfo:
    """A visual task's data are its state-based twin's, with images added."""
    return TaskInfo(**{entry.name: getattr(replace(task, visual=False), entry.name) for entry in fields(TaskInfo)})


def blank_manifest(task: Task, knobs: Knobs, seed: int, backend: str) -> Manifest:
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
    return Manifest(task_info(task), recipe, features | STEP_FEATURES, targets)
