"""Choosing the steps of a dataset at which samples start."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ocbench_data.data.episodes import Episodes, terminated_episodes
from ocbench_data.data.labels import STORED_LABELS, stored_label
from ocbench_data.data.spans import Spans, StepRanges
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.reader import INDEX_NAME
from ocbench_data.store.schema import MAIN_GROUP

if TYPE_CHECKING:
    import pandas as pd

Conditions = str | Mapping[str, Callable[[np.ndarray], Any]]
"""The name of a column of flags, or a mapping from column names to functions that turn their values into flags."""


@dataclass(frozen=True, kw_only=True)
class Selection:
    """The filters that a step must pass, which are the arguments of `ChunkDataset` with the same names."""

    episodes: Collection[int] | None = None
    success: bool | None = None
    subtask: str | Collection[str] | None = None
    mistake: bool | None = None
    where: Conditions | None = None
    starts_where: Conditions | None = None

    def spans(self, demos: Episodes, stride: int, *, by_segment: bool, needs_next_state: bool) -> Spans:
        """Return the samples that pass every filter, each with a weight of 1.

        Args:
            demos: The dataset.
            stride: Samples start only at the multiples of this step.
            by_segment: Whether each span must lie within one segment, or outside all, and know which.
            needs_next_state: Whether to leave out the last step of episodes that were cut short, because the state
                after it is needed and the dataset does not have it.
        """
        offsets = demos.offsets("action")
        whole = StepRanges(offsets[:-1], offsets[1:])
        usable = StepRanges(whole.begin, whole.end - ~terminated_episodes(demos)) if needs_next_state else whole
        selected = usable.take(self._chosen_episodes(demos))
        if self.subtask is not None or self.mistake is not None:
            # Segments that follow each other are joined, so that a chunk can run from one into the next.
            selected = selected.intersect(_segment_ranges(demos, self._chosen_segments(demos)).joined())
        selected = starts = _restrict(selected, demos, self.where)
        starts = _restrict(starts, demos, self.starts_where)
        segment = np.full(len(starts.begin), -1)
        if by_segment:
            segments = _segment_ranges(demos, demos.table("segments"))
            starts = starts.cut_by(segments)
            segment = segments.find(starts.begin)

        episode = whole.find(starts.begin)
        first, end = (-(-(steps - offsets[episode]) // stride) for steps in starts)  # in strides, rounded up
        stop = selected.end[selected.find(starts.begin)] - offsets[episode]
        spans = Spans(episode, first * stride, end - first, stop, segment, np.ones(len(episode))).take(end > first)
        if not len(spans.episode):
            raise DatasetError(f"no step of {demos.root} passes the selection: loosen it")
        return spans

    def _chosen_episodes(self, demos: Episodes) -> np.ndarray:
        """Return a mask of the episodes that pass `episodes` and `success`."""
        chosen = np.ones(len(demos), bool) if self.episodes is None else episode_mask(self.episodes, len(demos))
        if self.success is None or demos.task.scored_by_return:
            return chosen
        if not has_outcomes(demos):
            raise DatasetError(f"{demos.root} does not say which episodes were successful: pass success=None")
        chosen &= demos.table("outcomes")["success"].to_numpy() == self.success
        if not chosen.any():
            kind = "successful" if self.success else "failed"
            raise DatasetError(
                f"{demos.root} has no {kind} episode among those chosen: generate more, or pass success=None"
            )
        return chosen

    def _chosen_segments(self, demos: Episodes) -> "pd.DataFrame":
        """Return the rows of the segments table that pass `subtask` and `mistake`."""
        segments = demos.table("segments")
        if self.subtask is not None:
            names = {self.subtask} if isinstance(self.subtask, str) else set(self.subtask)
            if unknown := names - (known := set(segments["subtask"])):
                raise UsageError(f"{demos.root} has no subtask {min(unknown)!r}: it has {sorted(known)}")
            segments = segments[segments["subtask"].isin(names)]
        return segments if self.mistake is None else segments[segments["is_mistake"] == self.mistake]


def has_outcomes(demos: Episodes) -> bool:
    """Return whether a dataset says of every episode whether it was successful."""
    return bool(demos.table("outcomes")["success"].notna().all())


def require_episode_index(values: "pd.Series") -> None:
    """Refuse a pandas column whose rows can no longer be matched to episodes."""
    if values.index.name not in (INDEX_NAME, "episode_index"):
        raise UsageError(
            "this column has lost the index of demos.episodes, so its rows may be in any order: "
            'use table.set_index("episode_index") first, or pass column.to_numpy() if row i is episode i'
        )


def episode_mask(episodes: Collection[int], count: int) -> np.ndarray:
    """Return a mask of `count` episodes, given their indices, a mask, or a pandas mask in any order."""
    import pandas as pd

    if isinstance(episodes, pd.Series) and pd.api.types.is_bool_dtype(episodes):
        require_episode_index(episodes)
        episodes = episodes.index[episodes]
    chosen = np.array(list(episodes) if isinstance(episodes, Iterable) else [])
    if chosen.dtype == bool and chosen.shape == (count,):
        chosen = np.flatnonzero(chosen)
    if chosen.dtype.kind not in "iu" or not chosen.size or chosen.min() < 0 or chosen.max() >= count:
        raise UsageError(f"episodes must be indices from 0 to {count - 1} or a mask of them, at least one")
    return np.isin(np.arange(count), chosen)


def _segment_ranges(demos: Episodes, segments: "pd.DataFrame") -> StepRanges:
    """Return the steps of some rows of the segments table."""
    offsets = demos.offsets("action")[segments["episode_index"].to_numpy()]
    return StepRanges(offsets + segments["start"].to_numpy(), offsets + segments["stop"].to_numpy())


def _restrict(steps: StepRanges, demos: Episodes, conditions: Conditions | None) -> StepRanges:
    """Return the steps at which all the conditions hold."""
    if isinstance(conditions, str):
        conditions = {conditions: np.asarray}
    if not isinstance(conditions, Mapping | None) or not all(map(callable, (conditions or {}).values())):
        raise UsageError('a condition is a column\'s name, or a mapping such as {"quality": lambda q: q > 0.5}')
    for name, condition in (conditions or {}).items():
        steps = steps.intersect(_steps_where(demos, name, condition))
    return steps


def _steps_where(demos: Episodes, name: str, condition: Callable[[np.ndarray], Any]) -> StepRanges:
    """Return the steps at which a condition holds for a per-step, per-episode or per-segment column."""

    def flags(values: np.ndarray) -> np.ndarray:
        result = np.asarray(condition(values))
        if result.dtype != bool or result.shape != (len(values),):
            raise UsageError(
                f"selecting by {name!r} needs True or False for each of its {len(values):,} rows, not {result.dtype} "
                f"of shape {result.shape}: give a condition, such as {{{name!r}: lambda values: values > 0}}"
            )
        return result

    per_step = [key for key, feature in demos.features.items() if feature.group == MAIN_GROUP and feature.interval == 1]
    if name in per_step:  # read whole, so that a condition may compare with the column's own median, say
        return StepRanges.where(flags(demos.read(name, 0, len(demos))))
    outcomes = demos.table("outcomes")
    if name in outcomes:
        offsets = demos.offsets("action")
        return StepRanges(offsets[:-1], offsets[1:]).take(flags(outcomes[name].to_numpy()))
    if name in STORED_LABELS:
        segments = demos.table("segments")
        return _segment_ranges(demos, segments[flags(stored_label(segments, name))]).joined()
    known = ", ".join([*per_step, *outcomes, *STORED_LABELS])
    raise UsageError(f"cannot select by {name!r}: the columns of {demos.root} are {known}")
