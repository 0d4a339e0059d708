"""`meta/ocbench.json`: what a dataset holds, how it was made, and the size and hash of every file."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ocbench_data.errors import DatasetError
from ocbench_data.store.files import write_atomically

FORMAT_VERSION = 1
MANIFEST = "meta/ocbench.json"
SPLITS = ("train", "val")
Split = Literal["train", "val"]
TABLES = ("outcomes", "segments", "sketches")
"""Each part has a Parquet file in each of these folders of `meta/`."""
CAMERAS = ("front", "side", "wrist")
IMAGE_KEYS = tuple(f"observation.images.{camera}" for camera in CAMERAS)

_NAME = r"\w[\w.-]*"
_SAFE_PATH = re.compile(rf"(zarr|meta|data)(/{_NAME})+")


class Checksum(NamedTuple):
    size: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "Checksum":
        with path.open("rb") as file:
            return cls(path.stat().st_size, hashlib.file_digest(file, "sha256").hexdigest())


@dataclass(frozen=True)
class TaskInfo:
    """What a reader needs to know of the task, so that it needs no catalogue."""

    name: str
    goal: str
    fps: int
    step_limit: int
    chunk_length: int
    scored_by_return: bool


@dataclass(frozen=True)
class Feature:
    """One array of every part."""

    dtype: str
    shape: list[int]
    """Of one row."""
    names: list[str] | None = None
    interval: int = 1
    """An episode has a row for its steps 0, interval, 2 interval and so on."""
    final: bool = False
    """Whether `final/<key>` holds one more row per episode, from after its last action."""

    @property
    def group(self) -> str:
        return "images" if len(self.shape) == 3 else "part"

    @property
    def row_bytes(self) -> int:
        return int(np.prod(self.shape)) * np.dtype(self.dtype).itemsize

    def rows(self, lengths: Any) -> Any:
        """How many rows episodes of these lengths have, not counting the final one."""
        return -(-lengths // self.interval)


@dataclass
class Part:
    """Consecutive whole episodes of one split."""

    number: int
    split: str
    first_episode: int
    episodes: int
    steps: int
    files: dict[str, Checksum]

    def group(self, name: str) -> str:
        return f"zarr/{name}-{self.number:05d}.zarr"

    def table(self, name: str) -> str:
        return f"meta/{name}/part-{self.number:05d}.parquet"

    def has_group(self, name: str) -> bool:
        return f"{self.group(name)}/zarr.json" in self.files

    @property
    def files_without_images(self) -> dict[str, Checksum]:
        return {path: checksum for path, checksum in self.files.items() if not path.startswith("zarr/images-")}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Part":
        return cls(**{**entry, "number": int(entry["number"]), "files": _checksums(entry["files"])})


@dataclass
class Manifest:
    task: TaskInfo
    recipe: dict[str, Any]
    """All that the episodes depend on. Episodes are only ever added under the same recipe."""
    features: dict[str, Feature]
    targets: dict[str, str]
    """The target columns of the segments, each `int`, `float` or `list`."""
    parts: list[Part] = field(default_factory=list)
    mirror: dict[str, Checksum] = field(default_factory=dict)
    """The Parquet copy of every part, in the order of `ordered_parts`; empty until it is exported."""

    def parts_of(self, split: str) -> list[Part]:
        return [part for part in self.parts if part.split == split]

    @property
    def ordered_parts(self) -> list[Part]:
        """Training parts, then validation parts: the order in which LeRobot numbers episodes."""
        return [part for split in SPLITS for part in self.parts_of(split)]

    def episodes(self, split: str) -> int:
        return sum(part.episodes for part in self.parts_of(split))

    def missing(self, wanted: Mapping[str, int]) -> int:
        """How many episodes it lacks of those wanted in each split."""
        return sum(max(0, wanted[split] - self.episodes(split)) for split in SPLITS)

    @property
    def files(self) -> dict[str, Checksum]:
        return {path: checksum for part in self.parts for path, checksum in part.files.items()} | self.mirror

    @property
    def digest(self) -> str:
        """A hash of the content."""
        return hashlib.sha256(json.dumps(self.files, sort_keys=True).encode()).hexdigest()[:16]

    def save(self, root: Path) -> None:
        document = {"format_version": FORMAT_VERSION, **vars(self)}
        text = json.dumps(document, default=lambda value: vars(value) if isinstance(value, Part) else asdict(value))
        write_atomically(root / MANIFEST, text.encode())

    @classmethod
    def load(cls, root: Path) -> "Manifest":
        path = root / MANIFEST
        if not path.is_file():
            raise DatasetError(f"{root} is not a dataset, for it has no {MANIFEST}: make one with ocb-gen")
        try:
            document = json.loads(path.read_bytes())
            if (version := document["format_version"]) > FORMAT_VERSION:
                raise DatasetError(
                    f"it has format version {version} and this release reads {FORMAT_VERSION}: upgrade ocbench-data"
                )
            if not all(re.fullmatch(_NAME, key) for key in document["features"]):
                raise DatasetError("the name of an array leads outside the dataset")
            return cls(
                TaskInfo(**document["task"]),
                document["recipe"],
                {key: Feature(**feature) for key, feature in document["features"].items()},
                document["targets"],
                [Part.from_json(entry) for entry in document["parts"]],
                _checksums(document["mirror"]),
            )
        except DatasetError as error:
            raise DatasetError(f"cannot open {path}: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DatasetError(f"{path} is damaged ({error!r}): restore it from a copy") from error


def _checksums(files: dict[str, list[Any]]) -> dict[str, Checksum]:
    for path in files:
        if not _SAFE_PATH.fullmatch(path):
            raise DatasetError(f"the path {path!r} leads outside the dataset")
    return {path: Checksum(*entry) for path, entry in files.items()}
