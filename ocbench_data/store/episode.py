"""One whole episode in memory, on its way to a dataset."""

from dataclasses import dataclass, field

import numpy as np

from ocbench_data.outcome import Outcome


@dataclass(frozen=True, kw_only=True)
class Episode:
    """An episode of L steps."""

    states: dict[str, np.ndarray]
    """Per key, L + 1 rows: what was true before each action, then at the end.
    Imported arrays may have a row only every few steps, or lack the last."""
    action: np.ndarray
    reward: np.ndarray
    outcome: Outcome
    seed: int | None = None
    pace: float | None = None
    mistake_probability: float | None = None
    redraws: int = 0
    """How many draws before this one were thrown away as unhealthy or broken."""
    segments: list[dict[str, object]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.action)
