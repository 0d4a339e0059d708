"""Plain behavioral cloning: regress the chunk."""

from math import prod

import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP


class Head(nn.Module):
    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape = chunk_shape
        self.network = ResMLP(features, prod(chunk_shape), width, depth)

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        return F.mse_loss(self.act(features), chunk)

    def act(self, features: Tensor) -> Tensor:
        return self.network(features).unflatten(1, self.chunk_shape)
