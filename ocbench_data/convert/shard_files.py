"""Reading the `.npz` shards in which the benchmark's authors release their data. No pickle is read."""

import contextlib
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ocbench_data.errors import DatasetError
from ocbench_data.outcome import Outcome
from ocbench_data.store.episode import Episode
from ocbench_data.store.manifest import IMAGE_KEYS, Feature, TaskInfo
from ocbench_data.store.parts import STEP_FEATURES

REQUIRED = ("observations", "actions", "rewards", "terminals", "masks")
PRIVILEGED = ("qpos", "qvel", "button_states", "dynamics_info")
CHECKED_AT_ONCE = 2**24
"""Bytes."""
DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, tokenize.TokenError, EOFError, OSError, RuntimeError)
DAMAGE_OR_MISUSE = (*DAMAGE, ValueError, SyntaxError, TypeError, IndexError, OverflowError)
"""What zipfile and NumPy raise on a file that is damaged, or is not a shard."""


class _Column:
    """One array of a shard, read a few rows at a time, because a shard may be larger than memory."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.name, self.file = name, archive.open(f"{name}.npy")
        major, _ = np.lib.format.read_magic(self.file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        self.shape, by_column, self.dtype = read_header(self.file)
        if self.dtype.kind not in "biuf" or by_column:
            raise ValueError(f"{name} is not a row-major array of numbers")
        if self.file.tell() + math.prod(self.shape) * self.dtype.itemsize != archive.getinfo(f"{name}.npy").file_size:
            raise ValueError(f"{name} does not have the size that its header gives")

    def take(self, rows: int) -> np.ndarray:
        size = int(rows) * math.prod(self.shape[1:]) * self.dtype.itemsize
        return np.frombuffer(self.file.read(size), self.dtype).reshape(rows, *self.shape[1:])

    def check(self) -> None:
        """Read to the end, where zipfile compares the checksum, and refuse NaN and infinity."""
        finite = True
        while block := self.file.read(CHECKED_AT_ONCE):
            finite &= self.dtype.kind != "f" or bool(np.isfinite(np.frombuffer(block, self.dtype)).all())
        if not finite:
            raise ValueError(f"{self.name} holds NaN or infinity")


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


class Shard:
    """An open shard. Its arrays' shapes have been checked against the task and against each other."""

    def __init__(self, archive: zipfile.ZipFile, task: TaskInfo, names: Mapping[str, list[str]]) -> None:
        stored = {name.removesuffix(".npy") for name in archive.namelist()}
        if missing := [name for name in REQUIRED if name not in stored]:
            raise ValueError(f"it has no {missing[0]}")
        self.archive, self.task = archive, task
        self.columns = columns = {name: _Column(archive, name) for name in (*REQUIRED, *PRIVILEGED) if name in stored}
        self.checksums = {member.filename.removesuffix(".npy"): member.CRC for member in archive.infolist()}
        self.unread = sorted(stored - {*columns, "observation_interval"})
        """The arrays that a dataset has no place for."""
        interval = int(_Column(archive, "observation_interval").take(1)[0]) if "observation_interval" in stored else 1
        if interval < 1:
            raise ValueError(f"its observation_interval is {interval}")
        steps = columns["terminals"].shape[0]
        self.lengths = np.diff(np.flatnonzero(columns["terminals"].take(steps)), prepend=-1)
        if self.lengths.max(initial=0) > task.step_limit:
            raise ValueError(f"it has an episode of {self.lengths.max()} steps, and the limit is {task.step_limit}")
        self.features = _features(columns, names, interval)
        self.frames = -(-self.lengths // interval) + 1
        for name, column in columns.items():
            if column.shape[0] != (self.frames if name == "observations" else self.lengths).sum():
                raise ValueError(f"{name} has {column.shape[0]} rows, which does not match the episodes in terminals")

    def check_content(self) -> None:
        """Read every byte. A checksum covers a whole array, so this must come before any episode is kept."""
        for member in self.archive.infolist():
            self.archive.open(member).close()  # compares the archive's directory with the member's own header
            if member.comment:  # NumPy writes none. A damaged length turns the next entries into one
                raise ValueError("its directory is damaged")
        for name in self.checksums.keys() - self.unread:
            _Column(self.archive, name).check()

    def episodes(self) -> Iterator[Episode]:
        """Yield the episodes in order. It can be called once."""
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
def open_shard(path: Path, task: TaskInfo, names: Mapping[str, list[str]]) -> Iterator[Shard]:
    """Open a shard of a task, whose arrays have the entries in `names`. Any fault of the file is a DatasetError."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield Shard(archive, task, names)
        except DAMAGE_OR_MISUSE as error:
            raise DatasetError(
                f"{path} is not a sound shard of {task.name} ({error}): download or write it again, or leave it out"
            ) from error
