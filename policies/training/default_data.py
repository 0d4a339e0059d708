"""The dataset of a run that is given no `--data`: what its flags describe, and the folder that holds it."""

from collections.abc import Iterator
from pathlib import Path

from ocbench_data import GenerationConfig, get_task
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.job import plan_pool
from ocbench_data.generate.recipe import blank_manifest, recipe_differences
from ocbench_data.store.files import foreign_files
from ocbench_data.store.manifest import IMAGE_KEYS, MANIFEST, Manifest, json_digest
from ocbench_data.store.writer import differences
from ocbench_policies.training.config import RunConfig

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


def choose_folder(dataset: GenerationConfig) -> tuple[Path, str | None]:
    """Return the folder for a dataset, and a line that says what must be generated there, or None if nothing must.

    That is the dataset's own folder, unless it holds something else. Then it is a folder beside it, whose name ends
    in a hash of the recipe.
    """
    worker_pool, root = plan_pool(dataset, 1), dataset.root
    blank = blank_manifest(worker_pool.task, worker_pool.knobs, dataset.seed, worker_pool.backend)
    wanted = f"{dataset.wanted['train']:,} episodes of {dataset.task}"
    conflicts = {}
    for folder in generated_folders(dataset):
        stored = Manifest.load(folder)
        conflicts[folder] = recipe_differences(stored, blank) + _image_differences(stored, dataset.images)
        if not conflicts[folder]:
            news = f"{folder} has only part of {wanted} and their validation episodes, so generating the rest"
            return folder, None if _is_whole(stored, dataset) else news

    folder, reason = root, ""
    if root in conflicts or any(path.name != "meta" for path in foreign_files(root)):
        held = f"was made with {'; '.join(conflicts[root])}" if root in conflicts else "holds other files"
        suffix = json_digest([blank.recipe, vars(dataset.images)])[:SUFFIX_DIGITS]
        folder, reason = root.with_name(f"{root.name}-{suffix}"), f"{root} {held}, and is left as it is. "
    return folder, f"{reason}{folder} is missing, so generating {wanted} there"


def _image_differences(stored: Manifest, asked: ImageConfig) -> list[str]:
    """A phrase for each setting in which stored images differ from those asked for, if there are both."""
    if not asked.resolution or not (images := stored.features.get(IMAGE_KEYS[0])):
        return []
    return list(differences({"resolution": images.shape[0], "image_interval": images.interval}, vars(asked)))


def _is_whole(stored: Manifest, dataset: GenerationConfig) -> bool:
    """Whether a stored dataset has all the episodes and images that are asked for."""
    lacks_images = get_task(dataset.task).visual and stored.parts_without_images(dataset.wanted)
    return not stored.missing(dataset.wanted) and not lacks_images
