"""Flow Q-learning (FQL): a one-step policy maximises Q while it stays close to a flow that clones the data.

- The flow learns the data's chunks by flow matching.
- Q(s, a) fits the n-step reward plus the discounted target Q of the one-step policy's chunk at s'.
- The one-step policy minimises its squared distance from what the flow makes of the same noise, minus its Q.

The flow is a generative model of chunks (`heads/flow.py`). A critic outputs logits of shape (members, batch, bins) for
a histogram of returns, and its `value` is that histogram's mean, averaged over the members (`models/critics.py`).
"""

from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.reinforcement import ReinforcementLearning, clip_chunk, frozen_copy
from ocbench_policies.heads import flow
from ocbench_policies.models.critics import Critics, hl_gauss_loss
from ocbench_policies.models.networks import ResMLP
from ocbench_policies.models.policy import Policy


class OneStepActor(nn.Module):
    """The head that acts: one pass of a network turns a state and Gaussian noise into a chunk.

    Args:
        features: The length of the input vector.
        chunk_shape: The chunk length and the action size.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
    """

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.feature_size, self.chunk_shape, self.noise_size = features, chunk_shape, prod(chunk_shape)
        self.network = ResMLP(features + self.noise_size, self.noise_size, width, depth)

    def forward(self, features: Tensor, noise: Tensor) -> Tensor:
        """Return the (batch, *chunk_shape) chunk for (batch, noise_size) noise, before clipping."""
        return self.network(torch.cat([features, noise], dim=1)).unflatten(1, self.chunk_shape)

    def act(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return the chunk, clipped to [-1, 1]. By default the noise is drawn."""
        if noise is None:
            noise = torch.randn(len(features), self.noise_size, device=features.device)
        return clip_chunk(self(features, noise))


class FQL(ReinforcementLearning):
    """Trains a `OneStepActor`, with the help of a flow and two Q networks.

    Args:
        policy: A policy whose head is a `OneStepActor`.
        target_rate: How fast the target Q networks follow the live ones.
        distillation_weight: The weight of the distance from the flow in the actor's loss, which FQL calls alpha.
    """

    actor = OneStepActor
    hyperparameters = ("target_rate", "distillation_weight")

    def __init__(self, policy: Policy, *, target_rate: float, distillation_weight: float) -> None:
        super().__init__(policy, target_rate)
        actor, size = policy.head, (policy.architecture.width, policy.architecture.depth)
        self.distillation_weight = distillation_weight
        self.flow = flow.Head(actor.feature_size, actor.chunk_shape, *size)
        self.q = Critics(actor.feature_size + prod(actor.chunk_shape), *size)
        self.target_q = frozen_copy(self.q)

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.target_q, self.q)]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        actor, transitions = self.policy.head, self.transitions(batch)
        features, chunk, next_features = transitions.features, transitions.chunk, transitions.next_features
        noise = torch.randn_like(chunk.flatten(1))
        with torch.no_grad():
            q_target = transitions.bootstrapped_return(self.target_q.value(next_features, actor.act(next_features)))
            flow_chunk = self.flow.act(features, noise)
        actor_chunk = actor(features, noise)
        actor_value = self.q.value_with_frozen_weights(features, clip_chunk(actor_chunk))
        return {
            "q": hl_gauss_loss(self.q(features, chunk), q_target).mean(),
            "flow": self.flow.loss(features, chunk),
            "actor": self.distillation_weight * F.mse_loss(actor_chunk, flow_chunk) - actor_value.mean(),
        }
