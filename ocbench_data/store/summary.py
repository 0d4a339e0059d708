"""The headline figures of a dataset, which `ocb-info` prints and the card shows."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ocbench_data.store.integrity import read_outcomes
from ocbench_data.store.manifest import FORMAT_VERSION, SPLITS, Manifest


def throughput(success: np.ndarray, lengths: np.ndarray, step_limit: int) -> float:
    """Return the paper's measure of speed: how many successes there are in `step_limit` steps, on average."""
    return float(np.mean(success) * step_limit / np.mean(lengths))


def summarise(root: Path, manifest: Manifest | None = None) -> dict[str, Any]:
    """Return a dataset's figures as a JSON document. It reads only the manifest and the tables of outcomes."""
    manifest = manifest or Manifest.load(root)
    return {
        "task": manifest.task.name,
        "visual": manifest.visual,
        "scored_by_return": manifest.task.scored_by_return,
        "format_version": FORMAT_VERSION,
        "recipe": manifest.recipe,
        "versions": manifest.versions,
        "unfinished": manifest.unfinished,
        "features": {key: feature.shape for key, feature in manifest.features.items()},
        "episode_columns": manifest.episode_columns,
        "bytes": sum(checksum.size for checksum in manifest.files.values()),
        "exported": bool(manifest.mirror),
        "splits": {
            split: _split_figures(read_outcomes(root, manifest.parts_of(split)), manifest)
            for split in filter(manifest.episodes, SPLITS)
        },
    }


def _split_figures(outcomes: pa.Table, manifest: Manifest) -> dict[str, Any]:
    """Return the figures of one split. Those that need outcomes, rewards or a step limit are None without them."""
    success, lengths, returns = (outcomes[name].to_numpy() for name in ("success", "length", "return"))
    step_limit = manifest.task.step_limit
    return {
        "episodes": len(outcomes),
        "steps": int(lengths.sum()),
        "mean_length": float(lengths.mean()),
        "success_rate": float(success.mean()) if manifest.has_outcomes else None,
        "mean_return": float(returns.mean(dtype=float)) if "next.reward" in manifest.features else None,
        "throughput": throughput(success, lengths, step_limit) if manifest.has_outcomes and step_limit else None,
        "redrawn": int(outcomes["redraws"].to_numpy().sum()),
    }


def figures_table(summary: dict[str, Any]) -> list[list[str]]:
    """Return a summary as rows of text: a header, then a row for each split."""

    def text(value: float | None, form: str, scale: float = 1) -> str:
        return "-" if value is None else format(scale * value, form)

    by_return = summary["scored_by_return"]
    rows = [["split", "episodes", "steps", "mean length", "score" if by_return else "success", "throughput", "redrawn"]]
    for name, split in summary["splits"].items():
        counts = [f"{split['episodes']:,}", f"{split['steps']:,}", f"{split['mean_length']:.1f}"]
        score = text(split["mean_return"], ".1f", 100) if by_return else text(split["success_rate"], ".1%")
        rate = text(None if by_return else split["throughput"], ".2f")
        rows.append([name, *counts, score, rate, f"{split['redrawn']:,}"])
    return rows
