"""The control strategies of the paper's Figure 7: which chunk, and which of its actions, is used at each step."""

from collections import deque
from collections.abc import Sequence
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import UsageError
from ocbench_policies.training.config import Control

LONGEST_RANDOM_DELAY = 9


class Controller:
    """At step t with delay d, it applies action d of the chunk that was predicted at step t - d.

    open-loop: d is t modulo the chunk length. replanning: d is 0, as it is for closed-loop, whose chunks hold
    one action. delayed: d is the chunk length less one. randomly-delayed: d is drawn from 0 to 9 for every
    step, from each episode's own generator in `rngs`. Early in an episode, d is at most t.
    """

    def __init__(self, strategy: str, chunk_length: int, rngs: Sequence[np.random.Generator]) -> None:
        if strategy == "closed-loop" and chunk_length > 1:
            raise UsageError(
                "closed-loop control needs a policy trained with it: for one with chunks, choose replanning"
            )
        if strategy not in get_args(Control):
            raise UsageError(f"unknown control {strategy!r}: choose from {', '.join(get_args(Control))}")
        self.strategy, self.chunk_length, self.rngs = strategy, chunk_length, rngs
        self.chunks: deque[Tensor] = deque(maxlen=chunk_length)

    def needs_chunk(self, step: int) -> bool:
        return self.strategy != "open-loop" or step % self.chunk_length == 0

    def action(self, step: int, chunk: Tensor | None) -> Tensor:
        """`chunk` is the (envs, chunk_length, 7) prediction from this step's observation, if one was needed."""
        self.chunks.appendleft(self.chunks[0] if chunk is None else chunk)
        oldest = len(self.chunks) - 1
        if self.strategy == "randomly-delayed":
            recent = min(oldest, LONGEST_RANDOM_DELAY) + 1
            options = torch.stack([self.chunks[delay][:, delay] for delay in range(recent)], dim=1)
            delays = torch.tensor([rng.integers(recent) for rng in self.rngs], device=options.device)
            return options.take_along_dim(delays[:, None, None], dim=1)[:, 0]
        delay = {"open-loop": step % self.chunk_length, "delayed": oldest}.get(self.strategy, 0)
        return self.chunks[delay][:, delay]
