"""Checking an episode that a user gives as a dictionary, before any of it is written.

Every error names the column at fault. The first episode of a new dataset settles its columns, and each later one must
have the same.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ocbench_data.errors import UsageError, require_integer, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.store import tables
from ocbench_data.store.arrays import encode_image
from ocbench_data.store.episode import EpisodeLabels, ending_flags
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import COLUMN_NAME, Feature, Kind, TaskInfo

LABELS = (*(field.name for field in fields(EpisodeLabels)), "success")
"""The entries of an episode that are not columns of the user's own."""
RESERVED_NAMES = {*LABELS, *tables.OUTCOMES.names, *tables.ORIGINS.names, "frame_index", "final", "zarr.json"}
ENDING_FLAGS = ("next.done", "next.truncated")
ENDINGS = {code.name.lower(): code for code in Outcome if code > Outcome.RUNNING}
MAX_NAME_LENGTH = 100
KNOB = Feature("float32", [])
"""How an episode's pace and mistake probability are stored."""


@dataclass
class GivenEpisode:
    """A user's episode, sorted by the kind of each entry and converted to NumPy."""

    length: int
    arrays: dict[str, Any]
    """The per-step arrays. Frames may be an iterator instead."""
    finals: dict[str, np.ndarray]
    """The rows from after the last action, by the key of their array."""
    values: dict[str, np.ndarray]
    """The per-episode columns, as arrays without axes."""
    labels: dict[str, Any]
    """The entries that `LABELS` names, if they are not None."""

    @classmethod
    def of(cls, episode: Mapping[str, Any]) -> "GivenEpisode":
        """Sort the entries of a dictionary like `demos[i]`."""
        given = cls(0, {}, {}, {}, {})
        for key, value in episode.items():
            if key in LABELS:
                given.labels |= {} if value is None else {key: value}
            elif isinstance(value, Iterator):
                given.arrays[key] = value
            elif str(key).startswith("final."):
                given.finals[key.removeprefix("final.")] = as_array(key, value)
            else:
                array = as_array(key, value)
                (given.arrays if array.ndim else given.values)[key] = array
        action = given.arrays.get("action")
        if not isinstance(action, np.ndarray) or action.ndim != 2 or not action.size:
            found = f"shape {action.shape}" if isinstance(action, np.ndarray) else "none"
            raise UsageError(
                f"an episode needs 'action' of shape (steps, action size), with a step or more: got {found}"
            )
        given.length = len(action)
        return given


def require_column_name(name: object) -> None:
    """Refuse a name that a user's column cannot have."""
    if not isinstance(name, str) or not COLUMN_NAME.fullmatch(name) or len(name) > MAX_NAME_LENGTH:
        raise UsageError(
            f"{name!r} cannot name a column: use up to {MAX_NAME_LENGTH} letters, digits and underscores, "
            "with dots and hyphens between them"
        )
    if name in RESERVED_NAMES or name.startswith("final."):
        raise UsageError(f"the name {name!r} is taken by a column that datasets fill in themselves: choose another")


def as_array(name: str, value: Any) -> np.ndarray:
    """Return a tensor on any device, an array, a list, a number or a string as a NumPy array."""
    if hasattr(value, "detach"):  # a torch tensor, which is recognised without importing torch
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise UsageError(f"{name!r} is not one array ({error}): stack its rows, which must have one shape") from None
    if array.dtype.kind not in "biuf" and not isinstance(value, str):
        raise UsageError(
            f"{name!r} must be numbers, or one string for the whole episode, and it holds {array.dtype}: "
            "store per-step text as integer labels"
        )
    return array


def converted(name: str, array: np.ndarray, dtype: str) -> np.ndarray:
    """Return an array in a column's type. Floats are rounded to it, and any other change of a value is refused."""
    if (dtype == "string") != (array.dtype.kind == "U"):
        raise UsageError(f"{name!r} holds {dtype} in this dataset, and cannot take {array.dtype}: give it that type")
    if dtype == "string":
        if str(array).encode(errors="replace").decode() != str(array):
            raise UsageError(f"{name!r} is not valid Unicode text: decode it properly first")
        return array
    result = array
    if array.dtype != dtype:
        with np.errstate(all="ignore"):
            result = array.astype(dtype)
        if result.dtype.kind != "f" and not np.array_equal(result, array):
            raise UsageError(
                f"{name!r} holds {dtype}, as it did in the first episode, and these {array.dtype} values do not fit "
                "that: convert them, or write a dataset whose first episode has the wider type"
            )
    if result.dtype.kind == "f" and not (np.isfinite(result).all() if result.ndim else math.isfinite(result)):
        where = f" in row {np.argwhere(~np.isfinite(result))[0, 0]}" if result.ndim else ""
        raise UsageError(f"{name!r} is NaN or infinite{where}: replace such values, or leave the episode out")
    return result


def checked_rows(name: str, rows: Any, feature: Feature, length: int) -> Any:
    """Return the rows of one array in an episode of `length` steps, after checking their shape and values.

    An iterator of frames is compressed as it is read, and comes back as a list of chunks.
    """
    expected = (feature.rows(length), *feature.shape)
    if isinstance(rows, Iterator):
        if not feature.is_frame:
            raise UsageError(f"{name!r} is an iterator, which only frames may be: give it as an array")
        rows = [encode_image(_checked_row(name, as_array(name, frame), feature)) for frame in rows]
        shape = (len(rows), *feature.shape)
    else:
        shape = rows.shape
    if shape != expected:
        spacing = "a row per step" if feature.interval == 1 else f"a row every {feature.interval} steps"
        raise UsageError(f"{name!r} must have shape {expected}, {spacing} of this {length}-step episode: got {shape}")
    return rows if isinstance(rows, list) else converted(name, rows, feature.dtype)


def _checked_row(name: str, row: np.ndarray, feature: Feature) -> np.ndarray:
    if list(row.shape) != feature.shape:
        raise UsageError(f"{name!r} must have shape {tuple(feature.shape)}, that of one row: got {row.shape}")
    return converted(name, row, feature.dtype)


def dtype_name(value: np.ndarray) -> str:
    """Return the type of a per-episode column that holds this value."""
    return "string" if value.dtype.kind == "U" else value.dtype.name


def infer_features(given: GivenEpisode, task: TaskInfo, usual: Mapping[str, Feature]) -> dict[str, Feature]:
    """Return a feature for each array of a dataset's first episode, except for iterators, which must be declared.

    `usual` has the arrays that the simulator gives for the task. They keep its types, shapes and names.
    """
    features = {}
    for key, rows in given.arrays.items():
        if isinstance(rows, Iterator):
            continue
        if not all(rows.shape[1:]):
            raise UsageError(f"{key!r} has rows without entries, of shape {rows.shape[1:]}: leave it out")
        feature = usual.get(key) or Feature(rows.dtype.name, list(rows.shape[1:]), kind=_kind_of(key, rows))
        # Generation draws a frame once per action chunk, and the authors' sparse data keep a state that often.
        is_sparse = key.startswith("observation.") and len(rows) == -(-given.length // task.chunk_length) < given.length
        features[key] = replace(feature, interval=task.chunk_length if is_sparse else 1, final=key in given.finals)
    return features


def _kind_of(key: str, rows: np.ndarray) -> Kind:
    """Guess what an array holds from its shape, its type and the words of its key."""
    words, shape = key.split("."), rows.shape[1:]
    if len(shape) == 2 and "depth" in words:
        return "depth"
    if len(shape) == 2 and "segmentation" in words:
        return "segmentation"
    if len(shape) == 2 and ("intrinsics" in words or "extrinsics" in words):
        return "matrix"
    if len(shape) == 3 and rows.dtype == np.uint8 and shape[2] <= 4:
        return "image"
    if "image" in words or "images" in words:
        raise UsageError(
            f"{key!r} must be uint8 images of shape (frames, height, width, channels): got {rows.dtype} {rows.shape}"
        )
    return "vector" if rows.dtype.kind == "f" else "label"


def infer_targets(given: GivenEpisode) -> dict[str, str]:
    """Return the type of each `target.*` entry of the segments of a dataset's first episode."""
    return {
        name: type(value).__name__
        for segment in _plain_segments(given)
        for name, value in segment.items()
        if str(name).startswith("target.") and type(value).__name__ in tables.TARGET_TYPES
    }


def outcome_of(given: GivenEpisode, task: TaskInfo) -> Outcome | None:
    """Return how an episode ended: as its labels say, or else as a simulated task's rewards show, or else None."""
    if "outcome" in given.labels:
        outcome = _plain(given.labels["outcome"])
        if outcome == tables.UNKNOWN_OUTCOME:
            return None
        if outcome not in (*ENDINGS, *ENDINGS.values()):
            raise UsageError(f"'outcome' must be one of {', '.join(ENDINGS)}, or its Outcome: got {outcome!r}")
        return ENDINGS[outcome] if isinstance(outcome, str) else Outcome(outcome)

    done, truncated = (np.any(given.arrays[key][-1:]) if key in given.arrays else None for key in ENDING_FLAGS)
    is_at_limit = not task.scored_by_return and given.length >= (task.step_limit or math.inf)
    was_cut_short = (is_at_limit if truncated is None else truncated) or (done is not None and not done)
    if "success" in given.labels:
        if (success := _plain(given.labels["success"])) not in (True, False):
            raise UsageError("'success' must be one flag for the whole episode: give a per-step column another name")
    elif not task.simulated or (rewards := given.arrays.get("next.reward")) is None:
        return None
    elif task.scored_by_return:
        return Outcome.TIMEOUT if was_cut_short else Outcome.COMPLETE
    elif np.any(rewards[:-1]) or _plain(rewards[-1:].sum()) not in (0, 1):
        raise UsageError(
            "'next.reward' is not the task's own, which is 1 on success and otherwise 0, so it does not show how the "
            'episode ended: add an outcome, such as outcome="success"'
        )
    else:
        success = np.any(rewards)
    return Outcome.SUCCESS if success else Outcome.TIMEOUT if was_cut_short else Outcome.FAILURE


def check_episode(given: GivenEpisode, manifest: Manifest) -> tuple[dict[str, Any], EpisodeLabels, dict[str, Any]]:
    """Check an episode against a dataset's columns, and return the arguments of `PartWriter.add_checked`."""
    features = manifest.features
    finals = [f"final.{key}" for key, feature in features.items() if feature.final]
    for name in given.values.keys() & features.keys():
        raise UsageError(f"{name!r} has a row per step in this dataset, and got a single value: repeat it")
    for name in given.arrays.keys() & manifest.episode_columns.keys():
        raise UsageError(f"{name!r} has one value per episode in this dataset, and got an array: give one value")
    _require_same_columns(
        [*{**given.arrays, **dict.fromkeys(ENDING_FLAGS)}, *(f"final.{key}" for key in given.finals), *given.values],
        [*features, *finals, *manifest.episode_columns],
    )
    given.arrays = arrays = {
        key: checked_rows(key, rows, features[key], given.length) for key, rows in given.arrays.items()
    }
    labels = _checked_labels(given, manifest)
    arrays = ending_flags(given.length, labels.outcome) | arrays
    arrays |= {
        f"final/{key}": _checked_row(f"final.{key}", row, features[key])[None] for key, row in given.finals.items()
    }
    values = {name: converted(name, given.values[name], kind).item() for name, kind in manifest.episode_columns.items()}
    return arrays, labels, values


def _require_same_columns(given: Collection[str], stored: Collection[str]) -> None:
    if missing := [name for name in stored if name not in given]:
        raise UsageError(f"the episode lacks {', '.join(map(repr, missing))}, which the dataset has: add it")
    if unknown := [name for name in given if name not in stored]:
        raise UsageError(
            f"the episode has {', '.join(map(repr, unknown))}, which the dataset's episodes lack: leave it out, "
            "or first give it to them with demos.add_column"
        )


def _checked_labels(given: GivenEpisode, manifest: Manifest) -> EpisodeLabels:
    outcome = outcome_of(given, manifest.task)
    if manifest.has_outcomes and outcome is None:
        raise UsageError("the episode lacks 'outcome', which the dataset has: add one, such as outcome=\"success\"")
    if outcome is not None and not manifest.has_outcomes:
        raise UsageError("the episode has 'outcome' or 'success', which the dataset's episodes lack: leave it out")
    numbers: dict[str, Any] = {}
    for name in given.labels.keys() & {"seed", "redraws"}:
        numbers[name] = require_integer(name, given.labels[name])
        require_within(name, numbers[name], 0, 2**63 - 1)
    for name in given.labels.keys() & {"pace", "mistake_probability"}:
        numbers[name] = _checked_row(name, as_array(name, given.labels[name]), KNOB).item()
    return EpisodeLabels(outcome=outcome, segments=_checked_segments(given, manifest), **numbers)


def _plain(value: Any) -> Any:
    """Return a tensor or an array as Python numbers and lists, and anything else as it is."""
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value


def _plain_segments(given: GivenEpisode) -> list[dict[str, Any]]:
    """Return copies of an episode's segments, without their indices and their missing values."""
    segments = given.labels.get("segments", ())
    if not isinstance(segments, list | tuple) or not all(isinstance(segment, Mapping) for segment in segments):
        raise UsageError("'segments' must be a list of dictionaries, each with a start, a stop and a subtask")
    return [
        {
            name: plain
            for name, value in segment.items()
            if (plain := _plain(value)) is not None and plain == plain  # pandas writes NaN for a missing number
            if name not in ("episode_index", "segment_index")
        }
        for segment in segments
    ]


def _checked_segments(given: GivenEpisode, manifest: Manifest) -> list[dict[str, Any]]:
    segments, end = _plain_segments(given), 0
    if not segments:
        return []
    types = tables.segment_types(manifest.targets)
    for segment in segments:
        if missing := {"start", "stop", "subtask"} - segment.keys():
            raise UsageError(f"a segment lacks {min(missing)!r}: give each a start, a stop and a subtask")
        if unknown := segment.keys() - types.keys():
            raise UsageError(f"a segment has {unknown.pop()!r}: this dataset's have only {', '.join(list(types)[2:])}")
        start, stop = (require_integer(f"a segment's {name}", segment[name]) for name in ("start", "stop"))
        if not end <= start <= stop <= given.length:
            raise UsageError(
                f"'segments' must be in order, without overlap, within the episode's {given.length} steps: "
                f"got one from {start} to {stop}"
            )
        end = stop
        segment.setdefault("is_mistake", False)
        if "next.reward" in given.arrays:
            segment.setdefault("return", float(given.arrays["next.reward"][start:stop].sum()))
    for name in {name for segment in segments for name in segment} - {"start", "stop"}:
        try:
            pa.array([segment.get(name) for segment in segments], types[name])
        except (ValueError, TypeError, OverflowError):
            raise UsageError(f"a segment's {name!r} must be of type {types[name]}") from None
    return segments
