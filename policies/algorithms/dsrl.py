"""Diffusion steering (DSRL): clone the data with a flow, and learn by RL which noise to start the flow from.

- The flow learns the data's chunks by flow matching. Its target network decodes noise into chunks.
- Q(s, a) fits the n-step reward plus the discounted target Q of a chunk that the policy samples at s'.
- A second pair of critics, of state and noise, fits the Q of the chunk that random noise decodes to.
- The latent actor maximises those critics plus its entropy, as in soft actor-critic. The entropy's weight, called the
  temperature, is learned so that the entropy approaches a goal.

The flow is a generative model of chunks (`heads/flow.py`). A critic outputs logits of shape (members, batch, bins) for
a histogram of returns, and its `value` is that histogram's mean, averaged over the members (`models/critics.py`).
"""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.reinforcement import ReinforcementLearning, clip_chunk, frozen_copy
from ocbench_policies.algorithms.rounds import Round
from ocbench_policies.heads import flow
from ocbench_policies.models.critics import Critics, expected_value, hl_gauss_loss
from ocbench_policies.models.networks import ResMLP
from ocbench_policies.models.policy import Policy

NOISE_LIMIT = 0.5
"""The latent actor's noise lies between minus and plus this."""
LOG_DEVIATION_RANGE = (-20, 2)
OUTPUT_GAIN = 0.1
"""The latent actor's last layers start at this share of Glorot's standard deviation."""
ENTROPY_GOAL_PER_DIMENSION = -0.5
"""The entropy that the temperature steers the actor to, for each entry of the noise [nats]."""


class SteeredFlow(nn.Module):
    """The head that acts: a latent actor chooses the noise, and a flow decodes that into a chunk.

    Args:
        features: The length of the input vector.
        chunk_shape: The chunk length and the action size.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
    """

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.feature_size, self.latent_size = features, math.prod(chunk_shape)
        self.target_flow = flow.Head(features, chunk_shape, width, depth).requires_grad_(False)
        self.trunk = ResMLP(features, width, width, depth)
        self.mean, self.log_deviation = nn.Linear(width, self.latent_size), nn.Linear(width, self.latent_size)
        for layer in (self.mean, self.log_deviation):
            nn.init.xavier_uniform_(layer.weight, gain=OUTPUT_GAIN)
            nn.init.zeros_(layer.bias)

    def steer(self, features: Tensor, draw: Tensor) -> tuple[Tensor, Tensor]:
        """Return the actor's (batch, latent_size) noise for a standard normal draw, and its (batch,) log-density.

        The density is that of the Gaussian after tanh. As in the authors' agent, it ignores `NOISE_LIMIT`.
        """
        hidden = self.trunk(features)
        log_deviation = self.log_deviation(hidden).float().clamp(*LOG_DEVIATION_RANGE)
        sample = self.mean(hidden).float() + log_deviation.exp() * draw
        log_density = -0.5 * draw.square() - log_deviation - 0.5 * math.log(math.tau)
        log_tanh_slope = 2 * (math.log(2) - sample - F.softplus(-2 * sample))  # log(1 - tanh^2), without cancellation
        return NOISE_LIMIT * sample.tanh(), (log_density - log_tanh_slope).sum(1)

    def decode(self, features: Tensor, noise: Tensor) -> Tensor:
        """Return the chunk to which (batch, latent_size) noise flows, clipped to [-1, 1]."""
        return clip_chunk(self.target_flow.act(features, noise))

    def act(self, features: Tensor, draw: Tensor | None = None) -> Tensor:
        """Return the chunk of the actor's mean, or, to explore, that of a (batch, latent_size) standard normal draw."""
        if draw is None:
            draw = features.new_zeros(len(features), self.latent_size)
        return self.decode(features, self.steer(features, draw)[0])


class Temperature(nn.Module):
    """The weight of the actor's entropy. It is learned as a logarithm, so that it stays positive."""

    def __init__(self, initial: float) -> None:
        super().__init__()
        self.logarithm = nn.Parameter(torch.tensor(math.log(initial)))

    def forward(self) -> Tensor:
        return self.logarithm.exp()


class DSRL(ReinforcementLearning):
    """Trains a `SteeredFlow`, with the help of a live flow, two pairs of critics and a temperature.

    Args:
        policy: A policy whose head is a `SteeredFlow`.
        target_rate: How fast the target flow and the target Q networks follow the live ones.
        initial_temperature: The first weight of the entropy in the actor's loss.
    """

    actor = SteeredFlow
    hyperparameters = ("target_rate", "initial_temperature")

    def __init__(self, policy: Policy, *, target_rate: float, initial_temperature: float) -> None:
        super().__init__(policy, target_rate)
        actor, size = policy.head, (policy.architecture.width, policy.architecture.depth)
        self.flow = frozen_copy(actor.target_flow).requires_grad_(True)
        inputs = actor.feature_size + actor.latent_size  # the noise has as many entries as a chunk
        self.q = Critics(inputs, *size)
        self.target_q = frozen_copy(self.q)
        self.noise_q = Critics(inputs, *size)
        self.temperature = Temperature(initial_temperature)

    def collect(self, episodes: Round, sample_options: dict[str, Any]) -> Batch:
        from ocbench_policies.rollout.agent import Agent  # loading a checkpoint should not wait for this

        # Evaluation gives the head no noise, so it acts on the actor's mean. To explore, it must sample.
        explorer = replace(Agent.of(self.policy), noise_size=self.policy.head.latent_size)
        return episodes.play(explorer, sample_options)

    def target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.target_q, self.q), (self.policy.head.target_flow, self.flow)]

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        actor, transitions = self.policy.head, self.transitions(batch)
        features, chunk, next_features = transitions.features, transitions.chunk, transitions.next_features
        draw, next_draw, random_noise = torch.randn(3, len(features), actor.latent_size, device=features.device)
        with torch.no_grad():
            next_noise, _ = actor.steer(next_features, next_draw)
            # Decoding takes ten passes of the flow, so both kinds of noise go through it together.
            decoded = actor.decode(torch.cat([next_features, features]), torch.cat([next_noise, random_noise]))
            next_chunk, random_chunk = decoded.chunk(2)
            q_target = transitions.bootstrapped_return(self.target_q.value(next_features, next_chunk))
            noise_q_target = expected_value(self.q(features, random_chunk))  # each member has a target of its own

        noise, log_density = actor.steer(features, draw)
        entropy, temperature = -log_density.mean(), self.temperature()
        actor_value = self.noise_q.value_with_frozen_weights(features, noise)
        return {
            "q": hl_gauss_loss(self.q(features, chunk), q_target).mean(),
            "noise_q": hl_gauss_loss(self.noise_q(features, random_noise), noise_q_target).mean(),
            "flow": self.flow.loss(features, chunk),
            "actor": -temperature.detach() * entropy - actor_value.mean(),
            "temperature": temperature * (entropy.detach() - ENTROPY_GOAL_PER_DIMENSION * actor.latent_size),
        }
