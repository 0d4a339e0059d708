"""Flow matching: a network learns the velocity that carries Gaussian noise (t = 0) to an action chunk (t = 1)."""

from math import prod, tau

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP

EULER_STEPS = 10
"""How many equal steps integrate the velocity from t = 0 to t = 1 when acting."""
TIME_BETA = 1.5
"""Training draws t from Beta(1, TIME_BETA). Favouring the noisy end speeds it up."""


class Head(nn.Module):
    """A stochastic head, which samples from the distribution of the demonstrated chunks.

    Args:
        features: The length of the input vector.
        chunk_shape: The chunk length and the action size.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
    """

    frequencies = 32
    """The network sees t, and the cosine and sine of 2 pi k t for k from 1 to this number."""

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape, self.noise_size = chunk_shape, prod(chunk_shape)
        time_features = 1 + 2 * self.frequencies
        self.network = ResMLP(features + self.noise_size + time_features, self.noise_size, width, depth)

    def velocity(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """Return the velocity of the flattened (batch, noise_size) noisy chunks `x` at the (batch, 1) times `t`."""
        angles = tau * t * torch.arange(1, self.frequencies + 1, device=t.device)
        return self.network(torch.cat([features, x, t, angles.cos(), angles.sin()], dim=1))

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        """Return the squared error of the velocity at a random point of the straight line from noise to `chunk`."""
        target = chunk.flatten(1)
        noise = torch.randn_like(target)
        t = 1 - torch.rand_like(target[:, :1]) ** (1 / TIME_BETA)
        return F.mse_loss(self.velocity(features, noise.lerp(target, t), t), target - noise)

    def act(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return the (batch, *chunk_shape) chunk to which (batch, noise_size) noise flows. By default it is drawn."""
        x = features.new_empty(len(features), self.noise_size).normal_() if noise is None else noise
        for step in range(EULER_STEPS):
            x = x + self.velocity(features, x, torch.full_like(x[:, :1], step / EULER_STEPS)) / EULER_STEPS
        return x.unflatten(1, self.chunk_shape)
