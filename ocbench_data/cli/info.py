"""The `ocb-info` command, which summarises, checks and repairs a dataset."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary

if TYPE_CHECKING:
    from ocbench_data.store.manifest import Location


@dataclass(frozen=True)
class Config:
    """Print a dataset's size, success rate, columns and recipe."""

    dataset: Positional[str]
    """A folder, a Hub repo, or ocbench/TASK, which is built first if none of it has been."""
    episodes: int | None = None
    """Download, build or plot only this many training episodes. Default: all."""
    json: bool = False
    """Print one JSON object instead of text."""
    verify: bool = False
    """Check the hash of every file."""
    repair: bool = False
    """Check the hash of every file in a folder, and make the damaged ones again."""
    plots: bool = False
    """Draw action histograms, episode lengths, and success by pace and by subtask."""
    out: Path | None = None
    """The picture that --plots writes. Default: the dataset's name with -plots.png, in the current folder."""


@command(Config)
def main(config: Config) -> None:
    """Print the summary, after any checks and repairs that are asked for."""
    from ocbench_data.store.integrity import check_hashes, check_sizes, verify
    from ocbench_data.store.manifest import Manifest
    from ocbench_data.store.summary import summarise

    root, manifest, source = _locate(config)
    is_download, checks_hashes = source == "hub", config.verify or config.repair
    if config.repair and not is_download:
        from ocbench_data.generate.repair import repair_dataset

        for name in repair_dataset(root):
            print(f"made {name} again", file=sys.stderr)
        manifest = Manifest.load(root)
    if not is_download:
        check_sizes(root, manifest.files)
    summary = summarise(root, manifest)
    if checks_hashes and is_download:
        cached = {name: checksum for name, checksum in manifest.files.items() if (root / name).exists()}
        check_hashes(root, cached)
        summary["verified_files"] = len(cached)
    elif checks_hashes:
        summary["verified_files"] = verify(root, manifest)
    if config.plots:
        summary["plots"] = str(_plot(config, config.dataset if is_download else root))
    if config.json:
        print(json.dumps(summary))
        return
    print_summary(root, summary)
    print("arrays:", ", ".join(f"{key} {tuple(shape)}" for key, shape in summary["features"].items()))
    if manifest.episode_columns:
        print("per episode:", ", ".join(f"{name} ({dtype})" for name, dtype in manifest.episode_columns.items()))
    print("recipe:", json.dumps(summary["recipe"]))
    if checks_hashes:
        print(f"all {summary['verified_files']:,} {'downloaded files' if is_download else 'files'} match their hashes")
    if config.plots:
        print(f"wrote {summary['plots']}")


def _locate(config: Config) -> "Location":
    """Find the dataset. Of one that is on the Hub, only what the summary needs is downloaded."""
    from ocbench_data import canonical, load_dataset
    from ocbench_data.data.demonstrations import names_a_repo
    from ocbench_data.store.manifest import Location, Manifest

    if not names_a_repo(config.dataset):
        root = Path(config.dataset).expanduser()
        return Location(root, Manifest.load(root), "folder")
    task, commit = canonical.canonical_task(config.dataset), None
    if task and not (commit := canonical.hub_commit(task)):
        manifest = canonical.built_manifest(task)
        if config.episodes or not manifest or not manifest.parts:
            manifest = load_dataset(config.dataset, episodes=config.episodes).manifest
        return Location(canonical.cache_folder(task), manifest, "built")
    from ocbench_data.store.hub import download_outcomes

    return download_outcomes(f"{canonical.OWNER}/{task.name}" if task else config.dataset, commit)


def _plot(config: Config, source: str | Path) -> Path:
    """Draw the page of plots, and return the path of the picture."""
    from ocbench_data import load_dataset
    from ocbench_data.view.plots import plot_dataset

    demos = load_dataset(source, episodes=config.episodes, images=False)
    path = (config.out or Path(f"{Path(demos.name).name}-plots.png")).expanduser()
    plot_dataset(demos, path)
    return path
