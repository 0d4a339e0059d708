"""The headline figures of a dataset."""

from pathlib import Path
from typing import Any

import numpy as np

from ocbench_data.store.manifest import FORMAT_VERSION, SPLITS, Manifest
from ocbench_data.store.reader import Reader


def throughput(success: np.ndarray, lengths: np.ndarray, step_limit: int) -> float:
    """The paper's measure: successes per step limit's worth of steps."""
    return float(np.mean(success) * step_limit / np.mean(lengths))


def summarise(root: Path) -> dict[str, Any]:
    manifest = Manifest.load(root)
    splits = {}
    for split in filter(manifest.episodes, SPLITS):
        episodes = Reader(root, split).episodes
        success, lengths = episodes["success"].to_numpy(), episodes["length"].to_numpy()
        splits[split] = {
            "episodes": len(episodes),
            "steps": int(lengths.sum()),
            "mean_length": float(lengths.mean()),
            "success_rate": float(success.mean()),
            "mean_return": float(episodes["return"].mean()),
            "throughput": throughput(success, lengths, manifest.task.step_limit),
            "redrawn": int(episodes["redraws"].sum()),
        }
    return {
        "task": manifest.task.name,
        "scored_by_return": manifest.task.scored_by_return,
        "format_version": FORMAT_VERSION,
        "recipe": manifest.recipe,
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
