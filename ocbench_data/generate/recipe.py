"""The manifest of a generated dataset: its task, its arrays, and its recipe, which is all that its episodes depend on.

Importing this loads no simulator.
"""

import json
from collections.abc import Collection
from dataclasses import asdict, replace

from ocbench_data.demos.knobs import Knobs
from ocbench_data.store.manifest import SIMULATED_ROBOT, Manifest, differences
from ocbench_data.store.schema import STEP_FEATURES, Feature, TaskInfo
from ocbench_data.tasks.registry import Task

REVISION = 3
"""The revision of the simulator and the demonstrators. Raise it when the same seed comes to give other episodes, so
that old datasets are not extended with new ones."""


def task_info(task: Task) -> TaskInfo:
    """Return the description that a dataset stores of a task. A visual task has that of its state-based twin."""
    return TaskInfo(
        name=replace(task, visual=False).name,
        goal=task.goal,
        fps=task.fps,
        step_limit=task.step_limit,
        chunk_length=task.chunk_length,
        scored_by_return=task.scored_by_return,
        simulated=True,
        robot=SIMULATED_ROBOT,
    )


def simulated_columns(task: Task) -> tuple[dict[str, Feature], dict[str, str]]:
    """Return the arrays that generation records for a task, and the type of each target column of its segments."""
    from ocbench_data.demos.spec import target_types
    from ocbench_data.tasks.simulation import column_names

    features = {
        key: Feature("int8" if key == "button_states" else "float32", [len(names)], names, final=key != "action")
        for key, names in column_names(task).items()
    }
    return features | STEP_FEATURES, target_types(task)


def blank_manifest(task: Task, knobs: Knobs, seed: int, backend: str) -> Manifest:
    """Return the manifest of a generated dataset that has no episodes yet."""
    recipe = {"revision": REVISION, "seed": seed, "backend": backend, "knobs": asdict(knobs)}
    return Manifest(task_info(task), recipe, *simulated_columns(task), visual=task.visual)


def recipe_differences(stored: Manifest, asked: Manifest, ignored: Collection[str] = ()) -> list[str]:
    """Return a phrase for each setting, except the `ignored`, in which a stored dataset differs from the one asked for.

    Each phrase completes "the dataset was made with". A knob that did not exist when the dataset was made counts as
    its default, which is always the earlier behaviour.
    """
    if stored.is_written:
        return ["episodes or columns that a user wrote, not by a demonstrator alone"]
    if not stored.is_generated:
        return [f"{'ocb-merge or demos.save' if 'copied' in stored.recipe else 'ocb-import'}, not a demonstrator"]
    if stored.task.name != asked.task.name:
        return [f"task {stored.task.name}, not {asked.task.name}"]

    def settings(manifest: Manifest) -> dict[str, object]:
        recipe = manifest.recipe | {"knobs": asdict(Knobs()) | manifest.recipe["knobs"]}
        return json.loads(json.dumps({name: value for name, value in recipe.items() if name not in ignored}))

    return list(differences(settings(stored), settings(asked)))
