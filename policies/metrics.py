"""Where a run's metrics go: the terminal, `metrics.jsonl`, TensorBoard and, when asked, Weights & Biases."""

import json
from pathlib import Path
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ocbench_data.errors import UsageError
from ocbench_data.store.files import write_atomically

METRICS_FILE = "metrics.jsonl"


def read_metrics(folder: Path) -> list[dict[str, float]]:
    path = folder / METRICS_FILE
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def describe(row: dict[str, float]) -> str:
    hidden = ("success_rate", "success_low", "success_high", "episodes", "step")
    words = [f"{name} {value:.4g}" for name, value in row.items() if name not in hidden]
    if "success_rate" in row:
        interval = f" ({row['success_low']:.1%} to {row['success_high']:.1%})" if "success_low" in row else ""
        words.insert(0, f"success {row['success_rate']:.1%}{interval}")
    return ", ".join(words)


class MetricsLog:
    """Rows after `step`, left by a run that was interrupted, are dropped."""

    def __init__(self, folder: Path, step: int, wandb_project: str | None, config: dict[str, Any]) -> None:
        self.folder, self.rows = folder, [row for row in read_metrics(folder) if row["step"] <= step]
        self.wandb = None
        if wandb_project:
            try:
                import wandb
            except ImportError:
                raise UsageError("--wandb needs its package: pip install wandb") from None
            self.wandb = wandb.init(project=wandb_project, name=folder.name, config=config, dir=folder)
        self.board = SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)

    def plot(self, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self.board.add_scalar(name, value, step)
        if self.wandb:
            self.wandb.log(values, step=step)

    def record(self, step: int, values: dict[str, float]) -> None:
        self.plot(step, values)
        self.rows.append({"step": step, **values})
        write_atomically(self.folder / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in self.rows).encode())
        tqdm.write(f"step {step:,}: {describe(values)}")

    def close(self) -> None:
        self.board.close()
        if self.wandb:
            self.wandb.finish()
