"""The `ocb-export` command, which writes a dataset in the formats that the `datasets` library and LeRobot read."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command
from ocbench_data.convert.lerobot.card import evaluation_flags
from ocbench_data.convert.lerobot.export import export_lerobot
from ocbench_data.convert.lerobot.export_files import FRAMES_AT_ONCE, Draw
from ocbench_data.convert.lerobot.export_plan import ExportOptions
from ocbench_data.errors import UsageError, require_within
from ocbench_data.store.export import export
from ocbench_data.store.manifest import Manifest


@dataclass(frozen=True)
class Config:
    """Add a Parquet mirror to a dataset, which `datasets` and LeRobot can open. With --lerobot, instead write a
    separate dataset that lerobot-train accepts. Repeat an interrupted command to finish it."""

    dataset: Positional[Path]
    """The dataset's folder."""
    lerobot: Path | None = None
    """The folder to write a standalone LeRobot dataset to. All other flags need it. Default: write the mirror."""
    content: ExportOptions = field(default_factory=ExportOptions)
    """What the LeRobot dataset holds."""
    workers: int | None = None
    """The number of processes. Default: one for each core."""
    device: str | None = None
    """Where to draw images, such as cpu or cuda:0. Default: a GPU if there is one."""

    def __post_init__(self) -> None:
        if not self.lerobot and (self.content != ExportOptions() or self.workers or self.device):
            raise UsageError("the mirror holds the whole dataset and has no options: add --lerobot OUT")
        if self.workers is not None:
            require_within("workers", self.workers, 1)


def _make_draw(task: str, device: str | None, resolution: int) -> Draw:
    """Return a function that draws a task's stored states. Only the workers of a visual export call this."""
    from ocbench_data.tasks.registry import get_task
    from ocbench_data.view.cameras import Cameras

    return Cameras(get_task(task), FRAMES_AT_ONCE, resolution, device).draw


@command(Config)
def main(config: Config) -> None:
    """Export the dataset and say what was written."""
    root = config.dataset.expanduser()
    if not config.lerobot:
        sizes = [file.size for file in export(root).mirror.values()]
        print(f"{root / 'data'} has {len(sizes):,} files of {sum(sizes) / 1e6:,.1f} MB")
        return
    out = config.lerobot.expanduser()
    make_draw = functools.partial(_make_draw, Manifest.load(root).task.name, config.device)
    record = export_lerobot(root, out, config.content, make_draw=make_draw, workers=config.workers)
    size = sum(path.stat().st_size for path in out.rglob("*") if path.is_file())
    print(f"{out} has {record['episodes']:,} episodes of {record['steps']:,} steps in {size / 1e6:,.1f} MB")
    if record["simulated"]:
        print(f"evaluate a policy trained on it with: {evaluation_flags(record)}")
