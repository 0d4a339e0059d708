"""Which steps of a dataset become samples."""

from collections.abc import Collection, Iterable

import numpy as np

from ocbench_data.data.windows import Spans
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.reader import Reader


def select_spans(
    demos: Reader,
    stride: int,
    *,
    episodes: Collection[int] | None,
    success: bool | None,
    subtask: str | Collection[str] | None,
    mistake: bool | None,
) -> Spans:
    """The steps that are multiples of `stride` and pass every filter that is not None."""
    keep = np.ones(len(demos), bool)
    if episodes is not None:
        chosen = np.array(list(episodes) if isinstance(episodes, Iterable) else [])
        if chosen.dtype == bool and chosen.shape == keep.shape:
            chosen = np.flatnonzero(chosen)
        if chosen.dtype.kind not in "iu" or not chosen.size or chosen.min() < 0 or chosen.max() >= len(demos):
            raise UsageError(f"episodes must be indices from 0 to {len(demos) - 1} or a mask of them, at least one")
        keep = np.isin(np.arange(len(demos)), chosen)
    if success is not None and not demos.task.scored_by_return:
        keep &= demos.episodes["success"].to_numpy() == success
        if not keep.any():
            kind = "successful" if success else "failed"
            raise DatasetError(
                f"{demos.root} has no {kind} episode among those chosen: generate more, or pass success=None"
            )

    episode, start, stop = np.arange(len(demos)), np.zeros(len(demos), int), demos.lengths
    if subtask is not None or mistake is not None:
        segments = demos.segments
        if subtask is not None:
            names, known = {subtask} if isinstance(subtask, str) else set(subtask), set(segments["subtask"])
            if names - known:
                raise UsageError(f"{demos.root} has no subtask {min(names - known)!r}: it has {sorted(known)}")
            segments = segments[segments["subtask"].isin(names)]
        if mistake is not None:
            segments = segments[segments["is_mistake"] == mistake]
        episode, start, stop = (segments[name].to_numpy() for name in ("episode_index", "start", "stop"))

    first, end = -(-start // stride), -(-stop // stride)
    kept = keep[episode] & (end > first)
    if not kept.any():
        raise DatasetError(f"no step of {demos.root} passes the selection: loosen it")
    return Spans(episode[kept], first[kept] * stride, (end - first)[kept])
