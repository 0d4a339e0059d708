"""Downloads the demonstrations that the benchmark's authors have released on the Hugging Face Hub.

The release is made of shards: `.npz` files of whole episodes, at `{lite,full,visual}/TASK-v0/NAME.npz`. Each training
shard has a validation shard beside it, named `NAME-val.npz`. `shards.py` imports them into a dataset.
"""

import json
from pathlib import Path, PurePosixPath

from huggingface_hub import hf_hub_download

from ocbench_data.errors import DatasetError, require_within
from ocbench_data.store.hub import fetch_files
from ocbench_data.store.hub_requests import hub_errors

REPO = "seohongpark/ocbench"
COMMIT = "fd771640f7a47879d8b06657fe05389641b5bff9"
"""The revision that is read, whatever has been pushed since, so that every user gets the same data."""
LISTING = "manifest.jsonl"
"""The release's list of files. Each line is a JSON object with a file's `path`, `bytes`, `kind` and `split`."""


def download_shards(task: str, count: int | None) -> list[Path]:
    """Download a task's training shards and their validation shards into the Hub's cache.

    Args:
        task: The task's name, such as `block-lite-single-task1`.
        count: How many training shards to take, from the first. None takes them all.

    Returns:
        The local paths. Each training shard is followed by its validation shard.
    """
    with hub_errors(REPO):
        listing = Path(hf_hub_download(REPO, LISTING, repo_type="dataset", revision=COMMIT))
    entries = [json.loads(line) for line in listing.read_bytes().splitlines() if line.strip()]
    shards = {entry["path"]: entry for entry in entries if entry["kind"] == "data" and entry["path"].endswith(".npz")}
    training = [path for path, entry in shards.items() if entry["split"] == "train" and _task_of(path) == task]
    training.sort(key=lambda path: (len(path), path))  # shorter names first, so that shard 2 comes before shard 10
    if not training:
        raise DatasetError(f"the authors have released no data for {task}: make it with ocb-gen")
    if count is not None:
        require_within(f"shards ({task} has {len(training)})", count, 1, len(training))
    pairs = [(path, path.removesuffix(".npz") + "-val.npz") for path in training[:count]]
    sizes = {path: shards[path]["bytes"] for pair in pairs for path in pair if path in shards}
    fetch_files(REPO, listing.parent, sizes.items(), "ask for fewer with --shards")
    return [listing.parent / path for path in sizes]


def _task_of(path: str) -> str:
    """Return the name of the task that a shard of the release demonstrates, from the name of its folder."""
    return PurePosixPath(path).parent.name.removesuffix("-v0").replace("-cpu-", "-")
