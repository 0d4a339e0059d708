"""The residual multilayer perceptron (MLP) of which every head is made, as the benchmark's authors define it."""

import torch
from torch import Tensor, nn


def _linear(inputs: int, outputs: int) -> nn.Linear:
    """Return a linear layer with Glorot's uniform weights and zero biases."""
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _activation(width: int) -> nn.Sequential:
    """Return GELU followed by LayerNorm, with the settings that JAX gives them."""
    return nn.Sequential(nn.GELU(approximate="tanh"), nn.LayerNorm(width, eps=1e-6))


class ResidualBlock(nn.Module):
    """Two linear layers, each followed by GELU and LayerNorm. The input is added before the second GELU."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(_linear(width, width), _activation(width), _linear(width, width))
        self.activation = _activation(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(x + self.branch(x))


class ResMLP(nn.Module):
    """A residual MLP: an entry layer, residual blocks of two layers each, and a linear exit.

    Args:
        inputs: The length of an input vector.
        outputs: The length of an output vector.
        width: The number of units in each hidden layer.
        depth: The number of layers in the residual blocks, which is even.
    """

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.sizes = (inputs, outputs, width, depth)
        self.entry: nn.Module = nn.Sequential(_linear(inputs, width), _activation(width))
        self.blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(depth // 2)))
        self.exit: nn.Module = _linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        """Map (..., inputs) to (..., outputs) in float32."""
        # The entry stays in float32: bf16 would round a joint angle by up to 16 mrad, a centimetre at the gripper.
        with torch.autocast(x.device.type, enabled=False):
            x = self.entry(x.float())
        return self.exit(self.blocks(x)).float()
