"""Imports shards, the `.npz` files in which the benchmark's authors release episodes, into a dataset.

Shards can be imported all at once or a few at a time. The manifest lists each one under `sources`, with the checksums
of its arrays, before its episodes are copied. That list lets a later import skip the shards that are already there,
refuse changed ones, and finish one that was interrupted.

The manifest is the dataset's index file. Its `recipe` says how the episodes were made, and its `parts` are the groups
of files that hold them, each with consecutive episodes of one split.
"""

import itertools
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ocbench_data.convert.shard_files import EntryNames, open_shard
from ocbench_data.errors import DatasetError
from ocbench_data.store.episode import Episode
from ocbench_data.store.export import update_metadata
from ocbench_data.store.manifest import MANIFEST, SPLITS, Manifest
from ocbench_data.store.schema import IMAGE_KEYS, Feature, TaskInfo
from ocbench_data.store.staging import dataset_lock, os_errors_naming
from ocbench_data.store.writer import Writer

Source = dict[str, Any]
"""A shard as the manifest lists it: its `name`, `split`, number of `episodes` and the `checksums` of its arrays."""

RECIPE = {"imported": True}
"""The manifest's `recipe` in every dataset that is made of shards."""
VALIDATION_WORDS = {"val", "valid", "validation"}
PART_STEPS = 2_500_000
"""A part of the dataset ends once it has this many steps."""
PART_FRAMES = 50_000
"""If the shards hold images, a part instead ends once it has this many frames from each camera."""


def find_shards(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with each folder replaced by the `.npz` files under it, sorted so that 2 comes before 10."""

    def with_padded_numbers(path: Path) -> str:
        return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path))

    shards = []
    for path in paths:
        # A name that starts with a dot is macOS's metadata about a file, or a download that is under way.
        found = sorted(path.rglob("[!.]*.[nN][pP][zZ]"), key=with_padded_numbers) if path.is_dir() else [path]
        if not found:
            raise DatasetError(f"{path} holds no .npz file: give the folder that has the shards")
        shards += found
    return shards


def split_of(path: Path) -> str:
    """Return `val` for a shard that has a validation word in its name or as the name of its folder, else `train`."""
    spaced_camel_case = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path.name)
    words = re.findall(r"[a-z]+", spaced_camel_case.lower())
    folder_names = (path.parent.name, path.parent.resolve().name)  # the second names `.` and `..`, and follows links
    return "val" if VALIDATION_WORDS & {*words, *map(str.lower, folder_names)} else "train"


def import_shards(paths: Sequence[Path], root: Path, task: TaskInfo, entry_names: EntryNames) -> None:
    """Copy shards into a dataset, skipping those that it already has. Nothing is written unless all are valid.

    Args:
        paths: Shards, or folders of shards.
        root: The dataset's folder. It is created if it does not exist.
        task: The task that the shards demonstrate.
        entry_names: The names of the entries of that task's vectors.
    """
    shards, features = _check_shards(find_shards(paths), task, entry_names)
    blank = Manifest(task, RECIPE, features, {}, visual=IMAGE_KEYS[0] in features)
    _merged_sources(root, blank, shards)  # to refuse a conflict before anything is written
    Writer(root, blank, dict.fromkeys(SPLITS, 0))  # opening a writer creates the dataset, with no episodes
    # The "import" lock keeps out other imports throughout. The plain one guards the manifest while it is edited.
    with dataset_lock(root, "import"):
        with dataset_lock(root):
            manifest = Manifest.load(root)
            manifest.sources = _merged_sources(root, blank, shards)
            manifest.save(root)
        wanted = {split: sum(s["episodes"] for s in manifest.sources if s["split"] == split) for split in SPLITS}
        writer = Writer(root, blank, wanted)
        writer.commit()  # adds any part that an interrupted import had finished
        for split in SPLITS:
            _write_parts(writer, split, _missing_episodes(writer.manifest, split, shards, entry_names))
    update_metadata(root)


def _check_shards(
    paths: list[Path], task: TaskInfo, entry_names: EntryNames
) -> tuple[dict[Path, Source], dict[str, Feature]]:
    """Check every byte of every shard. Return each one's entry for the manifest, and the features that all share."""
    shards: dict[Path, Source] = {}
    features: dict[str, Feature] = {}
    for path in tqdm(paths, "checking", unit="shard", leave=False, disable=None):
        with open_shard(path, task, entry_names) as shard:
            shard.check_content()
            features = features or shard.features
            if shard.features != features:
                # `open_shard` turns this into an error that names the shard.
                raise ValueError(f"the names, types or shapes of its arrays differ from those of {paths[0]}")
        if shard.unknown_arrays:
            warnings.warn(f"the shards' {', '.join(shard.unknown_arrays)} will not be imported", stacklevel=1)
        shards[path] = {
            "name": path.name,
            "split": split_of(path),
            "episodes": len(shard.lengths),
            "checksums": shard.checksums,
        }
    return shards, features


def _merged_sources(root: Path, blank: Manifest, shards: dict[Path, Source]) -> list[Source]:
    """Return the sources of the dataset at `root`, followed by those of `shards` that are new to it.

    `blank` is the manifest of an empty dataset for these shards. A shard that conflicts with another is refused.
    """
    stored = Manifest.load(root) if (root / MANIFEST).exists() else blank
    if stored.recipe != RECIPE:
        raise DatasetError(f"{root} holds a dataset that takes no more shards: choose another --out")
    # The dataset may have more arrays than the shards, such as images drawn later. `Writer` refuses another task.
    if stored.task.name == blank.task.name and not blank.features.items() <= stored.features.items():
        raise DatasetError(f"{root} has other arrays than these shards: choose another --out")
    sources = list(stored.sources)
    given_checksums = [source["checksums"] for source in shards.values()]
    for path, new in shards.items():
        if same := next((old for old in sources if old["checksums"] == new["checksums"]), None):
            if same["split"] != new["split"]:
                raise DatasetError(
                    f"{path} would go to {new['split']}, and its episodes are in {same['split']} as {same['name']}: "
                    "leave one of the two out, and choose another --out if the wrong one is already imported"
                )
            was_imported_before = any(same is old for old in stored.sources) and same["name"] == new["name"]
            if not was_imported_before:
                warnings.warn(f"{path} repeats {same['name']}, so it is skipped", stacklevel=1)
            continue
        for old in sources:
            # A corrected shard either repeats some of an old one's data, or has its name when the old is not given.
            shares_an_array = any(old["checksums"][key] == new["checksums"][key] for key in ("actions", "observations"))
            replaces_the_file = old["name"] == new["name"] and old["checksums"] not in given_checksums
            if shares_an_array or replaces_the_file:
                raise DatasetError(
                    f"{path} looks like another version of {old['name']}: import only the right one, into a new --out. "
                    "If it holds new episodes under an old name, rename it"
                )
        sources.append(new)
    if not any(source["split"] == "train" and source["episodes"] for source in sources):
        raise DatasetError("there are no training episodes in these shards: name one that is not a validation shard")
    # Episodes are copied in the order of the sources, so one that is listed and not yet copied must be given again.
    episodes_so_far = dict.fromkeys(SPLITS, 0)
    for source in sources:
        split = source["split"]
        episodes_so_far[split] += source["episodes"]
        if episodes_so_far[split] > stored.episodes(split) and source["checksums"] not in given_checksums:
            raise DatasetError(f"{root} was interrupted while importing {source['name']}: give that shard as well")
    return sources


def _missing_episodes(
    manifest: Manifest, split: str, shards: dict[Path, Source], entry_names: EntryNames
) -> Iterator[Episode]:
    """Yield, in order, the episodes of a split that the manifest's sources list and the dataset does not have yet."""
    to_skip = manifest.episodes(split)
    for source in manifest.sources:
        if source["split"] != split:
            continue
        if to_skip < source["episodes"]:
            path = next(path for path, given in shards.items() if given["checksums"] == source["checksums"])
            with open_shard(path, manifest.task, entry_names) as shard:
                yield from itertools.islice(shard.episodes(), to_skip, None)
        to_skip = max(0, to_skip - source["episodes"])


def _write_parts(writer: Writer, split: str, episodes: Iterator[Episode]) -> None:
    """Append episodes to a split. Each part joins the dataset as soon as it is full."""
    manifest, total = writer.manifest, writer.wanted[split]
    first, part = manifest.episodes(split), None
    part_steps = PART_FRAMES * manifest.features[IMAGE_KEYS[0]].interval if manifest.visual else PART_STEPS
    progress = tqdm(episodes, split, total, initial=first, unit="episode", leave=False, disable=None)
    for index, episode in enumerate(progress, first):
        part = part or writer.begin(split, index, images=manifest.visual)
        with os_errors_naming(part.folder):
            part.add(episode)
        if part.steps >= part_steps or index + 1 == total:
            writer.stage(part)
            writer.commit()
            part = None
