"""How often each sample is served, when some episodes or segments should be served more often than others."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from ocbench_data.data.episodes import Episodes
from ocbench_data.data.selection import require_episode_index
from ocbench_data.data.spans import Spans
from ocbench_data.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd

Balance = Literal["episode", "segment"]


@dataclass(frozen=True, kw_only=True)
class Weighting:
    """The arguments of `ChunkDataset` with the same names. A sample's weight is the product of what each gives it."""

    episode_weights: str | ArrayLike | None = None
    segment_weights: str | ArrayLike | None = None
    balance: Balance | None = None

    def __post_init__(self) -> None:
        if self.balance not in (None, *get_args(Balance)):
            raise UsageError(f'balance must be "episode", "segment" or None, got {self.balance!r}')

    @property
    def by_segment(self) -> bool:
        """Whether a sample's weight depends on its segment."""
        return self.segment_weights is not None or self.balance == "segment"

    def apply(self, demos: Episodes, spans: Spans) -> Spans:
        """Return the spans with their weights, leaving out those whose weight is 0."""
        weight = spans.weight * (spans.segment >= 0) if self.by_segment else spans.weight
        if self.episode_weights is not None:
            weight = weight * _row_weights("episode", self.episode_weights, demos.table("outcomes"))[spans.episode]
        if self.segment_weights is not None:
            weights = _row_weights("segment", self.segment_weights, demos.table("segments"))
            weight = weight * np.append(weights, 0.0)[spans.segment]
        if not weight.any():
            raise UsageError(f"every selected step of {demos.root} has a weight of 0, or belongs to no segment")
        spans = spans._replace(weight=weight / weight.max()).take(weight > 0)
        if self.balance is None:
            return spans
        group = spans.episode if self.balance == "episode" else spans.segment
        return spans._replace(weight=spans.weight / np.bincount(group, spans.samples)[group])


class Resampler:
    """Turns evenly spread numbers into samples that are spread by weight. This is systematic resampling.

    Think of the samples as intervals that fill [0, 1], each as long as its share of the total weight. An epoch picks
    the samples under evenly spaced points, so each is served its expected number of times, rounded up or down.
    """

    def __init__(self, spans: Spans) -> None:
        mass = np.r_[0, (spans.weight * spans.samples).cumsum()]
        self._span_edges = mass / mass[-1]
        self._first_samples = np.r_[0, spans.samples.cumsum()].astype(np.float64)

    def samples_at(self, points: np.ndarray) -> np.ndarray:
        """Return the index of the sample whose interval holds each point of [0, 1]."""
        samples = np.interp(points, self._span_edges, self._first_samples)
        return np.minimum(samples, self._first_samples[-1] - 1).astype(np.int64)


def _row_weights(kind: str, weights: Any, table: "pd.DataFrame") -> np.ndarray:
    """Return a weight for each row of a table, given a column's name, an array, or a pandas column in any order."""
    import pandas as pd

    if isinstance(weights, str):
        if weights not in table:
            raise UsageError(f"{kind}_weights names no column of the {kind}s: they have {', '.join(table)}")
        weights = table[weights]
    elif isinstance(weights, pd.Series):
        if kind == "episode":
            require_episode_index(weights)
        weights = weights.reindex(range(len(table)))
    weights = np.asarray(weights)
    if weights.shape != (len(table),) or weights.dtype.kind not in "biuf":
        raise UsageError(
            f"{kind}_weights needs a number for each of the {len(table):,} {kind}s, "
            f"got {weights.dtype} of shape {weights.shape}"
        )
    if len(invalid := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise UsageError(f"{kind}_weights must be finite and at least 0: {kind} {invalid[0]} has {weights[invalid[0]]}")
    return weights.astype(np.float64)
