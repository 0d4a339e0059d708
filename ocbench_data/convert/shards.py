"""Importing shards in the format of the benchmark's authors into a dataset, all at once or as they arrive."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ocbench_data.convert.shard_files import open_shard
from ocbench_data.errors import DatasetError
from ocbench_data.store.episode import Episode
from ocbench_data.store.export import update_metadata
from ocbench_data.store.manifest import IMAGE_KEYS, MANIFEST, SPLITS, Feature, Manifest, TaskInfo
from ocbench_data.store.writer import Writer, dataset_lock, os_errors_naming

Source = dict[str, Any]
"""A shard as the manifest records it: its `name`, `split`, number of `episodes` and the `checksums` of its arrays."""
Names = Mapping[str, list[str]]

RECIPE = {"imported": True}
VALIDATION_WORDS = {"val", "valid", "validation"}
PART_STEPS, PART_FRAMES = 2_500_000, 50_000
"""A part ends after so many steps, or so many recorded frames if the shards hold images."""


def find_shards(paths: Sequence[Path]) -> list[Path]:
    """Return the files among some paths, and the `.npz` files under the folders, in the order of their numbers."""

    def numbers_by_value(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))

    found = []
    for path in paths:
        # A name that starts with a dot is macOS's note about a file, or a download that is under way.
        inside = sorted(path.rglob("[!.]*.[nN][pP][zZ]"), key=numbers_by_value) if path.is_dir() else [path]
        if not inside:
            raise DatasetError(f"{path} holds no .npz file: give the folder that has the shards")
        found += inside
    return found


def split_of(path: Path) -> str:
    """Return `val` for a shard that has a validation word in its name or as the name of its folder, else `train`."""
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.name).lower())
    return "val" if VALIDATION_WORDS & {*words, path.parent.name.lower()} else "train"


def import_shards(paths: Sequence[Path], root: Path, task: TaskInfo, names: Names) -> None:
    """Copy shards into a dataset, skipping those that it already has. Nothing is kept unless all are sound.

    `names` gives the entries of each of the task's arrays.
    """
    given, features = _inspect(find_shards(paths), task, names)
    blank = Manifest(task, RECIPE, features, {}, visual=IMAGE_KEYS[0] in features)
    _sources_after(root, blank, given)  # refuse before anything is written
    Writer(root, blank, dict.fromkeys(SPLITS, 0))
    with dataset_lock(root, "import"):
        with dataset_lock(root):
            manifest = Manifest.load(root)
            manifest.sources = _sources_after(root, blank, given)
            manifest.save(root)
        wanted = {split: sum(s["episodes"] for s in manifest.sources if s["split"] == split) for split in SPLITS}
        writer = Writer(root, blank, wanted)
        writer.commit()
        for split in SPLITS:
            _copy(writer, split, _missing_episodes(writer.manifest, split, given, names))
    update_metadata(root)


def _inspect(paths: list[Path], task: TaskInfo, names: Names) -> tuple[dict[Path, Source], dict[str, Feature]]:
    """Check every shard in full. Returns what each one is, and the arrays that they all have."""
    given: dict[Path, Source] = {}
    features: dict[str, Feature] = {}
    for path in tqdm(paths, "checking", unit="shard", leave=False, disable=None):
        with open_shard(path, task, names) as shard:
            shard.check_content()
            if shard.features != (features := features or shard.features):
                raise ValueError(f"its arrays differ from those of {paths[0]}")
        if shard.unread:
            warnings.warn(f"the shards' {', '.join(shard.unread)} will not be imported", stacklevel=1)
        given[path] = {
            "name": path.name,
            "split": split_of(path),
            "episodes": len(shard.lengths),
            "checksums": shard.checksums,
        }
    return given, features


def _sources_after(root: Path, blank: Manifest, given: dict[Path, Source]) -> list[Source]:
    """Return the dataset's sources with the new ones among `given` added. Refuses one that contradicts another."""
    stored = Manifest.load(root) if (root / MANIFEST).exists() else blank
    if stored.recipe != RECIPE:
        raise DatasetError(f"{root} holds a dataset that takes no more shards: choose another --out")
    if stored.task.name == blank.task.name and not blank.features.items() <= stored.features.items():
        raise DatasetError(f"{root} has other arrays than these shards: choose another --out")
    sources, contents = list(stored.sources), [source["checksums"] for source in given.values()]
    for path, new in given.items():
        if same := next((old for old in sources if old["checksums"] == new["checksums"]), None):
            if same["split"] != new["split"]:
                raise DatasetError(
                    f"{path} would go to {new['split']}, and its episodes are in {same['split']} as {same['name']}: "
                    "leave one of the two out, and choose another --out if the wrong one is already imported"
                )
            if not any(same is old and same["name"] == new["name"] for old in stored.sources):
                warnings.warn(f"{path} repeats {same['name']}, so it is skipped", stacklevel=1)
            continue
        for old in sources:
            shares_an_array = any(old["checksums"][key] == new["checksums"][key] for key in ("actions", "observations"))
            if shares_an_array or (old["name"] == new["name"] and old["checksums"] not in contents):
                raise DatasetError(
                    f"{path} looks like another version of {old['name']}: import only the right one, into a new --out. "
                    "If it holds new episodes under an old name, rename it"
                )
        sources.append(new)
    if not any(source["split"] == "train" and source["episodes"] for source in sources):
        raise DatasetError("there are no training episodes in these shards: name one that is not a validation twin")
    first = dict.fromkeys(SPLITS, 0)
    for source in sources:
        first[source["split"]] += source["episodes"]
        if first[source["split"]] > stored.episodes(source["split"]) and source["checksums"] not in contents:
            raise DatasetError(f"{root} was interrupted while importing {source['name']}: give that shard as well")
    return sources


def _missing_episodes(manifest: Manifest, split: str, given: dict[Path, Source], names: Names) -> Iterator[Episode]:
    skip = manifest.episodes(split)
    for source in manifest.sources:
        if source["split"] != split:
            continue
        if skip < source["episodes"]:
            path = next(path for path, found in given.items() if found["checksums"] == source["checksums"])
            with open_shard(path, manifest.task, names) as shard:
                yield from (episode for index, episode in enumerate(shard.episodes()) if index >= skip)
        skip = max(0, skip - source["episodes"])


def _copy(writer: Writer, split: str, episodes: Iterator[Episode]) -> None:
    manifest, wanted = writer.manifest, writer.wanted[split]
    first, part = manifest.episodes(split), None
    most_steps = PART_FRAMES * manifest.features[IMAGE_KEYS[0]].interval if manifest.visual else PART_STEPS
    for index, episode in enumerate(
        tqdm(episodes, split, wanted, initial=first, unit="episode", leave=False, disable=None), first
    ):
        part = part or writer.begin(split, index, images=manifest.visual)
        with os_errors_naming(part.folder):
            part.add(episode)
        if part.steps >= most_steps or index + 1 == wanted:
            writer.stage(part)
            writer.commit()
            part = None
