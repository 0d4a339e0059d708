"""Working out what a sample holds: where each requested column comes from, and which arrays must be decoded for it."""

import difflib
import math
from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ocbench_data.actions import JOINT_DELTA, get_action_space
from ocbench_data.data.action_spaces import require_action_space
from ocbench_data.data.episodes import STATE, Episodes
from ocbench_data.data.labels import OUTSIDE_SEGMENTS, SegmentLabeler, indices_in
from ocbench_data.data.spec import RETURNS, ArraySpec, WindowSpec
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.store.reader import Reader
from ocbench_data.store.schema import MAIN_GROUP, Feature

if TYPE_CHECKING:
    import pandas as pd

REWARD, RETURN_TO_GO = "next.reward", "return_to_go"
END_FLAGS = ("next.done", "next.truncated")
SEGMENT_COLUMNS = (*OUTSIDE_SEGMENTS, "steps_to_segment_end")
"""The derived columns that describe the segment that a sample lies in."""
DERIVED_COLUMNS = (*SEGMENT_COLUMNS, "task_sentence", RETURN_TO_GO, "goal")
ALWAYS_SERVED = ("episode_index", "frame_index", "action_is_pad")
"""Naming one of these in `columns` changes nothing."""


class Schema:
    """The columns of a dataset's samples, sorted by where they come from. A stored column hides a derived one.

    Args:
        demos: The dataset. Only its features and tables are read.
        window: The arguments of `ChunkDataset` that shape a sample. The fields from `stride` on are filled in here.
        columns: The names of the columns to add to the observations and the actions.
        images: Whether to serve the camera images.
    """

    def __init__(self, demos: Episodes, window: WindowSpec, columns: Collection[str], *, images: bool) -> None:
        require_action_space(demos, window.action_space)
        self._source, self._features = demos.root, demos.features
        if isinstance(demos, Reader):  # by default, pandas turns a column of integers into floats if any is missing
            self._outcomes = demos.episode_table.to_pandas(integer_object_nulls=True)
        else:
            self._outcomes = demos.table("outcomes")
        self._task_sentence = demos.task.goal
        requested = [columns] if isinstance(columns, str) else [name for name in columns if name not in ALWAYS_SERVED]
        if window.goal is not None or "steps_to_goal" in requested:
            requested = [*(name for name in requested if name != "steps_to_goal"), "goal"]
        self.columns = tuple(dict.fromkeys([*self._default_columns(images), *requested]))
        """The names of the observations, the actions and the requested columns."""
        stored = [name for name in self.columns if name in self._features]
        others = [name for name in self.columns if name not in self._features]
        derived = [name for name in others if name not in self._outcomes]
        self._require_known(derived)

        self.frames = tuple(name for name in stored if self._features[name].is_frame)
        """The images and other camera frames, which are decoded for each batch."""
        self.episode_columns = [name for name in others if name in self._outcomes]
        """The columns that have one value for each episode."""
        self.segment_labels = [name for name in derived if name in OUTSIDE_SEGMENTS]
        """The columns that have one value for each segment."""
        self.spec = self._complete(window, [name for name in stored if name not in self.frames], derived)
        if "task_sentence" in derived and "task_sentence" not in self.spec.rows:
            self.episode_columns.append("task_sentence")
        uses_segments = self.spec.goal == "segment" or any(name in SEGMENT_COLUMNS for name in derived)
        self.labeler = SegmentLabeler(demos) if uses_segments else None
        """Labels the segments. It is None if no column depends on them."""
        self.vocabulary = self._vocabulary()
        """For each served column whose integers stand for text, the text of each value."""
        self._require_labels()

    def episode_values(self, name: str, episodes: np.ndarray) -> np.ndarray:
        """Return a per-episode column for some episodes, in the type that it is served in."""
        column = self._episode_column(name).iloc[episodes]
        missing = column.isna() | (column == "unknown") if name == "outcome" else column.isna()
        if missing.any():
            raise DatasetError(
                f"episode {episodes[missing.argmax()]} of {self._source} has no {name}: "
                "leave that column out, or select only episodes that have it"
            )
        if name == "outcome":
            return np.array([Outcome[text.upper()] for text in column], dtype=np.int64)
        if name in self.vocabulary:
            return indices_in(self.vocabulary[name], column)
        values = column.infer_objects().to_numpy()
        return values.astype({"b": bool, "f": np.float32}.get(values.dtype.kind, np.int64))

    def _default_columns(self, images: bool) -> list[str]:
        """Return the keys that every sample has: the vector observations, the images if asked, and the action."""
        features = self._features
        vectors = [key for key, f in features.items() if key.startswith("observation.") and f.group == MAIN_GROUP]
        cameras = [key for key, f in features.items() if f.kind == "image"]
        if images and not cameras:
            raise DatasetError(
                f"{self._source} lacks the images of some or all episodes, or was opened without them: "
                "add them with ocb-render, or pass images=False"
            )
        if not images and not vectors:
            raise DatasetError(f"{self._source} has no state observations: open it with images, and pass images=True")
        return [*vectors, *(cameras if images else ()), "action"]

    def _require_known(self, names: list[str]) -> None:
        """Refuse a name that is not a derived column."""
        known = list(dict.fromkeys([*self._features, *self._outcomes, *DERIVED_COLUMNS]))
        for name in names:
            if name not in DERIVED_COLUMNS:
                nearest = difflib.get_close_matches(str(name), known, n=1, cutoff=0)[0]
                raise UsageError(
                    f"{self._source} has no column {name!r}: did you mean {nearest!r}? It has {', '.join(known)}"
                )

    def _require_labels(self) -> None:
        """Refuse the columns of segments if there are none, and objects and targets if the family declares none."""
        if self.labeler and not self.labeler.vocabulary["subtask"]:
            raise DatasetError(f"{self._source} has no segments: leave out the columns that describe them")
        if self.labeler and not self.labeler.declared.subtasks and {"object", "target"} & {*self.segment_labels}:
            raise UsageError(
                f"the objects and targets of {self._source} are unknown: install its task's family, "
                "and give that a `labels` module as docs/how-to/labels.md shows"
            )

    def _complete(self, window: WindowSpec, stored: list[str], derived: list[str]) -> WindowSpec:
        """Return the window with its arrays filled in, given the stored per-step columns and the derived ones."""
        features = self._features
        observations = tuple(key for key in stored if key.startswith("observation."))
        chunks = tuple(key for key in stored if key.partition(".")[0] == "action")
        rows = {key: key for key in stored if key not in (*observations, *chunks)}
        if "task_sentence" in derived and "task_index" in features and features["task_index"].names:
            rows["task_sentence"] = "task_index"  # an imported dataset's task may change within an episode
        goal = "future" if window.goal is None and "goal" in derived else window.goal
        if goal is not None and STATE not in features:
            raise DatasetError(f"a goal is a later {STATE}, which {self._source} does not have: leave it out")

        keys = [*observations, *chunks, *rows.values()]
        stride = math.lcm(*(features[key].interval for key in (*keys, *self.frames)))
        if window.has_next_state and (stride > 1 or self.frames):
            raise UsageError("transitions and n_step need observations at every step, and no images: pass images=False")
        if window.transitions:
            keys += [key for key in (REWARD, *END_FLAGS) if key in features]
        looks_ahead = window.has_next_state or goal is not None
        arrays = {key: _array_spec(features[key], with_final=looks_ahead and key in observations) for key in keys}
        if (space := get_action_space(window.action_space)) is not JOINT_DELTA:
            arrays["action"] = ArraySpec(np.dtype(np.float32), (space.size,))
        if RETURN_TO_GO in derived or window.n_step is not None:
            if REWARD not in features:
                raise DatasetError(f"{self._source} has no rewards, which return_to_go and n_step need")
            # In float64, because an n-step reward is the difference of two of these.
            arrays[RETURNS] = ArraySpec(np.dtype(np.float64), (), with_final=True)
        if RETURN_TO_GO in derived:
            rows[RETURN_TO_GO] = RETURNS
        return replace(
            window,
            goal=goal,
            stride=stride,
            arrays=arrays,
            observations=observations,
            chunks=chunks,
            rows=rows,
            steps_to_segment_end="steps_to_segment_end" in derived,
        )

    def _episode_column(self, name: str) -> "pd.Series":
        """Return a per-episode column for all episodes. An imported dataset may have a task for each of them."""
        import pandas as pd

        if name in self._outcomes:
            return self._outcomes[name]
        return self._outcomes.get("task", pd.Series(self._task_sentence, self._outcomes.index))

    def _vocabulary(self) -> dict[str, tuple[str, ...]]:
        """Return the texts of the per-step labels that name their classes, of episodes' strings, and of segments."""
        vocabulary = {}
        for name, key in self.spec.rows.items():
            feature = self._features.get(key)
            if feature and feature.names and not feature.shape and np.dtype(feature.dtype).kind in "iu":
                vocabulary[name] = tuple(feature.names)
        for name in self.episode_columns:
            values = self._episode_column(name).dropna().unique().tolist()
            if name == "task_sentence" and not values:
                values = [self._task_sentence]
            if name != "outcome" and values and isinstance(values[0], str):
                vocabulary[name] = tuple(sorted(values))
        if self.labeler:
            vocabulary |= {
                name: texts for name, texts in self.labeler.vocabulary.items() if name in self.segment_labels
            }
        return vocabulary


def _array_spec(feature: Feature, *, with_final: bool) -> ArraySpec:
    """Return how a stored array is decoded: floats as float32, and integers in a type that torch can index."""
    dtype = np.dtype({"f": "float32", "u": "int64"}.get(np.dtype(feature.dtype).kind, feature.dtype))
    return ArraySpec(dtype, tuple(feature.shape), feature.interval, with_final)
