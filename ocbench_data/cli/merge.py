"""The `ocb-merge` command, which joins datasets of one task."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary
from ocbench_data.errors import UsageError


@dataclass(frozen=True)
class Config:
    """Copy several datasets of one task into a new one. Repeat the command to carry on after an interruption.

    Each episode stays in its split, and the table of episodes records the dataset and the index that it came from.
    """

    datasets: Positional[tuple[str, ...]]
    """The folders or Hub repos to merge, in the order that their episodes will have."""
    out: Path
    """The new dataset's folder."""
    drop: tuple[str, ...] = ()
    """Columns to leave out, such as those that only some of the datasets have."""
    images: bool = True
    """Copy the images and other camera data too."""

    def __post_init__(self) -> None:
        if len(self.datasets) < 2:
            raise UsageError("give at least two datasets to merge")


@command(Config)
def main(config: Config) -> None:
    """Merge the datasets, and print the summary of the result."""
    from ocbench_data.store.summary import summarise
    from ocbench_data.writing import merge_datasets

    root = config.out.expanduser()
    merge_datasets(config.datasets, root, drop=config.drop, images=config.images)
    print_summary(root, summarise(root))
