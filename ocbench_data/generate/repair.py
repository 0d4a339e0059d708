"""Making the damaged files of a dataset again, without touching the rest."""

import shutil
from dataclasses import replace
from pathlib import Path

from ocbench_data.errors import DatasetError
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.images import FRAME_STEP, add_images
from ocbench_data.generate.parts import make_part
from ocbench_data.generate.recipe import REVISION
from ocbench_data.store.export import update_metadata
from ocbench_data.store.integrity import is_intact
from ocbench_data.store.manifest import Manifest, Part
from ocbench_data.store.metadata import mirror_path
from ocbench_data.store.schema import CAMERA_GROUPS, MAIN_GROUP
from ocbench_data.store.staging import STAGING, dataset_lock, discard_derived, install


def repair_dataset(root: Path) -> list[str]:
    """Replace whatever fails its checksum, and return the names of the files that did.

    A part's states are simulated again from the recipe, its images are drawn again from its states, and the mirror and
    LeRobot's metadata are written again from the parts.

    Raises:
        DatasetError: Before anything is changed, if a damaged file holds data that cannot be made again.
    """
    with dataset_lock(root):
        manifest = Manifest.load(root)
        listed = manifest.files | manifest.derived
        if not (damaged := {name for name, checksum in listed.items() if not is_intact(root / name, checksum)}):
            return []
        for part in manifest.parts:
            for name in sorted(damaged & part.files.keys()):
                _require_repairable(root, manifest, part, name)

        outdated = set(damaged)
        for position, part in enumerate(manifest.ordered_parts):
            if damaged & (before := part.files_without_images).keys():
                _simulate_again(root, manifest, part)
                if part.files_without_images != before:  # another processor, or a GPU, may round differently
                    outdated |= {*part.files, *map(mirror_path, range(position, len(manifest.parts)))}
        files_before = len(manifest.part_files)
        for part in manifest.parts:
            for group in (part.group(name) for name in CAMERA_GROUPS.values()):
                if any(name.startswith(group) for name in outdated):
                    part.files = {name: checksum for name, checksum in part.files.items() if not name.startswith(group)}
        had_mirror = bool(manifest.mirror)
        manifest.mirror = {name: checksum for name, checksum in manifest.mirror.items() if name not in outdated}
        discard_derived(root, manifest)
        manifest.save(root)
    if len(manifest.part_files) < files_before:
        add_images(root, ImageConfig())
    update_metadata(root, mirror=had_mirror)
    return sorted(damaged)


def _require_repairable(root: Path, manifest: Manifest, part: Part, name: str) -> None:
    """Refuse to repair a part's file unless this library made its content, and can make the same again."""
    recipe = manifest.generating_recipe(part.split, part.episode_range.stop)
    for column in manifest.added_columns:
        if name in part.column_files(column):
            raise DatasetError(
                f"{root / name} holds the added column {column!r}: restore that file from a copy, "
                "or compute the column again with demos.add_column(..., overwrite=True)"
            )
    is_camera_data = name not in part.files_without_images
    if is_camera_data and (recipe or _was_drawn(part, name)):
        return
    if not recipe:
        kind = "written" if manifest.is_written else "copied" if "copied" in manifest.recipe else "imported"
        raise DatasetError(
            f"{root / name} holds {kind} data, which cannot be simulated again: "
            "restore that file from a copy, or make the dataset again in a new folder"
        )
    if recipe["revision"] != REVISION:
        raise DatasetError(
            f"{root / name} comes from revision {recipe['revision']} of the simulator and this is {REVISION}: "
            "restore that file from a copy, or generate the dataset again into a new --out"
        )


def _was_drawn(part: Part, name: str) -> bool:
    """Return whether a file's group of camera data was drawn from the states. Only such a group lists its steps."""
    group = name.partition(".zarr/")[0]
    return f"{group}.zarr/{FRAME_STEP}/zarr.json" in part.files


def _simulate_again(root: Path, manifest: Manifest, part: Part) -> None:
    """Replace a generated part's states and tables, keeping any columns that were added to it."""
    generated = replace(
        manifest,
        recipe=manifest.generating_recipe(part.split, part.episode_range.stop) or {},
        features={key: feature for key, feature in manifest.features.items() if key not in manifest.added_columns},
        episode_columns={},
    )
    folder = root / STAGING / "repair"
    staged = make_part(generated, part.split, part.episode_range, folder)
    files = dict(staged.files)
    if manifest.added_columns and files["outcomes.parquet"] != part.files[part.table("outcomes")]:
        raise DatasetError(
            f"this machine simulates part {part.number} of {root} slightly differently, so the columns that were "
            "added would no longer fit it: restore the damaged file from a copy"
        )
    group = part.group(MAIN_GROUP)
    for key in manifest.features.keys() & set(manifest.added_columns):  # the whole group is about to be replaced
        shutil.copytree(root / group / key, folder / f"{MAIN_GROUP}.zarr" / key)
        files |= {name.replace(group, f"{MAIN_GROUP}.zarr"): file for name, file in part.column_files(key).items()}
    part.steps = staged.steps
    install(root, folder, manifest, part, files)
