"""The `ocb-push` command, which publishes a dataset, a LeRobot export or a training run on the Hugging Face Hub."""

import pkgutil
import warnings
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command


@dataclass(frozen=True)
class PushConfig:
    """Publish a folder on the Hugging Face Hub: a dataset with its Parquet mirror, an export from `ocb-export
    --lerobot`, or a training run as a model repo. Repeat an interrupted command to finish it."""

    dataset: Positional[Path]
    """The folder to publish."""
    repo: str
    """The Hub repo to push to, such as me/block-double-task1."""
    public: bool = False
    """Make a new repo public."""


@command(PushConfig)
def push(config: PushConfig) -> None:
    """Check the folder, so that a wrong one leaves no empty repo behind, and then push it."""
    from ocbench_data.convert.lerobot.export import RECORD
    from ocbench_data.store.manifest import Manifest
    from ocbench_data.store.reader import select_parts

    root = config.dataset.expanduser()
    if (root / "policy.safetensors").exists():
        _publish_run(root, config.repo, public=config.public)
        return
    if (root / RECORD).exists():
        _publish_export(root, config.repo, public=config.public)
        return
    manifest = Manifest.load(root)
    select_parts(manifest, "train", None)  # refuses a dataset without training episodes
    if manifest.unfinished:
        warnings.warn(f"{manifest.unfinished}, and its card will say so", stacklevel=1)
    open_target(config.repo, public=config.public)
    publish(root, config.repo)


def open_target(repo: str, *, public: bool) -> None:
    """Create or check the repo that a push will go to, and say who will be able to see the dataset."""
    from ocbench_data.store.push import open_repo

    _print_visibility(repo, is_public=open_repo(repo, public=public).public, asked_for_public=public)


def publish(root: Path, repo: str) -> None:
    """Push a dataset, with a picture for its card, to a repo that `open_target` has checked."""
    from ocbench_data.store import push
    from ocbench_data.view.video import add_preview

    add_preview(root)
    push.push(root, repo)
    print(f"pushed to {repo}")


def _publish_export(out: Path, repo: str, *, public: bool) -> None:
    """Push a folder that `ocb-export --lerobot` wrote."""
    from ocbench_data.convert.lerobot.push import open_export_repo, push_export

    _print_visibility(repo, is_public=open_export_repo(out, repo, public=public), asked_for_public=public)
    push_export(out, repo)
    print(f"pushed to {repo}")


def _print_visibility(repo: str, *, is_public: bool, asked_for_public: bool) -> None:
    if is_public:
        print(f"{repo} is public: anyone can download what is pushed to it", flush=True)
    else:
        hint = ": --public applies only to a new repo, so change that on its page" if asked_for_public else ""
        print(f"{repo} is private{hint}", flush=True)


def _publish_run(root: Path, repo: str, *, public: bool) -> None:
    """Push a training run as a model repo. The policies are a layer above this package, so they are found by name."""
    push_run = pkgutil.resolve_name("ocbench_policies.training.sharing:push_run")
    is_public = push_run(root, repo, public=public)
    print(f"pushed to {repo}, which is {'public' if is_public else 'private'}")
