"""The networks of release 0.2.0. Only its checkpoints and its unfinished runs use them."""

from math import inf, prod

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from ocbench_policies.heads import flow, fsq
from ocbench_policies.heads.fsq import LEVELS, TOKENS
from ocbench_policies.models.networks import ResMLP

OUTPUT_LIMIT = inf


def encoder_options(resolution: int) -> dict[str, int]:
    """Pixels ran from -1 to 1, and a crop moved an image by up to 4% of its width."""
    return {"black": -1, "shift": max(1, round(0.04 * resolution))}


class _PreNormBlock(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def restore_layers(head: nn.Module) -> None:
    """Give every `ResMLP` in a head its old layers. That also serves the heads that users have built on `ResMLP`."""
    for network in [module for module in head.modules() if isinstance(module, ResMLP)]:
        inputs, outputs, width, depth = network.sizes
        network.entry = nn.Linear(inputs, width)
        network.blocks = nn.Sequential(*(_PreNormBlock(width) for _ in range(depth // 2)))
        network.exit = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))


class _FlowHead(flow.Head):
    frequencies = 0


class _FsqHead(fsq.Head):
    """Its codes run from 0 to L - 1, its prior sees them in place of embeddings, and it samples its tokens."""

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__(features, chunk_shape, width, depth)
        del self.token_embeddings, self.position_embeddings
        self.prior = ResMLP(features + TOKENS * len(LEVELS) + TOKENS, prod(LEVELS), width, depth)

    def quantise(self, latent: Tensor) -> Tensor:
        codes = (latent.tanh() + 1) / 2 * (self.levels - 1)
        return codes + (codes.round() - codes).detach()

    def tokens_of(self, codes: Tensor) -> Tensor:
        return (codes.round().long() * self.place_values).sum(-1)

    def codes_of(self, tokens: Tensor) -> Tensor:
        return tokens[..., None] // self.place_values % self.levels

    def _centred(self, codes: Tensor) -> Tensor:
        return 2 * codes / (self.levels - 1) - 1

    def decode(self, features: Tensor, codes: Tensor) -> Tensor:
        return self.decoder(self._conditioned(features, self._centred(codes))).unflatten(1, self.chunk_shape)

    def logits(self, features: Tensor, tokens: Tensor, positions: slice = slice(None)) -> Tensor:
        earlier = self._centred(self.codes_of(tokens))[:, None] * self.visible.tril(-1)[positions, :, None]
        known = rearrange(earlier, "b p t d -> b p (t d)")
        position = repeat(torch.eye(TOKENS, device=tokens.device)[positions], "p t -> b p t", b=len(tokens))
        return self.prior(torch.cat([repeat(features, "b f -> b p f", p=known.shape[1]), known, position], dim=2))

    def choose(self, logits: Tensor) -> Tensor:
        return torch.multinomial(logits.softmax(1), 1)[:, 0]


HEADS: dict[str, type[nn.Module]] = {"flow": _FlowHead, "fsq": _FsqHead}
"""The heads that differ by more than their layers."""
