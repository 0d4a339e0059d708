"""The canonical dataset of each task, `ocbench/TASK`: the paper's number of episodes, with the default seed and knobs.

Each task has a folder in the cache. It holds either the dataset, built here, or a note of the Hub commit that gives it.
The first call decides which, and every later call follows it, so a result never changes with the network.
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
from ocbench_data.runtime.machine import launch_rank
from ocbench_data.store.files import disk_shortage, write_atomically
from ocbench_data.store.manifest import MANIFEST, SPLITS, Manifest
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


def obtain(task: Task, split: str, episodes: int | None, *, images: bool) -> tuple[Path, str]:
    """Download or build the first episodes of a split, or all. Returns the dataset's folder, and "hub" or "built"."""
    wanted = episodes or GenerationConfig(task=task.name).wanted[split]
    if commit := hub_commit(task):
        from ocbench_data.store.hub import download

        try:
            root = download(f"{OWNER}/{task.name}", split=split, episodes=episodes, revision=commit, images=images)
        except UsageError as error:
            raise DatasetError(
                f"{error}. To choose between the Hub and building afresh, delete {cache_folder(task)}"
            ) from error
        if (published := Manifest.load(root).episodes(split)) < wanted:
            warnings.warn(f"{OWNER}/{task.name} has only {published:,} of {wanted:,} {split} episodes", stacklevel=3)
        return root, "hub"
    root = cache_folder(task)
    stored = Manifest.load(root) if (root / MANIFEST).exists() else None
    images = images and task.visual
    if not stored or stored.missing({split: wanted}) or (images and stored.parts_without_images({split: wanted})):
        _build(task, stored, split, wanted, images)
    return root, "built"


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
    from ocbench_data.demos.strategy import complete_knobs
    from ocbench_data.generate.recipe import blank_manifest, recipe_differences

    canonical = blank_manifest(task, complete_knobs(task, Knobs()), 0, "")
    return manifest.visual >= task.visual and not recipe_differences(manifest, canonical, ("revision", "backend"))


def _build(task: Task, stored: Manifest | None, split: str, episodes: int, images: bool) -> None:
    from ocbench_data.generate.job import generate_dataset, plan_pool
    from ocbench_data.generate.recipe import REVISION, blank_manifest
    from ocbench_data.generate.sizes import estimated_bytes, estimated_seconds
    from ocbench_data.store.writer import Writer

    root, name = cache_folder(task), f"{OWNER}/{task.name}"
    wanted = {"train": 1, "val": 0} | {split: episodes}  # a dataset has at least one training episode
    config = GenerationConfig(
        task=task.name if images else task.name.removeprefix("visual-"),
        episodes=wanted["train"],
        val_episodes=wanted["val"],
        out=root,
        backend=stored.recipe["backend"] if stored else "auto",
    )
    if stored and stored.recipe["revision"] != REVISION and stored.missing(wanted):
        raise DatasetError(
            f"{name} was built by revision {stored.recipe['revision']} of the simulator, so it cannot be extended: "
            f"pass episodes={stored.episodes(split)} or fewer, or delete {root} to build it afresh"
        )
    worker_pool = plan_pool(config, sum(wanted.values()))
    blank = blank_manifest(task, worker_pool.knobs, config.seed, worker_pool.backend)
    size = estimated_bytes(config, stored or blank)
    if shortage := disk_shortage(root, size, "ask for the first N with episodes=N, or set HF_HOME to a larger disk"):
        with contextlib.suppress(OSError):
            root.rmdir()  # if nothing was ever built, the next call asks the Hub again
        raise DatasetError(f"{name} is not on the Hub and cannot be built: {shortage}")
    rank, ranks = launch_rank()
    seconds = estimated_seconds(config, stored or blank, worker_pool.workers * ranks, worker_pool.device != "cpu")
    if rank == 0:
        print(
            f"{name} is not available from the Hub, so building {episodes:,} {split} episodes in {root}: "
            f"about {_duration(seconds)} and {size / 1e9:,.2f} GB",
            file=sys.stderr,
        )
    if not stored:
        Writer(root, blank, dict.fromkeys(SPLITS, 0))  # a visual dataset stays one even if its images come later
    generate_dataset(config)


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"
