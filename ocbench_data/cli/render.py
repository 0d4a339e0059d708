"""The `ocb-render` command, which adds images and other camera data to a stored dataset."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary
from ocbench_data.errors import require_within
from ocbench_data.generate.config import ImageConfig
from ocbench_data.view.sensors import Sensor


@dataclass(frozen=True, kw_only=True)
class Config(ImageConfig):
    """Add images to a dataset, drawn from its stored states. Repeat the command to resume it, or to add sensors."""

    dataset: Positional[Path]
    """The dataset's folder."""
    sensors: tuple[Sensor, ...] = ("rgb",)
    """What to store from each camera. Colour images are always stored, and either matrix brings the other."""
    device: str | None = None
    """Where to draw, such as cpu or cuda:1. Default: the first GPU, or under torchrun the rank's, or else the CPU."""
    workers: int | None = None
    """The number of processes. Default: one per core on the CPU, and one on a GPU."""


@command(Config)
def main(config: Config) -> None:
    """Draw what the dataset lacks, and print its summary."""
    if config.workers is not None:
        require_within("workers", config.workers, 1, 1024)
    # The imports wait until the flags have been checked, so that --help and errors come quickly.
    from ocbench_data.generate.images import add_images
    from ocbench_data.store.export import update_metadata
    from ocbench_data.store.summary import summarise

    root = config.dataset.expanduser()
    drawn = add_images(root, config, sensors=config.sensors, device=config.device, workers=config.workers)
    update_metadata(root)
    print_summary(root, summarise(root))
    print(f"drew {drawn:,} images")
