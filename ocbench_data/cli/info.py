"""`ocb-info`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary


@dataclass(frozen=True)
class Config:
    """Summarise a dataset."""

    dataset: Positional[str]
    """A folder, a Hub repo or ocbench/TASK. Of the last, what has been built is described; if nothing, it is built."""
    episodes: int | None = None
    """Download or build only the first so many training episodes. Default: all."""
    json: bool = False
    """Print one JSON object."""
    verify: bool = False
    """Check the hash of every file."""
    repair: bool = False
    """Check a folder in the same way, and make the damaged files again."""
    plots: bool = False
    """Draw action histograms, episode lengths and success by pace and by subtask."""
    out: Path | None = None
    """The picture that --plots writes. Default: the folder's name with -plots.png, in the current folder."""


def _locate(config: Config) -> tuple[Path, bool]:
    """Return the dataset's folder, and whether it is a download, of which only some files are there."""
    from ocbench_data import load_dataset
    from ocbench_data.canonical import cache_folder, canonical_task, hub_commit
    from ocbench_data.data.demonstrations import names_a_repo
    from ocbench_data.store.manifest import MANIFEST, Manifest

    if not names_a_repo(config.dataset):
        return Path(config.dataset).expanduser(), False
    task, commit = canonical_task(config.dataset), None
    if task and not (commit := hub_commit(task)):
        root = cache_folder(task)
        if config.episodes or not (root / MANIFEST).exists() or not Manifest.load(root).parts:
            load_dataset(config.dataset, episodes=config.episodes)
        return root, False
    from ocbench_data.store.hub import download_outcomes

    return download_outcomes(f"ocbench/{task.name}" if task else config.dataset, commit), True


@command(Config)
def main(config: Config) -> None:
    from ocbench_data import load_dataset
    from ocbench_data.store.integrity import check_hashes, check_sizes, verify
    from ocbench_data.store.manifest import Manifest
    from ocbench_data.store.summary import summarise

    root, is_download = _locate(config)
    manifest = Manifest.load(root)
    if config.repair and not is_download:
        from ocbench_data.generate.repair import repair_dataset

        for name in repair_dataset(root):
            print(f"made {name} again", file=sys.stderr)
        manifest = Manifest.load(root)
    if not is_download:
        check_sizes(root, manifest.files)
    summary = summarise(root, manifest)
    checks = config.verify or config.repair
    if checks and is_download:
        cached = {name: checksum for name, checksum in manifest.files.items() if (root / name).exists()}
        check_hashes(root, cached)
        summary["verified_files"] = len(cached)
    elif checks:
        summary["verified_files"] = verify(root)
    if config.plots:
        from ocbench_data.view.plots import plot_dataset

        name = Path(config.dataset).name if is_download else root.resolve().name
        summary["plots"] = str((config.out or Path(f"{name}-plots.png")).expanduser())
        demos = load_dataset(config.dataset if is_download else root, episodes=config.episodes, images=False)
        plot_dataset(demos, Path(summary["plots"]))
    if config.json:
        print(json.dumps(summary))
        return
    print_summary(root, summary)
    print("arrays:", ", ".join(f"{key} {tuple(shape)}" for key, shape in summary["features"].items()))
    print("recipe:", json.dumps(summary["recipe"]))
    if checks:
        print(f"all {summary['verified_files']:,}{' downloaded' * is_download} files match their hashes")
    if config.plots:
        print(f"wrote {summary['plots']}")
