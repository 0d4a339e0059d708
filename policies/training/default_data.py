"""The dataset of a run that is given no `--data`: how it is generated, and which folder holds it."""

from collections.abc import Iterator
from pathlib import Path

from ocbench_data import GenerationConfig, get_task
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.pool import plan_pool
from ocbench_data.generate.recipe import blank_manifest, recipe_differences
from ocbench_data.store.checksums import json_digest
from ocbench_data.store.files import foreign_files
from ocbench_data.store.manifest import MANIFEST, Manifest, differences
from ocbench_data.store.schema import IMAGE_KEYS
from ocbench_policies.training.config import RunConfig

SMALL_RESOLUTION, PAPER_RESOLUTION = 64, 224
"""The width and height of each preset's images [pixels]."""
SUFFIX_DIGITS = 8
"""The length of the hexadecimal hash in a folder named `data/TASK-HASH`."""


def default_dataset(config: RunConfig) -> GenerationConfig:
    """Return the settings that generate the dataset of a run without `--data`."""
    task = get_task(config.tasks[0])
    resolution = SMALL_RESOLUTION if config.preset == "small" else PAPER_RESOLUTION
    return GenerationConfig(
        task=task.name,
        episodes=config.episodes or config.dataset_episodes,
        backend=config.backend,
        knobs=config.knobs,
        images=ImageConfig(resolution=resolution, image_interval=task.chunk_length) if task.visual else ImageConfig(),
    )


def existing_folders(dataset: GenerationConfig) -> Iterator[Path]:
    """Yield each of `data/TASK` and `data/TASK-HASH` that holds a dataset, whatever its recipe."""
    root = dataset.root
    for folder in (root, *sorted(root.parent.glob(f"{root.name}-{'[0-9a-f]' * SUFFIX_DIGITS}"))):
        if (folder / MANIFEST).exists():
            yield folder


def choose_folder(dataset: GenerationConfig) -> tuple[Path, str | None]:
    """Return the folder for a dataset, and a message that says what must be generated there, or None if nothing must.

    A folder that already holds episodes of the same recipe is reused. Otherwise the folder is `data/TASK`, or, if that
    holds something else, `data/TASK-HASH` with a hash of the recipe.
    """
    pool, root = plan_pool(dataset, 1), dataset.root
    wanted = blank_manifest(pool.task, pool.knobs, dataset.seed, pool.backend)
    episodes = f"{dataset.wanted['train']:,} episodes of {dataset.task}"
    conflicts = {}
    for folder in existing_folders(dataset):
        stored = Manifest.load(folder)
        conflicts[folder] = recipe_differences(stored, wanted) + _image_differences(stored, dataset.images)
        if conflicts[folder]:
            continue
        if _is_complete(stored, dataset):
            return folder, None
        return folder, f"{folder} has only part of {episodes} and their validation episodes, so generating the rest"

    folder, reason = root, ""
    if root in conflicts or any(path.name != "meta" for path in foreign_files(root)):
        content = f"was made with {'; '.join(conflicts[root])}" if root in conflicts else "holds other files"
        suffix = json_digest([wanted.recipe, vars(dataset.images)])[:SUFFIX_DIGITS]
        folder, reason = root.with_name(f"{root.name}-{suffix}"), f"{root} {content}, and is left as it is. "
    return folder, f"{reason}{folder} is missing, so generating {episodes} there"


def _image_differences(stored: Manifest, wanted: ImageConfig) -> list[str]:
    """Return a phrase for each setting in which stored images differ from the wanted ones, if there are both."""
    if not wanted.resolution or not (images := stored.features.get(IMAGE_KEYS[0])):
        return []
    return list(differences({"resolution": images.shape[0], "image_interval": images.interval}, vars(wanted)))


def _is_complete(stored: Manifest, dataset: GenerationConfig) -> bool:
    """Return whether a stored dataset has all the wanted episodes and their images."""
    lacks_images = get_task(dataset.task).visual and stored.parts_without_images(dataset.wanted)
    return not stored.missing(dataset.wanted) and not lacks_images
