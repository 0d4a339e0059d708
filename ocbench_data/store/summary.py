"""The headline figures of a dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from ocbench_data.store.integrity import read_outcomes
from ocbench_data.store.manifest import FORMAT_VERSION, SPLITS, Manifest


def throughput(success: np.ndarray, lengths: np.ndarray, step_limit: int) -> float:
    """The paper's measure: successes per step limit's worth of steps."""
    return float(np.mean(success) * step_limit / np.mean(lengths))


def summarise(root: Path, manifest: Manifest | None = None) -> dict[str, Any]:
    """Return a dataset's figures as a JSON document. It reads only the manifest and the tables of outcomes."""
    manifest = manifest or Manifest.load(root)
    splits = {}
    for split in filter(manifest.episodes, SPLITS):
        episodes = read_outcomes(root, manifest.parts_of(split))
        success, lengths, returns, redraws = (
            episodes[name].to_numpy() for name in ("success", "length", "return", "redraws")
        )
        splits[split] = {
            "episodes": len(episodes),
            "steps": int(lengths.sum()),
            "mean_length": float(lengths.mean()),
            "success_rate": float(success.mean()),
            "mean_return": float(returns.mean(dtype=float)),
            "throughput": throughput(success, lengths, manifest.task.step_limit),
            "redrawn": int(redraws.sum()),
        }
    return {
        "task": manifest.task.name,
        "visual": manifest.visual,
        "scored_by_return": manifest.task.scored_by_return,
        "format_version": FORMAT_VERSION,
        "recipe": manifest.recipe,
        "versions": manifest.versions,
        "unfinished": manifest.unfinished,
        "features": {key: feature.shape for key, feature in manifest.features.items()},
        "bytes": sum(checksum.size for checksum in manifest.files.values()),
        "exported": bool(manifest.mirror),
        "splits": splits,
    }


def figures_table(summary: dict[str, Any]) -> list[list[str]]:
    """A header, then a row of text for each split."""
    by_return = summary["scored_by_return"]
    rows = [["split", "episodes", "steps", "mean length", "score" if by_return else "success", "throughput", "redrawn"]]
    for name, split in summary["splits"].items():
        score = f"{100 * split['mean_return']:.1f}" if by_return else f"{split['success_rate']:.1%}"
        rate = "-" if by_return else f"{split['throughput']:.2f}"
        counts = [f"{split['episodes']:,}", f"{split['steps']:,}", f"{split['mean_length']:.1f}"]
        rows.append([name, *counts, score, rate, f"{split['redrawn']:,}"])
    return rows
