"""The canonical dataset of each task, `ocbench/TASK`: the paper's number of episodes, with the default seed and knobs.

Each task has a folder in the cache. It holds either the dataset, built here, or a file that names the Hub commit from
which it is downloaded. The first call decides which, and every later call follows it, so that a result never changes
with the state of the network.
"""

import contextlib
import os
import sys
import warnings
from pathlib import Path

from ocbench_data.data.demonstrations import names_a_repo
from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.runtime.locks import file_lock
from ocbench_data.runtime.ranks import launch_rank
from ocbench_data.store.files import disk_shortage, write_atomically
from ocbench_data.store.manifest import MANIFEST, Location, Manifest
from ocbench_data.tasks.registry import Task, get_task

OWNER = "ocbench"
HUB_COMMIT = "hub-commit.txt"
HUB_TIMEOUT = 5
"""Seconds to wait for the Hub's first answer before building."""


def canonical_task(source: str | os.PathLike[str]) -> Task | None:
    """Return the task whose canonical dataset a source names, or None if it names a folder or another repo."""
    owner, _, name = str(source).partition("/")
    return get_task(name) if owner == OWNER and names_a_repo(source) else None


def cache_folder(task: Task) -> Path:
    """Return a task's folder in the Hugging Face cache, which `HF_HOME` moves."""
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "ocbench-data", task.name)


def hub_commit(task: Task) -> str | None:
    """Return the Hub commit that gives a task's dataset, or None if it is built here. Only the first call asks."""
    folder = cache_folder(task)
    try:
        if not (folder / HUB_COMMIT).exists() and not (folder / MANIFEST).exists():
            with file_lock(folder.with_name(f".{task.name}.lock")):  # ranks that ask at once must get one answer
                if not folder.exists() and (commit := _ask_hub(task)):
                    write_atomically(folder / HUB_COMMIT, commit.encode())
                folder.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot write to {folder} ({error.strerror}): set HF_HOME to a folder of your own") from error
    return (folder / HUB_COMMIT).read_text().strip() if (folder / HUB_COMMIT).exists() else None


def built_manifest(task: Task) -> Manifest | None:
    """Return the manifest of what has been built for a task, or None if nothing has. An edited dataset is refused."""
    manifest = Manifest.find(root := cache_folder(task))
    if manifest and not manifest.is_generated:
        raise DatasetError(
            f"{root} has been edited, so it is no longer {OWNER}/{task.name}: "
            "move that folder out of the cache, and the canonical dataset will be built again"
        )
    return manifest


def obtain(task: Task, split: str, episodes: int | None, *, images: bool) -> Location:
    """Download or build the first `episodes` of a split of a task's canonical dataset, or all of that split."""
    wanted = episodes or GenerationConfig(task=task.name).wanted[split]
    root = cache_folder(task)
    if commit := hub_commit(task):
        from ocbench_data.store.hub import download

        try:
            found = download(f"{OWNER}/{task.name}", split=split, episodes=episodes, revision=commit, images=images)
        except UsageError as error:
            raise DatasetError(f"{error}. To choose between the Hub and building afresh, delete {root}") from error
        if (published := found.manifest.episodes(split)) < wanted:
            warnings.warn(f"{OWNER}/{task.name} has only {published:,} of {wanted:,} {split} episodes", stacklevel=3)
        return found
    manifest, images = built_manifest(task), images and task.visual
    if not manifest or manifest.missing({split: wanted}) or (images and manifest.parts_without_images({split: wanted})):
        _build(task, manifest, split, wanted, images)
        manifest = Manifest.load(root)
    return Location(root, manifest, "built")


def _ask_hub(task: Task) -> str | None:
    """Return the latest commit of the task's repo, or None if the Hub cannot give its canonical dataset."""
    from huggingface_hub import HfApi

    from ocbench_data.store.hub import fetch_manifest
    from ocbench_data.store.hub_requests import hub_errors

    repo = f"{OWNER}/{task.name}"
    try:
        with hub_errors(repo):
            commit = HfApi().dataset_info(repo, expand=["sha"], timeout=HUB_TIMEOUT).sha
        manifest = Manifest.load(fetch_manifest(repo, commit))
    except DatasetError:
        return None
    return commit if _is_canonical(manifest, task) else None


def _is_canonical(manifest: Manifest, task: Task) -> bool:
    """Return whether a dataset was generated with the default seed and knobs, by any revision and back end."""
    from ocbench_data.demos.spec import complete_knobs
    from ocbench_data.generate.recipe import blank_manifest, recipe_differences

    canonical = blank_manifest(task, complete_knobs(task, Knobs()), 0, "")
    lacks_images = task.visual and not manifest.visual
    return not lacks_images and not recipe_differences(manifest, canonical, ("revision", "backend"))


def _build(task: Task, stored: Manifest | None, split: str, episodes: int, images: bool) -> None:
    """Generate what the cache lacks of the first `episodes` of a split, after saying what that will cost."""
    from ocbench_data.generate.job import plan_generation

    root, name = cache_folder(task), f"{OWNER}/{task.name}"
    wanted = {"train": 1, "val": 0} | {split: episodes}  # a dataset has at least one training episode
    config = GenerationConfig(
        task=task.name if images else task.name.removeprefix("visual-"),
        episodes=wanted["train"],
        val_episodes=wanted["val"],
        out=root,
        backend=stored.recipe["backend"] if stored else "auto",
    )
    built = stored.episodes(split) if stored else 0
    plan = plan_generation(config, stored, f"pass episodes={built} or fewer, or delete that folder to build it afresh")
    plan.manifest.visual = task.visual  # a visual dataset stays one even if its images come later
    size = plan.estimated_bytes
    if shortage := disk_shortage(root, size, "ask for the first N with episodes=N, or set HF_HOME to a larger disk"):
        with contextlib.suppress(OSError):
            root.rmdir()  # if nothing was ever built, the next call asks the Hub again
        raise DatasetError(f"{name} is not on the Hub and cannot be built: {shortage}")
    if launch_rank()[0] == 0:
        print(
            f"{name} is not available from the Hub, so building {episodes:,} {split} episodes in {root}: "
            f"about {_duration(plan.estimated_seconds)} and {size / 1e9:,.2f} GB",
            file=sys.stderr,
        )
    plan.run()


def _duration(seconds: float) -> str:
    """Return a time in the largest unit of which it has at least two."""
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
