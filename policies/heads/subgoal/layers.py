"""Building blocks that the subgoal policy's models share."""

import torch
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP
from ocbench_policies.models.scene import Gripper

EXIT_GAIN = 0.1
"""Last layers start this much smaller than usual, so that the first predictions are near zero."""
JAW_FEATURES = 3


def small_mlp(inputs: int, outputs: int, width: int) -> nn.Sequential:
    """Return a network with two hidden layers, for the simple functions that do not need a residual one."""
    last = nn.Linear(width, outputs)
    last.weight.data *= EXIT_GAIN
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width), nn.SiLU(), last)


def residual_mlp(inputs: int, outputs: int, width: int, depth: int) -> ResMLP:
    """Return the residual network that the other heads use, with a small last layer."""
    network = ResMLP(inputs, outputs, width, depth)
    network.get_parameter("exit.weight").data *= EXIT_GAIN
    return network


def jaw_features(gripper: Gripper) -> Tensor:
    """Return (batch, JAW_FEATURES) inputs of about unit size: the closure, whether closing has begun, and the touch."""
    closure = 3 * gripper.closure
    return torch.stack([closure - 1, torch.tanh(2 * closure - 1), 2 * gripper.touch - 1], -1)


def ramp(value: Tensor, zero_at: float, one_at: float) -> Tensor:
    """Return a soft threshold that is 0 at `zero_at` and beyond, 1 at `one_at` and beyond, and linear between."""
    return ((value - zero_at) / (one_at - zero_at)).clamp(0, 1)
