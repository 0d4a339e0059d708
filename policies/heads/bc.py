"""Plain behavioral cloning: one network regresses the action chunk, by mean squared error."""

from math import prod

import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP


class Head(nn.Module):
    """A deterministic head, which learns the mean of the demonstrated chunks.

    Args:
        features: The length of the input vector.
        chunk_shape: The chunk length and the action size.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
    """

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape = chunk_shape
        self.network = ResMLP(features, prod(chunk_shape), width, depth)

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        """Return the mean squared error between the prediction and the demonstrated (batch, *chunk_shape) chunk."""
        return F.mse_loss(self.act(features), chunk)

    def act(self, features: Tensor) -> Tensor:
        """Return the (batch, *chunk_shape) normalised actions for (batch, features) inputs."""
        return self.network(features).unflatten(1, self.chunk_shape)
