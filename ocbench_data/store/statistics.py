"""Statistics over all steps, merged from a small sketch of each part."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

LEVELS = np.linspace(0, 1, 1001)
QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
SKETCHED = ("observation.state", "action", "next.reward")


def sketch(key: str, array: np.ndarray) -> pa.Table:
    """A row for each entry of an array: its count, mean, variance and 1,001 evenly spaced quantiles."""
    count = len(array)
    ranks = np.round(LEVELS * (count - 1)).astype(int)
    rows = []
    for column in array.reshape(count, -1).T:
        values = np.sort(column.astype(np.float32))
        mean, variance = values.mean(dtype=float), values.var(dtype=float)
        rows.append({"key": key, "count": count, "mean": mean, "variance": variance, "quantiles": values[ranks]})
    return pa.Table.from_pylist(rows)


def merge(sketches: Sequence[pa.Table]) -> dict[str, dict[str, list[float]]]:
    """LeRobot's statistics. Moments and extremes are exact, and a quantile's rank is off by about 0.001."""
    if not sketches:
        return {}
    keys = np.array(sketches[0]["key"].to_pylist())
    counts, means, variances = (
        np.stack([s[name].to_numpy() for s in sketches]) for name in ("count", "mean", "variance")
    )
    grids = [s["quantiles"].combine_chunks().values.to_numpy().reshape(len(keys), -1) for s in sketches]
    mean = np.average(means, axis=0, weights=counts)
    std = np.sqrt(np.average(variances + (means - mean) ** 2, axis=0, weights=counts))
    levels = {"min": 0.0, **QUANTILES, "max": 1.0}
    quantiles = np.stack(
        [
            np.quantile(
                np.concatenate([grid[entry] for grid in grids]),
                list(levels.values()),
                weights=np.repeat(counts[:, entry], len(LEVELS)),
                method="inverted_cdf",
            )
            for entry in range(len(keys))
        ]
    )
    columns = {"mean": mean, "std": std, **dict(zip(levels, quantiles.T, strict=True))}
    return {
        key: {name: values[keys == key].tolist() for name, values in columns.items()}
        | {"count": [int(counts[:, keys == key][:, 0].sum())]}
        for key in dict.fromkeys(keys.tolist())
    }
