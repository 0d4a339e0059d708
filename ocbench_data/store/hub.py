"""Publishing to the Hugging Face Hub, and downloading from it."""

import contextlib
import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, hf_hub_download
from tqdm.contrib.concurrent import thread_map

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.card import PREVIEW
from ocbench_data.store.export import export
from ocbench_data.store.manifest import MANIFEST, Manifest
from ocbench_data.store.metadata import CARD, DERIVED_FILES
from ocbench_data.store.reader import select_parts, verify

FILES_PER_COMMIT = 100
LEROBOT_TAG = "v3.0"
RECONNECT = "connect, unset HF_HUB_OFFLINE if it is set, and repeat the command"


@contextlib.contextmanager
def hub_errors(repo: str) -> Iterator[None]:
    """Turn the client's failures into one line that names the cause and the remedy."""
    try:
        yield
    except errors.HFValidationError as error:
        raise UsageError(f"{repo!r} is not the name of a Hub repo, such as me/block-single-task1") from error
    except Exception as error:
        chain = [error, error.__cause__]
        status = next((e.response.status_code for e in chain if isinstance(e, errors.HfHubHTTPError)), None)
        if isinstance(error, errors.RevisionNotFoundError):
            cause = "it has no such revision"
        elif status in (401, 403):
            cause = f"the Hub refused the token ({status}): log in with `hf auth login`, with write access to push"
        elif status == 404:
            cause = "it is neither a folder nor a Hub repo that you may read: check the name, or log in"
        elif status == 429:
            cause = "the Hub is limiting the rate of requests (429): log in, or wait and repeat the command to carry on"
        elif status:
            cause = f"the Hub answered with error {status}: repeat the command later to carry on"
        elif isinstance(error, errors.LocalEntryNotFoundError):
            cause = f"there is no such folder, the cache lacks a file, and the Hub cannot be reached: {RECONNECT}"
        elif isinstance(error, errors.OfflineModeIsEnabled):
            cause = f"the Hub cannot be reached: {RECONNECT}"
        elif type(error).__module__.startswith("httpx"):
            cause = f"the connection to the Hub failed ({error}): repeat the command to carry on"
        else:
            raise
        raise DatasetError(f"{repo}: {cause}") from error


def _fetch_manifest(repo: str, revision: str | None = None) -> Path:
    """Download the manifest, and return the cache's folder for that commit."""
    return Path(hf_hub_download(repo, MANIFEST, repo_type="dataset", revision=revision)).parents[1]


def download(repo: str, *, split: str, episodes: int | None, revision: str | None, images: bool) -> Path:
    """Fetch the parts that hold the first episodes of a split into the Hub's cache, and return the folder."""
    with hub_errors(repo):
        try:
            root = _fetch_manifest(repo, revision)
        except errors.RepositoryNotFoundError as error:
            command = shlex.join(["ocb-gen", "--task", repo.partition("/")[2]])
            raise DatasetError(
                f"{repo} is neither a folder nor a Hub dataset that you may read: "
                f"make it with `{command}`, or log in with a valid token (`hf auth login`)"
            ) from error
        except errors.RemoteEntryNotFoundError as error:
            raise DatasetError(
                f"{repo} has no {MANIFEST}: it is another kind of dataset, or its push is unfinished"
            ) from error

        def fetch(name: str) -> None:
            try:
                hf_hub_download(repo, name, repo_type="dataset", revision=root.name)
            except errors.RemoteEntryNotFoundError as error:
                raise DatasetError(f"{repo} lacks {name}: its owner must push it again") from error

        parts = select_parts(Manifest.load(root), split, episodes)
        names = [name for part in parts for name in (part.files if images else part.files_without_images)]
        if missing := [name for name in names if not (root / name).exists()]:
            thread_map(fetch, missing, max_workers=8, desc="downloading", unit="file", leave=False, disable=None)
    return root


def open_repo(repo: str, *, public: bool) -> Manifest | None:
    """Create a repo unless it exists, and return the manifest of the dataset that it holds, if any."""
    api = HfApi()
    with hub_errors(repo):
        if repo.count("/") != 1:
            raise errors.HFValidationError(repo)
        api.create_repo(repo, repo_type="dataset", private=not public, exist_ok=True)
        files = api.list_repo_files(repo, repo_type="dataset")
        if MANIFEST in files:
            return Manifest.load(_fetch_manifest(repo))
    if "meta/info.json" in files:
        raise DatasetError(f"{repo} holds another LeRobot dataset: push to a new repo")
    return None


def push(root: Path, repo: str, *, public: bool = False) -> None:
    """Upload a dataset: the data, then in one commit all that refers to it, then LeRobot's tag.

    Files that the repo already has are not sent again, so repeating an interrupted push carries on.
    """
    verify(root)
    published = open_repo(repo, public=public)
    manifest = export(root, repo)
    files = manifest.files
    old = published.files if published else {}
    if published and any(files.get(name) != old[name] for name in old if name not in published.mirror):
        raise DatasetError(f"{repo} holds other episodes than {root}, and they would be lost: push to a new repo")

    api = HfApi()

    def commit(message: str, added: list[str], deleted: tuple[str, ...] = ()) -> None:
        operations = [CommitOperationAdd(name, root / name) for name in added]
        api.create_commit(
            repo, [*operations, *map(CommitOperationDelete, deleted)], commit_message=message, repo_type="dataset"
        )

    with hub_errors(repo):
        fresh = (name for name in files if name not in old)
        while batch := list(itertools.islice(fresh, FILES_PER_COMMIT)):
            commit("Add data", batch)
        changed = [name for name in files if name in old and files[name] != old[name]]
        described = [MANIFEST, *DERIVED_FILES, CARD, *[PREVIEW] * (root / PREVIEW).exists()]
        commit("Describe the dataset", changed + described, tuple(name for name in old if name not in files))
        with contextlib.suppress(errors.RevisionNotFoundError):
            api.delete_tag(repo, tag=LEROBOT_TAG, repo_type="dataset")
        api.create_tag(repo, tag=LEROBOT_TAG, repo_type="dataset")
