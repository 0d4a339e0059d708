"""Making datasets of your own: from episodes that you give, or by merging stored datasets."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from ocbench_data.data.demonstrations import Demonstrations, names_a_repo
from ocbench_data.errors import UsageError
from ocbench_data.generate.recipe import simulated_columns, task_info
from ocbench_data.loading import load_dataset
from ocbench_data.store.copying import Source, copy_episodes
from ocbench_data.store.episode_writer import EpisodeWriter
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.schema import Feature, TaskInfo
from ocbench_data.tasks.registry import Task, get_task


class DatasetWriter(EpisodeWriter):
    """Creates a dataset or appends to one, from episodes like `demos[i]` with any columns of your own.

    ```python
    with DatasetWriter("data/mine", task="block-double-task1") as writer:
        writer.add_episode({**demos[0], "weight": weights, "quality": 0.9})
    ```

    The first episode of a new dataset settles its columns. Episodes are committed in parts: when the block ends, even
    with an exception, at `flush()`, and when an episode arrives at a part that is large or three minutes old. A kill
    loses only what is not committed. Several processes may append to one dataset, but a writer is for one thread.

    Args:
        path: The dataset's folder.
        task: A task id, or a `TaskInfo` for data of another robot. It may be left out if the dataset exists.
        features: A `Feature` for any array whose type, kind, entry names or interval you want to state yourself.
            `demos.features` gives the arrays of an open dataset.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        task: str | Task | TaskInfo | None = None,
        *,
        features: Mapping[str, Feature] | None = None,
    ) -> None:
        visual = None
        if isinstance(task, str | Task):
            visual, task = get_task(task).visual or None, task_info(get_task(task))
        elif not isinstance(task, TaskInfo | None):
            raise UsageError(f"task must be a task id or a TaskInfo, not a {type(task).__name__}")
        super().__init__(Path(path), task, features=features, visual=visual)

    def _usual_columns(self) -> tuple[Mapping[str, Feature], Mapping[str, str]]:
        return simulated_columns(get_task(self._task.name)) if self._task and self._task.simulated else ({}, {})


def merge_datasets(
    sources: Sequence[str | os.PathLike[str] | Demonstrations],
    out: str | os.PathLike[str],
    *,
    drop: Collection[str] = (),
    images: bool = True,
) -> None:
    """Copy the episodes of several datasets of one task into a new dataset. Repeat the call to finish it.

    Training episodes stay training episodes, and validation episodes stay validation episodes. In the result's
    `episodes` table, `origin.dataset` and `origin.episode` say where each one came from.

    Args:
        sources: Folders or Hub repos, which give both their splits, or open datasets, which give their open episodes.
        out: The new dataset's folder.
        drop: Columns to leave out. The sources must have the same columns otherwise.
        images: False leaves out the images and other camera data of the folders and repos.
    """
    if isinstance(sources, str | os.PathLike | Demonstrations) or not sources:
        raise UsageError('give a list of the datasets to merge, such as ["data/a", "data/b"]')
    names: dict[Path, str] = {}
    opened = []
    for demos in (demos for source in sources for demos in _open_splits(source, images)):
        if demos.root not in names:  # folders such as a/data and b/data get different names
            is_taken = demos.name in names.values()
            names[demos.root] = f"{demos.name} ({len(names) + 1})" if is_taken else demos.name
        opened.append(Source(names[demos.root], demos, np.arange(len(demos))))
    copy_episodes(opened, Path(out).expanduser(), [drop] if isinstance(drop, str) else drop)


def _open_splits(source: str | os.PathLike[str] | Demonstrations, images: bool) -> list[Demonstrations]:
    """Open every split that a source has episodes in."""
    if isinstance(source, Demonstrations):
        return [source]
    is_repo = names_a_repo(source)
    manifest = load_dataset(source, images=images).manifest if is_repo else Manifest.load(Path(source).expanduser())
    return [
        load_dataset(source, split, images=images) for split in list(filter(manifest.episodes, SPLITS)) or ["train"]
    ]
