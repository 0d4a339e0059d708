"""Reads the metadata of a LeRobot dataset, v3.0 or v2.1, in a folder or on the Hub, and finds each episode's files.

| | v3.0 | v2.1 |
| --- | --- | --- |
| Episodes | `meta/episodes/*/*.parquet` | `meta/episodes.jsonl` |
| Tasks | `meta/tasks.parquet` | `meta/tasks.jsonl` |
| Data files and videos | Each holds many episodes | Each holds one |
"""

import contextlib
import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import HfApi, errors, hf_hub_download
from huggingface_hub.hf_api import RepoFile

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.files import download_remedy
from ocbench_data.store.hub import fetch_files
from ocbench_data.store.hub_requests import hub_errors, retrying
from ocbench_data.store.lerobot_format import INFO, TASKS

VERSIONS = ("v3.0", "v2.1")
VALIDATION_SPLITS = ("val", "valid", "validation", "test")
"""The names in `splits` whose episodes are held out. LeRobot itself ignores the splits."""
_LAYOUT_COLUMNS = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
_LAYOUT_PREFIXES = ("data/", "videos/", "meta/", "stats/")
_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, pa.ArrowException)


@dataclass(frozen=True)
class SourceEpisode:
    """Where one episode of a LeRobot dataset is."""

    index: int
    """Its `episode_index`."""
    length: int
    """Its number of steps."""
    data_file: str
    """The Parquet file that holds its steps, relative to the dataset's folder."""
    videos: dict[str, tuple[str, float]]
    """For each video feature, the file that holds its frames and the time [s] at which they start there."""
    extra: dict[str, Any]
    """The entries of its row of metadata that are not part of LeRobot's format."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a damaged file makes this block raise into a `DatasetError` that names the file and the cause."""
    try:
        yield
    except UsageError:
        raise
    except _READ_ERRORS as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        remedy = download_remedy(path) or "restore it from a copy, or download it again"
        raise DatasetError(f"cannot read {path} ({cause}): {remedy}") from error


class LeRobotSource:
    """A LeRobot dataset whose metadata has been read and checked.

    Args:
        source: Its folder as a `Path`, or its `owner/name` on the Hub as a string.
        revision: The branch, tag or commit to read from the Hub. Default: main.

    Attributes:
        root: The local folder. For a Hub dataset it has only the files that `require_files` has been asked for.
        info: The content of `meta/info.json`.
        features: Its `features`, each with a `dtype`, a `shape` and perhaps `names`.
        video_keys: The features that are stored as videos.
        sentences: The sentence of each `task_index`.
        episodes: All episodes, in order.
    """

    def __init__(self, source: Path | str, revision: str | None = None) -> None:
        self._repo = source if isinstance(source, str) else None
        self.root, self._remote_sizes = (source, {}) if isinstance(source, Path) else _list_repo(source, revision)
        with reading(self.root / INFO):
            self.info = info = json.loads((self.root / INFO).read_bytes())
            self._check_supported()
            self.features: dict[str, dict[str, Any]] = info["features"]
            self.video_keys = [key for key, feature in self.features.items() if feature["dtype"] == "video"]
            for key in ("timestamp", "task_index", *self.features):
                if not all(isinstance(size, int) and size > 0 for size in self.features[key]["shape"]):
                    raise ValueError(f"the shape of {key} is {self.features[key]['shape']}")
            self._held_out = [
                range(*map(int, span.split(":")))
                for name, span in (info.get("splits") or {}).items()
                if name in VALIDATION_SPLITS
            ]
            total = info["total_episodes"]
        self._is_v3 = info["codebase_version"] == "v3.0"
        self.sentences = self._read_sentences()
        self.episodes = sorted(self._read_episodes(), key=lambda episode: episode.index)
        distinct = len({episode.index for episode in self.episodes})
        if not 0 < total == distinct == len(self.episodes):
            raise DatasetError(
                f"{self.root / INFO} counts {total} episodes, and the metadata under meta/ lists {distinct} in "
                f"{len(self.episodes)} rows: finish the recording or the download"
            )

    def is_held_out(self, episode: SourceEpisode) -> bool:
        """Return whether the dataset's `splits` put an episode aside for validation."""
        return any(episode.index in span for span in self._held_out)

    def require_files(self, episodes: list[SourceEpisode], video_keys: Iterable[str]) -> None:
        """Download the data files and videos of some episodes if they are on the Hub, and refuse a missing one."""
        self._require([episode.data_file for episode in episodes])
        videos = [episode.videos[key][0] for key in video_keys for episode in episodes]
        self._require(videos, "restore it, or pass --no-images to import the rest")

    def _require(self, names: list[str], remedy: str = "restore it from a copy, or download the dataset again") -> None:
        for name in dict.fromkeys(names):
            if not (name in self._remote_sizes if self._repo else (self.root / name).is_file()):
                raise DatasetError(f"{self._repo or self.root}/{name} is missing: {remedy}")
        if self._repo:
            sizes = {name: self._remote_sizes[name] for name in names}
            fetch_files(self._repo, self.root, sizes.items(), "pass --no-images or --episodes")

    def _check_supported(self) -> None:
        version, storage, fps = self.info["codebase_version"], self.info.get("storage_format"), self.info["fps"]
        if version not in VERSIONS:
            raise DatasetError(
                f"{self.root / INFO} gives LeRobot's format {version}, and only {' and '.join(VERSIONS)} can be "
                "imported: convert the dataset with LeRobot"
            )
        if storage not in (None, "lerobot"):
            raise DatasetError(
                f"{self.root / INFO} gives the storage format {storage}: import a copy that has Parquet and MP4 files"
            )
        if not 0 < fps < math.inf:
            raise ValueError(f"its fps is {fps}")

    def _read_sentences(self) -> list[str]:
        name = TASKS if self._is_v3 else "meta/tasks.jsonl"
        self._require([name])
        with reading(self.root / name):
            rows = self._read_rows(name)
            # In v3.0 the sentences are a pandas index, which some releases of LeRobot left without a name.
            sentences = {row["task_index"]: row["task" if "task" in row else "__index_level_0__"] for row in rows}
            return [str(sentences[index]) for index in range(len(rows))]

    def _read_episodes(self) -> Iterator[SourceEpisode]:
        names = ["meta/episodes.jsonl"]
        if self._is_v3:
            pattern = "meta/episodes/*/[!.]*.parquet"
            local = (path.relative_to(self.root).as_posix() for path in self.root.glob(pattern))
            names = [name for name in (self._remote_sizes or local) if PurePosixPath(name).match(pattern)]
        self._require(names)
        for name in names:
            with reading(self.root / name):
                yield from map(self._episode, self._read_rows(name))

    def _read_rows(self, name: str) -> list[dict[str, Any]]:
        """Return the rows of a table of metadata, in either version's form, without their statistics."""
        path = self.root / name
        if path.suffix == ".jsonl":
            return [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
        file = pq.ParquetFile(path)
        return file.read([name for name in file.schema_arrow.names if not name.startswith("stats/")]).to_pylist()

    def _episode(self, row: dict[str, Any]) -> SourceEpisode:
        index, length = int(row["episode_index"]), int(row["length"])
        if length < 1:
            raise ValueError(f"episode {index} has no steps")

        def locate(template: str, prefix: str, **fields: str) -> str:
            if self._is_v3:
                numbers = {name: int(row[f"{prefix}/{name}"]) for name in ("chunk_index", "file_index")}
                return self._path(template, **numbers, **fields)
            return self._path(template, episode_index=index, episode_chunk=index // self.info["chunks_size"], **fields)

        videos = {
            key: (
                locate("video_path", f"videos/{key}", video_key=key),
                float(row[f"videos/{key}/from_timestamp"]) if self._is_v3 else 0.0,
            )
            for key in self.video_keys
        }
        extra = {
            name: value
            for name, value in row.items()
            if name not in _LAYOUT_COLUMNS and not name.startswith(_LAYOUT_PREFIXES)
        }
        return SourceEpisode(index, length, locate("data_path", "data"), videos, extra)

    def _path(self, template: str, **fields: int | str) -> str:
        """Fill in one of the path templates of `meta/info.json`, and refuse a path outside the dataset."""
        try:
            path = self.info[template].format(**fields)
        except _READ_ERRORS:
            with reading(self.root / INFO):
                raise ValueError(f"its {template} is {self.info.get(template)!r}") from None
        if path.startswith("/") or ".." in path.split("/"):
            raise DatasetError(f"{self.root / INFO} points outside the dataset, to {path}: mend its {template}")
        return path


def _list_repo(repo: str, revision: str | None) -> tuple[Path, dict[str, int]]:
    """Download a Hub dataset's `meta/info.json`. Return the cache's folder for that commit, and every file's size."""
    with hub_errors(repo):
        try:
            root = Path(hf_hub_download(repo, INFO, repo_type="dataset", revision=revision)).parents[1]
        except errors.RemoteEntryNotFoundError as error:
            raise DatasetError(f"{repo} has no {INFO}, so it is not a LeRobot dataset: check the name") from error
        tree = retrying(
            lambda: list(HfApi().list_repo_tree(repo, recursive=True, revision=root.name, repo_type="dataset"))
        )
    return root, {file.path: file.size for file in tree if isinstance(file, RepoFile)}
