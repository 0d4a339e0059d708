"""Labelling the segments of a dataset with what their family declares in its `labels` module. This needs no torch.

A segment is the stretch of an episode that the demonstrator spent on one subtask, such as moving one block.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocbench_data.data.episodes import STATE, EpisodeList, Episodes
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.reader import Reader
from ocbench_data.tasks.labels import TaskLabels, task_labels
from ocbench_data.tasks.registry import TASKS, Task

if TYPE_CHECKING:
    import pandas as pd

OUTSIDE_SEGMENTS: dict[str, Any] = {
    "subtask": np.int64(-1),
    "object": np.int64(-1),
    "target": np.zeros(4, np.float32),
    "sentence": np.int64(-1),
    "segment_index": np.int64(-1),
    "is_mistake": np.False_,
    "segment_success": np.False_,
}
"""Each label of a segment, with the value that it has at steps that belong to no segment.

`target` is x, y and z in the world's frame [m], then yaw [rad]. The other numbers are indices.
"""
STORED_LABELS = {"segment_index": "segment_index", "is_mistake": "is_mistake", "segment_success": "success"}
"""The labels that are columns of the segments table, with their names there."""


class SegmentLabeler:
    """Computes the labels of a dataset's segments.

    A subtask that the family does not declare, or whose family is unknown, has no object and no target, and its name
    serves as its sentence.
    """

    def __init__(self, demos: Episodes) -> None:
        self._task = _registered_task(demos)
        self.segments = demos.table("segments")
        self._source = demos.root
        self._state_names = (STATE in demos.features and demos.features[STATE].names) or []
        # Streamed episodes come in rounds, and a round may lack a subtask. Its indices must not shift because of that.
        expected = demos.subtasks if isinstance(demos, EpisodeList) else ()
        undeclared = sorted({*expected, *self.segments["subtask"].unique()} - {*self.declared.subtask_names})
        sentences = [text for subtask in self.declared.subtasks for text in subtask.sentences]
        self.vocabulary = {
            "subtask": (*self.declared.subtask_names, *undeclared),
            "object": self.declared.objects,
            "sentence": tuple(dict.fromkeys([*sentences, *undeclared])),
        }
        """For each label that is an index, the text of each value."""

    @property
    def declared(self) -> TaskLabels:
        """What the family declares. It holds lambdas, so it is not kept here, where a DataLoader would pickle it."""
        return (self._task and task_labels(self._task)) or TaskLabels(objects=(), subtasks=())

    def labels(self, names: Sequence[str], rows: np.ndarray, states: np.ndarray | None) -> dict[str, np.ndarray]:
        """Return some labels of some segments, with one more row at the end for steps outside any segment.

        Args:
            names: Keys of `OUTSIDE_SEGMENTS`.
            rows: Positions in the segments table.
            states: Shape (rows, size). The observation at the first step of each, which only `sentence` needs.
        """
        segments = self.segments.iloc[rows]
        values: dict[str, Any] = {name: stored_label(segments, name) for name in names if name in STORED_LABELS}
        if "subtask" in names:
            values["subtask"] = indices_in(self.vocabulary["subtask"], segments["subtask"])
        if "object" in names or "target" in names:
            encoded = self._each(_object_and_target, _records(segments))
            values |= {"object": [index for index, _ in encoded], "target": [target for _, target in encoded]}
        if "sentence" in names:
            values["sentence"] = indices_in(self.vocabulary["sentence"], self.sentences(segments, states))
        return {name: _with_last_row(values[name], OUTSIDE_SEGMENTS[name]) for name in names}

    def sentences(self, segments: "pd.DataFrame", states: np.ndarray | None) -> list[str]:
        """Return the sentence of some rows of the segments table, given the observation at the first step of each."""
        if states is None or not self._state_names:
            return self._each(_sentence, _records(segments), [{}] * len(segments))
        observations = (dict(zip(self._state_names, state.tolist(), strict=True)) for state in states)
        return self._each(_sentence, _records(segments), observations)

    def _each(self, function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
        """Call `function(declared, segment, ...)` for each segment, and name any column that a segment lacks."""
        try:
            return list(map(functools.partial(function, self.declared), *arguments))
        except KeyError as error:
            raise UsageError(
                f"a segment of {self._source} lacks {error}, which its family's labels need: "
                "store that with the segment, or give its subtask a name of its own"
            ) from error


def segment_sentences(demos: Reader) -> list[str]:
    """Return a sentence for each segment of a dataset, such as "Put the red block on the blue block."

    A sentence says what the demonstrator attempted, so a mistake is described as the wrong move that it was. The
    segment's `success` says whether the attempt worked.

    Args:
        demos: What `load_dataset` returns.

    Returns:
        One sentence for each row of `demos.segments`, in stored order.
    """
    labeler = SegmentLabeler(demos)
    if STATE not in demos.features or not labeler.declared.subtasks:
        return labeler.sentences(labeler.segments, None)
    offsets, interval = demos.offsets(STATE), demos.features[STATE].interval
    sentences = []
    for start, stop in demos.blocks(0, len(demos)):  # a range of episodes that is small enough to decode at once
        segments = labeler.segments.iloc[slice(*labeler.segments["episode_index"].searchsorted([start, stop]))]
        # For each segment, the row of the state that was last recorded when it began, counted within this range.
        rows = offsets[segments["episode_index"]] - offsets[start] + segments["start"].to_numpy() // interval
        sentences += labeler.sentences(segments, demos.read(STATE, start, stop)[rows])
    return sentences


def stored_label(segments: "pd.DataFrame", name: str) -> np.ndarray:
    """Return one of the `STORED_LABELS` for some segments. A user's own segments may lack it, which is refused."""
    column = segments[STORED_LABELS[name]]
    if column.isna().any():
        raise DatasetError(f"some segments do not have {column.name!r}: store that with them, or do without {name}")
    return column.infer_objects().to_numpy()


def indices_in(vocabulary: Sequence[str], texts: Iterable[str]) -> np.ndarray:
    """Return the position of each text in a vocabulary."""
    positions = {text: position for position, text in enumerate(vocabulary)}
    return np.array([positions[text] for text in texts], dtype=np.int64)


def _registered_task(demos: Episodes) -> Task | None:
    """Return the dataset's task, or None if it is another robot's or its family is not installed."""
    if isinstance(demos.task, Task):
        return demos.task
    return TASKS.get(demos.task.name) if demos.task.simulated else None


def _object_and_target(declared: TaskLabels, segment: dict[str, Any]) -> tuple[Any, Any]:
    if segment["subtask"] not in declared.subtask_names:
        return OUTSIDE_SEGMENTS["object"], OUTSIDE_SEGMENTS["target"]
    return declared.encode(segment)[1:]


def _sentence(declared: TaskLabels, segment: dict[str, Any], observation: dict[str, float]) -> str:
    if segment["subtask"] not in declared.subtask_names:
        return segment["subtask"]
    subtask = declared.subtasks[declared.subtask_names.index(segment["subtask"])]
    if (sentence := subtask.sentence(segment, observation)) not in subtask.sentences:
        raise UsageError(f"the subtask {subtask.name!r} gave {sentence!r}: add that to its `sentences`")
    return sentence


def _records(segments: "pd.DataFrame") -> list[dict[str, Any]]:
    """Return the rows of a table as dictionaries, without their null values."""
    names, present = list(segments), segments.notna().to_numpy().tolist()
    return [
        {name: value for name, value, has_value in zip(names, row, flags, strict=True) if has_value}
        for row, flags in zip(segments.to_numpy(dtype=object).tolist(), present, strict=True)
    ]


def _with_last_row(values: Any, last: np.ndarray) -> np.ndarray:
    """Return values as an array of the type and row shape of `last`, with `last` appended."""
    return np.concatenate([np.asarray(values, last.dtype).reshape(-1, *last.shape), last[None]])
