"""The dataset of a run that is given no `--data`: what its flags describe, and the folder that holds it."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ocbench_data import GenerationConfig, get_task
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.job import plan_team
from ocbench_data.generate.recipe import blank_manifest
from ocbench_data.store.files import foreign_files
from ocbench_data.store.manifest import IMAGE_KEYS, MANIFEST, Manifest
from ocbench_data.store.writer import differences
from ocbench_policies.config import RunConfig

SMALL_EPISODES, SMALL_RESOLUTION, PAPER_RESOLUTION = 4000, 64, 224
SUFFIX_DIGITS = 8


def described_dataset(c: RunConfig) -> GenerationConfig:
    """Return the dataset that a run's flags describe, in `data/TASK`."""
    task, small = get_task(c.task), c.preset == "small"
    images = ImageConfig(resolution=SMALL_RESOLUTION if small else PAPER_RESOLUTION, image_interval=task.chunk_length)
    return GenerationConfig(
        task=task.name,
        episodes=c.episodes or (SMALL_EPISODES if small else None),
        backend=c.backend,
        knobs=c.knobs,
        images=images if task.visual else ImageConfig(),
    )


def generated_folders(dataset: GenerationConfig) -> Iterator[Path]:
    """Yield the existing folders that `choose_folder` may have chosen, for any recipe."""
    root = dataset.root
    for folder in (root, *sorted(root.parent.glob(f"{root.name}-{'[0-9a-f]' * SUFFIX_DIGITS}"))):
        if (folder / MANIFEST).exists():
            yield folder


def choose_folder(dataset: GenerationConfig) -> tuple[str, str | None]:
    """Return the folder for a dataset, and a line that says what generating it will do, if anything.

    That is the dataset's own folder, unless it holds something else. Then it is a folder beside it, whose name ends
    in a hash of the recipe.
    """
    recipe, root, reason = _recipe(dataset), dataset.root, ""
    suffix = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:SUFFIX_DIGITS]
    beside = root.with_name(f"{root.name}-{suffix}")
    if conflict := _conflict(root, recipe):
        reason = f"{root} {conflict}, and is left as it is. "
    folder = beside if conflict or (beside / MANIFEST).exists() else root
    wanted = f"{dataset.wanted['train']:,} episodes of {dataset.task}"
    if not (folder / MANIFEST).exists():
        return str(folder), f"{reason}{folder} is missing, so generating {wanted} there"
    stored = Manifest.load(folder)
    if stored.missing(dataset.wanted):
        sizes = f"{stored.episodes('train'):,} training and {stored.episodes('val'):,} validation episodes"
        return str(folder), f"{folder} has {sizes}, so generating the rest of {wanted} there"
    return str(folder), None


def _recipe(dataset: GenerationConfig) -> dict[str, Any]:
    """All that the dataset's episodes and images depend on, as JSON."""
    team = plan_team(dataset, 1)
    blank = blank_manifest(team.task, team.knobs, dataset.seed, team.backend)
    recipe = {"task": blank.task.name, **blank.recipe}
    if team.task.visual:
        recipe |= vars(dataset.images)
    return json.loads(json.dumps(recipe))


def _conflict(folder: Path, recipe: dict[str, Any]) -> str | None:
    """Why a folder cannot hold the dataset of a recipe, or None if it can."""
    if not (folder / MANIFEST).exists():
        return "holds other files" if any(path.name != "meta" for path in foreign_files(folder)) else None
    manifest = Manifest.load(folder)
    stored = recipe | {"task": manifest.task.name, "revision": None} | manifest.recipe
    if "resolution" in recipe and (images := manifest.features.get(IMAGE_KEYS[0])):
        stored |= {"resolution": images.shape[0], "image_interval": images.interval}
    changes = list(differences(stored, recipe))
    return f"was made with {'; '.join(changes)}" if changes else None
