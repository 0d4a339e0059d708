"""Implicit flow Q-learning (IFQL): clone the data with a flow, and act with the sample that a critic likes best.

The critics learn by implicit Q-learning, which only ever evaluates chunks from the data:

- V(s) fits an expectile of the target network's Q(s, a);
- Q(s, a) fits the n-step reward plus the discounted V(s').

The flow is a generative model of chunks (`heads/flow.py`). A critic outputs logits of shape (members, batch, bins) for
a histogram of returns, and its `value` is that histogram's mean, averaged over the members (`models/critics.py`).
"""

from math import prod
from typing import Any

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from ocbench_data.data.windows import Batch
from ocbench_data.outcome import Outcome
from ocbench_policies.algorithms.reinforcement import ReinforcementLearning, clip_chunk, frozen_copy
from ocbench_policies.heads import flow
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.critics import Critics, expectile_loss, hl_gauss_loss
from ocbench_policies.models.policy import Policy


class BestOfN(nn.Module):
    """The head that acts: it draws several chunks from a flow, and returns the one with the highest Q.

    Args:
        architecture: The sizes of the networks. Its `head_options["candidates"]` is the number of chunks to draw.
        features: The length of the input vector.
    """

    def __init__(self, architecture: Architecture, features: int) -> None:
        super().__init__()
        size = architecture.width, architecture.depth
        self.feature_size, self.candidates = features, architecture.head_options["candidates"]
        self.flow = flow.Head(features, (architecture.chunk_length, architecture.action_size), *size)
        self.q = Critics(features + prod(self.flow.chunk_shape), *size)
        self.noise_size = self.candidates * self.flow.noise_size

    @classmethod
    def from_architecture(cls, architecture: Architecture, features: int) -> "BestOfN":
        """Return a head with random weights. `Policy` calls this, in place of a head's usual constructor."""
        return cls(architecture, features)

    def act(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return each row's best chunk, clipped to [-1, 1]. A row of `noise` holds that of all its candidates."""
        features = repeat(features, "batch f -> (batch n) f", n=self.candidates)
        chunks = clip_chunk(self.flow.act(features, None if noise is None else noise.reshape(len(features), -1)))
        values = rearrange(self.q.value(features, chunks), "(batch n) -> batch n", n=self.candidates)
        chunks = rearrange(chunks, "(batch n) step action -> batch n step action", n=self.candidates)
        return chunks[torch.arange(len(chunks), device=chunks.device), values.argmax(1)]


class IFQL(ReinforcementLearning):
    """Trains the flow and the Q networks of a `BestOfN` head, with the help of a V network.

    Args:
        policy: A policy whose head is a `BestOfN`.
        target_rate: How fast the target Q networks follow the live ones.
        expectile: Which expectile of Q the value V fits. At 0.5, V is the value of the demonstrator.
        clone_successes_only: Whether the flow ignores failed episodes. The critics always learn from all.
    """

    actor = BestOfN
    hyperparameters = ("target_rate", "expectile", "clone_successes_only")

    def __init__(self, policy: Policy, *, target_rate: float, expectile: float, clone_successes_only: bool) -> None:
        super().__init__(policy, target_rate)
        self.expectile, self.clone_successes_only = expectile, clone_successes_only
        self.v = Critics(policy.head.feature_size, policy.architecture.width, policy.architecture.depth, members=1)
        self.target_q = frozen_copy(policy.head.q)

    @classmethod
    def columns(cls, **hyperparameters: Any) -> tuple[str, ...]:
        return ("outcome",) if hyperparameters["clone_successes_only"] else ()

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.target_q, self.policy.head.q)]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        head, transitions = self.policy.head, self.transitions(batch)
        features, chunk = transitions.features, transitions.chunk
        with torch.no_grad():
            v_target = self.target_q.value(features, chunk)
            q_target = transitions.bootstrapped_return(self.v.value(transitions.next_features))
        cloned = _draw_successes(batch["outcome"]) if self.clone_successes_only else slice(None)
        return {
            "v": expectile_loss(self.v(features), v_target, self.expectile),
            "q": hl_gauss_loss(head.q(features, chunk), q_target).mean(),
            "flow": head.flow.loss(features[cloned], chunk[cloned]),
        }


def _draw_successes(outcome: Tensor) -> Tensor:
    """Return as many row indices as the batch has, drawn from its successful rows, or from all if it has none.

    Filtering would change the size of the batch at every step, and so make torch.compile start again.
    """
    succeeded = (outcome == int(Outcome.SUCCESS)) | (outcome == int(Outcome.COMPLETE))
    return torch.multinomial((succeeded | ~succeeded.any()).float(), len(outcome), replacement=True)
