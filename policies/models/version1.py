"""The networks of release 0.2.0, kept so that its checkpoints act as they did and its unfinished runs can go on.

A policy whose `Architecture.version` is 1 is built from today's parts, and then changed by what this module defines.
"""

from math import inf, prod

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from ocbench_policies.heads import flow, fsq
from ocbench_policies.heads.fsq import LEVELS, TOKENS
from ocbench_policies.models.networks import ResMLP

OUTPUT_LIMIT = inf
"""A head's output was not clipped in normalised units."""


def encoder_options(resolution: int) -> dict[str, int]:
    """Return `VisualEncoder`'s options: pixels ran from -1 to 1, and a crop moved an image by up to 4% of its width."""
    return {"black": -1, "shift": max(1, round(0.04 * resolution))}


class _PreNormBlock(nn.Sequential):
    """A residual block that normalises its input, where today's normalises its output."""

    def __init__(self, width: int) -> None:
        super().__init__(nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def restore_layers(head: nn.Module) -> None:
    """Replace the layers of every `ResMLP` in a head by those of 0.2.0. This also serves users' own heads."""
    for network in [module for module in head.modules() if isinstance(module, ResMLP)]:
        inputs, outputs, width, depth = network.sizes
        network.entry = nn.Linear(inputs, width)
        network.blocks = nn.Sequential(*(_PreNormBlock(width) for _ in range(depth // 2)))
        network.exit = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))


class _FlowHead(flow.Head):
    """The flow head of 0.2.0, whose network sees t alone, without its sines and cosines."""

    frequencies = 0


class _FsqHead(fsq.Head):
    """The FSQ head of 0.2.0. Each method has the meaning that it has in `fsq.Head`.

    A number with L levels runs from 0 to L - 1. The prior sees the earlier codes and a one-hot position in place of
    embeddings. Tokens are sampled rather than chosen by their likelihood.
    """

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
        """Return codes scaled to run from -1 to 1."""
        return 2 * codes / (self.levels - 1) - 1

    def decode(self, features: Tensor, codes: Tensor) -> Tensor:
        return self.decoder(self._conditioned(features, self._centred(codes))).unflatten(1, self.chunk_shape)

    def logits(self, features: Tensor, tokens: Tensor, positions: slice = slice(None)) -> Tensor:
        is_earlier = self.causal_mask.tril(-1)
        earlier = self._centred(self.codes_of(tokens))[:, None] * is_earlier[positions, :, None]
        known = rearrange(earlier, "b p t d -> b p (t d)")
        position = repeat(torch.eye(TOKENS, device=tokens.device)[positions], "p t -> b p t", b=len(tokens))
        return self.prior(torch.cat([repeat(features, "b f -> b p f", p=known.shape[1]), known, position], dim=2))

    def choose(self, logits: Tensor) -> Tensor:
        return torch.multinomial(logits.softmax(1), 1)[:, 0]


HEADS: dict[str, type[nn.Module]] = {"flow": _FlowHead, "fsq": _FsqHead}
"""By name, the heads that differ from today's by more than their layers."""
