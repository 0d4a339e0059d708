"""`ocb-import`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary
from ocbench_data.tasks.catalogue import get_task


@dataclass(frozen=True)
class Config:
    """Import the .npz shards that the benchmark's authors release. Their pickled metadata is not read."""

    shards: Positional[list[Path]]
    """The shards. Those with -val in their names become the validation split."""
    task: str
    """The task that they demonstrate."""
    out: Path | None = None
    """The dataset's folder. Default: data/TASK."""


@command(Config)
def main(config: Config) -> None:
    task = get_task(config.task)
    from ocbench_data.generate.recipe import task_info
    from ocbench_data.store.shards import import_shards
    from ocbench_data.store.summary import summarise
    from ocbench_data.tasks.simulation import column_names

    root = (config.out or Path("data", task.name)).expanduser()
    import_shards([path.expanduser() for path in config.shards], root, task_info(task), column_names(task))
    print_summary(root, summarise(root))
