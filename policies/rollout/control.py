"""Executing action chunks: at each step, which predicted chunk is used, and which of its actions."""

from collections import deque
from collections.abc import Sequence
from typing import get_args

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import UsageError
from ocbench_policies.rollout.strategies import Control

LONGEST_RANDOM_DELAY = 9
"""The largest delay of randomly-delayed control [steps]."""


class ChunkController:
    """Turns the chunks predicted for a batch of environments into one action per step, as in the paper's Figure 7.

    At step t, every strategy executes action d of the chunk that was predicted at step t - d. They differ in the
    delay d, which is never more than t:

    - open-loop: t modulo the chunk length, so that each chunk is executed whole;
    - replanning: 0;
    - closed-loop: 0 too, for a policy whose chunks hold one action;
    - delayed: the chunk length less one;
    - randomly-delayed: drawn anew at each step, from 0 to 9, and within the chunk.

    Args:
        strategy: One of the names above.
        chunk_length: The number of actions in a chunk.
        rngs: A generator for each environment, from which its random delays are drawn.
    """

    def __init__(self, strategy: str, chunk_length: int, rngs: Sequence[np.random.Generator]) -> None:
        if strategy == "closed-loop" and chunk_length > 1:
            raise UsageError(
                "closed-loop control needs a policy trained with it: for one with chunks, choose replanning"
            )
        if strategy not in get_args(Control):
            raise UsageError(f"unknown control {strategy!r}: choose from {', '.join(get_args(Control))}")
        self.strategy, self.chunk_length, self.rngs = strategy, chunk_length, rngs
        # Entry d is the newest chunk that there was d steps ago.
        self.chunks: deque[Tensor] = deque(maxlen=chunk_length)

    def needs_chunk(self, step: int) -> bool:
        """Return whether the model must predict a chunk at this step."""
        return self.strategy != "open-loop" or step % self.chunk_length == 0

    def action(self, step: int, chunk: Tensor | None) -> Tensor:
        """Return the (envs, action size) actions to execute. Call it once for each step, in order.

        Args:
            step: The number of steps taken so far.
            chunk: This step's (envs, chunk length, action size) prediction, or None if none was needed.
        """
        self.chunks.appendleft(self.chunks[0] if chunk is None else chunk)
        longest_delay = len(self.chunks) - 1
        if self.strategy == "randomly-delayed":
            choices = min(longest_delay, LONGEST_RANDOM_DELAY) + 1
            actions = torch.stack([self.chunks[delay][:, delay] for delay in range(choices)], dim=1)
            delays = torch.tensor([rng.integers(choices) for rng in self.rngs], device=actions.device)
            return actions.take_along_dim(delays[:, None, None], dim=1)[:, 0]
        delay = {"open-loop": step % self.chunk_length, "delayed": longest_delay}.get(self.strategy, 0)
        return self.chunks[delay][:, delay]
