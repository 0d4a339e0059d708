"""A run's metrics: as text, as its result, and in TensorBoard and, when asked, Weights & Biases."""

import json
import statistics
from pathlib import Path
from typing import Any

from ocbench_data.errors import UsageError

METRICS_FILE = "metrics.jsonl"
AVERAGED_EVALUATIONS = 5
AVERAGED_METRICS = ("score", "success_rate", "throughput", "mean_return", "val_mse")


def format_rows(rows: list[dict[str, float]]) -> str:
    """Return the text of `metrics.jsonl`."""
    return "".join(json.dumps(row) + "\n" for row in rows)


def read_metrics(folder: Path) -> list[dict[str, float]]:
    """Return the rows of a run's `metrics.jsonl`, one for each evaluation."""
    path, rows = folder / METRICS_FILE, []
    for number, line in enumerate(path.read_bytes().splitlines() if path.exists() else [], 1):
        try:
            rows.append(json.loads(line))
            sum(rows[-1].values(), rows[-1]["step"])  # it must have a step, and only numbers
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{path} is damaged at line {number}: delete that line") from error
    return rows


def summarise(rows: list[dict[str, float]]) -> dict[str, float]:
    """Return a run's result: its last row, and as `averaged_*` the means over its last five evaluations.

    If the evaluation's settings changed, only the rows that have the same metrics as the last one are averaged.
    """
    names = [name for name in AVERAGED_METRICS if name in rows[-1]]
    last = [row for row in rows[-AVERAGED_EVALUATIONS:] if row.keys() >= set(names)]
    means = {f"averaged_{name}": statistics.fmean(row[name] for row in last) for name in names}
    return rows[-1] | means | {"averaged_evaluations": len(last)}


def describe(row: dict[str, float]) -> str:
    """Return a row as one line of text, with its score first."""
    name, label, low, high, form = "score", "score", "score_low", "score_high", ".3f"
    hidden = {"step", "episodes", name, low, high}
    if "success_rate" in row:
        name, label, low, high, form = "success_rate", "success", "success_low", "success_high", ".1%"
        hidden |= {name, low, high}
    if not row.get("broken_episodes"):
        hidden.add("broken_episodes")
    words = [f"{key} {value:.4g}" for key, value in row.items() if key not in hidden]
    if name in row:
        interval = f" ({row[low]:{form}} to {row[high]:{form}})" if low in row else ""
        words.insert(0, f"{label} {row[name]:{form}}{interval}")
    return ", ".join(words)


class Dashboards:
    """Plots values in TensorBoard and Weights & Biases. TensorBoard drops what an interrupted run left after `step`."""

    def __init__(self, folder: Path, step: int, wandb_project: str | None, config: dict[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.wandb = None
        if wandb_project:
            import wandb

            self.wandb = wandb.init(project=wandb_project, name=folder.resolve().name, config=config, dir=folder)
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def plot(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.board.add_scalar(name, value, step)
        if self.wandb:
            self.wandb.log(values, step=step)

    def close(self) -> None:
        self.board.close()
        if self.wandb:
            self.wandb.finish()
