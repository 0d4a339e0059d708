"""Works out what a LeRobot export holds: its features and cameras, its episodes, and which of them share files."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from ocbench_data.actions import ActionSpaceName, get_action_space
from ocbench_data.convert.lerobot.export_files import (
    ENVIRONMENT_STATE,
    STATE,
    Draw,
    EpisodeGroup,
    ExportContent,
    group_bounds,
)
from ocbench_data.convert.lerobot.language import Timeline, timeline
from ocbench_data.data.action_spaces import require_action_space
from ocbench_data.data.labels import segment_sentences
from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.store import lerobot_format as lerobot
from ocbench_data.store.manifest import Manifest, Split
from ocbench_data.store.reader import Reader
from ocbench_data.store.schema import IMAGE_KEYS, Feature

DEFAULT_RESOLUTION = 224
TARGET_GROUPS = 64
"""The episodes are cut into about this many groups, to keep many cores busy, within the following two limits."""
STATE_GROUP_STEPS = (2**16, 2**18)
"""The fewest and the most steps in a group without videos."""
VIDEO_GROUP_STEPS = (2**8, 2**14)
"""The same with videos, whose drawing is so slow that small groups are worth sharing out."""

MakeDraw = Callable[[int], Draw]
"""A picklable function that builds a renderer of the dataset's task, given the images' side [pixels]."""


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    """What a LeRobot export holds."""

    split: Split = "train"
    """The split to export."""
    outcomes: Literal["success", "failure", "all"] = "success"
    """Which episodes to export. A dataset that has no successes and failures, such as bowling, is exported whole."""
    episodes: int | None = None
    """Export only this many of those episodes, from the first. Default: all."""
    observations: Literal["states", "images"] | None = None
    """What the policy sees besides the robot's state: the objects' state, or a video from each camera. Default: images
    if the dataset is visual."""
    resolution: int | None = None
    """The side of the images that are drawn, in pixels. Default: that of the dataset's images, or 224."""
    action_space: ActionSpaceName | None = None
    """The action space. Evaluate in the same one. Default: the stored actions, which for our tasks are joint_delta."""
    subtasks: bool = True
    """Add the sentence of each subtask, which language-conditioned policies can use."""

    def __post_init__(self) -> None:
        if self.episodes is not None:
            require_within("episodes", self.episodes, 1)
        if self.resolution is not None:
            require_within("resolution", self.resolution, 16, 1024)


def plan_content(reader: Reader, out: Path, options: ExportOptions, make_draw: MakeDraw | None) -> ExportContent:
    """Work out an export's features and cameras, and refuse options that the dataset cannot meet."""
    manifest, features = reader.manifest, lerobot.step_features(reader.manifest)
    is_visual = options.observations == "images" if options.observations else manifest.visual
    if options.resolution and not is_visual:
        raise UsageError("--resolution is the size of the videos: add --observations images, or leave it out")
    cameras, draws = _cameras(reader, options.resolution) if is_visual else ({}, False)
    if draws and make_draw is None:
        raise UsageError("this export has to draw its images, so it needs make_draw")
    if not cameras and not any(key.startswith("observation.") for key in features):
        raise DatasetError(
            f"{reader.root} does not have a state for every step, and LeRobot needs an observation at each: "
            "export it with --observations images, or generate the task with ocb-gen"
        )

    robot_entries = None
    if manifest.task.simulated and STATE in features:
        from ocbench_data.tasks.observation import OBJECTS

        robot_entries, whole = OBJECTS, features[STATE]
        features[STATE] = _entries(whole, slice(robot_entries))
        if not is_visual:
            features[ENVIRONMENT_STATE] = _entries(whole, slice(robot_entries, None))
    if options.action_space:
        require_action_space(reader, options.action_space)
        space = get_action_space(options.action_space)
        features["action"] = Feature("float32", [space.size], list(space.names))

    expected = (*features, *cameras, *lerobot.INDEX_FEATURES, *lerobot.SIMULATOR_STATE)
    considered = [key for key, feature in manifest.features.items() if is_visual or feature.group == "part"]
    if left_out := [key for key in considered if key not in expected]:
        warnings.warn(
            f"{', '.join(left_out)} will not be exported: only numbers and colour images at every step are",
            stacklevel=1,
        )
    side = next(iter(cameras.values()))[0] if draws else 0
    return ExportContent(
        root=reader.root,
        manifest=manifest,
        split=options.split,
        out=out.absolute(),
        features=features,
        robot_entries=robot_entries,
        action_space=options.action_space,
        sentences=lerobot.task_sentences(reader.root, manifest),
        cameras=cameras,
        make_draw=functools.partial(make_draw, side) if draws and make_draw else None,
    )


def _entries(vector: Feature, entries: slice) -> Feature:
    """Return the feature that holds some of a vector's entries."""
    size = len(range(vector.shape[0])[entries])
    return replace(vector, shape=[size], names=vector.names and vector.names[entries])


def _cameras(reader: Reader, resolution: int | None) -> tuple[dict[str, tuple[int, int]], bool]:
    """Return the (height, width) of each video of a visual export, and whether its frames have to be drawn."""
    stored = {
        key: (feature.shape[0], feature.shape[1])
        for key, feature in reader.features.items()
        if feature.kind == "image" and feature.interval == 1 and feature.shape[2] == 3
    }
    if stored and (resolution is None or set(stored.values()) == {(resolution, resolution)}):
        return stored, False
    if not (reader.task.simulated and "qpos" in reader.features):
        raise DatasetError(
            f"{reader.root} has neither an image {'of that size ' if stored else ''}for every step nor the simulator's "
            f"state to draw one from: {'leave out --resolution' if stored else 'export it with --observations states'}"
        )
    declared = reader.manifest.features.get(IMAGE_KEYS[0])
    side = resolution or (declared.shape[0] if declared else DEFAULT_RESOLUTION)
    return dict.fromkeys(IMAGE_KEYS, (side, side)), True


def is_pass_or_fail(manifest: Manifest) -> bool:
    """Return whether a dataset's episodes divide into successes and failures."""
    return manifest.has_outcomes and not manifest.task.scored_by_return


def choose_episodes(reader: Reader, options: ExportOptions) -> np.ndarray:
    """Return the indices of the episodes to export."""
    chosen = np.arange(len(reader))
    if options.outcomes != "all" and is_pass_or_fail(reader.manifest):
        chosen = np.flatnonzero(reader.table("outcomes")["success"].to_numpy() == (options.outcomes == "success"))
    elif options.outcomes == "failure":
        raise DatasetError(f"{reader.root} does not divide into successes and failures: leave out --outcomes")
    if len(chosen) < (options.episodes or 1):
        raise DatasetError(
            f"{reader.root} has {len(chosen):,} {options.split} episodes that match --outcomes {options.outcomes}: "
            f"{'lower --episodes' if len(chosen) else 'pass --outcomes all'}, or add episodes to the dataset"
        )
    return chosen[: options.episodes]


def plan_groups(reader: Reader, episodes: np.ndarray, *, subtasks: bool, videos: bool) -> list[EpisodeGroup]:
    """Cut the chosen episodes into groups. `subtasks` adds their sentences, and `videos` makes the groups smaller."""
    limits = VIDEO_GROUP_STEPS if videos else STATE_GROUP_STEPS
    lengths = reader.lengths[episodes]
    timelines = _timelines(reader, episodes) if subtasks else None
    offsets = np.cumsum([0, *lengths]).tolist()
    bounds = group_bounds(lengths, int(np.clip(offsets[-1] // TARGET_GROUPS, *limits)))
    return [
        EpisodeGroup(
            number=number,
            episodes=episodes[start:stop],
            first_episode=start,
            first_step=offsets[start],
            steps=offsets[stop] - offsets[start],
            timelines=timelines[start:stop] if timelines else None,
        )
        for number, (start, stop) in enumerate(bounds)
    ]


def _timelines(reader: Reader, episodes: np.ndarray) -> list[Timeline] | None:
    """Return the subtask sentences of each of some episodes, or None if the dataset has no segments."""
    table = reader.table("segments")
    if table.empty:
        return None
    segments: dict[int, list[tuple[int, int, str]]] = {}
    columns = [table[name].tolist() for name in ("episode_index", "start", "stop")]
    for episode, start, stop, sentence in zip(*columns, segment_sentences(reader), strict=True):
        segments.setdefault(episode, []).append((start, stop, sentence))
    return [timeline(segments.get(episode, []), int(reader.lengths[episode])) for episode in episodes.tolist()]
