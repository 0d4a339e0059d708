"""The `ocb-import` command, which converts demonstrations from another format into a dataset."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary
from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import get_task


@dataclass(frozen=True)
class Config:
    """Import .npz shards in the format of the benchmark's authors. Repeat the command with more shards to add them."""

    paths: Positional[tuple[Path, ...]] = ()
    """Shards, or folders of them. Those with val or validation in their names become the validation split."""
    task: str | None = None
    """The task that the shards demonstrate."""
    official: str | None = None
    """In place of paths and --task: a task whose shards to download from the authors' release."""
    shards: int | None = None
    """With --official: how many training shards to take, each with its validation shard. Default: all."""
    out: Path | None = None
    """The dataset's folder. Default: data/TASK, or with --official data/official-TASK."""

    def __post_init__(self) -> None:
        if bool(self.paths) != bool(self.task) or bool(self.task) == bool(self.official):
            raise UsageError("give either shards with their --task, or --official TASK alone")
        if self.shards is not None and not self.official:
            raise UsageError("--shards counts the shards of --official: leave it out")


@command(Config)
def main(config: Config) -> None:
    """Import the shards and print a summary of the dataset."""
    task = get_task(str(config.task or config.official).replace("-cpu-", "-"))  # the authors' ids name a back end
    from ocbench_data.convert.shards import import_shards
    from ocbench_data.generate.recipe import task_info
    from ocbench_data.store.summary import summarise
    from ocbench_data.tasks.simulation import column_names

    paths = [path.expanduser() for path in config.paths]
    if config.official:
        from ocbench_data.convert.official import download_shards

        paths = download_shards(task.name, config.shards)
    root = (config.out or Path("data", f"official-{task.name}" if config.official else task.name)).expanduser()
    import_shards(paths, root, task_info(task), column_names(task))
    print_summary(root, summarise(root))
