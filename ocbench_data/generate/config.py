"""What to generate. Importing this loads no simulator."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import UsageError, require_integer, require_within
from ocbench_data.tasks.registry import get_task

MOST_EPISODES = 10**8


@dataclass(frozen=True, kw_only=True)
class ImageConfig:
    """How the three cameras are recorded."""

    image_interval: int | None = None
    """Steps between recorded images. Default: one action chunk, which is 25, or 3 in lite."""
    resolution: int | None = None
    """Width and height of the images. Default: 224."""

    def __post_init__(self) -> None:
        for name, (least, most) in {"image_interval": (1, 10**6), "resolution": (16, 1024)}.items():
            if (value := getattr(self, name)) is not None:
                require_within(name, value, least, most)
                object.__setattr__(self, name, require_integer(name, value))

    def bytes_per_step(self, chunk_length: int) -> float:
        """An estimate, for the disk: the three images compress to about a byte per pixel of one."""
        return (self.resolution or 224) ** 2 / (self.image_interval or chunk_length)


@dataclass(frozen=True, kw_only=True)
class GenerationConfig:
    """Generate demonstrations. Repeat a command to carry on after an interruption, or to add episodes."""

    task: str
    """A task id, such as block-double-task1. A visual- task also records images."""
    episodes: int | None = None
    """Training episodes. Default: as many as in the paper's dataset."""
    val_episodes: int | None = None
    """Validation episodes, on top of those. Default: a tenth as many, at most 1,000."""
    out: Path | None = None
    """The dataset's folder. Default: data/TASK."""
    seed: int = 0
    """Each episode depends only on the task, the knobs, this seed, its split and its index."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    """The physics engine. auto is warp if there is a CUDA device, and otherwise mujoco."""
    device: str | None = None
    """Where warp runs, such as cpu or cuda:1. Default: the first GPU, or under torchrun the rank's."""
    workers: int | None = None
    """Processes. Default: one per core on the CPU, and one on a GPU."""
    worlds: int | None = None
    """Episodes that each worker simulates at once. Default: 32 on the CPU, and up to 8,192 on a GPU."""
    knobs: Knobs = field(default_factory=Knobs)
    images: ImageConfig = field(default_factory=ImageConfig)

    def __post_init__(self) -> None:
        if not get_task(self.task).visual and self.images != ImageConfig():
            raise UsageError(f"{self.task} records no images: choose visual-{self.task}, or leave the image flags out")
        limits = {
            "episodes": (1, MOST_EPISODES),
            "val_episodes": (0, MOST_EPISODES),
            "workers": (1, 1024),
            "worlds": (1, 2**16),
        }
        for name, (least, most) in (limits | {"seed": (0, 2**63 - 1)}).items():
            if (value := getattr(self, name)) is not None:
                require_within(name, value, least, most)
                object.__setattr__(self, name, require_integer(name, value))

    @property
    def root(self) -> Path:
        return Path(self.out or f"data/{get_task(self.task).name}").expanduser()

    @property
    def wanted(self) -> dict[str, int]:
        """Episodes in each split."""
        train = self.episodes or get_task(self.task).paper.episodes
        return {"train": train, "val": min(-(-train // 10), 1000) if self.val_episodes is None else self.val_episodes}
