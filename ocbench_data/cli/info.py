"""`ocb-info`."""

import json
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary
from ocbench_data.errors import UsageError


@dataclass(frozen=True)
class Config:
    """Summarise a dataset."""

    dataset: Positional[Path]
    """Its folder."""
    json: bool = False
    """Print one JSON object."""
    verify: bool = False
    """Check the hash of every file."""
    plots: bool = False
    """Draw action histograms, episode lengths and success by pace and by subtask."""
    out: Path | None = None
    """The picture that --plots writes. Default: the folder's name with -plots.png, in the current folder."""


@command(Config)
def main(config: Config) -> None:
    from ocbench_data.data.demonstrations import names_a_repo
    from ocbench_data.store.reader import Reader, verify
    from ocbench_data.store.summary import summarise

    root = config.dataset.expanduser()
    if names_a_repo(str(root)):
        raise UsageError(f"there is no folder {root}: check the path. The card of a Hub repo has its summary")
    summary = summarise(root)
    if config.verify:
        summary["verified_files"] = verify(root)
    if config.plots:
        from ocbench_data.view.plots import plot_dataset

        summary["plots"] = str((config.out or Path(f"{root.resolve().name}-plots.png")).expanduser())
        plot_dataset(Reader(root), Path(summary["plots"]))
    if config.json:
        print(json.dumps(summary))
        return
    print_summary(root, summary)
    print("arrays:", ", ".join(f"{key} {tuple(shape)}" for key, shape in summary["features"].items()))
    print("recipe:", json.dumps(summary["recipe"]))
    if config.verify:
        print(f"all {summary['verified_files']:,} files match their hashes")
    if config.plots:
        print(f"wrote {summary['plots']}")
