"""`ocb-render`."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data.cli.command import command, print_summary
from ocbench_data.errors import require_within
from ocbench_data.generate.config import ImageConfig


@dataclass(frozen=True, kw_only=True)
class Config(ImageConfig):
    """Add images to a dataset, drawn from its stored states. Repeat the command to carry on."""

    dataset: Positional[Path]
    """Its folder."""
    device: str | None = None
    """Such as cpu or cuda:1. Default: the first GPU, or under torchrun the rank's."""
    workers: int | None = None
    """Processes. Default: one per core on the CPU, and one on a GPU."""


@command(Config)
def main(config: Config) -> None:
    require_within("workers", 1 if config.workers is None else config.workers, 1, 1024)
    from ocbench_data.generate.images import add_images
    from ocbench_data.store.export import update_metadata
    from ocbench_data.store.summary import summarise

    root = config.dataset.expanduser()
    drawn = add_images(root, config, device=config.device, workers=config.workers)
    update_metadata(root)
    print_summary(root, summarise(root))
    print(f"drew {drawn:,} images")
