"""The commands that prepare a dataset for other tools: `ocb-export`, and `ocb-push` for the Hugging Face Hub."""

import pkgutil
import warnings
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command


@dataclass(frozen=True)
class ExportConfig:
    """Add the Parquet mirror, which `datasets` and LeRobot read."""

    dataset: Positional[Path]
    """The dataset's folder."""


@dataclass(frozen=True)
class PushConfig(ExportConfig):
    """Export a dataset and publish it to the Hugging Face Hub. Repeat the command to carry on."""

    repo: str
    """The Hub repo to push to, such as me/block-double-task1."""
    public: bool = False
    """Make a new repo public."""


@command(ExportConfig)
def export(config: ExportConfig) -> None:
    from ocbench_data.store.export import export

    root = config.dataset.expanduser()
    mirror = export(root).mirror
    print(f"{root / 'data'} has {len(mirror):,} files of {sum(file.size for file in mirror.values()) / 1e6:,.1f} MB")


@command(PushConfig)
def push(config: PushConfig) -> None:
    from ocbench_data.store.manifest import Manifest
    from ocbench_data.store.reader import select_parts

    root = config.dataset.expanduser()
    if (root / "policy.safetensors").exists():
        _publish_run(root, config.repo, public=config.public)
        return
    manifest = Manifest.load(root)
    select_parts(manifest, "train", None)  # a wrong folder should not leave an empty repo behind
    if manifest.unfinished:
        warnings.warn(f"{manifest.unfinished}, and its card will say so", stacklevel=1)
    open_target(config.repo, public=config.public)
    publish(root, config.repo)


def open_target(repo: str, *, public: bool) -> None:
    """Create or check the repo that a push will go to, and say who will be able to see the dataset."""
    from ocbench_data.store.push import open_repo

    if open_repo(repo, public=public).public:
        print(f"{repo} is public: anyone can download what is pushed to it", flush=True)
    else:
        hint = ": --public applies only to a new repo, so change that on its page" if public else ""
        print(f"{repo} is private{hint}", flush=True)


def publish(root: Path, repo: str) -> None:
    """Push a dataset, with a picture for its card, to a repo that `open_target` has checked."""
    from ocbench_data.store import push
    from ocbench_data.view.video import add_preview

    add_preview(root)
    push.push(root, repo)
    print(f"pushed to {repo}")


def _publish_run(root: Path, repo: str, *, public: bool) -> None:
    """Push a training run as a model repo. The policies are a layer above this package, so they are found by name."""
    push_run = pkgutil.resolve_name("ocbench_policies.training.sharing:push_run")
    is_public = push_run(root, repo, public=public)
    print(f"pushed to {repo}, which is {'public' if is_public else 'private'}")
