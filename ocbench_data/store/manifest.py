"""`meta/ocbench.json`: what a dataset holds, how it was made, and the size and hash of every file."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ocbench_data.errors import DatasetError
from ocbench_data.store.files import download_remedy, write_atomically

FORMAT_VERSION = 2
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

    @classmethod
    def of_bytes(cls, content: bytes) -> "Checksum":
        return cls(len(content), hashlib.sha256(content).hexdigest())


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
    """The Parquet copy of each part, in the order of `ordered_parts`. It is empty until the dataset is exported."""
    derived: dict[str, Checksum] = field(default_factory=dict)
    """LeRobot's metadata, which is written from the parts when a command finishes."""
    visual: bool = False
    """Whether it was made for a `visual-` task. Images that are added later do not change this."""
    planned: dict[str, int] = field(default_factory=dict)
    """The most episodes that were ever asked for in each split."""
    versions: list[dict[str, str]] = field(default_factory=list)
    """Each set of library versions that has added episodes, oldest first."""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """The shards that it was imported from, in order: each one's name, split, episodes and array checksums."""

    @property
    def task_id(self) -> str:
        """The id of the task that it was made for, with `visual-` in front if that task is visual."""
        return "visual-" * self.visual + self.task.name

    @property
    def step_bytes(self) -> int:
        """The bytes of one step before compression, without images."""
        return sum(feature.row_bytes for feature in self.features.values() if feature.group == "part")

    @property
    def unfinished(self) -> str | None:
        """A sentence that says what an interrupted command has left undone, or None if the dataset is whole."""
        for split, planned in self.planned.items():
            if (stored := self.episodes(split)) < planned:
                return f"the dataset is unfinished: it has {stored:,} of {planned:,} {split} episodes"
        if self.visual and (bare := sum(part.episodes for part in self.parts_without_images())):
            return f"the dataset is unfinished: {bare:,} of its episodes have no images yet"
        return None

    def parts_of(self, split: str) -> list[Part]:
        return [part for part in self.parts if part.split == split]

    @property
    def ordered_parts(self) -> list[Part]:
        """Training parts, then validation parts: the order in which LeRobot numbers episodes."""
        return [part for split in SPLITS for part in self.parts_of(split)]

    def episodes(self, split: str) -> int:
        return sum(part.episodes for part in self.parts_of(split))

    def missing(self, wanted: Mapping[str, int]) -> int:
        """Return how many episodes it lacks of those wanted in each split."""
        return sum(max(0, count - self.episodes(split)) for split, count in wanted.items())

    def parts_without_images(self, wanted: Mapping[str, int] | None = None) -> list[Part]:
        """Return the parts that have no images. With `wanted`, only those among a split's first so many episodes."""
        parts = (part for part in self.parts if not part.has_group("images"))
        return [part for part in parts if wanted is None or part.first_episode < wanted.get(part.split, 0)]

    @property
    def files(self) -> dict[str, Checksum]:
        return {path: checksum for part in self.parts for path, checksum in part.files.items()} | self.mirror

    @property
    def digest(self) -> str:
        """A hash of all the files, images and mirror included."""
        return json_digest(self.files)[:16]

    def save(self, root: Path) -> None:
        write_atomically(root / MANIFEST, dump_checked({"format_version": FORMAT_VERSION, **vars(self)}))

    @classmethod
    def load(cls, root: Path) -> "Manifest":
        """Read and check a dataset's manifest, of any format version up to this release's."""
        path = root / MANIFEST
        if not path.is_file():
            raise DatasetError(f"{root} is not a dataset, for it has no {MANIFEST}: make one with ocb-gen")
        try:
            return cls._from_json(json.loads(path.read_bytes()))
        except DatasetError as error:
            raise DatasetError(f"cannot open {path}: {error}") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            remedy = download_remedy(path) or "restore this one file from a copy, or make the dataset again"
            raise DatasetError(f"{path} is damaged ({error}): {remedy}") from error

    @classmethod
    def _from_json(cls, document: dict[str, Any]) -> "Manifest":
        if "sha256" in document or document["format_version"] == FORMAT_VERSION:  # version 1 has no checksum
            document = without_checksum(document)
        if (version := document.pop("format_version")) > FORMAT_VERSION:
            raise DatasetError(
                f"it has format version {version} and this release reads {FORMAT_VERSION}: upgrade ocbench-data"
            )
        if not all(re.fullmatch(_NAME, key) for key in document["features"]):
            raise DatasetError("the name of an array leads outside the dataset")
        parsed: dict[str, Any] = {
            "task": TaskInfo(**document["task"]),
            "features": {key: Feature(**feature) for key, feature in document["features"].items()},
            "parts": [Part.from_json(entry) for entry in document["parts"]],
            "mirror": _checksums(document["mirror"]),
            "derived": _checksums(document.get("derived", {})),
        }
        manifest = cls(**document | parsed)
        if version == 1:  # it served its images by default, if it had any
            manifest.visual = any(part.has_group("images") for part in manifest.parts)
        manifest._check_consistency()
        return manifest

    def _check_consistency(self) -> None:
        counted = dict.fromkeys(SPLITS, 0)
        for number, part in enumerate(self.parts):
            if (part.number, part.first_episode) != (
                number,
                counted[part.split],
            ) or not 0 < part.episodes <= part.steps:
                raise ValueError(f"part {number} does not follow the one before it")
            counted[part.split] += part.episodes
        for key, feature in self.features.items():
            if feature.interval < 1 or feature.row_bytes < 1:
                raise ValueError(f"{key} has no rows")


def json_digest(document: object) -> str:
    """Return the SHA-256 of a document's compact JSON with sorted keys. Dataclasses count as their fields."""
    return hashlib.sha256(
        json.dumps(document, default=vars, sort_keys=True, separators=(",", ":")).encode()
    ).hexdigest()


def dump_checked(document: dict[str, Any]) -> bytes:
    """Return a document as JSON, with the hash of its content added under `sha256`."""
    return json.dumps(document | {"sha256": json_digest(document)}, default=vars).encode()


def without_checksum(document: dict[str, Any]) -> dict[str, Any]:
    """Check a document that `dump_checked` wrote, and return it without its hash. Raises ValueError if it differs."""
    content = {name: value for name, value in document.items() if name != "sha256"}
    if json_digest(content) != document.get("sha256"):
        raise ValueError("it fails its checksum")
    return content


def _checksums(files: dict[str, list[Any]]) -> dict[str, Checksum]:
    for path in files:
        if not _SAFE_PATH.fullmatch(path):
            raise DatasetError(f"the path {path!r} leads outside the dataset")
    return {path: Checksum(*entry) for path, entry in files.items()}
