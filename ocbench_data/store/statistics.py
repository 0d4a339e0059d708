"""Statistics over all the steps of a dataset, computed without reading them.

Each part stores a sketch, which is a small summary of the distribution of each entry of its arrays. Merging the parts'
sketches gives the statistics of the whole.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ocbench_data.store.schema import Feature

STORED_LEVELS = 1001
"""The evenly spaced quantiles in a stored sketch, from the minimum to the maximum."""
WORKING_LEVELS = 8001
"""Quantiles kept between the rounds of a merge. With more than are stored, the rounds add little error."""
SKETCHES_PER_ROUND = 24
"""How many sketches a merge holds in memory at once."""
QUANTILES = {"min": 0.0, "q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99, "max": 1.0}
"""The quantiles that are reported, under LeRobot's names."""
MAX_SKETCHED_ENTRIES = 1024
"""A wider array, such as a point cloud, has no statistics, because each entry adds 4 kB to every part."""


def sketched_keys(features: Mapping[str, Feature]) -> list[str]:
    """Return the keys of the arrays that a new dataset keeps statistics for: its observations, actions and rewards."""
    return [
        key
        for key, feature in features.items()
        if key.startswith(("observation.", "action.")) or key in ("action", "next.reward")
        if key == "action" or (len(feature.shape) <= 1 and sum(feature.shape) <= MAX_SKETCHED_ENTRIES)
    ]


@dataclass(frozen=True)
class Sketch:
    """A summary of the distribution of each entry. Every array has a row per entry."""

    keys: np.ndarray
    """The key of the array that each entry belongs to."""
    count: np.ndarray
    """How many values of each entry it covers."""
    mean: np.ndarray
    variance: np.ndarray
    quantiles: np.ndarray
    """Shape (entries, levels), from the minimum to the maximum."""

    @classmethod
    def of(cls, arrays: dict[str, list[np.ndarray]]) -> "Sketch":
        """Summarise some arrays, each given as pieces of shape (rows,) or (rows, entries)."""
        entries = []
        for key, pieces in arrays.items():
            count = sum(map(len, pieces))
            columns = np.empty((pieces[0][0].size, count), np.float32)
            np.concatenate([piece.reshape(len(piece), -1).T for piece in pieces], axis=1, out=columns, casting="unsafe")
            ranks = np.round(np.linspace(0, count - 1, STORED_LEVELS)).astype(int)
            for column in columns:
                column.sort()
                centred = column.astype(float)
                centred -= (mean := centred.mean())
                entries.append((key, count, mean, np.einsum("i,i", centred, centred) / count, column[ranks]))
        return cls(*map(np.array, zip(*entries, strict=True)))

    @classmethod
    def from_table(cls, table: pa.Table) -> "Sketch":
        """Return the sketch that `to_table` has stored."""
        quantiles = table["quantiles"].combine_chunks().values.to_numpy().reshape(len(table), -1)
        moments = {name: table[name].to_numpy() for name in ("count", "mean", "variance")}
        return cls(keys=np.array(table["key"].to_pylist()), quantiles=quantiles, **moments)

    def to_table(self) -> pa.Table:
        """Return the sketch as a table with a row per entry, and `STORED_LEVELS` quantiles in each."""
        quantiles = self.quantiles[:, :: (self.quantiles.shape[1] - 1) // (STORED_LEVELS - 1)]
        moments = {"count": self.count, "mean": self.mean, "variance": self.variance}
        return pa.table({"key": self.keys.tolist(), **moments, "quantiles": list(quantiles)})

    def statistics(self) -> dict[str, dict[str, list[float]]]:
        """Return LeRobot's statistics. Moments and extremes are exact, and a quantile's rank is off by about 0.001."""
        last = self.quantiles.shape[1] - 1
        columns = {"mean": self.mean, "std": np.sqrt(self.variance)}
        columns |= {name: self.quantiles[:, round(level * last)] for name, level in QUANTILES.items()}
        return {
            key: {name: values[self.keys == key].tolist() for name, values in columns.items()}
            | {"count": [int(self.count[self.keys == key][0])]}
            for key in dict.fromkeys(self.keys.tolist())
        }


def merge(sketches: Iterable[Sketch]) -> Sketch:
    """Return the sketch of all the rows that some sketches cover. Memory does not grow with their number."""
    held: list[Sketch] = []
    for sketch in sketches:
        held = [*held, sketch] if len(held) < SKETCHES_PER_ROUND else [_merge_at_once(held), sketch]
    return _merge_at_once(held)


def _merge_at_once(sketches: list[Sketch]) -> Sketch:
    """Merge sketches of the same entries, by treating their quantiles as weighted samples."""
    if len(sketches) == 1:
        return sketches[0]
    counts, means, variances = (
        np.stack([getattr(s, name) for s in sketches]) for name in ("count", "mean", "variance")
    )
    mean = np.average(means, axis=0, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, axis=0, weights=counts)
    # A quantile stands for the rows that are nearest to it in rank, and the two extremes for half as many.
    shares = [np.r_[0.5, np.ones(s.quantiles.shape[1] - 2), 0.5] / (s.quantiles.shape[1] - 1) for s in sketches]
    quantiles = np.empty((len(mean), WORKING_LEVELS), np.float32)
    for entry, row in enumerate(quantiles):
        values = np.concatenate([s.quantiles[entry] for s in sketches])
        order = values.argsort(kind="stable")
        weights = np.concatenate([s.count[entry] * share for s, share in zip(sketches, shares, strict=True)])
        ranks = weights[order].cumsum()
        row[:] = values[order[ranks.searchsorted(np.linspace(0, ranks[-1], WORKING_LEVELS))]]
    return Sketch(sketches[0].keys, counts.sum(axis=0), mean, variance, quantiles)
