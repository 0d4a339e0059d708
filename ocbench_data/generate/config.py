"""The settings of a generation job, which are also the flags of `ocb-gen`. Importing this loads no simulator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import UsageError, require_integer, require_within
from ocbench_data.tasks.registry import get_task

MAX_EPISODES = 10**8
DEFAULT_RESOLUTION = 224
TRAIN_EPISODES_PER_VAL, MAX_DEFAULT_VAL_EPISODES = 10, 1000


def _check_integers(config: object, limits: Mapping[str, tuple[int, int]]) -> None:
    """Check that each named field of a frozen config is None or within its limits, and make it a plain `int`."""
    for name, (least, most) in limits.items():
        if (value := getattr(config, name)) is not None:
            require_within(name, value, least, most)
            object.__setattr__(config, name, require_integer(name, value))


@dataclass(frozen=True, kw_only=True)
class ImageConfig:
    """How the three cameras are recorded."""

    image_interval: int | None = None
    """Steps between recorded images. Default: one action chunk, which is 25 steps, or 3 in a lite task."""
    resolution: int | None = None
    """Width and height of the images, in pixels. Default: 224."""

    def __post_init__(self) -> None:
        _check_integers(self, {"image_interval": (1, 10**6), "resolution": (16, 1024)})

    def bytes_per_step(self, chunk_length: int) -> float:
        """Estimate the disk space of the images, per step. The three compress to about one byte per pixel of one."""
        return (self.resolution or DEFAULT_RESOLUTION) ** 2 / (self.image_interval or chunk_length)


@dataclass(frozen=True, kw_only=True)
class GenerationConfig:
    """Which demonstrations to generate, where to store them, and with how many processes."""

    task: str
    """A task id, such as block-double-task1. With visual- in front, images are recorded too."""
    episodes: int | None = None
    """Training episodes. Default: as many as in the paper's dataset."""
    val_episodes: int | None = None
    """Validation episodes, on top of those. Default: a tenth as many, at most 1,000."""
    out: Path | None = None
    """The dataset's folder. Default: data/TASK."""
    seed: int = 0
    """The random seed. Each episode depends only on the task, the knobs, this seed, its split and its index."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    """The physics engine. auto is warp if there is a CUDA device, and otherwise mujoco."""
    device: str | None = None
    """Where warp runs, such as cpu or cuda:1. Default: the first GPU, or under torchrun the rank's."""
    workers: int | None = None
    """Processes that simulate. Default: one per core on the CPU, and one on a GPU."""
    worlds: int | None = None
    """Episodes that each worker simulates at once. Default: 32 on the CPU, and up to 8,192 on a GPU."""
    knobs: Knobs = field(default_factory=Knobs)
    """How the scripted demonstrator moves, and how often it makes mistakes."""
    images: ImageConfig = field(default_factory=ImageConfig)
    """How a visual task's images are recorded."""

    def __post_init__(self) -> None:
        if not get_task(self.task).visual and self.images != ImageConfig():
            raise UsageError(f"{self.task} records no images: choose visual-{self.task}, or leave the image flags out")
        limits = {
            "episodes": (1, MAX_EPISODES),
            "val_episodes": (0, MAX_EPISODES),
            "workers": (1, 1024),
            "worlds": (1, 2**16),
            "seed": (0, 2**63 - 1),
        }
        _check_integers(self, limits)

    @property
    def root(self) -> Path:
        """The dataset's folder, with the default filled in."""
        return Path(self.out or f"data/{get_task(self.task).name}").expanduser()

    @property
    def wanted(self) -> dict[str, int]:
        """The number of episodes in each split, with the defaults filled in."""
        train = self.episodes or get_task(self.task).paper.episodes
        default_val = min(-(-train // TRAIN_EPISODES_PER_VAL), MAX_DEFAULT_VAL_EPISODES)
        return {"train": train, "val": default_val if self.val_episodes is None else self.val_episodes}
