"""A page of plots about a dataset."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ocbench_data.store.reader import Reader

HISTOGRAM_STEPS = 2_000_000
PACE_GROUPS = 6


def plot_dataset(demos: Reader, path: Path) -> None:
    """Action histograms over the first two million steps; lengths, and success by pace and by subtask, over all."""
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    figure.suptitle(f"{demos.task.name}: {len(demos):,} {demos.split} episodes", parse_math=False)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3)).flat

    actions = demos.read("action", 0, min(len(demos), int(np.searchsorted(demos.offsets("action"), HISTOGRAM_STEPS))))
    names = demos.features["action"].names or []
    for axes, name, values in zip(top.subplots(1, len(names), sharey=True), names, actions.T, strict=True):
        axes.hist(values, bins=61, density=True, log=True)
        axes.set(xlabel=name, ylabel="density" * (name == names[0]))

    lengths, paces, subtasks = bottom.subplots(1, 3)
    groups = {str(outcome): rows["length"] for outcome, rows in demos.episodes.groupby("outcome")}
    lengths.hist(list(groups.values()), bins=50, range=(0, demos.task.step_limit), stacked=True, label=list(groups))
    lengths.set(xlabel="episode length [steps]", ylabel="episodes")
    lengths.legend()

    paced = demos.episodes.dropna(subset="pace")
    by_pace = paced.groupby(np.ceil(PACE_GROUPS * paced["pace"].rank(pct=True)))[["pace", "success"]].mean()
    paces.plot(by_pace["pace"], 100 * by_pace["success"], marker="o")
    paces.set(xlabel="pace [s]; larger is slower", ylabel="episodes that succeed [%]", ylim=(0, 108))

    segments = demos.segments
    rates = segments.groupby(segments["subtask"] + np.where(segments["is_mistake"], "\n(mistake)", ""))["success"].agg(
        ["mean", "size"]
    )
    bars = subtasks.bar(
        rates.index, 100 * rates["mean"], color=["C3" if "mistake" in name else "C0" for name in rates.index]
    )
    subtasks.bar_label(bars, [f"of {count:,}" for count in rates["size"]])
    subtasks.set(ylabel="subtasks that reach their own target [%]", ylim=(0, 108))
    figure.savefig(path, dpi=100)
