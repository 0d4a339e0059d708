"""Converts between subtask segments and `language_persistent`, the column in which LeRobot stores subtask sentences.

In that column every step repeats its episode's whole list of entries. An entry has a sentence and the time [s] from
which it holds, and it holds until the next entry of the same style starts.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

LANGUAGE = "language_persistent"
LANGUAGE_FEATURE = {"dtype": "language", "shape": [1], "names": None}
"""The column's description in `meta/info.json`."""
IDLE_SENTENCE = "Wait."
"""The sentence for steps that belong to no segment."""
_ENTRY = pa.struct(
    {
        "role": pa.string(),
        "content": pa.string(),
        "style": pa.string(),
        "timestamp": pa.float32(),
        "camera": pa.string(),
        "tool_calls": pa.list_(pa.json_()),
    }
)

Timeline = list[tuple[int, str]]
"""An episode's sentences in order, each after the step from which it holds."""


def timeline(segments: Iterable[tuple[int, int, str]], length: int) -> Timeline:
    """Return the sentences that cover every step of an episode, from its ordered (start, stop, sentence) segments."""
    entries, covered = [], 0
    for start, stop, sentence in segments:
        if start > covered:
            entries.append((covered, IDLE_SENTENCE))
        if stop > start:
            entries.append((start, sentence))
        covered = stop
    if covered < length:
        entries.append((covered, IDLE_SENTENCE))
    return entries


def language_column(timelines: Sequence[Timeline], lengths: np.ndarray, fps: float) -> pa.Array:
    """Return the column for some consecutive episodes, with a row per step."""
    entries = [entry for episode in timelines for entry in episode]
    fields = {
        "role": ["assistant"] * len(entries),
        "content": [sentence for _, sentence in entries],
        "style": ["subtask"] * len(entries),
        "timestamp": [step / fps for step, _ in entries],
    }
    arrays = [pa.array(fields[f.name], f.type) if f.name in fields else pa.nulls(len(entries), f.type) for f in _ENTRY]
    offsets = np.cumsum([0, *map(len, timelines)], dtype=np.int32)
    per_episode = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(arrays, fields=list(_ENTRY)))
    return per_episode.take(np.repeat(np.arange(len(timelines)), lengths))


def subtask_segments(entries: list[dict[str, Any]], times: np.ndarray) -> list[dict[str, Any]]:
    """Return the segments of an episode, from its entries in the column and the time [s] of each of its steps."""
    subtasks = sorted((entry for entry in entries if entry["style"] == "subtask"), key=lambda entry: entry["timestamp"])
    starts = np.searchsorted(times, np.array([entry["timestamp"] for entry in subtasks], times.dtype)).tolist()
    return [
        {"start": start, "stop": stop, "subtask": entry["content"]}
        for entry, start, stop in zip(subtasks, starts, [*starts[1:], len(times)], strict=False)
        if start < stop and entry["content"] not in (None, IDLE_SENTENCE)
    ]
