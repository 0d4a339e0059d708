"""Publishing a dataset to the Hugging Face Hub.

Every change is made on top of a commit whose content was read and checked, and names that commit as its parent. After
any failure the repo is read again, so a push never acts on a stale view, and never sends a file twice.
"""

import contextlib
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, errors, hf_hub_download
from huggingface_hub.hf_api import RepoFile
from tqdm import tqdm

from ocbench_data.errors import DatasetError
from ocbench_data.store.card import CARD, PREVIEW
from ocbench_data.store.card_text import Card, read_card, with_additions
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.export import export
from ocbench_data.store.hub_requests import hub_errors, retrying
from ocbench_data.store.integrity import check_hashes
from ocbench_data.store.manifest import MANIFEST, Manifest
from ocbench_data.store.schema import CAMERA_GROUPS, MAIN_GROUP

FILES_PER_COMMIT = 100
LEROBOT_TAG = "v3.0"
"""LeRobot downloads the commit that has this tag."""
PART_FILE = re.compile(
    rf"zarr/({'|'.join([MAIN_GROUP, *CAMERA_GROUPS.values()])})-\d+\.zarr/.*"
    r"|meta/(outcomes|segments|sketches|origins|columns/[^/]+)/part-\d+\.parquet"
)
MIRROR_FILE = re.compile(r"data/chunk-\d+/file-\d+\.parquet")


@dataclass(frozen=True)
class Remote:
    """A repo as it is at its latest commit."""

    commit: str
    public: bool
    files: dict[str, RepoFile]
    manifest: Manifest | None
    """None if the repo is empty, or holds only the beginning of a push."""
    card: Card

    def holds(self, root: Path, name: str, checksum: Checksum) -> bool:
        """Return whether the repo has a local file's content under the same name."""
        if not (file := self.files.get(name)) or file.size != checksum.size:
            return False
        if file.lfs:
            return file.lfs.sha256 == checksum.sha256
        return file.blob_id == hashlib.sha1(b"blob %d\0" % file.size + (root / name).read_bytes()).hexdigest()


def open_repo(repo: str, *, public: bool) -> Remote:
    """Create a repo unless it exists, and read it. One that holds anything but a dataset of ours is refused."""
    with hub_errors(repo):
        if repo.count("/") != 1:
            raise errors.HFValidationError(repo)
        retrying(lambda: HfApi().create_repo(repo, repo_type="dataset", private=not public, exist_ok=True))
        return retrying(lambda: _read_remote(repo))


def _read_remote(repo: str) -> Remote:
    """Read a repo's latest commit, and refuse one whose files are not a dataset of ours."""
    api = HfApi()
    info = api.dataset_info(repo, expand=["sha", "private"])
    commit = str(info.sha)
    tree = api.list_repo_tree(repo, recursive=True, revision=commit, repo_type="dataset")
    files = {file.path: file for file in tree if isinstance(file, RepoFile)}

    def fetch(name: str) -> Path:  # at a branch's name, a failed request would give the cache's older copy
        return Path(hf_hub_download(repo, name, repo_type="dataset", revision=commit))

    card = read_card(fetch(CARD)) if CARD in files else Card()
    if MANIFEST in files:
        return Remote(commit, not info.private, files, Manifest.load(fetch(MANIFEST).parents[1]), card)
    has_parts = any(map(PART_FILE.fullmatch, files))
    for name in files:
        is_ours = PART_FILE.fullmatch(name) or (has_parts and MIRROR_FILE.fullmatch(name))
        is_blank = name == ".gitattributes" or (name == CARD and not card.paragraphs)  # as the Hub's form makes them
        if not (is_ours or is_blank):
            raise DatasetError(f"{repo} holds something else ({name}), which could be lost: push to a new repo")
    return Remote(commit, not info.private, files, None, card)


def push(root: Path, repo: str) -> None:
    """Upload a dataset to a repo from `open_repo`: the data, then the metadata, then LeRobot's tag."""
    check_hashes(root, Manifest.load(root).part_files)
    manifest = export(root, repo)
    with hub_errors(repo), tqdm(desc="uploading", unit="B", unit_scale=True, leave=False, disable=None) as bar:
        upload = _Upload(root, repo, manifest, bar)
        commit = retrying(upload.run, lambda: upload.uploaded_files)
        retrying(lambda: move_tag(repo, commit))


class _Upload:
    """The upload of one state of a dataset. After a failure, `run` can be called again to carry on."""

    def __init__(self, root: Path, repo: str, manifest: Manifest, bar: tqdm) -> None:
        self.root, self.repo, self.files, self.bar = root, repo, manifest.files, bar
        # Read now, because a generation that is still running would change them.
        names = [MANIFEST, *manifest.derived, *([PREVIEW] if (root / PREVIEW).exists() else [])]
        self.metadata = {name: (root / name).read_bytes() for name in names}
        self.card = read_card(root / CARD)
        if Manifest.load(root).files != self.files:
            raise DatasetError(f"{root} is being extended: push it when that has finished or stopped")
        self.uploaded_files = 0
        # A column that was added, such as a learned value, may be overwritten. No other published data may change.
        self.replaceable = {
            path for name in manifest.added_columns for part in manifest.parts for path in part.column_files(name)
        }

    def run(self) -> str:
        """Send whatever the repo lacks. Returns the commit at which it holds the whole dataset."""
        while True:
            remote = _read_remote(self.repo)
            published = remote.manifest.files if remote.manifest else {}
            permanent = filter(PART_FILE.fullmatch, published.keys() - self.replaceable)
            if any(self.files.get(name) != published[name] for name in permanent):
                raise DatasetError(
                    f"{self.repo} holds other episodes or columns than {self.root}, and they would be lost: "
                    "push to a new repo"
                )
            missing = [name for name, checksum in self.files.items() if not remote.holds(self.root, name, checksum)]
            # A file that the published manifest lists must change together with that manifest.
            if unlisted := [name for name in missing if name not in published]:
                self._send_data(unlisted, remote.commit)
                continue
            operations: list[CommitOperationAdd | CommitOperationDelete] = [
                *(CommitOperationAdd(name, self.root / name) for name in missing),
                *(CommitOperationAdd(name, content) for name, content in self.metadata.items()),
                CommitOperationAdd(CARD, str(with_additions(self.card, remote.card)).encode()),
                *(CommitOperationDelete(name) for name in published if name not in self.files and name in remote.files),
            ]
            return self._commit("Describe the dataset", operations, remote.commit)

    def _send_data(self, names: list[str], parent: str) -> None:
        """Upload files in as many commits as they need, on top of the commit `parent`."""
        self.bar.reset(sum(self.files[name].size for name in names))
        self.uploaded_files = len(self.files) - len(names)
        for first in range(0, len(names), FILES_PER_COMMIT):
            batch = names[first : first + FILES_PER_COMMIT]
            parent = self._commit("Add data", [CommitOperationAdd(name, self.root / name) for name in batch], parent)
            self.uploaded_files += len(batch)
            self.bar.update(sum(self.files[name].size for name in batch))

    def _commit(self, message: str, operations: list[CommitOperationAdd | CommitOperationDelete], parent: str) -> str:
        options = {"commit_message": message, "repo_type": "dataset", "parent_commit": parent}
        return HfApi().create_commit(self.repo, operations, **options).oid  # type: ignore[call-overload]


def move_tag(repo: str, commit: str) -> None:
    """Put LeRobot's tag on a commit."""
    api = HfApi()
    with contextlib.suppress(errors.RevisionNotFoundError):
        api.delete_tag(repo, tag=LEROBOT_TAG, repo_type="dataset")
    api.create_tag(repo, tag=LEROBOT_TAG, revision=commit, repo_type="dataset")
