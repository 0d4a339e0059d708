"""Training the runs of a study, and writing its tables and its plot."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from ocbench_data import GenerationConfig, Knobs, generate_dataset, get_task
from ocbench_data.errors import UsageError
from ocbench_data.store.files import atomic_file, write_atomically
from ocbench_data.tasks.registry import Task
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.studies.grids import Settings, Study
from ocbench_policies.training.checkpoint import POLICY_FILE, read_checkpoint
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.metrics import AVERAGED_EVALUATIONS, read_metrics
from ocbench_policies.training.trainer import train

OUTPUTS = ("results.csv", "summary.csv", "plot.png")
MIN_WIDTH = 8
MAX_VALIDATION_EPISODES = 1000
Z_95 = 1.96
"""The number of standard errors on either side of a 95% interval."""


def run_grid(study: Study, scale: Settings, tasks: Sequence[str], seeds: int, root: Path) -> pd.DataFrame:
    """Train or resume every run of a study.

    Args:
        study: The variants to compare.
        scale: The settings that all runs share, from `SCALES`.
        tasks: The names of the tasks to train on.
        seeds: The number of runs of each variant on each task.
        root: The folder for the datasets and the runs.

    Returns:
        A row for each evaluation of each run, with its `task`, `variant`, `seed`, `step` and metrics.
    """
    rows: list[dict[str, Any]] = []
    network_versions = set()
    for task in map(get_task, tasks):
        for variant, settings in study.variants.items():
            for seed in range(seeds):
                folder = root / task.name / f"{variant.replace(',', '').replace(' ', '-')}-{seed}"
                train(_prepare_run(study, task, scale | settings | {"seed": seed, "out": folder}, root))
                rows += [{"task": task.name, "variant": variant, "seed": seed, **row} for row in read_metrics(folder)]
                architecture = Architecture.from_stored(read_checkpoint(folder / POLICY_FILE).architecture)
                network_versions.add(architecture.version)
    if len(network_versions) > 1:
        warnings.warn(
            f"some runs in {root} have the networks of an earlier release, so they do not compare with the others: "
            "choose another --out",
            stacklevel=2,
        )
    table = pd.DataFrame(rows)
    # Bowling has no success rate and no throughput. The paper gives its mean return in place of the first.
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, "success_rate", *study.metrics])))
    by_return = table["task"].map(lambda name: get_task(name).scored_by_return)
    table["success_rate"] = table["success_rate"].mask(by_return, table["mean_return"])
    return table


def _prepare_run(study: Study, task: Task, settings: Settings, root: Path) -> TrainConfig:
    """Return the config of one run, after generating its dataset under `root` unless it streams."""
    knobs = Knobs(markovian=settings.pop("markovian", False))
    data_factor, width_factor = settings.pop("data_factor", None), settings.pop("width_factor", 1)
    config = TrainConfig(task=task.name, test_mse="test_mse" in study.metrics, **settings)
    preset_width = config.with_preset(task, on_gpu=False).width
    config = replace(config, width=max(MIN_WIDTH, round(preset_width * width_factor)))
    if study.streaming and config.preset == "paper" and not task.visual:
        return replace(config, streaming=True, knobs=knobs)

    data_seed = config.seed if data_factor else 0  # where the dataset is what is studied, each seed draws its own
    folder = root / "data" / f"{task.name}{'-markovian' if knobs.markovian else ''}-{data_seed}"
    base_episodes = config.episodes or task.paper.episodes
    episodes = base_episodes * (data_factor or 1)
    generate_dataset(
        GenerationConfig(
            task=task.name,
            episodes=episodes,
            val_episodes=min(math.ceil(base_episodes / 10), MAX_VALIDATION_EPISODES),
            out=folder,
            seed=data_seed,
            knobs=knobs,
        )
    )
    return replace(config, data=(str(folder),), episodes=episodes)


def require_own_outputs(root: Path) -> None:
    """Refuse a folder in which the study's outputs would replace files that no study wrote."""
    if root.exists() and not root.is_dir():
        raise UsageError(f"{root} is a file: give a folder as --out")
    taken = [name for name in OUTPUTS if (root / name).exists()]
    if taken and not any(root.glob(f"*/*/{POLICY_FILE}")):
        raise UsageError(f"{root} has a {taken[0]} that is not a study's: move it, or choose another --out")


def write_outputs(study: Study, table: pd.DataFrame, root: Path) -> pd.DataFrame:
    """Write every evaluation, the summary and the plot, and return the summary."""
    summary = summary_table(study, table)
    results_path, summary_path, plot_path = (root / name for name in OUTPUTS)
    write_atomically(results_path, table.to_csv(index=False).encode())
    write_atomically(summary_path, summary.to_csv().encode())
    with atomic_file(plot_path) as draft:
        plot_study(study, table, draft)
    return summary


def summary_table(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    """Return each variant's mean and standard deviation over seeds. A run counts as its last five evaluations' mean."""
    last = table.groupby(["task", "variant", "seed"], sort=False).tail(AVERAGED_EVALUATIONS)
    runs = last.groupby(["task", "variant", "seed"], sort=False)[list(study.metrics)].mean()
    summary = runs.groupby(["task", "variant"], sort=False).agg(["mean", "std"])
    return summary.set_axis(summary.columns.map("_".join), axis=1)


def plot_study(study: Study, table: pd.DataFrame, path: Path) -> None:
    """Save a PNG of learning curves, with a panel for each task and metric.

    Bands are 95% intervals over seeds. With one seed, the band of the success rate is over its episodes.
    """
    tasks = table["task"].unique()
    figure = Figure(figsize=(max(5.5, 4 * len(study.metrics)), 3.2 * len(tasks) + 0.4), layout="constrained")
    figure.suptitle(study.title)
    for task, panels in zip(tasks, figure.subplots(len(tasks), len(study.metrics), squeeze=False), strict=True):
        for metric, axes in zip(study.metrics, panels, strict=True):
            for variant, runs in table[table["task"] == task].groupby("variant", sort=False):
                by_step = runs.groupby("step")
                mean, margin = by_step[metric].mean(), Z_95 * np.nan_to_num(by_step[metric].sem())
                low, high = mean - margin, mean + margin
                if metric == "success_rate" and runs["seed"].nunique() == 1 and not get_task(task).scored_by_return:
                    low, high = by_step["success_low"].mean(), by_step["success_high"].mean()
                axes.plot(mean.index, mean, marker="o", markersize=3, label=variant)
                axes.fill_between(mean.index, low, high, alpha=0.2)
            axes.set(title=task, xlabel="gradient steps", ylabel=metric.replace("_", " "))
        panels[0].set_ylim(-0.02, 1.02)
    figure.axes[0].legend(fontsize="small")
    figure.savefig(path, format="png", dpi=110)
