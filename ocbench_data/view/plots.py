"""A page of plots that summarises a dataset, for `ocb-info --plots`."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from ocbench_data.store.reader import Reader

HISTOGRAM_STEPS = 2_000_000
"""The histograms of actions cover the episodes that hold the first so many steps."""
PACE_GROUPS = 6
"""Episodes are put into so many groups of equal size by their pace."""
PERCENT_AXIS = (0, 108)
"""It leaves room for a label above a bar of 100%."""


def plot_dataset(demos: Reader, path: Path) -> None:
    """Save an image with a histogram of each action entry, the episodes' lengths, and success by pace and by subtask.

    Args:
        demos: What `load_dataset` returns.
        path: The file to write. Its suffix chooses the format, such as `.png`.
    """
    figure = Figure(figsize=(14, 6.5), layout="constrained")
    figure.suptitle(f"{demos.task.name}: {len(demos):,} {demos.split} episodes", parse_math=False)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(2, 3)).flat
    _plot_actions(demos, top)
    plots = (_plot_lengths, _plot_success_by_pace, _plot_success_by_subtask)
    for plot, axes in zip(plots, bottom.subplots(1, len(plots)), strict=True):
        plot(demos, axes)
    figure.savefig(path, dpi=100)


def _plot_actions(demos: Reader, figure: SubFigure) -> None:
    episodes = min(len(demos), int(np.searchsorted(demos.offsets("action"), HISTOGRAM_STEPS)))
    actions = demos.read("action", 0, episodes)
    names = demos.features["action"].names or [f"action {entry}" for entry in range(actions.shape[1])]
    row = figure.subplots(1, len(names), sharey=True, squeeze=False)[0]
    for axes, name, values in zip(row, names, actions.T, strict=True):
        axes.hist(values, bins=61, density=True, log=True)
        axes.set(xlabel=name)
    row[0].set(ylabel="density")


def _plot_lengths(demos: Reader, axes: Axes) -> None:
    by_outcome = {str(outcome): rows["length"] for outcome, rows in demos.episodes.groupby("outcome")}
    longest = max(demos.task.step_limit or 0, demos.lengths.max())
    axes.hist(list(by_outcome.values()), bins=50, range=(0, longest), stacked=True, label=list(by_outcome))
    axes.set(xlabel="episode length [steps]", ylabel="episodes")
    axes.legend()


def _plot_success_by_pace(demos: Reader, axes: Axes) -> None:
    paced = demos.episodes.dropna(subset=["pace", "success"]).astype({"pace": float, "success": float})
    means = paced.groupby(np.ceil(PACE_GROUPS * paced["pace"].rank(pct=True)))[["pace", "success"]].mean()
    axes.plot(means["pace"], 100 * means["success"], marker="o")
    axes.set(xlabel="pace [s]; larger is slower", ylabel="episodes that succeed [%]", ylim=PERCENT_AXIS)


def _plot_success_by_subtask(demos: Reader, axes: Axes) -> None:
    """Plot a bar for each subtask, and a red one for its deliberate mistakes, which aim at a wrong target."""
    segments = demos.segments
    labels = segments["subtask"] + np.where(segments["is_mistake"], "\n(mistake)", "")
    rates = segments["success"].astype(float).groupby(labels).agg(["mean", "size"])
    colours = ["C3" if "mistake" in label else "C0" for label in rates.index]
    bars = axes.bar(rates.index, 100 * rates["mean"], color=colours)
    axes.bar_label(bars, [f"of {count:,}" for count in rates["size"]])
    axes.set(ylabel="subtasks that reach their own target [%]", ylim=PERCENT_AXIS)
