"""Videos of the episodes of an evaluation.

Whether an episode fails is known only at its end, and rendering is slow. So simulator states are recorded while a batch
plays, and afterwards only the chosen episodes are rendered.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_policies.rollout.adapters import BatchedAdapter
from ocbench_policies.rollout.loop import Observer

VIDEO_SUFFIXES = (".mp4", ".gif")


class VideoSelection:
    """Says which episodes of an evaluation to film, and where each video goes.

    Args:
        first: A path for each of the first few episodes, whatever their outcomes.
        failures: How many of the episodes that do not succeed to film, taken in order.
        failure_folder: Where those go, as `failure-INDEX.mp4` with the episode's index.

    Attributes:
        written: The paths of the videos that have been saved.
    """

    def __init__(self, first: Iterable[Path] = (), failures: int = 0, failure_folder: Path = Path()) -> None:
        self.first, self.failures_left, self.failure_folder = list(first), failures, failure_folder
        self.written: list[Path] = []
        for path in self.first:
            if path.suffix.lower() not in VIDEO_SUFFIXES:
                raise UsageError(f"cannot write a video to {path}: end its name with .mp4 or .gif")

    def recorder(self, envs: BatchedAdapter, first_episode: int) -> "FrameRecorder | None":
        """Return the observer for a batch whose first episode has this index, or None if none of it is wanted."""
        # Any episode may turn out to fail. Without failures to film, only those that `first` names are recorded.
        count = envs.env.num_envs if self.failures_left else len(self.first) - first_episode
        return FrameRecorder(envs, count) if count > 0 else None

    def save(self, recorder: "FrameRecorder", first_episode: int, outcomes: np.ndarray) -> None:
        """Render and write the chosen videos of a finished batch, whose episodes ended with these `Outcome` codes."""
        chosen = list(enumerate(self.first[first_episode : first_episode + len(outcomes)]))
        failed = np.flatnonzero(outcomes != Outcome.SUCCESS)[: self.failures_left].tolist()
        chosen += [(index, self.failure_folder / f"failure-{first_episode + index}.mp4") for index in failed]
        self.failures_left -= len(failed)
        for index, path in chosen:
            recorder.save(index, path, Outcome(outcomes[index]))
            self.written.append(path)


class FrameRecorder(Observer):
    """Records the states of the first `count` environments, as often as a video in real time needs a frame."""

    def __init__(self, envs: BatchedAdapter, count: int) -> None:
        from ocbench_data.view.video import VIDEO_FPS  # the renderer loads only if a video is asked for

        self.envs, self.count, self.step = envs, min(count, envs.env.num_envs), 0
        self.steps_per_frame = max(1, envs.env.task.fps // VIDEO_FPS)
        # For each frame, the indices of the environments that were still running, and their states.
        self.frames: list[tuple[np.ndarray, dict[str, np.ndarray]]] = []

    def on_reset(self) -> None:
        self._record(np.arange(self.count))

    def on_step(self, stepped: np.ndarray, rewards: np.ndarray) -> None:
        self.step += 1
        if self.step % self.steps_per_frame == 0:
            self._record(stepped[stepped < self.count])  # `stepped` holds indices of environments

    def save(self, index: int, path: Path, outcome: Outcome) -> None:
        """Write the video of one environment's finished episode: the three cameras, with the outcome at the end."""
        from ocbench_data.view.video import write_states_video

        frames = [
            {key: rows[indices == index] for key, rows in states.items()}
            for indices, states in self.frames
            if index in indices
        ]
        # A finished environment stands still, so it still holds its last state, which may fall between two frames.
        last = self._states(np.array([index]))
        frames = [frame for frame in frames if frame["step"] < last["step"]] + [last]
        states = {key: np.concatenate([frame[key] for frame in frames]) for key in frames[0]}
        write_states_video(path, self.envs.env.task, states, ending=outcome.name.lower())

    def _record(self, indices: np.ndarray) -> None:
        if len(indices):
            self.frames.append((indices, self._states(indices)))

    def _states(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return what the renderer needs of some environments' present states."""
        from ocbench_data.view.scene import DRAWN_FIELDS

        states = {key: rows for key, rows in self.envs.simulator_state(indices).items() if key in DRAWN_FIELDS}
        return states | {"step": self.envs.env.sim.state.step.numpy()[indices]}
