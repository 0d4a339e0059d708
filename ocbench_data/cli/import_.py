"""The `ocb-import` command, which converts demonstrations from another format into a dataset."""

from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary
from ocbench_data.errors import UsageError


@dataclass(frozen=True)
class Config:
    """Import a LeRobot dataset (v3.0 or v2.1) or, with --task or --official, .npz shards in the format of the
    benchmark's authors. Repeat the command to finish an interrupted import, or with more shards to add them."""

    paths: Positional[tuple[str, ...]] = ()
    """A LeRobot dataset, as a folder or as owner/name on the Hub. With --task: shards, or folders of them, of which
    those with val or validation in their names become the validation split."""
    out: Path | None = None
    """The dataset's folder. Default: data/NAME, data/TASK or data/official-TASK."""
    task: str | None = None
    """For shards: the task that they demonstrate. Default: the path is a LeRobot dataset."""
    official: str | None = None
    """In place of paths and --task: a task whose shards to download from the authors' release. Default: none."""
    shards: int | None = None
    """With --official: how many training shards to take, each with its validation shard. Default: all."""
    images: bool = True
    """For LeRobot: import the cameras. With --no-images, the videos are not downloaded and need not exist."""
    resolution: int | None = None
    """For LeRobot: shrink larger images until their shorter side has this many pixels. Default: keep their size."""
    episodes: int | None = None
    """For LeRobot: import only this many episodes, from the first. Default: all."""
    rename: dict[str, str] = field(default_factory=dict)
    """For LeRobot: pairs of a feature's key and its new key, such as `actions action state observation.state`."""
    exclude: tuple[str, ...] = ()
    """For LeRobot: the keys of features to leave out."""
    revision: str | None = None
    """For LeRobot: the branch, tag or commit to download from the Hub. Default: main."""

    def __post_init__(self) -> None:
        if bool(self.paths) == bool(self.official) or (self.task and self.official):
            raise UsageError("give a LeRobot dataset, or shards with their --task, or --official TASK alone")
        if self.shards is not None and not self.official:
            raise UsageError("--shards counts the shards of --official: leave it out")
        lerobot_flags = ("images", "resolution", "episodes", "rename", "exclude", "revision")
        if self.task or self.official:
            for name in lerobot_flags:
                if getattr(self, name) != getattr(Config, name, {}):
                    raise UsageError(f"the {name} option applies to LeRobot datasets, not to shards: leave it out")


@command(Config)
def main(config: Config) -> None:
    """Import the data and print a summary of the dataset."""
    from ocbench_data.store.summary import summarise

    root = _import_shards(config) if config.task or config.official else _import_lerobot(config)
    print_summary(root, summarise(root))


def _import_shards(config: Config) -> Path:
    """Import shards, after downloading them if they are the authors' own. Return the dataset's folder."""
    from ocbench_data.tasks.registry import get_task

    task = get_task(str(config.task or config.official).replace("-cpu-", "-"))  # the authors' ids name a back end
    from ocbench_data.convert.shards import import_shards
    from ocbench_data.generate.recipe import task_info
    from ocbench_data.tasks.simulation import column_names

    paths = [Path(path).expanduser() for path in config.paths]
    if config.official:
        from ocbench_data.convert.official import download_shards

        paths = download_shards(task.name, config.shards)
    root = (config.out or Path("data", f"official-{task.name}" if config.official else task.name)).expanduser()
    import_shards(paths, root, task_info(task), column_names(task))
    return root


def _import_lerobot(config: Config) -> Path:
    """Import a LeRobot dataset from a folder or the Hub. Return our dataset's folder."""
    from ocbench_data.convert.lerobot.converter import ImportOptions
    from ocbench_data.convert.lerobot.importer import import_lerobot
    from ocbench_data.convert.lerobot.source import LeRobotSource
    from ocbench_data.data.demonstrations import names_a_repo
    from ocbench_data.store.lerobot_format import INFO

    options = ImportOptions(
        episodes=config.episodes,
        images=config.images,
        resolution=config.resolution,
        rename=config.rename,
        exclude=config.exclude,
    )
    given, *others = config.paths
    folder = Path(given).expanduser()
    if others or folder.suffix.lower() == ".npz":
        raise UsageError("give one LeRobot dataset, or name the task of the shards with --task")
    if names_a_repo(given):
        source, name = LeRobotSource(given, config.revision), folder.name
    elif not (folder / INFO).is_file():
        raise UsageError(f"there is no {folder / INFO}: give a LeRobot dataset's folder, or shards with their --task")
    elif config.revision:
        raise UsageError(f"{folder} is a folder, and --revision is for the Hub: leave it out")
    else:
        source, name = LeRobotSource(folder), folder.resolve().name
    root = (config.out or Path("data", name)).expanduser()
    if root.resolve().is_relative_to(source.root.resolve()):
        raise UsageError(f"{root} lies within the LeRobot dataset: choose another folder with --out")
    import_lerobot(source, name, root, options)
    return root
