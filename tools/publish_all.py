"""Generate and push the datasets of the paper's Table 5. Repeat the command to carry on."""

from dataclasses import dataclass
from pathlib import Path

from common import matching_tasks
from tyro.conf import Positional

from ocbench_data.cli import gen
from ocbench_data.cli.command import command


@dataclass(frozen=True)
class Config:
    """Make each task's dataset at the paper's size and push it to OWNER/TASK. It may run under torchrun."""

    owner: str
    """A Hub user or organisation."""
    tasks: Positional[tuple[str, ...]] = ("*",)
    """Patterns of task names."""
    out: Path = Path("data")
    episodes: int | None = None
    """In place of the paper's sizes."""
    public: bool = False


@command(Config)
def main(config: Config) -> None:
    for task in matching_tasks(config.tasks):
        flags = ["--episodes", str(config.episodes)] * (config.episodes is not None) + ["--public"] * config.public
        gen.main(["--task", task, "--out", str(config.out / task), "--push", f"{config.owner}/{task}", *flags])


if __name__ == "__main__":
    main()
