"""`WindowSpec`: which steps of its episode a sample holds, and of which arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor

from ocbench_data.actions import ActionSpaceName
from ocbench_data.errors import UsageError, require_integer, require_within

MAX_WINDOW = 10_000
"""The longest chunk, history or delay [steps]."""
MAX_LOOKAHEAD = 10**9
"""The largest `n_step` or distance to a goal [steps]. Any value beyond an episode's length means its end."""
RETURNS = "derived.returns"
"""The key of the one decoded array that is not stored: each step's discounted return-to-go."""
DEFAULT_DISCOUNT = 0.9999
"""The discount per step that the benchmark's authors use."""

GoalKind = Literal["future", "segment", "final"]


class ArraySpec(NamedTuple):
    """How one per-step array is laid out once it is decoded."""

    dtype: np.dtype
    shape: tuple[int, ...]
    """The shape of one row."""
    interval: int = 1
    """An episode has a row for its steps 0, interval, 2 interval and so on."""
    with_final: bool = False
    """Whether each episode has one more row, for the moment after its last action."""

    def row_counts(self, lengths: np.ndarray) -> np.ndarray:
        """Return how many rows episodes of these lengths have."""
        return -(-lengths // self.interval) + self.with_final

    @property
    def row_bytes(self) -> int:
        """The size of one row."""
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True, kw_only=True)
class WindowSpec:
    """What a sample at step t holds. The fields up to `goal` are the arguments of `ChunkDataset` with those names."""

    chunk_length: int
    history: int = 1
    delay: int = 0
    action_space: ActionSpaceName = "joint_delta"
    transitions: bool = False
    n_step: int | None = None
    discount: float = DEFAULT_DISCOUNT
    goal: GoalKind | int | None = None
    """Which later state is served as the goal, or None if no goal is served."""
    stride: int = 1
    """Steps between samples, and between the observations of a history."""
    arrays: Mapping[str, ArraySpec] = field(default_factory=dict)
    """Every decoded array that samples are cut from."""
    observations: tuple[str, ...] = ()
    """The arrays that are served with the history and the delay."""
    chunks: tuple[str, ...] = ()
    """The arrays that are served as chunks, from step t on."""
    rows: Mapping[str, str] = field(default_factory=dict)
    """The columns that hold one row, that of step t, each with the array that it comes from."""
    steps_to_segment_end: bool = False
    """Whether that column is served."""

    def __post_init__(self) -> None:
        for name, least in (("chunk_length", 1), ("history", 1), ("delay", 0)):
            require_within(name, require_integer(name, getattr(self, name)), least, MAX_WINDOW)
        require_within("discount", self.discount, 0, 1)
        if self.n_step is not None:
            require_within("n_step", require_integer("n_step", self.n_step), 1, MAX_LOOKAHEAD)
        if isinstance(self.goal, str) and self.goal not in get_args(GoalKind):
            raise UsageError(f'goal must be "future", "segment", "final" or a number of steps, got {self.goal!r}')
        if not isinstance(self.goal, str | None):
            require_within("goal", require_integer("goal", self.goal), 1, MAX_LOOKAHEAD)
        if self.delay % self.stride:
            raise UsageError(f"observations are served every {self.stride} steps: a delay must be a multiple of that")

    @property
    def has_next_state(self) -> bool:
        """Whether a sample holds a transition to a later state, of either kind."""
        return self.transitions or self.n_step is not None

    def observed_steps(self, step: Tensor) -> Tensor:
        """Return the steps that samples at `step` observe: (batch,), or (batch, history) with the oldest first.

        Some may be negative.
        """
        if self.history == 1:
            return step - self.delay if self.delay else step
        return step[:, None] - (self.delay + self.stride * torch.arange(self.history - 1, -1, -1, device=step.device))

    @property
    def sample_bytes(self) -> int:
        """About how large a sample is, without its images."""
        observed_rows = self.history * (1 + self.transitions + (self.n_step is not None)) + (self.goal is not None)
        step_bytes, index_bytes = 5, 16  # a reward and a padding flag; the episode and the step
        return (
            observed_rows * sum(self.arrays[key].row_bytes for key in self.observations)
            + self.chunk_length * (step_bytes + sum(self.arrays[key].row_bytes for key in self.chunks))
            + sum(self.arrays[key].row_bytes for key in self.rows.values())
            + index_bytes
        )
