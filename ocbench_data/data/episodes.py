"""`EpisodeList`: episodes in memory, which `ChunkDataset` reads as it reads a stored dataset."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.store.manifest import Feature, TaskInfo
from ocbench_data.store.reader import Reader
from ocbench_data.tasks.registry import Task, get_task

if TYPE_CHECKING:
    import pandas as pd

STATE = "observation.state"
SEGMENT_COLUMNS = {
    "episode_index": int,
    "segment_index": int,
    "start": int,
    "stop": int,
    "subtask": str,
    "is_mistake": bool,
    "success": bool,
}
"""The columns that a table of segments has even if it is empty, with their types."""


class EpisodeList:
    """Episodes in memory, such as a policy's own rollouts, for `ChunkDataset` to serve without storing them.

    Args:
        episodes: Each is a mapping like `demos[i]`: arrays or tensors with a row per step, and the state after the
            last action under `final.KEY`. Single values, such as `pace`, are per-episode columns. Two more keys are
            optional. `outcome` is an `Outcome` or its name, and stands in for `next.done` and `next.truncated`.
            `segments` is a list of mappings like the rows of `demos.segments`. Images are not served.
        task: The task that they come from, or its id.
        features: The type and shape of each array. Default: those of the first episode's arrays.
        subtasks: Names of subtasks to number even if no segment has them, so that several lists number them alike.
    """

    root = "the episode list"
    """What error messages call it."""
    wants_images = False

    def __init__(
        self,
        episodes: Sequence[Mapping[str, Any]],
        task: str | Task | TaskInfo,
        *,
        features: Mapping[str, Feature] | None = None,
        subtasks: Sequence[str] = (),
    ) -> None:
        if not episodes:
            raise UsageError("an episode list needs at least one episode")
        self.task = get_task(task) if isinstance(task, str) else task
        self.subtasks = subtasks
        self._episodes = [_with_end_flags(episode) for episode in episodes]
        self.features = dict(_features_of(self._episodes[0]) if features is None else features)
        self.lengths = np.array([len(episode["action"]) for episode in episodes], dtype=np.int64)
        """The number of steps in each episode."""

    def __len__(self) -> int:
        return len(self._episodes)

    def offsets(self, key: str) -> np.ndarray:
        """Return the row of an array at which each episode starts, and the row at which the last one ends."""
        return np.r_[0, self.features[key].rows(self.lengths).cumsum()]

    def read(self, key: str, start: int, stop: int, *, final: bool = False) -> np.ndarray:
        """Return the rows of a range of episodes, back to back, or with `final` the row after each one's end."""
        feature, name = self.features[key], f"final.{key}" if final else key
        pieces = []
        for index in range(start, stop):
            shape = (*feature.shape,) if final else (feature.rows(int(self.lengths[index])), *feature.shape)
            rows = self._episodes[index].get(name)
            if rows is None or np.shape(rows) != shape:
                found = "none" if rows is None else tuple(np.shape(rows))
                raise UsageError(f"episode {index} of the list needs {name} of shape {shape}, got {found}")
            pieces.append(np.asarray(rows).astype(feature.dtype, copy=False))
        return np.stack(pieces) if final else np.concatenate(pieces)

    def table(self, name: str) -> "pd.DataFrame":
        """Return the `outcomes` or the `segments`, with the columns that a stored dataset's tables have."""
        import pandas as pd

        if name == "outcomes":
            return pd.DataFrame([_outcome_row(index, episode) for index, episode in enumerate(self._episodes)])
        rows = [
            {"is_mistake": False, "success": False, **segment, "episode_index": index, "segment_index": rank}
            for index, episode in enumerate(self._episodes)
            for rank, segment in enumerate(episode.get("segments", ()))
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(SEGMENT_COLUMNS)).astype(SEGMENT_COLUMNS)


Episodes = Reader | EpisodeList
"""Anything that samples can be cut from."""


def _outcome_of(episode: Mapping[str, Any]) -> Outcome | None:
    outcome = episode.get("outcome")
    if isinstance(outcome, str):
        return Outcome.__members__.get(outcome.upper())
    return None if outcome is None else Outcome(int(outcome))


def _with_end_flags(episode: Mapping[str, Any]) -> dict[str, Any]:
    """Return an episode with `next.done` and `next.truncated`, which are derived from its outcome if it lacks them."""
    if "action" not in episode:
        raise UsageError(f"an episode needs the key 'action', and this one has {', '.join(episode)}")
    done = np.arange(len(episode["action"])) == len(episode["action"]) - 1
    return {"next.done": done, "next.truncated": done & (_outcome_of(episode) == Outcome.TIMEOUT), **episode}


def _is_single_value(key: str, value: Any) -> bool:
    return key != "segments" and not key.startswith("final.") and np.ndim(value) == 0


def _features_of(episode: Mapping[str, Any]) -> dict[str, Feature]:
    """Return the type and shape of an episode's per-step arrays. Camera frames are left out."""
    features = {}
    for key, value in episode.items():
        if key != "segments" and not key.startswith(("final.", "observation.image")) and np.ndim(value) > 0:
            rows = np.asarray(value)
            features[key] = Feature(rows.dtype.name, list(rows.shape[1:]), final=f"final.{key}" in episode)
    return features


def _outcome_row(index: int, episode: Mapping[str, Any]) -> dict[str, Any]:
    """Return an episode's row of the outcomes table."""
    outcome = _outcome_of(episode)
    rewards = episode.get("next.reward")
    return {
        "episode_index": index,
        "length": len(episode["action"]),
        "success": None if outcome is None else outcome == Outcome.SUCCESS,
        "return": None if rewards is None else float(rewards.sum()),
        **{key: np.asarray(value).item() for key, value in episode.items() if _is_single_value(key, value)},
        "outcome": "unknown" if outcome is None else outcome.name.lower(),
    }


def terminated_episodes(demos: Episodes) -> np.ndarray:
    """Return, for each episode, whether the task ended it. If not, it was cut short, as by the step limit."""
    outcomes = demos.table("outcomes")["outcome"].to_numpy()
    if not (outcomes == "unknown").any():
        return outcomes != "timeout"
    last_steps = demos.lengths.cumsum() - 1
    done, truncated = (demos.read(key, 0, len(demos))[last_steps] for key in ("next.done", "next.truncated"))
    return done & ~truncated
