"""Flow matching from noise (t = 0) to the chunk (t = 1)."""

from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.networks import ResMLP

EULER_STEPS = 10


class Head(nn.Module):
    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape = chunk_shape
        self.network = ResMLP(features + prod(chunk_shape) + 1, prod(chunk_shape), width, depth)

    def velocity(self, features: Tensor, x: Tensor, t: Tensor) -> Tensor:
        return self.network(torch.cat([features, x, t], dim=1))

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        target = chunk.flatten(1)
        noise = torch.randn_like(target)
        t = 1 - torch.rand_like(target[:, :1]) ** (1 / 1.5)  # Beta(1, 1.5): favouring noise speeds training
        return F.mse_loss(self.velocity(features, noise.lerp(target, t), t), target - noise)

    def act(self, features: Tensor) -> Tensor:
        x = torch.randn(len(features), prod(self.chunk_shape), device=features.device)
        for step in range(EULER_STEPS):
            x = x + self.velocity(features, x, torch.full_like(x[:, :1], step / EULER_STEPS)) / EULER_STEPS
        return x.unflatten(1, self.chunk_shape)
