"""A run's metrics, which are one row of numbers per evaluation: their file, their summary and their dashboards."""

import json
import statistics
from pathlib import Path
from typing import Any

from ocbench_data.errors import UsageError

Row = dict[str, float]
"""The metrics of one evaluation, by name. `step` is the number of gradient steps before it."""

METRICS_FILE = "metrics.jsonl"
AVERAGED_EVALUATIONS = 5
"""A run's result is the mean of this many last evaluations, as in the paper."""
AVERAGED_METRICS = ("score", "success_rate", "throughput", "mean_return", "val_mse")


def format_rows(rows: list[Row]) -> str:
    """Return the text of `metrics.jsonl`."""
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_metrics(folder: Path) -> list[Row]:
    """Return the rows of a run's `metrics.jsonl`, or none if the file is missing. A damaged line is refused."""
    path, rows = folder / METRICS_FILE, []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        try:
            row = json.loads(line)
        except ValueError:
            row = None
        if not (isinstance(row, dict) and "step" in row and all(isinstance(x, int | float) for x in row.values())):
            raise UsageError(f"{path} is damaged at line {number}: delete that line")
        rows.append(row)
    return rows


def summarise(rows: list[Row]) -> Row:
    """Return a run's result: its last row, and as `averaged_*` the means over its last five evaluations.

    If the evaluation's settings changed, only the rows that have the same metrics as the last one are averaged.
    """
    names = [name for name in AVERAGED_METRICS if name in rows[-1]]
    recent = [row for row in rows[-AVERAGED_EVALUATIONS:] if row.keys() >= set(names)]
    means = {f"averaged_{name}": statistics.fmean(row[name] for row in recent) for name in names}
    return rows[-1] | means | {"averaged_evaluations": len(recent)}


def describe(row: Row) -> str:
    """Return a row as one line of text. The success rate or the score comes first, with its 95% interval."""
    if "success_rate" in row:
        label, headline, low, high, style = "success", "success_rate", "success_low", "success_high", ".1%"
    else:
        label, headline, low, high, style = "score", "score", "score_low", "score_high", ".3f"
    hidden = {"step", "episodes", "score", "score_low", "score_high", headline, low, high}
    if not row.get("broken_episodes"):
        hidden.add("broken_episodes")
    phrases = [f"{name} {value:.4g}" for name, value in row.items() if name not in hidden]
    if headline in row:
        interval = f" ({row[low]:{style}} to {row[high]:{style}})" if low in row else ""
        phrases.insert(0, f"{label} {row[headline]:{style}}{interval}")
    return ", ".join(phrases)


class Dashboards:
    """Sends a run's metrics to TensorBoard and, if a project is named, to Weights & Biases.

    Args:
        folder: The run's folder.
        step: The step that the run starts from. TensorBoard hides what an interrupted run logged after it.
        wandb_project: The Weights & Biases project, or None.
        config: The run's settings, for Weights & Biases to show.
    """

    def __init__(self, folder: Path, step: int, wandb_project: str | None, config: dict[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.wandb = None
        if wandb_project:
            import wandb

            self.wandb = wandb.init(project=wandb_project, name=folder.resolve().name, config=config, dir=folder)
        self.tensorboard = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def log(self, step: int, values: dict[str, float]) -> None:
        """Record named values at a gradient step."""
        for name, value in values.items():
            self.tensorboard.add_scalar(name, value, step)
        if self.wandb:
            self.wandb.log(values, step=step)

    def close(self) -> None:
        """Write out whatever is still buffered."""
        self.tensorboard.close()
        if self.wandb:
            self.wandb.finish()
