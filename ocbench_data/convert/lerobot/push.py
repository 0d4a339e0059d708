"""Publishes a LeRobot export to the Hugging Face Hub.

The export's `RECORD` goes first, so that a repeated push knows the repo as its own. `meta/info.json` goes last, and
then the tag that LeRobot downloads by, so LeRobot never finds half a dataset. Files that are there are not sent again.
"""

import functools
from pathlib import Path

from huggingface_hub import CommitOperationAdd, HfApi, errors, hf_hub_download
from tqdm import tqdm

from ocbench_data.convert.lerobot.export import RECORD
from ocbench_data.convert.lerobot.source import LeRobotSource
from ocbench_data.errors import DatasetError
from ocbench_data.store.card import CARD
from ocbench_data.store.card_text import Card, read_card, with_additions
from ocbench_data.store.hub_requests import hub_errors, retrying
from ocbench_data.store.lerobot_format import INFO
from ocbench_data.store.push import FILES_PER_COMMIT, move_tag

DATASET_FILES = ("meta/**/[!.]*.json", "meta/**/[!.]*.parquet", "data/**/[!.]*.parquet", "videos/**/[!.]*.mp4")
"""What is uploaded besides the card. Whatever else a user keeps in the folder stays private."""


def open_export_repo(out: Path, repo: str, *, public: bool) -> bool:
    """Check an export, and create its repo unless it exists. Return whether the repo is public.

    Args:
        out: The export's folder.
        repo: The repo's name, as `owner/name`. One that holds anything but this export is refused.
        public: Whether to make a new repo public.
    """
    if not (out / INFO).exists():
        raise DatasetError(f"the export in {out} is unfinished: repeat the ocb-export command")
    source = LeRobotSource(out)
    source.require_files(source.episodes, source.video_keys)
    with hub_errors(repo):
        if repo.count("/") != 1:
            raise errors.HFValidationError(repo)
        retrying(lambda: HfApi().create_repo(repo, repo_type="dataset", private=not public, exist_ok=True))
        return retrying(lambda: _read_repo(out, repo))[1]


def _read_repo(out: Path, repo: str) -> tuple[str, bool, Card]:
    """Return a repo's latest commit, whether it is public, and its card. Refuse one that holds something else."""
    info = HfApi().dataset_info(repo, expand=["sha", "private"])
    commit = str(info.sha)
    files = set(HfApi().list_repo_files(repo, repo_type="dataset", revision=commit))

    def download(name: str) -> Path:
        return Path(hf_hub_download(repo, name, repo_type="dataset", revision=commit))

    card = read_card(download(CARD)) if CARD in files else Card()
    is_blank = files <= {".gitattributes", CARD} and not card.paragraphs  # as the Hub's web form makes a repo
    if not is_blank and (RECORD not in files or download(RECORD).read_bytes() != (out / RECORD).read_bytes()):
        raise DatasetError(f"{repo} holds something other than this export, which could be lost: push to a new repo")
    return commit, not info.private, card


def push_export(out: Path, repo: str) -> None:
    """Upload the export in `out` to a repo that `open_export_repo` has checked."""
    found = sorted(path.relative_to(out).as_posix() for pattern in DATASET_FILES for path in out.glob(pattern))
    names = [RECORD, *(name for name in found if name not in (RECORD, INFO))]
    sizes = {name: (out / name).stat().st_size for name in names}

    def commit(batch: list[str], *, with_card: bool = False) -> str:
        parent, _, card_on_hub = _read_repo(out, repo)
        operations = [CommitOperationAdd(name, out / name) for name in batch]
        if with_card:
            card = with_additions(read_card(out / CARD), card_on_hub)
            operations.append(CommitOperationAdd(CARD, str(card).encode()))
        message = "Describe the dataset" if with_card else "Add data"
        return (
            HfApi()
            .create_commit(repo, operations, commit_message=message, repo_type="dataset", parent_commit=parent)
            .oid
        )

    bar = tqdm(desc="uploading", total=sum(sizes.values()), unit="B", unit_scale=True, leave=False, disable=None)
    with hub_errors(repo), bar:
        for first in range(0, len(names), FILES_PER_COMMIT):
            batch = names[first : first + FILES_PER_COMMIT]
            retrying(functools.partial(commit, batch))
            bar.update(sum(sizes[name] for name in batch))
        last_commit = retrying(lambda: commit([INFO], with_card=True))
        retrying(lambda: move_tag(repo, last_commit))
