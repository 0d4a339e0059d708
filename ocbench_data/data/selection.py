"""Choosing the steps of a dataset at which samples start."""

from collections.abc import Collection, Iterable

import numpy as np

from ocbench_data.data.windows import Spans
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.reader import INDEX_NAME, Reader


def select_spans(
    demos: Reader,
    stride: int,
    *,
    episodes: Collection[int] | None,
    success: bool | None,
    subtask: str | Collection[str] | None,
    mistake: bool | None,
) -> Spans:
    """Return the steps that are multiples of `stride` and pass every filter that is not None.

    The filters are the arguments of `ChunkDataset` with the same names.
    """
    keep = np.ones(len(demos), bool) if episodes is None else _episode_mask(episodes, len(demos))
    if success is not None and not demos.task.scored_by_return:
        keep &= demos.table("outcomes")["success"].to_numpy() == success
        if not keep.any():
            kind = "successful" if success else "failed"
            raise DatasetError(
                f"{demos.root} has no {kind} episode among those chosen: generate more, or pass success=None"
            )

    episode, start, stop = np.arange(len(demos)), np.zeros(len(demos), int), demos.lengths
    if subtask is not None or mistake is not None:
        segments = demos.table("segments")
        if subtask is not None:
            names, known = {subtask} if isinstance(subtask, str) else set(subtask), set(segments["subtask"])
            if names - known:
                raise UsageError(f"{demos.root} has no subtask {min(names - known)!r}: it has {sorted(known)}")
            segments = segments[segments["subtask"].isin(names)]
        if mistake is not None:
            segments = segments[segments["is_mistake"] == mistake]
        episode, start, stop = (segments[name].to_numpy() for name in ("episode_index", "start", "stop"))
        # Join segments that follow each other, so that a chunk can run from one into the next.
        follows = (episode[1:] == episode[:-1]) & (start[1:] == stop[:-1])
        begins, ends = np.r_[True, ~follows][: len(start)], np.r_[~follows, True][: len(start)]
        episode, start, stop = episode[begins], start[begins], stop[ends]

    first, end = -(-start // stride), -(-stop // stride)
    kept = keep[episode] & (end > first)
    if not kept.any():
        raise DatasetError(f"no step of {demos.root} passes the selection: loosen it")
    return Spans(episode[kept], first[kept] * stride, (end - first)[kept], stop[kept])


def _episode_mask(episodes: Collection[int], count: int) -> np.ndarray:
    """Return a mask of `count` episodes, given their indices, a mask, or a pandas mask in any order."""
    import pandas as pd

    if isinstance(episodes, pd.Series) and pd.api.types.is_bool_dtype(episodes):
        if episodes.index.name not in (INDEX_NAME, "episode_index"):
            raise UsageError(
                "this mask has lost the index of demos.episodes, so its rows may be in any order: "
                'pass table.loc[mask, "episode_index"], or mask.to_numpy() if row i is episode i'
            )
        episodes = episodes.index[episodes]
    chosen = np.array(list(episodes) if isinstance(episodes, Iterable) else [])
    if chosen.dtype == bool and chosen.shape == (count,):
        chosen = np.flatnonzero(chosen)
    if chosen.dtype.kind not in "iu" or not chosen.size or chosen.min() < 0 or chosen.max() >= count:
        raise UsageError(f"episodes must be indices from 0 to {count - 1} or a mask of them, at least one")
    return np.isin(np.arange(count), chosen)
