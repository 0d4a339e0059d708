"""What the reinforcement learning (RL) agents share: n-step transitions, clipped chunks and target networks.

To these agents an action is a whole normalised chunk, and a value is a discounted return between 0 and 1.
"""

import copy
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.algorithms.rounds import Round
from ocbench_policies.models.policy import Policy

Network = TypeVar("Network", bound=nn.Module)


class Transitions(NamedTuple):
    """A batch of n-step transitions. Each covers m steps: n, or as many as its episode has left."""

    features: Tensor
    """The state s, as the networks see it. Shape (batch, features)."""
    chunk: Tensor
    """The normalised actions a that were taken from s. Shape (batch, chunk length, action size)."""
    reward: Tensor
    """The discounted sum of the m rewards. Shape (batch,)."""
    discount: Tensor
    """The discount factor to the power m, or 0 if the episode terminated. Shape (batch,)."""
    next_features: Tensor
    """The state s' that was reached after the m steps. Shape (batch, features)."""

    def bootstrapped_return(self, next_value: Tensor) -> Tensor:
        """Return the (batch,) estimates of the return from s, given those from s'."""
        return self.reward + self.discount * next_value


def clip_chunk(chunk: Tensor) -> Tensor:
    """Clip a generated chunk to the range that holds 98% of the normalised data, as the authors do."""
    return chunk.clamp(-1, 1)


def frozen_copy(network: Network) -> Network:
    """Return a copy of a network that gets no gradients, to serve as its target network."""
    return copy.deepcopy(network).requires_grad_(False)


class ReinforcementLearning(Algorithm):
    """An algorithm that learns from rewards. After each gradient step, its target networks follow the live ones.

    Args:
        policy: The policy to train.
        target_rate: The share of the way to its live network that a target network moves at each step.
    """

    def __init__(self, policy: Policy, target_rate: float) -> None:
        super().__init__(policy)
        # `AveragedModel` calls the same function, but reads a counter from the device at each step, which stalls a GPU.
        self.move_towards = get_ema_multi_avg_fn(decay=1 - target_rate)

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        """Return each target network with the live network that it follows."""
        raise NotImplementedError

    def transitions(self, batch: Batch) -> Transitions:
        """Return the transitions in a batch that `ChunkDataset` served with `n_step`."""
        policy = self.policy
        return Transitions(
            features=policy.features(policy.observation_of(batch)),
            chunk=policy.normalization.normalize_actions(batch["action"]),
            reward=batch["n_step.reward"],
            discount=batch["n_step.discount"],
            next_features=policy.features(policy.observation_of(batch, prefix="n_step.")),
        )

    def update(self, batch: Batch) -> Tensor:
        loss = super().update(batch)
        for target, live in self.target_pairs():
            self.move_towards(list(target.parameters()), list(live.parameters()), 0)
        return loss

    def collect(self, episodes: Round, sample_options: dict[str, Any]) -> Batch:
        return episodes.play(self.policy, sample_options)  # a policy that acts on noise explores by itself
