"""Generate and push the datasets of the paper's Table 5. Repeat the command to carry on."""

from dataclasses import dataclass
from pathlib import Path

from common import matching_tasks
from tyro.conf import Positional

from ocbench_data import GenerationConfig, Knobs, UsageError, get_task
from ocbench_data.cli import gen
from ocbench_data.cli.command import command
from ocbench_data.generate.recipe import blank_manifest
from ocbench_data.generate.sizes import estimated_bytes
from ocbench_data.store.lerobot_format import step_features

FREE_STORAGE = 100e9
"""The bytes of private storage that a free Hub account has."""


@dataclass(frozen=True)
class Config:
    """Make each task's dataset at the paper's size and push it to OWNER/TASK. It may run under torchrun."""

    owner: str
    """A Hub user or organisation."""
    tasks: Positional[tuple[str, ...]] = ("*",)
    """Patterns of task names, such as 'block-*'."""
    out: Path = Path("data")
    """The folder that gets a dataset for each task."""
    episodes: int | None = None
    """Training episodes for every task. Default: as many as in the paper."""
    public: bool = False
    """Make new repos public."""
    yes: bool = False
    """Go ahead although it would send more than 100 GB, which is all the private storage that a free account has."""


def upload_bytes(config: GenerationConfig) -> float:
    """Return about how large a whole dataset is with its Parquet mirror, which repeats the states and actions."""
    blank = blank_manifest(get_task(config.task), Knobs(), config.seed, config.backend)
    mirrored = sum(feature.row_bytes for feature in step_features(blank).values())
    return estimated_bytes(config, blank) * (1 + mirrored / blank.step_bytes)


@command(Config)
def main(config: Config) -> None:
    """State the total size, and then generate and push one dataset after another."""
    tasks = matching_tasks(config.tasks)
    total = sum(upload_bytes(GenerationConfig(task=task, episodes=config.episodes)) for task in tasks)
    print(f"{len(tasks)} datasets: about {total / 1e9:,.1f} GB to generate in {config.out} and send", flush=True)
    if total > FREE_STORAGE and not config.yes:
        raise UsageError("that is more than a free account may store: name fewer tasks, or pass --yes")
    for task in tasks:
        flags = ["--public"] if config.public else []
        flags += [] if config.episodes is None else ["--episodes", str(config.episodes)]
        gen.main(["--task", task, "--out", str(config.out / task), "--push", f"{config.owner}/{task}", *flags])


if __name__ == "__main__":
    main()
