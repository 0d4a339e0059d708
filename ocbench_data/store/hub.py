"""Downloading datasets from the Hugging Face Hub."""

import re
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache
from tqdm.contrib.concurrent import thread_map

from ocbench_data.errors import DatasetError
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.hub_requests import hub_errors
from ocbench_data.store.manifest import MANIFEST, Location, Manifest
from ocbench_data.store.reader import select_parts

THREADS = 8
"""How many files are downloaded at once."""


def fetch_manifest(repo: str, revision: str | None = None) -> Path:
    """Download a dataset's manifest, and return the cache's folder for that commit, which is named after it."""
    with hub_errors(repo):
        is_commit = re.fullmatch("[0-9a-f]{40}", revision or "")
        if is_commit and isinstance(cached := try_to_load_from_cache(repo, MANIFEST, None, revision, "dataset"), str):
            return Path(cached).parents[1]  # a commit never changes, so the network is not needed at all
        try:
            return Path(hf_hub_download(repo, MANIFEST, repo_type="dataset", revision=revision)).parents[1]
        except errors.GatedRepoError:
            raise
        except errors.RepositoryNotFoundError as error:
            raise DatasetError(
                f"{repo} is neither a folder nor a Hub dataset that you may read: check the name, "
                "log in with `hf auth login`, or ask for ocbench/TASK, which is built if need be"
            ) from error
        except errors.RemoteEntryNotFoundError as error:
            raise DatasetError(
                f"{repo} has no {MANIFEST}: it is another kind of dataset, or its push is unfinished"
            ) from error


def fetch_files(repo: str, root: Path, sizes: Iterable[tuple[str, int]], remedy: str) -> None:
    """Download the files, given as (path, bytes), that `root`, the cache's folder for a commit, does not have yet.

    If they will not fit on the disk, nothing is downloaded, and the error ends with `remedy`.
    """
    missing = {name: size for name, size in sizes if not (root / name).exists()}
    if shortage := disk_shortage(root, sum(missing.values()), f"{remedy}, or set HF_HOME to a larger disk"):
        raise DatasetError(f"{repo}: {shortage}")

    def fetch(name: str) -> None:
        try:
            hf_hub_download(repo, name, repo_type="dataset", revision=root.name)
        except errors.RemoteEntryNotFoundError as error:
            raise DatasetError(f"{repo} lacks {name}: its owner must push it again") from error

    if missing:
        with hub_errors(repo):
            thread_map(fetch, missing, max_workers=THREADS, desc="downloading", unit="file", leave=False, disable=None)


def download(repo: str, *, split: str, episodes: int | None, revision: str | None, images: bool) -> Location:
    """Fetch the parts that hold the first `episodes` of a split, or all of it, into the Hub's cache.

    With `images=False`, their images and other camera data are left out.
    """
    root = fetch_manifest(repo, revision)
    manifest = Manifest.load(root)
    files = [part.files if images else part.files_without_images for part in select_parts(manifest, split, episodes)]
    sizes = ((name, checksum.size) for some in files for name, checksum in some.items())
    fetch_files(repo, root, sizes, "ask for fewer with episodes=N")
    return Location(root, manifest, "hub")


def download_outcomes(repo: str, revision: str | None) -> Location:
    """Fetch only the manifest and the tables of outcomes, which are all that a dataset's summary needs."""
    root = fetch_manifest(repo, revision)
    manifest = Manifest.load(root)
    sizes = ((part.table("outcomes"), part.files[part.table("outcomes")].size) for part in manifest.parts)
    fetch_files(repo, root, sizes, "free some space")
    return Location(root, manifest, "hub")
