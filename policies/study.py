"""The `ocb-study` command, which repeats an experiment of the paper."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from ocbench_data import get_task
from ocbench_data.cli.command import command
from ocbench_data.errors import require_within
from ocbench_data.runtime.ranks import launch_rank
from ocbench_policies.studies.grids import SCALES, STUDIES, Name, Scale


@dataclass(frozen=True)
class Config:
    """Repeat an experiment of the paper, from its data to a table and a plot. Repeat the command to resume."""

    study: Positional[Name]
    """The experiment to run."""
    scale: Scale | None = None
    """How much to train. tiny only shows that everything runs. Default: paper on a GPU, and small on a CPU."""
    tasks: tuple[str, ...] | None = None
    """The tasks to train on. Default: those that the paper uses for this experiment."""
    seeds: int = 2
    """The number of runs of each variant on each task."""
    out: Path | None = None
    """The folder for the data, the runs and the results. Default: studies/STUDY-SCALE."""


@command(Config)
def main(config: Config) -> None:
    """Run a study and print its summary."""
    study = STUDIES[config.study]
    tasks = [get_task(task).name for task in config.tasks or study.tasks]
    require_within("seeds", config.seeds, 1, 1000)
    # These load torch, which `--help` and a refusal should not wait for.
    import torch

    from ocbench_policies.studies.runner import require_own_outputs, run_grid, write_outputs
    from ocbench_policies.training.torch_settings import command_settings

    scale = config.scale or ("paper" if torch.cuda.is_available() else "small")
    root = (config.out or Path("studies", f"{config.study}-{scale}")).expanduser()
    require_own_outputs(root)
    with command_settings():
        table = run_grid(study, SCALES[scale], tasks, config.seeds, root)
    if launch_rank()[0] == 0:
        summary = write_outputs(study, table, root)
        print(f"{summary.to_string(float_format='%.3f')}\nwrote results.csv, summary.csv and plot.png in {root}")
