"""Flow matching from noise (t = 0) to the chunk (t = 1)."""

from math import prod, tau

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP

EULER_STEPS = 10


class Head(nn.Module):
    frequencies = 32
    """The network sees t, and the cosine and sine of 2 pi k t for k from 1 to this."""

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape, self.noise_size = chunk_shape, prod(chunk_shape)
        self.network = ResMLP(features + prod(chunk_shape) + 1 + 2 * self.frequencies, prod(chunk_shape), width, depth)

    def velocity(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        """The velocity of flattened chunks `x` at the (batch, 1) times `t`."""
        angles = tau * t * torch.arange(1, self.frequencies + 1, device=t.device)
        return self.network(torch.cat([features, x, t, angles.cos(), angles.sin()], dim=1))

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        target = chunk.flatten(1)
        noise = torch.randn_like(target)
        t = 1 - torch.rand_like(target[:, :1]) ** (1 / 1.5)  # Beta(1, 1.5): favouring noise speeds training
        return F.mse_loss(self.velocity(features, noise.lerp(target, t), t), target - noise)

    def act(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        x = features.new_empty(len(features), self.noise_size).normal_() if noise is None else noise
        for step in range(EULER_STEPS):
            x = x + self.velocity(features, x, torch.full_like(x[:, :1], step / EULER_STEPS)) / EULER_STEPS
        return x.unflatten(1, self.chunk_shape)
