"""`ocb-export` and `ocb-push`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command


@dataclass(frozen=True)
class ExportConfig:
    """Add the Parquet mirror, which `datasets` and LeRobot read."""

    dataset: Positional[Path]
    """Its folder."""


@dataclass(frozen=True)
class PushConfig(ExportConfig):
    """Export a dataset and publish it to the Hugging Face Hub. Repeat the command to carry on."""

    repo: str
    """Such as me/block-double-task1."""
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
    publish(config.dataset.expanduser(), config.repo, public=config.public)


def publish(root: Path, repo: str, *, public: bool) -> None:
    from ocbench_data.store import hub
    from ocbench_data.view.video import add_preview

    add_preview(root)
    hub.push(root, repo, public=public)
    print(f"pushed to {repo}")
