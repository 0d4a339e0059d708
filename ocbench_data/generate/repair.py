"""Making the damaged files of a dataset again, without touching the rest."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path

from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import DatasetError
from ocbench_data.generate.config import GenerationConfig, ImageConfig
from ocbench_data.generate.images import add_images
from ocbench_data.generate.job import plan_pool
from ocbench_data.generate.pool import EpisodeRequest
from ocbench_data.generate.recipe import REVISION
from ocbench_data.store.export import update_metadata
from ocbench_data.store.integrity import is_intact
from ocbench_data.store.manifest import Manifest, Part
from ocbench_data.store.metadata import DERIVED_FILES, mirror_path
from ocbench_data.store.parts import PartWriter
from ocbench_data.store.writer import STAGING, dataset_lock, install, os_errors_naming


def repair_dataset(root: Path) -> list[str]:
    """Replace whatever fails its checksum, and return the names of the files that did.

    A part's states are simulated again from the recipe, its images are drawn again from its states, and the mirror and
    LeRobot's metadata are written again from the parts.
    """
    with dataset_lock(root):
        manifest = Manifest.load(root)
        listed = manifest.files | manifest.derived
        if not (broken := {name for name, checksum in listed.items() if not is_intact(root / name, checksum)}):
            return []
        stale = set(broken)
        for position, part in enumerate(manifest.ordered_parts):
            if names := broken & part.files_without_images.keys():
                before = part.files_without_images
                _simulate_again(root, manifest, part, min(names))
                if part.files_without_images != before:  # another processor, or a GPU, may round differently
                    stale |= {*part.files, *map(mirror_path, range(position, len(manifest.parts)))}
        undrawn = [part for part in manifest.parts if stale & (part.files.keys() - part.files_without_images.keys())]
        if undrawn and "knobs" not in manifest.recipe and manifest.visual:
            raise DatasetError(f"{root / min(broken)} holds imported images: import the shards again, into a new --out")
        for part in undrawn:
            part.files = part.files_without_images
        was_exported = bool(manifest.mirror)
        manifest.mirror = {name: checksum for name, checksum in manifest.mirror.items() if name not in stale}
        manifest.derived = {}
        manifest.save(root)
        for name in DERIVED_FILES:
            (root / name).unlink(missing_ok=True)
    if undrawn:
        add_images(root, ImageConfig())
    update_metadata(root, mirror=was_exported)
    return sorted(broken)


def _simulate_again(root: Path, manifest: Manifest, part: Part, name: str) -> None:
    recipe = manifest.recipe
    if "knobs" not in recipe:
        raise DatasetError(f"{root / name} holds imported data: import the shards again, into a new --out")
    if recipe["revision"] != REVISION:
        raise DatasetError(
            f"{root / name} comes from revision {recipe['revision']} of the simulator and this is {REVISION}: "
            "restore that file from a copy, or generate the dataset again into a new --out"
        )
    config = GenerationConfig(task=manifest.task.name, seed=recipe["seed"], backend=recipe["backend"])
    worker_pool = plan_pool(replace(config, knobs=Knobs(**recipe["knobs"])), part.episodes)
    requests = (EpisodeRequest(part.split, part.first_episode + offset) for offset in range(part.episodes))
    folder = root / STAGING / "repair"
    shutil.rmtree(folder, ignore_errors=True)
    with os_errors_naming(folder), contextlib.closing(worker_pool.run(requests)) as episodes:
        writer, waiting = PartWriter(folder, manifest, part.first_episode), {}
        for request, episode in episodes:
            waiting[request.episode] = episode
            while (index := part.first_episode + writer.episodes) in waiting:
                writer.add(waiting.pop(index))
        part.steps = writer.steps
        install(root, folder, manifest, part, writer.finish())
