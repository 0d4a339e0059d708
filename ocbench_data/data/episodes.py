"""`EpisodeList`: episodes in memory, which `ChunkDataset` reads as it reads a stored dataset."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.store.checking import GivenEpisode, converted, infer_features, outcome_of
from ocbench_data.store.episode import ending_flags
from ocbench_data.store.reader import Reader
from ocbench_data.store.schema import MAIN_GROUP, Feature, TaskInfo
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
        episodes: Mappings like `demos[i]`, in the form that `DatasetWriter.add_episode` takes: arrays or tensors with a
            row per step, the state after the last action under `final.KEY`, single values for per-episode columns, and
            optionally an `outcome` and `segments`. Images are not served.
        task: The task that they come from, or its id.
        features: The type and shape of each array. Default: those of the first episode's arrays. Give the
            `features` of a dataset of the task if you need the names of the entries, as other action spaces do.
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
        self._episodes = [GivenEpisode.of(episode) for episode in episodes]
        info = _stored_form(self.task)
        self._outcomes = [outcome_of(episode, info) for episode in self._episodes]
        for episode, outcome in zip(self._episodes, self._outcomes, strict=True):
            episode.arrays = ending_flags(episode.length, outcome) | episode.arrays
        features = infer_features(self._episodes[0], info, {}) if features is None else features
        self.features = {key: feature for key, feature in features.items() if feature.group == MAIN_GROUP}
        self.lengths = np.array([episode.length for episode in self._episodes])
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
        for index, episode in enumerate(self._episodes[start:stop], start):
            rows = (episode.finals if final else episode.arrays).get(key)
            shape = (*feature.shape,) if final else (feature.rows(episode.length), *feature.shape)
            if rows is None or rows.shape != shape:
                found = "none" if rows is None else rows.shape
                raise UsageError(f"episode {index} of the list needs {name} of shape {shape}, got {found}")
            pieces.append(converted(name, rows, feature.dtype))
        return np.stack(pieces) if final else np.concatenate(pieces)

    def table(self, name: str) -> "pd.DataFrame":
        """Return the `outcomes` or the `segments`, with the columns that a stored dataset's tables have."""
        import pandas as pd

        if name == "outcomes":
            return pd.DataFrame(map(_outcome_row, range(len(self)), self._episodes, self._outcomes))
        rows = [
            {"is_mistake": False, "success": None, **segment, "episode_index": index, "segment_index": rank}
            for index, episode in enumerate(self._episodes)
            for rank, segment in enumerate(episode.labels.get("segments", ()))
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=list(SEGMENT_COLUMNS)).astype(SEGMENT_COLUMNS)


Episodes = Reader | EpisodeList
"""Anything that samples can be cut from."""


def _stored_form(task: Task | TaskInfo) -> TaskInfo:
    """Return a task as a stored dataset describes it."""
    if isinstance(task, TaskInfo):
        return task
    return TaskInfo(
        task.name, task.goal, task.fps, task.step_limit, task.chunk_length, task.scored_by_return, simulated=True
    )


def _outcome_row(index: int, episode: GivenEpisode, outcome: Outcome | None) -> dict[str, Any]:
    """Return an episode's row of the outcomes table."""
    rewards = episode.arrays.get("next.reward")
    given = {name: value for name, value in (episode.labels | episode.values).items() if name != "segments"}
    return {
        "episode_index": index,
        "length": episode.length,
        "success": None if outcome is None else outcome == Outcome.SUCCESS,
        "return": None if rewards is None else float(rewards.sum()),
        **{name: np.asarray(value).item() for name, value in given.items()},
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
