"""Advantage conditioning: imitate the data's action chunks given a label for "good", and then act with that label.

- V(s) fits an expectile of the target network's Q(s, a), and Q(s, a) fits the n-step reward plus the discounted V(s').
- A sample's advantage is its n-step reward plus the discounted V(s'), minus V(s).
- The samples with the highest advantages in their batch get the label 1, and the others 0.

The flow is a generative model of chunks (`heads/flow.py`). A critic outputs logits of shape (members, batch, bins) for
a histogram of returns, and its `value` is that histogram's mean, averaged over the members (`models/critics.py`).
"""

from math import prod

import torch
from torch import Tensor, nn

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.reinforcement import ReinforcementLearning, clip_chunk, frozen_copy
from ocbench_policies.heads import flow
from ocbench_policies.models.critics import Critics, expected_value, expectile_loss, hl_gauss_loss
from ocbench_policies.models.policy import Policy

EMBEDDING_SIZE = 32
"""The length of the learned vector that stands for a label."""


class LabelledFlow(nn.Module):
    """The head that acts: a flow that sees an embedding of the label beside the features.

    Args:
        features: The length of the input vector.
        chunk_shape: The chunk length and the action size.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
    """

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.flow = flow.Head(features + EMBEDDING_SIZE, chunk_shape, width, depth)
        self.feature_size, self.noise_size = features, self.flow.noise_size
        self.embeddings = nn.Parameter(torch.randn(2, EMBEDDING_SIZE) / EMBEDDING_SIZE**0.5)

    def with_label(self, features: Tensor, is_good: Tensor) -> Tensor:
        """Return the flow's input: the features, followed by the embedding of each (batch,) boolean label."""
        return torch.cat([features, torch.where(is_good[:, None], self.embeddings[1], self.embeddings[0])], dim=1)

    def act(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return a chunk for the label 1, clipped to [-1, 1]. By default the (batch, noise_size) noise is drawn."""
        is_good = features.new_ones(len(features), dtype=torch.bool)
        return clip_chunk(self.flow.act(self.with_label(features, is_good), noise))


class AdvantageConditioning(ReinforcementLearning):
    """Trains a `LabelledFlow`, with the help of a V network and two Q networks.

    Args:
        policy: A policy whose head is a `LabelledFlow`.
        target_rate: How fast the target Q networks follow the live ones.
        expectile: Which expectile of Q the value V fits. At 0.5, V is the value of the demonstrator.
        good_share: The share of a batch that gets the label 1. With several GPUs, each labels its own part.
    """

    actor = LabelledFlow
    hyperparameters = ("target_rate", "expectile", "good_share")

    def __init__(self, policy: Policy, *, target_rate: float, expectile: float, good_share: float) -> None:
        super().__init__(policy, target_rate)
        actor, size = policy.head, (policy.architecture.width, policy.architecture.depth)
        self.expectile, self.good_share = expectile, good_share
        self.v = Critics(actor.feature_size, *size, members=1)
        self.q = Critics(actor.feature_size + prod(actor.flow.chunk_shape), *size)
        self.target_q = frozen_copy(self.q)

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.target_q, self.q)]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        actor, transitions = self.policy.head, self.transitions(batch)
        features, chunk = transitions.features, transitions.chunk
        v_logits = self.v(features)
        with torch.no_grad():
            v_target = self.target_q.value(features, chunk)
            q_target = transitions.bootstrapped_return(self.v.value(transitions.next_features))
            advantage = q_target - expected_value(v_logits).mean(0)
            good_count = max(1, round(self.good_share * len(advantage)))
            is_good = advantage >= advantage.topk(good_count).values[-1]
        return {
            "v": expectile_loss(v_logits, v_target, self.expectile),
            "q": hl_gauss_loss(self.q(features, chunk), q_target).mean(),
            "flow": actor.flow.loss(actor.with_label(features, is_good), chunk),
        }
