"""Copying episodes into a new dataset, which is how datasets are merged and how a selection is saved."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.appending import PartAppender
from ocbench_data.store.checksums import json_digest
from ocbench_data.store.episode import EpisodeLabels
from ocbench_data.store.export import update_metadata
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.frames import FrameReader
from ocbench_data.store.integrity import check_sizes
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.reader import Reader
from ocbench_data.store.schema import Feature
from ocbench_data.store.staging import dataset_lock, require_dataset_or_empty
from ocbench_data.store.statistics import sketched_keys

REQUIRED_KEYS = ("action", "next.done", "next.truncated")


@dataclass(frozen=True)
class Source:
    """Episodes to be copied from one split of a dataset. They go to the same split of the copy."""

    name: str
    """What the copy calls the dataset. It is never a whole path, because the copy may be published."""
    reader: Reader
    episodes: np.ndarray
    """The indices of the episodes, in increasing order."""

    @property
    def record(self) -> dict[str, Any]:
        """The description of this source in the copy's recipe."""
        digest = json_digest([self.reader.digest, self.episodes.tolist()])[:24]
        return {
            "name": self.name,
            "episodes": len(self.episodes),
            "digest": digest,
            "recipe": self.reader.manifest.recipe,
        }

    @property
    def stored_bytes(self) -> float:
        """About how much disk space the episodes take."""
        reader = self.reader
        has_cameras = any(feature.is_frame for feature in reader.features.values())
        files = [part.files if has_cameras else part.files_without_images for part in reader.parts]
        share = reader.lengths[self.episodes].sum() / sum(part.steps for part in reader.parts)
        return share * sum(checksum.size for some in files for checksum in some.values())


def copy_episodes(sources: Sequence[Source], root: Path, drop: Collection[str] = ()) -> None:
    """Write the episodes of some sources to the dataset in `root`, each with its origin, without the columns in `drop`.

    Repeating an interrupted call finishes it. `root` may also hold a copy that has only the other split.
    """
    blank = _manifest_of_copy(sources, drop)
    planned = {split: sum(record["episodes"] for record in some) for split, some in blank.recipe["copied"].items()}
    require_dataset_or_empty(root)
    if not Manifest.find(root) and (shortage := disk_shortage(root, sum(source.stored_bytes for source in sources))):
        raise DatasetError(shortage)
    with dataset_lock(root, "copy"):  # two processes that ran the same command would each append every episode
        manifest = _open_copy(root, blank, planned)
        appender, missing = PartAppender(root, planned), manifest.missing(planned)
        with tqdm(total=missing, desc="copying", unit="episode", leave=False, disable=None) as bar:
            for split in SPLITS:
                skip = manifest.episodes(split)
                for source in (source for source in sources if source.reader.split == split):
                    for episode in _read_episodes(replace(source, episodes=source.episodes[skip:]), manifest):
                        appender.add(manifest, split, *episode)
                        bar.update()
                    skip = max(0, skip - len(source.episodes))
                appender.commit()
    update_metadata(root)


def _open_copy(root: Path, blank: Manifest, planned: dict[str, int]) -> Manifest:
    """Create the dataset or check the one that is there, enter the sources in its recipe, and return its manifest."""
    with dataset_lock(root):
        manifest = Manifest.find(root) or blank
        ours, stored = blank.recipe["copied"], manifest.recipe.get("copied")
        has_same_sources = stored is not None and all(stored.get(split, ours[split]) == ours[split] for split in ours)
        described = ("task", "features", "targets", "episode_columns", "has_outcomes")
        if not has_same_sources or any(getattr(manifest, name) != getattr(blank, name) for name in described):
            raise DatasetError(f"{root} already holds another dataset: choose a new folder as the output")
        check_sizes(root, manifest.part_files)
        manifest.recipe, manifest.planned = {"copied": (stored or {}) | ours}, manifest.planned | planned
        manifest.save(root)
    return manifest


def _manifest_of_copy(sources: Sequence[Source], drop: Collection[str]) -> Manifest:
    """Return the manifest of an empty copy, after checking that the sources fit together."""
    known = {name for source in sources for name in _columns(source.reader, ())}
    if wrong := [name for name in drop if name not in known or name in REQUIRED_KEYS]:
        raise UsageError(f"cannot drop {wrong[0]!r}: choose from {', '.join(sorted(known - set(REQUIRED_KEYS)))}")
    for other in sources[1:]:
        _require_compatible(sources[0], other, drop)
    for one, other in itertools.combinations(sources, 2):
        _require_distinct(one, other)
    first = sources[0].reader
    features = {key: feature for key, feature in first.features.items() if key not in drop}
    if not any(key.startswith("observation") for key in features):
        raise UsageError("the copy would have no observation: keep the states or the images")
    records: dict[str, list[Any]] = {}
    for source in sources:
        records.setdefault(source.reader.split, []).append(source.record)
    has_images = any(feature.kind == "image" for feature in features.values())
    return Manifest(
        first.task,
        {"copied": records},
        features,
        {name: kind for source in sources for name, kind in source.reader.manifest.targets.items()},
        visual=has_images and any(source.reader.manifest.visual for source in sources),
        has_outcomes=first.has_outcomes,
        episode_columns={name: dtype for name, dtype in first.episode_columns.items() if name not in drop},
        sketched=sketched_keys(features),
    )


def _columns(reader: Reader, drop: Collection[str]) -> dict[str, Feature | str]:
    """Return the feature of each per-step column and the type of each per-episode column."""
    columns: dict[str, Feature | str] = {**reader.features, **reader.episode_columns}
    return {name: column for name, column in columns.items() if name not in drop}


def _require_compatible(one: Source, other: Source, drop: Collection[str]) -> None:
    """Refuse two sources whose episodes cannot be in one dataset, and name the first difference."""
    a, b = one.reader, other.reader
    refusal = f"cannot merge {one.name} and {other.name}"
    if (a.task.name, a.task.fps) != (b.task.name, b.task.fps):
        raise DatasetError(
            f"{refusal}: their tasks are {a.task.name} at {a.task.fps:g} Hz and {b.task.name} at {b.task.fps:g} Hz. "
            "To train on both, use MixedChunks, or give ocb-train both as --data"
        )
    if a.has_outcomes != b.has_outcomes:
        raise DatasetError(
            f"{refusal}: only {one.name if a.has_outcomes else other.name} has outcomes. Mix them instead"
        )
    ours, theirs = _columns(a, drop), _columns(b, drop)
    if unshared := sorted(ours.keys() ^ theirs.keys()):
        raise DatasetError(
            f"{refusal}: only {one.name if unshared[0] in ours else other.name} has {unshared[0]!r}. "
            f"Add it to the other, or leave out what they do not share with --drop {' '.join(unshared)}"
        )
    for name, column in ours.items():
        if column != (other_column := theirs[name]):
            difference = "it has a row per step in only one"
            if isinstance(column, str) and isinstance(other_column, str):
                difference = f"its types are {column} and {other_column}"
            elif isinstance(column, Feature) and isinstance(other_column, Feature):
                field = next(f.name for f in fields(Feature) if vars(column)[f.name] != vars(other_column)[f.name])
                difference = f"its {field} is {vars(column)[field]} in one and {vars(other_column)[field]} in the other"
            raise DatasetError(f"{refusal}: {name!r} differs, for {difference}. Leave it out with --drop {name}")
    for name in a.manifest.targets.keys() & b.manifest.targets.keys():
        if a.manifest.targets[name] != b.manifest.targets[name]:
            raise DatasetError(f"{refusal}: their segments have different types of {name!r}. Write one of them again")


def _require_distinct(one: Source, other: Source) -> None:
    """Refuse two sources that begin with the same episodes, as datasets that were generated from one seed do."""
    a, b = one.reader, other.reader
    recipe = a.manifest.generating_recipe(a.split, 1)
    has_same_recipe = recipe is not None and recipe == b.manifest.generating_recipe(b.split, 1)
    if a.split == b.split and (has_same_recipe or a.digest == b.digest):
        raise DatasetError(
            f"{one.name} and {other.name} have {a.split} episodes in common, which the result would hold twice: "
            "generate one of them with another --seed, or leave it out"
        )


def _read_episodes(
    source: Source, manifest: Manifest
) -> Iterator[tuple[dict[str, Any], EpisodeLabels, dict[str, Any]]]:
    """Yield a source's episodes as the arguments of `PartWriter.add_checked`, with the columns of `manifest`."""
    reader = source.reader
    number_keys = [key for key, feature in manifest.features.items() if not feature.is_frame]
    frames = {key: feature for key, feature in manifest.features.items() if feature.is_frame}
    for chosen in _in_blocks(source):
        table = reader.episode_table[chosen[0] : chosen[-1] + 1]
        columns = {name: table[name].to_pylist() for name in manifest.episode_columns}
        episodes = zip(chosen, reader.read_episodes(chosen, number_keys), reader.read_labels(chosen), strict=True)
        for index, numbers, labels in episodes:
            arrays: dict[str, Any] = {key: numbers[key] for key in number_keys}
            for key in numbers.keys() - arrays.keys():
                arrays[key.replace("final.", "final/", 1)] = numbers[key][None]
            for key, feature in frames.items():
                arrays[key] = FrameReader(reader).chunks(key, index)  # these are copied without being decoded
                if feature.final:
                    arrays[f"final/{key}"] = reader.read(key, index, index + 1, final=True)
            values = {name: column[index - chosen[0]] for name, column in columns.items()}
            yield arrays, labels, values | {"origin.dataset": source.name, "origin.episode": index}


def _in_blocks(source: Source) -> Iterator[list[int]]:
    """Yield the indices of a source's episodes in groups that lie in one part, and are small enough to read at once."""
    reader = source.reader
    for part in reader.parts:
        for block in reader.blocks(part.first_episode, min(part.episode_range.stop, len(reader))):
            if chosen := source.episodes[slice(*source.episodes.searchsorted(block))].tolist():
                yield chosen
