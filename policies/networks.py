"""The residual MLP under every policy."""

from torch import Tensor, nn


class ResMLP(nn.Module):
    """`depth` hidden layers of `width` units with layer normalisation, and a residual stream over every two."""

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.entry = nn.Linear(inputs, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
            for _ in range(depth // 2)
        )
        self.exit = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = self.entry(x).float()  # under mixed precision, the stream and the output stay in float32
        for block in self.blocks:
            x = x + block(x)
        return self.exit(x).float()
