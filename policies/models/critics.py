"""Value networks for the RL agents. They predict a histogram of returns, and learn it by classification (HL-Gauss)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP

BINS = 101
"""The number of equal bins into which returns from 0 to 1 are divided."""
TARGET_DEVIATION = 0.75 / BINS
"""The standard deviation of the Gaussian that spreads a target over the bins: three quarters of a bin."""


class Critics(nn.Module):
    """An ensemble of value networks that have the same input and independent weights.

    Args:
        inputs: The summed length of the vectors that a call passes, such as the features and a flattened chunk.
        width: The number of units in each hidden layer.
        depth: The number of hidden layers.
        members: The number of networks.
    """

    def __init__(self, inputs: int, width: int, depth: int, members: int = 2) -> None:
        super().__init__()
        self.networks = nn.ModuleList(ResMLP(inputs, BINS, width, depth) for _ in range(members))

    def forward(self, *inputs: Tensor) -> Tensor:
        """Return the (members, batch, BINS) logits for some (batch, ...) tensors, which are flattened and joined."""
        x = torch.cat([tensor.flatten(1) for tensor in inputs], dim=1)
        return torch.stack([network(x) for network in self.networks])

    def value(self, *inputs: Tensor) -> Tensor:
        """Return the (batch,) values, averaged over the members."""
        return expected_value(self(*inputs)).mean(0)

    def value_with_frozen_weights(self, *inputs: Tensor) -> Tensor:
        """Return the same as `value`, with a gradient that reaches the inputs but not the critics' weights."""
        weights = {name: weight.detach() for name, weight in self.named_parameters()}
        return expected_value(torch.func.functional_call(self, weights, inputs)).mean(0)


def expected_value(logits: Tensor) -> Tensor:
    """Return the mean of each histogram whose (..., BINS) logits are given."""
    centres = (torch.arange(BINS, device=logits.device) + 0.5) / BINS
    return (logits.softmax(-1) * centres).sum(-1)


def hl_gauss_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Return the cross-entropy between each histogram and a Gaussian around its target.

    Args:
        logits: Shape (members, batch, BINS).
        target: The returns to fit, with shape (batch,) or (members, batch). They are clipped to [0, 1], and get no
            gradient.

    Returns:
        The (members, batch) losses.
    """
    edges = torch.arange(BINS + 1, device=logits.device) / BINS
    cumulative = torch.erf((edges - target.detach().clamp(0, 1)[..., None]) / (math.sqrt(2) * TARGET_DEVIATION))
    probabilities = cumulative.diff(dim=-1) / (cumulative[..., -1:] - cumulative[..., :1])
    return -(probabilities * F.log_softmax(logits, -1)).sum(-1)


def expectile_loss(logits: Tensor, target: Tensor, expectile: float) -> Tensor:
    """Return a scalar loss that is least where the predicted value is an expectile of the targets.

    A target at or above the prediction has weight `expectile`, and one below it has weight `1 - expectile`. So 0.5
    fits the targets' mean, and values near 1 approach their maximum. The shapes are as in `hl_gauss_loss`.
    """
    weight = torch.where(target >= expected_value(logits), expectile, 1 - expectile)
    return (weight * hl_gauss_loss(logits, target)).mean()
