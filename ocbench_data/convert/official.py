"""Downloading the shards that the benchmark's authors have released on the Hugging Face Hub."""

import json
from pathlib import Path, PurePosixPath

from huggingface_hub import hf_hub_download

from ocbench_data.errors import DatasetError, require_within
from ocbench_data.store.hub import fetch_files
from ocbench_data.store.hub_requests import hub_errors

REPO, COMMIT = "seohongpark/ocbench", "fd771640f7a47879d8b06657fe05389641b5bff9"
LISTING = "manifest.jsonl"
"""A line for each file of the release, with its `path`, `bytes`, `kind` and `split`."""


def download_shards(task: str, count: int | None) -> list[Path]:
    """Fetch a task's first `count` training shards, or all, each with its validation twin. Returns their paths."""
    with hub_errors(REPO):
        listing = Path(hf_hub_download(REPO, LISTING, repo_type="dataset", revision=COMMIT))
    entries = [json.loads(line) for line in listing.read_bytes().splitlines() if line.strip()]
    shards = {entry["path"]: entry for entry in entries if entry["kind"] == "data" and entry["path"].endswith(".npz")}
    training = sorted(
        (path for path, entry in shards.items() if entry["split"] == "train" and _task_of(path) == task),
        key=lambda path: (len(path), path),
    )
    if not training:
        raise DatasetError(f"the authors have released no data for {task}: make it with ocb-gen")
    if count is not None:
        require_within(f"shards ({task} has {len(training)})", count, 1, len(training))
    names = [name for path in training[:count] for name in (path, f"{path[:-4]}-val.npz") if name in shards]
    fetch_files(REPO, listing.parent, ((name, shards[name]["bytes"]) for name in names), "ask for fewer with --shards")
    return [listing.parent / name for name in names]


def _task_of(path: str) -> str:
    """Return the task of a shard at `{lite,full,visual}/TASK-v0/NAME.npz`."""
    return PurePosixPath(path).parent.name.removesuffix("-v0").replace("-cpu-", "-")
