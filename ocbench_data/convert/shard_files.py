"""Reads one shard: a `.npz` file of episodes, in the format that the benchmark's authors release. No pickle is loaded.

A shard's arrays hold its episodes back to back. These have a row per step:

- `actions` and `rewards`;
- `terminals`, which is 1 at the last step of each episode;
- `masks`, which is 0 at that step unless the step limit ended the episode;
- optionally, the simulator's state: `qpos`, `qvel`, `button_states` and `dynamics_info`.

`observations` has a row for every `observation_interval` steps, and one more after each episode's last action. A row is
a state vector, or the (3, H, W, 3) images of the three cameras.
"""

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
from ocbench_data.store.schema import IMAGE_KEYS, STEP_FEATURES, Feature, TaskInfo

EntryNames = Mapping[str, list[str]]
"""For each of a task's vectors, such as `observation.state` or `qpos`, the names of its entries."""

REQUIRED_ARRAYS = ("observations", "actions", "rewards", "terminals", "masks")
SIMULATOR_STATE_ARRAYS = ("qpos", "qvel", "button_states", "dynamics_info")
CHECK_BLOCK_BYTES = 2**24
"""How much of an array is in memory at once while it is checked."""
_ARCHIVE_ERRORS = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, RuntimeError)
_ARRAY_ERRORS = (tokenize.TokenError, ValueError, SyntaxError, TypeError, IndexError, OverflowError)
READ_ERRORS = (*_ARCHIVE_ERRORS, *_ARRAY_ERRORS)
"""What zipfile and NumPy raise on a file that is damaged, or is not a shard."""


class _ArrayStream:
    """Reads one array of a shard from start to end, a few rows at a time, because it may be larger than memory."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        self.name = name
        self.file = archive.open(f"{name}.npy")
        major, _ = np.lib.format.read_magic(self.file)
        read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        self.shape, is_column_major, self.dtype = read_header(self.file)
        if self.dtype.kind not in "biuf" or is_column_major:
            raise ValueError(f"{name} is not a row-major array of numbers")
        if self.file.tell() + math.prod(self.shape) * self.dtype.itemsize != archive.getinfo(f"{name}.npy").file_size:
            raise ValueError(f"{name} does not have the size that its header gives")

    def read(self, rows: int) -> np.ndarray:
        """Return the next `rows` rows."""
        size = int(rows) * math.prod(self.shape[1:]) * self.dtype.itemsize
        return np.frombuffer(self.file.read(size), self.dtype).reshape(rows, *self.shape[1:])

    def check(self) -> None:
        """Read to the end, where zipfile compares the checksum, and refuse NaN and infinity."""
        is_finite = True
        while block := self.file.read(CHECK_BLOCK_BYTES):
            if self.dtype.kind == "f" and not np.isfinite(np.frombuffer(block, self.dtype)).all():
                is_finite = False  # read on, because a failed checksum is the better explanation
        if not is_finite:
            raise ValueError(f"{self.name} holds NaN or infinity")


def _features(arrays: Mapping[str, _ArrayStream], entry_names: EntryNames, interval: int) -> dict[str, Feature]:
    """Return the features of a dataset that holds a shard's arrays with their types unchanged."""

    def vector(key: str, array_name: str) -> Feature:
        shape, names = arrays[array_name].shape[1:], entry_names[key]
        if shape != (len(names),):
            raise ValueError(f"rows of {array_name} have shape {shape}, and the task has {len(names)} entries")
        return Feature(arrays[array_name].dtype.name, [len(names)], names)

    observations = arrays["observations"]
    if len(observations.shape) == 5 and observations.shape[1] == len(IMAGE_KEYS):
        observed = dict.fromkeys(IMAGE_KEYS, Feature(observations.dtype.name, list(observations.shape[2:])))
    else:
        observed = {"observation.state": vector("observation.state", "observations")}
    return {
        **{key: replace(feature, interval=interval, final=True) for key, feature in observed.items()},
        "action": vector("action", "actions"),
        **{name: vector(name, name) for name in SIMULATOR_STATE_ARRAYS if name in entry_names and name in arrays},
        **STEP_FEATURES,
        "next.reward": Feature(arrays["rewards"].dtype.name, []),
    }


class Shard:
    """An open shard whose arrays' shapes agree with the task and with each other. `open_shard` returns one.

    Attributes:
        features: The arrays that a dataset needs in order to hold these episodes.
        lengths: The number of steps in each episode.
        checksums: The CRC-32 of each array, by name. Together they identify the shard's content.
        unknown_arrays: The names of the arrays that are not part of the format, and are not imported.
    """

    def __init__(self, archive: zipfile.ZipFile, task: TaskInfo, entry_names: EntryNames) -> None:
        stored = {name.removesuffix(".npy") for name in archive.namelist()}
        if missing := [name for name in REQUIRED_ARRAYS if name not in stored]:
            raise ValueError(f"it has no {missing[0]}")
        self._archive, self._task = archive, task
        known = (*REQUIRED_ARRAYS, *SIMULATOR_STATE_ARRAYS)
        self._arrays = arrays = {name: _ArrayStream(archive, name) for name in known if name in stored}
        self.checksums = {member.filename.removesuffix(".npy"): member.CRC for member in archive.infolist()}
        self.unknown_arrays = sorted(stored - {*arrays, "observation_interval"})

        interval = 1
        if "observation_interval" in stored:
            interval = int(_ArrayStream(archive, "observation_interval").read(1)[0])
        if interval < 1:
            raise ValueError(f"its observation_interval is {interval}")
        terminals = arrays["terminals"].read(arrays["terminals"].shape[0])
        self.lengths = np.diff(np.flatnonzero(terminals), prepend=-1)
        if self.lengths.max(initial=0) > task.step_limit:
            raise ValueError(f"it has an episode of {self.lengths.max()} steps, and the limit is {task.step_limit}")
        self.features = _features(arrays, entry_names, interval)
        self._observation_rows = -(-self.lengths // interval) + 1  # rounded up, plus the final observation
        for name, array in arrays.items():
            if array.shape[0] != (self._observation_rows if name == "observations" else self.lengths).sum():
                raise ValueError(f"{name} has {array.shape[0]} rows, which does not match the episodes in terminals")

    def check_content(self) -> None:
        """Read every byte, and raise if any is damaged.

        A checksum covers a whole array, so call this before storing any of the episodes.
        """
        for member in self._archive.infolist():
            self._archive.open(member).close()  # compares the archive's directory with the member's own header
            if member.comment:  # NumPy writes none, but a damaged length turns the next entries into a comment
                raise ValueError("its directory is damaged")
        for name in self.checksums.keys() - self.unknown_arrays:
            _ArrayStream(self._archive, name).check()

    def episodes(self) -> Iterator[Episode]:
        """Yield the episodes in order. This consumes the arrays, so it can be called only once."""
        arrays = self._arrays
        for length, observation_rows in zip(self.lengths, self._observation_rows, strict=True):
            observations = arrays["observations"].read(observation_rows)
            if "observation.state" in self.features:
                states = {"observation.state": observations}
            else:
                states = dict(zip(IMAGE_KEYS, observations.swapaxes(0, 1), strict=True))
            states |= {name: arrays[name].read(length) for name in SIMULATOR_STATE_ARRAYS if name in self.features}
            reward = arrays["rewards"].read(length)
            outcome = self._outcome(last_mask=arrays["masks"].read(length)[-1], last_reward=reward[-1])
            yield Episode(states=states, action=arrays["actions"].read(length), reward=reward, outcome=outcome)

    def _outcome(self, last_mask: float, last_reward: float) -> Outcome:
        """Return how an episode ended, judged from its last step."""
        if last_mask:
            return Outcome.TIMEOUT
        if self._task.scored_by_return:
            return Outcome.COMPLETE
        return Outcome.SUCCESS if last_reward > 0 else Outcome.FAILURE


@contextlib.contextmanager
def open_shard(path: Path, task: TaskInfo, entry_names: EntryNames) -> Iterator[Shard]:
    """Open a shard for the length of a `with` block. Any fault of the file, then or later, raises `DatasetError`.

    Args:
        path: The `.npz` file.
        task: The task that the shard should demonstrate.
        entry_names: The names of the entries of that task's vectors, which also give their sizes.
    """
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                yield Shard(archive, task, entry_names)
        except READ_ERRORS as error:
            raise DatasetError(
                f"{path} is not a valid shard of {task.name} ({error}): download or write it again, or leave it out"
            ) from error
