"""Importing the `.npz` shards in which the benchmark's authors release their data. No pickle is read."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ocbench_data.errors import DatasetError
from ocbench_data.outcome import Outcome
from ocbench_data.store.episode import Episode
from ocbench_data.store.manifest import IMAGE_KEYS, SPLITS, Feature, Manifest, TaskInfo
from ocbench_data.store.parts import LARGEST_PART, STEP_FEATURES
from ocbench_data.store.writer import Writer, dataset_lock, describe_dataset

REQUIRED = ("observations", "actions", "rewards", "terminals", "masks")
PRIVILEGED = ("qpos", "qvel", "button_states", "dynamics_info")


class _Column:
    """One array of a shard, read a few rows at a time, because a shard may be larger than memory."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.file = archive.open(f"{name}.npy")
        major, _ = np.lib.format.read_magic(self.file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        self.shape, by_column, self.dtype = read_header(self.file)
        if self.dtype.kind not in "biuf" or by_column:
            raise ValueError(f"{name} is not a row-major array of numbers")

    def take(self, rows: int) -> np.ndarray:
        size = rows * int(np.prod(self.shape[1:])) * self.dtype.itemsize
        return np.frombuffer(self.file.read(size), self.dtype).reshape(rows, *self.shape[1:])


def _features(columns: Mapping[str, _Column], names: Mapping[str, list[str]], interval: int) -> dict[str, Feature]:
    """Our arrays for a shard's, with their types kept. `names` are the task's entries."""

    def vector(key: str, name: str) -> Feature:
        shape, entries = columns[name].shape[1:], names[key]
        if shape != (len(entries),):
            raise ValueError(f"rows of {name} have shape {shape}, and the task has {len(entries)} entries")
        return Feature(columns[name].dtype.name, [len(entries)], entries)

    observations = columns["observations"]
    if len(observations.shape) == 5 and observations.shape[1] == len(IMAGE_KEYS):
        observed = dict.fromkeys(IMAGE_KEYS, Feature(observations.dtype.name, list(observations.shape[2:])))
    else:
        observed = {"observation.state": vector("observation.state", "observations")}
    return {
        **{key: replace(feature, interval=interval, final=True) for key, feature in observed.items()},
        "action": vector("action", "actions"),
        **{name: vector(name, name) for name in PRIVILEGED if name in names and name in columns},
        **STEP_FEATURES,
        "next.reward": Feature(columns["rewards"].dtype.name, []),
    }


class _Shard:
    def __init__(self, archive: zipfile.ZipFile, task: TaskInfo, names: Mapping[str, list[str]]) -> None:
        stored = {name.removesuffix(".npy") for name in archive.namelist()}
        if missing := [name for name in REQUIRED if name not in stored]:
            raise ValueError(f"it has no {missing[0]}")
        self.archive, self.task = archive, task
        self.columns = columns = {name: _Column(archive, name) for name in (*REQUIRED, *PRIVILEGED) if name in stored}
        self.fingerprint = archive.getinfo("actions.npy").CRC
        interval = int(_Column(archive, "observation_interval").take(1)[0]) if "observation_interval" in stored else 1
        steps = columns["actions"].shape[0]
        self.lengths = np.diff(np.flatnonzero(columns["terminals"].take(steps)), prepend=-1)
        if self.lengths.max(initial=0) > task.step_limit:
            raise ValueError(f"it has an episode of {self.lengths.max()} steps, and the limit is {task.step_limit}")
        self.features = _features(columns, names, interval)
        self.frames = -(-self.lengths // interval) + 1
        for name, column in columns.items():
            if column.shape[0] != (self.frames if name == "observations" else self.lengths).sum():
                raise ValueError(f"{name} has {column.shape[0]} rows, which does not match the episodes in terminals")

    def episodes(self) -> Iterator[Episode]:
        for length, frames in zip(self.lengths, self.frames, strict=True):
            observations = self.columns["observations"].take(frames)
            states = {"observation.state": observations}
            if "observation.state" not in self.features:
                states = dict(zip(IMAGE_KEYS, observations.swapaxes(0, 1), strict=True))
            states |= {name: self.columns[name].take(length) for name in PRIVILEGED if name in self.features}
            reward, outcome = self.columns["rewards"].take(length), Outcome.TIMEOUT
            if not self.columns["masks"].take(length)[-1]:
                outcome = Outcome.SUCCESS if reward[-1] > 0 else Outcome.FAILURE
                outcome = Outcome.COMPLETE if self.task.scored_by_return else outcome
            yield Episode(states=states, action=self.columns["actions"].take(length), reward=reward, outcome=outcome)


@contextlib.contextmanager
def _open(path: Path, task: TaskInfo, names: Mapping[str, list[str]]) -> Iterator[_Shard]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield _Shard(archive, task, names)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise DatasetError(f"{path} is not a sound shard of {task.name}: {error}") from error


def _episodes(paths: Sequence[Path], task: TaskInfo, names: Mapping[str, list[str]]) -> Iterator[Episode]:
    for path in paths:
        with _open(path, task, names) as shard:
            yield from shard.episodes()


def import_shards(paths: Sequence[Path], root: Path, task: TaskInfo, names: Mapping[str, list[str]]) -> None:
    """Copy shards into a dataset. One with `val` as a word of its name goes to the validation split."""
    by_split: dict[str, list[Path]] = {split: [] for split in SPLITS}
    wanted, fingerprints, features = dict.fromkeys(SPLITS, 0), [], None
    for path in dict.fromkeys(paths):
        split = "val" if "val" in path.stem.replace("_", "-").replace(".", "-").split("-") else "train"
        with _open(path, task, names) as shard:
            if shard.features != (features := features or shard.features):
                raise ValueError(f"its arrays differ from those of {paths[0]}")
            if member := shard.archive.testzip():  # a checksum covers a whole array, so check before keeping any of it
                raise ValueError(f"{member} fails its checksum")
        by_split[split].append(path)
        wanted[split] += len(shard.lengths)
        fingerprints.append(shard.fingerprint)
    if not features or not wanted["train"]:
        raise DatasetError("there are no training episodes in these shards: name one that is not a validation twin")

    writer = Writer(root, Manifest(task, {"shard_checksums": fingerprints}, features, {}))
    step_bytes = sum(feature.row_bytes / feature.interval for feature in features.values())
    with dataset_lock(root, "import"):
        writer.commit(wanted)
        for split in SPLITS:
            done, part, steps = writer.manifest.episodes(split), [], 0
            episodes = tqdm(
                _episodes(by_split[split], task, names), split, wanted[split], unit="episode", leave=False, disable=None
            )
            for index, episode in enumerate(episodes):
                if index >= done:
                    part.append(episode)
                    steps += len(episode)
                if part and (steps * step_bytes >= LARGEST_PART or index + 1 == wanted[split]):
                    writer.stage(split, index + 1 - len(part), part)
                    writer.commit(wanted)
                    part, steps = [], 0
    describe_dataset(root)
