"""The residual MLP under every policy, as the benchmark's authors define it."""

import torch
from torch import Tensor, nn


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _activation(width: int) -> nn.Sequential:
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
    """An entry layer, `depth` layers of `width` units in residual blocks of two, and a linear exit."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.sizes = (inputs, outputs, width, depth)
        self.entry: nn.Module = nn.Sequential(_linear(inputs, width), _activation(width))
        self.blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(depth // 2)))
        self.exit: nn.Module = _linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        # Mixed precision would round a joint angle by up to 16 mrad, which is a centimetre at the gripper.
        with torch.autocast(x.device.type, enabled=False):
            x = self.entry(x.float())
        return self.exit(self.blocks(x)).float()
