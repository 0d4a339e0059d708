"""One whole episode in memory, on its way to a dataset."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ocbench_data.outcome import Outcome
from ocbench_data.store.files import atomic_file


@dataclass(frozen=True, kw_only=True)
class Episode:
    """An episode of L steps."""

    states: dict[str, np.ndarray]
    """Per key, L + 1 rows: what was true before each action, then at the end.
    Imported arrays may have a row only every few steps, or lack the last."""
    action: np.ndarray
    reward: np.ndarray
    outcome: Outcome
    seed: int | None = None
    pace: float | None = None
    mistake_probability: float | None = None
    redraws: int = 0
    """How many draws before this one were thrown away as unhealthy or broken."""
    segments: list[dict[str, object]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.action)


def save_episodes(path: Path, episodes: Mapping[int, Episode]) -> None:
    """Store episodes, by index, in one `.npz` file. It is for those that an interrupted run has no part for yet."""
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
    """Return what `save_episodes` stored. A file that is missing or damaged gives nothing, so they are made again."""
    try:
        with np.load(path) as arrays:
            return {int(i): _episode(arrays, i, labels) for i, labels in json.loads(str(arrays["labels"])).items()}
    except Exception:  # a damaged archive can raise nearly anything
        return {}


def _episode(arrays: Mapping[str, np.ndarray], index: str, labels: dict[str, Any]) -> Episode:
    states = {key: arrays[f"{index}/{key}"] for key in labels.pop("states")}
    action, reward = arrays[f"{index}/action"], arrays[f"{index}/reward"]
    return Episode(states=states, action=action, reward=reward, outcome=Outcome(labels.pop("outcome")), **labels)
