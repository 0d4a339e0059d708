"""One whole episode in memory, on its way from a simulator or a shard to a dataset."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ocbench_data.outcome import Outcome
from ocbench_data.store.files import atomic_file


@dataclass(frozen=True, kw_only=True)
class EpisodeLabels:
    """What a dataset's tables say about an episode."""

    outcome: Outcome | None = None
    """How it ended, or None if that is unknown."""
    seed: int | None = None
    """The seed with which an environment starts this episode."""
    pace: float | None = None
    """The demonstrator's time scale [s]. Larger is slower."""
    mistake_probability: float | None = None
    """The demonstrator's chance of choosing a wrong subtask."""
    redraws: int = 0
    """How many attempts before this one were discarded as unhealthy or broken."""
    segments: list[dict[str, object]] = field(default_factory=list)
    """A row of the segments table for each subtask, without its `episode_index` and `segment_index`."""


@dataclass(frozen=True, kw_only=True)
class Episode(EpisodeLabels):
    """A demonstration of L steps."""

    states: dict[str, np.ndarray]
    """Per key, L + 1 rows: what was true before each action, then at the end.
    Imported arrays may have a row only every few steps, or lack the last."""
    action: np.ndarray
    """Shape (L, action size)."""
    reward: np.ndarray
    """Shape (L,). The reward that followed each action."""
    outcome: Outcome

    def __len__(self) -> int:
        return len(self.action)


def ending_flags(length: int, outcome: Outcome | None) -> dict[str, np.ndarray]:
    """Return the (length,) arrays `next.done` and `next.truncated` of an episode that ended with `outcome`."""
    done = np.zeros(length, bool)
    done[-1] = True
    return {"next.done": done, "next.truncated": done & (outcome == Outcome.TIMEOUT)}


def save_episodes(path: Path, episodes: Mapping[int, Episode]) -> None:
    """Store episodes, by index, in one `.npz` file. An interrupted job keeps those that are in no part yet this way."""
    arrays: dict[str, Any] = {}
    labels = {}
    for index, episode in episodes.items():
        fields = dict(vars(episode))
        columns = fields.pop("states") | {name: fields.pop(name) for name in ("action", "reward")}
        arrays |= {f"{index}/{key}": rows for key, rows in columns.items()}
        labels[index] = fields | {"states": list(episode.states)}
    with atomic_file(path) as draft, draft.open("wb") as file:
        np.savez(file, labels=json.dumps(labels), **arrays)


def load_episodes(path: Path) -> dict[int, Episode]:
    """Return what `save_episodes` stored. A missing or damaged file gives no episodes, so that they are made again."""
    try:
        with np.load(path) as arrays:
            return {int(i): _episode(arrays, i, labels) for i, labels in json.loads(str(arrays["labels"])).items()}
    except Exception:  # a damaged archive can raise nearly anything
        return {}


def _episode(arrays: Mapping[str, np.ndarray], index: str, labels: dict[str, Any]) -> Episode:
    states = {key: arrays[f"{index}/{key}"] for key in labels.pop("states")}
    action, reward = arrays[f"{index}/action"], arrays[f"{index}/reward"]
    return Episode(states=states, action=action, reward=reward, outcome=Outcome(labels.pop("outcome")), **labels)
