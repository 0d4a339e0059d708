"""Writing a dataset from episodes that are dictionaries of arrays. `DatasetWriter` adds the lookup of task ids."""

import atexit
import importlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store import checking
from ocbench_data.store.appending import PartAppender, require_editable
from ocbench_data.store.checking import GivenEpisode
from ocbench_data.store.export import update_metadata
from ocbench_data.store.integrity import check_sizes
from ocbench_data.store.manifest import MANIFEST, Manifest, differences, require_split
from ocbench_data.store.schema import MAIN_GROUP, STEP_FEATURES, Feature, TaskInfo
from ocbench_data.store.staging import require_dataset_or_empty
from ocbench_data.store.statistics import sketched_keys


class EpisodeWriter:
    """Creates a dataset or appends to one. Use it in a `with` block, from one thread.

    Args:
        root: The dataset's folder.
        task: The task of the episodes. It may be None if the dataset exists.
        features: Descriptions of any of the arrays, in place of what the first episode would suggest.
        recipe: For an importer, a JSON document that identifies its source. A dataset that exists must have the same,
            and `count` says where to resume.
        planned: For an importer, how many episodes each split will have. With fewer, the dataset is unfinished.
        visual: Whether the images are served by default. Default: yes, unless a simulated task's state is stored too.
        targets: The `target.*` columns of the segments, each `int`, `float` or `list`, besides the first episode's.
    """

    def __init__(
        self,
        root: Path,
        task: TaskInfo | None = None,
        *,
        features: Mapping[str, Feature] | None = None,
        recipe: Mapping[str, Any] | None = None,
        planned: Mapping[str, int] | None = None,
        visual: bool | None = None,
        targets: Mapping[str, str] | None = None,
    ) -> None:
        self.root = root.expanduser().absolute()
        self._task, self._declared, self._visual, self._targets = task, dict(features or {}), visual, targets or {}
        self._recipe = json.loads(json.dumps(recipe))
        self._appender = PartAppender(self.root, None if recipe is None else planned or {})
        self._is_closed = False
        if not all(isinstance(feature, Feature) for feature in self._declared.values()):
            raise UsageError('features must map each key to a Feature, such as {"force": Feature("float32", [6])}')
        require_dataset_or_empty(self.root)
        self._manifest = self._stored_manifest()
        if not self._manifest and not task:
            raise UsageError(f"{self.root} is not a dataset yet: give the task of the episodes to create it")
        # A program that forgets to close the writer loses nothing. Closing needs pandas, which imports this module,
        # and it can no longer be imported once the interpreter has begun to exit.
        importlib.import_module("concurrent.futures.thread")
        atexit.register(self.close)

    def add_episode(self, episode: Mapping[str, Any], *, split: str = "train", **labels: Any) -> None:
        """Check an episode, and append it to a split. If it is refused, the writer carries on as if it had not come.

        Args:
            episode: A dictionary like `demos[i]`, of tensors, arrays or lists. An array has a row per step, and
                `final.KEY` is the row of `KEY` after the last action. A single number, flag or string is a
                per-episode column. It needs `action` and an observation, and the same columns as the dataset's
                other episodes. `next.done` and `next.truncated` may be left out.
            split: "train" or "val".
            **labels: What the dataset's tables say of the episode, as `demos.labels(i)` gives it: `outcome`,
                `segments`, `seed`, `pace`, `mistake_probability` and `redraws`. All are optional, and may also be
                entries of `episode`. `outcome` is an `Outcome` or its name in lower case, and `success=True` or
                `False` may stand for it. Without either, a simulated task's is read from `next.reward`. A segment is
                a dictionary with `start`, `stop` (exclusive) and `subtask`, and optionally `is_mistake`, `success`,
                `return` and `target.*`.

        Raises:
            UsageError: If a column is missing, unknown, misshapen or not finite. The message names it.
        """
        if self._is_closed:
            raise UsageError(f"the writer of {self.root} is closed: open another to append more")
        require_split(split)
        if not isinstance(episode, Mapping):
            raise UsageError(f"an episode is a dictionary like demos[i], not a {type(episode).__name__}")
        if unknown := labels.keys() - set(checking.LABELS):
            raise UsageError(f"{min(unknown)!r} is not one of {', '.join(checking.LABELS)}: put it in the episode")
        given = GivenEpisode.of({**episode, **labels})
        if not self._appender.open_parts:  # between parts, the dataset may have been created or given a column
            self._manifest = self._stored_manifest()
        manifest = self._manifest or self._new_manifest(given)
        checked = checking.check_episode(given, manifest)
        self._manifest = manifest
        self._appender.add(manifest, split, *checked)

    def count(self, split: str = "train") -> int:
        """Return how many episodes a split has, including those that this writer has not committed yet."""
        require_split(split)
        stored, part = Manifest.find(self.root), self._appender.open_parts.get(split)
        return (stored.episodes(split) if stored else 0) + (part.writer.episodes if part else 0)

    def flush(self) -> None:
        """Commit the episodes so far. From then on `load_dataset` sees them, and a kill cannot lose them."""
        self._appender.commit()

    def close(self) -> None:
        """Commit the remaining episodes, and bring the dataset's card and statistics up to date."""
        if self._is_closed:
            return
        self.flush()  # if this fails, the writer stays open, so that closing can be tried again
        self._is_closed = True
        atexit.unregister(self.close)
        if (self.root / MANIFEST).exists():
            update_metadata(self.root)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _usual_columns(self) -> tuple[Mapping[str, Feature], Mapping[str, str]]:
        """Return the features and the segments' targets that the simulator gives for the task, if they are known."""
        return {}, {}

    def _stored_manifest(self) -> Manifest | None:
        """Return the manifest of the dataset, if it exists, with the features that a new episode must have."""
        if not (stored := Manifest.find(self.root)):
            return None
        if self._task and (stored.task.name, stored.task.fps) != (self._task.name, self._task.fps):
            raise DatasetError(
                f"{self.root} holds {stored.task.name} at {stored.task.fps:g} Hz, not {self._task.name} at "
                f"{self._task.fps:g} Hz: write to another folder"
            )
        if self._recipe is None:
            require_editable(self.root, stored)
        elif changes := list(differences(stored.recipe, self._recipe)):
            difference = "it has been written to or edited" if stored.is_written else changes[0]
            raise DatasetError(f"{self.root} holds another dataset ({difference}): choose another folder as the output")
        else:
            check_sizes(self.root, stored.part_files)
        for key, feature in self._declared.items():
            if stored.features.get(key) != feature:
                raise DatasetError(f"{key!r} is {stored.features.get(key)} in {self.root}: do not declare it otherwise")
        # Camera data that is only partly drawn is left for ocb-render to draw for the new episodes too.
        groups = {f.group for f in stored.features.values() if all(part.has_group(f.group) for part in stored.parts)}
        features = {key: f for key, f in stored.features.items() if f.group in (MAIN_GROUP, *groups)}
        return replace(stored, features=features)

    def _new_manifest(self, given: GivenEpisode) -> Manifest:
        """Return the manifest of a new dataset whose first episode is `given`."""
        assert self._task
        for name in (*given.arrays, *given.values, *self._declared):
            checking.require_column_name(name)
        usual_features, usual_targets = self._usual_columns()
        undeclared = {key: rows for key, rows in given.arrays.items() if key not in self._declared}
        inferred = checking.infer_features(replace(given, arrays=undeclared), self._task, usual_features)
        if iterators := undeclared.keys() - inferred.keys():
            raise UsageError(f"{min(iterators)!r} is an iterator, so its shape is unknown: declare it in features")
        features = {key: self._declared.get(key) or inferred[key] for key in given.arrays} | self._declared
        features |= {key: STEP_FEATURES[key] for key in checking.ENDING_FLAGS}
        if not any(key.startswith("observation") for key in features):
            raise UsageError("the episode lacks an observation: add 'observation.state' or 'observation.images.NAME'")
        if features["action"].interval != 1:
            raise UsageError("'action' must have a row for every step: declare it with interval 1")
        has_images = any(feature.kind == "image" for feature in features.values())
        if self._visual and not has_images:
            raise UsageError("the episode lacks 'observation.images.*', which a visual task needs: add its images")
        is_state_based = self._task.simulated and "observation.state" in features
        return Manifest(
            self._task,
            self._recipe or {"written": True},
            features,
            {**checking.infer_targets(given), **usual_targets, **self._targets},
            visual=has_images and not is_state_based if self._visual is None else self._visual,
            has_outcomes=checking.outcome_of(given, self._task) is not None,
            episode_columns={name: checking.dtype_name(value) for name, value in given.values.items()},
            sketched=sketched_keys(features),
        )
