"""The manifest, `meta/ocbench.json`: what a dataset holds, how it was made, and the size and hash of every file."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.checksums import Checksum, dump_checked, json_digest, without_checksum
from ocbench_data.store.files import download_remedy, write_atomically
from ocbench_data.store.schema import CAMERA_GROUPS, COLUMN_NAME, MAIN_GROUP, Feature, TaskInfo

FORMAT_VERSION = 3
MANIFEST = "meta/ocbench.json"
SPLITS = ("train", "val")
Split = Literal["train", "val"]
SIMULATED_ROBOT = "ur5e"

_SAFE_PATH = re.compile(rf"(zarr|meta|data)(/{COLUMN_NAME.pattern})+")
_CAMERA_FOLDERS = tuple(f"zarr/{group}-" for group in CAMERA_GROUPS.values())


def require_split(split: str) -> None:
    """Raise a UsageError unless `split` names one of the two splits."""
    if split not in SPLITS:
        raise UsageError(f"unknown split {split!r}: choose {' or '.join(SPLITS)}")


@dataclass
class Part:
    """Consecutive whole episodes of one split, which are stored in files of their own."""

    number: int
    """Its position among all the dataset's parts, in the order in which they were added."""
    split: str
    first_episode: int
    """The index of its first episode within the split."""
    episodes: int
    steps: int
    files: dict[str, Checksum]
    """Its files, by their paths within the dataset's folder."""

    def group(self, name: str) -> str:
        """Return the path of one of its Zarr groups, such as "part" or "images"."""
        return f"zarr/{name}-{self.number:05d}.zarr"

    def table(self, name: str) -> str:
        """Return the path of one of its Parquet tables, such as "outcomes"."""
        return f"meta/{name}/part-{self.number:05d}.parquet"

    def has_group(self, name: str) -> bool:
        """Return whether it has a Zarr group. Camera data may not have been drawn yet."""
        return f"{self.group(name)}/zarr.json" in self.files

    def column_files(self, name: str) -> dict[str, Checksum]:
        """Return the files of one column, per step or per episode, that is not camera data."""
        prefixes = (f"{self.group(MAIN_GROUP)}/{name}/", self.table(column_table(name)))
        return {path: checksum for path, checksum in self.files.items() if path.startswith(prefixes)}

    @property
    def episode_range(self) -> range:
        """The indices of its episodes within the split."""
        return range(self.first_episode, self.first_episode + self.episodes)

    @property
    def files_without_images(self) -> dict[str, Checksum]:
        """Its files, except those of images and other camera data."""
        return {path: checksum for path, checksum in self.files.items() if not path.startswith(_CAMERA_FOLDERS)}


def column_table(name: str) -> str:
    """Return the name of the table that stores a per-episode column. Each has its own, so that one can be added."""
    return f"columns/{name}"


@dataclass
class Manifest:
    """The description of a dataset. The manifest and the files that it lists are the whole dataset."""

    task: TaskInfo
    recipe: dict[str, Any]
    """How the episodes were made. A generated dataset has `revision`, `seed`, `backend` and `knobs`, which determine
    every episode. Any other has a key that names its maker: `imported`, `written`, `copied` or `edited`."""
    features: dict[str, Feature]
    """The arrays that have a row per step, by key."""
    targets: dict[str, str]
    """The target columns of the segments table, each with its type: `int`, `float` or `list`."""
    parts: list[Part] = field(default_factory=list)
    mirror: dict[str, Checksum] = field(default_factory=dict)
    """The mirror is a Parquet copy of the steps for `datasets` and LeRobot. It has a file per part, in the order of
    `ordered_parts`, or none until the dataset is exported."""
    derived: dict[str, Checksum] = field(default_factory=dict)
    """The files of LeRobot's metadata, which are computed from the parts when a command finishes."""
    visual: bool = False
    """Whether its images are served by default, as a `visual-` task's are. Adding images does not change this."""
    planned: dict[str, int] = field(default_factory=dict)
    """The most episodes that were ever asked for in each split. With fewer, the dataset is unfinished."""
    versions: list[dict[str, str]] = field(default_factory=list)
    """Each set of library versions that has added episodes, oldest first."""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """The shards that it was imported from, in order: each one's name, split, episodes and array checksums."""
    has_outcomes: bool = True
    """Whether it is known how each episode ended."""
    episode_columns: dict[str, str] = field(default_factory=dict)
    """The user's columns that have one value per episode, each with its NumPy type or "string"."""
    added_columns: list[str] = field(default_factory=list)
    """The columns, per step or per episode, that were added to episodes which were already stored."""
    sketched: list[str] = field(default_factory=lambda: ["observation.state", "action", "next.reward"])
    """The keys of the arrays that statistics are kept for, if the dataset has them."""

    @property
    def task_id(self) -> str:
        """The id of the task that it was made for, with `visual-` in front if that task is visual."""
        return f"visual-{self.task.name}" if self.visual and self.task.simulated else self.task.name

    @property
    def is_generated(self) -> bool:
        """Whether it holds exactly what `ocb-gen` makes from its recipe, with nothing appended or added."""
        return "knobs" in self.recipe

    @property
    def is_written(self) -> bool:
        """Whether a user has written or edited it, so that no command could make it again."""
        return "written" in self.recipe or "edited" in self.recipe

    def generating_recipe(self, split: str, episodes: int) -> dict[str, Any] | None:
        """Return the recipe that generated the first `episodes` of a split, or None if some came from elsewhere."""
        recipe = self.recipe
        if (edited := recipe.get("edited")) and episodes <= edited["episodes"][split]:
            recipe = edited["recipe"]
        return recipe if "knobs" in recipe else None

    def mark_edited(self) -> None:
        """Record that the recipe no longer describes the dataset. Call it before the first change is made."""
        if not self.is_written:
            counts = {split: self.episodes(split) for split in SPLITS}
            self.recipe = {"edited": {"recipe": self.recipe, "episodes": counts}}

    @property
    def image_keys(self) -> list[str]:
        """The keys of the features that are images."""
        return [key for key, feature in self.features.items() if feature.kind == "image"]

    @property
    def step_bytes(self) -> int:
        """The bytes of one step before compression, without camera data."""
        return sum(feature.row_bytes for feature in self.features.values() if feature.group == MAIN_GROUP)

    @property
    def unfinished(self) -> str | None:
        """A sentence that says what an interrupted command has left undone, or None if the dataset is whole."""
        for split, planned in self.planned.items():
            if (stored := self.episodes(split)) < planned:
                return f"the dataset is unfinished: it has {stored:,} of {planned:,} {split} episodes"
        if self.visual and (undrawn := sum(part.episodes for part in self.parts_without_images())):
            return f"the dataset is unfinished: {undrawn:,} of its episodes have no images yet"
        return None

    def parts_of(self, split: str) -> list[Part]:
        """Return the parts of a split, in the order of their episodes."""
        return [part for part in self.parts if part.split == split]

    @property
    def ordered_parts(self) -> list[Part]:
        """The training parts, then the validation parts, which is the order in which LeRobot numbers episodes."""
        return [part for split in SPLITS for part in self.parts_of(split)]

    def episodes(self, split: str) -> int:
        """Return the number of episodes in a split."""
        return sum(part.episodes for part in self.parts_of(split))

    def missing(self, wanted: Mapping[str, int]) -> int:
        """Return how many episodes it lacks in all, given the number that is wanted in each split."""
        return sum(max(0, count - self.episodes(split)) for split, count in wanted.items())

    def parts_without_images(self, wanted: Mapping[str, int] | None = None) -> list[Part]:
        """Return the parts that have no images. With `wanted`, look only at that many first episodes of each split."""
        parts = (part for part in self.parts if not part.has_group("images"))
        return [part for part in parts if wanted is None or part.first_episode < wanted.get(part.split, 0)]

    @property
    def part_files(self) -> dict[str, Checksum]:
        """The files of all parts."""
        return {path: checksum for part in self.parts for path, checksum in part.files.items()}

    @property
    def files(self) -> dict[str, Checksum]:
        """The files of all parts and of the mirror."""
        return self.part_files | self.mirror

    @property
    def digest(self) -> str:
        """A hash that changes whenever any of `files` does."""
        return json_digest(self.files)[:16]

    def save(self, root: Path) -> None:
        """Replace the manifest of the dataset in `root`, atomically."""
        write_atomically(root / MANIFEST, dump_checked({"format_version": FORMAT_VERSION, **vars(self)}))

    @classmethod
    def find(cls, root: Path) -> "Manifest | None":
        """Return the manifest of the dataset in `root`, or None if there is no dataset yet."""
        return cls.load(root) if (root / MANIFEST).exists() else None

    @classmethod
    def load(cls, root: Path) -> "Manifest":
        """Read and check the manifest of the dataset in `root`, of any format version up to this release's."""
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
        if "sha256" in document or 1 < document["format_version"] <= FORMAT_VERSION:  # version 1 has no checksum
            document = without_checksum(document)
        if (version := document.pop("format_version")) > FORMAT_VERSION:
            raise DatasetError(
                f"it has format version {version} and this release reads {FORMAT_VERSION}: upgrade ocbench-data"
            )
        if not all(map(COLUMN_NAME.fullmatch, [*document["features"], *document.get("episode_columns", ())])):
            raise DatasetError("the name of a column leads outside the dataset")
        implied: dict[str, Any] = {"simulated": True, "robot": SIMULATED_ROBOT} if version < 3 else {}
        parsed: dict[str, Any] = {
            "task": TaskInfo(**document["task"], **implied),
            "features": {key: Feature(**feature) for key, feature in document["features"].items()},
            "parts": [
                Part(**entry | {"number": int(entry["number"]), "files": _checksums(entry["files"])})
                for entry in document["parts"]
            ],
            "mirror": _checksums(document["mirror"]),
            "derived": _checksums(document.get("derived", {})),
        }
        manifest = cls(**document | parsed)
        if version == 1:  # it served its images by default, if it had any
            manifest.visual = any(part.has_group("images") for part in manifest.parts)
        manifest._check_part_order()
        return manifest

    def _check_part_order(self) -> None:
        counted = dict.fromkeys(SPLITS, 0)
        for number, part in enumerate(self.parts):
            follows = part.number == number and part.first_episode == counted[part.split]
            if not follows or not 0 < part.episodes <= part.steps:
                raise ValueError(f"part {number} does not follow the one before it")
            counted[part.split] += part.episodes


class Location(NamedTuple):
    """A dataset's folder, with its manifest, which is passed on so that it is read only once."""

    root: Path
    manifest: Manifest
    source: Literal["folder", "hub", "built"]
    """Whether it is a user's folder, a download, or a canonical dataset that was generated into the cache."""


def _checksums(files: dict[str, list[Any]]) -> dict[str, Checksum]:
    """Parse a list of files. A path that could lead outside the dataset's folder is refused."""
    for path in files:
        if not _SAFE_PATH.fullmatch(path):
            raise DatasetError(f"the path {path!r} leads outside the dataset")
    return {path: Checksum(*entry) for path, entry in files.items()}


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> Iterator[str]:
    """Yield a phrase such as "seed 0, not 5" for each setting that differs between two nested mappings."""
    for name in dict.fromkeys([*stored, *asked]):
        old, new = stored.get(name), asked.get(name)
        if isinstance(old, dict) and isinstance(new, dict):
            yield from differences(old, new)
        elif old != new:
            yield f"{name} {old}, not {new}"
