"""Finite scalar quantisation: a state-conditional autoencoder turns a chunk into tokens, predicted in turn."""

from math import prod

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from ocbench_policies.networks import ResMLP

TOKENS, LEVELS = 4, (8, 5, 5, 5)


class Head(nn.Module):
    levels: Tensor
    place_values: Tensor
    earlier: Tensor

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape, latent = chunk_shape, TOKENS * len(LEVELS)
        self.encoder = ResMLP(features + prod(chunk_shape), latent, width, depth)
        self.decoder = ResMLP(features + latent, prod(chunk_shape), width, depth)
        self.prior = ResMLP(features + latent + TOKENS, prod(LEVELS), width, depth)
        self.register_buffer("levels", torch.tensor(LEVELS), persistent=False)
        self.register_buffer("place_values", torch.tensor((1, *LEVELS[:-1])).cumprod(0), persistent=False)
        self.register_buffer("earlier", torch.ones(TOKENS, TOKENS).tril(-1), persistent=False)

    def encode(self, features: Tensor, chunk: Tensor) -> Tensor:
        """The (batch, token, digit) digits of a chunk. Rounding passes gradients straight through."""
        latent = self.encoder(torch.cat([features, chunk.flatten(1)], dim=1)).unflatten(1, (TOKENS, len(LEVELS)))
        digits = (latent.tanh() + 1) / 2 * (self.levels - 1)
        return digits + (digits.round() - digits).detach()

    def centred(self, digits: Tensor) -> Tensor:
        return 2 * digits / (self.levels - 1) - 1

    def decode(self, features: Tensor, digits: Tensor) -> Tensor:
        return self.decoder(torch.cat([features, self.centred(digits).flatten(1)], dim=1)).unflatten(
            1, self.chunk_shape
        )

    def logits(self, features: Tensor, digits: Tensor, positions: slice = slice(None)) -> Tensor:
        """For each position, the odds of its token given the tokens before it."""
        known = rearrange(self.centred(digits)[:, None] * self.earlier[positions, :, None], "b p t d -> b p (t d)")
        position = repeat(torch.eye(TOKENS, device=digits.device)[positions], "p t -> b p t", b=len(digits))
        return self.prior(torch.cat([repeat(features, "b f -> b p f", p=known.shape[1]), known, position], dim=2))

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        digits = self.encode(features, chunk)
        known = digits.detach().round()
        tokens = (known.long() * self.place_values).sum(2)
        prediction = F.cross_entropy(self.logits(features, known).flatten(0, 1), tokens.flatten())
        return F.l1_loss(self.decode(features, digits), chunk) + prediction

    def act(self, features: Tensor) -> Tensor:
        digits = features.new_zeros(len(features), TOKENS, len(LEVELS))
        for position in range(TOKENS):
            odds = self.logits(features, digits, slice(position, position + 1))[:, 0].softmax(1)
            digits[:, position] = torch.multinomial(odds, 1) // self.place_values % self.levels
        return self.decode(features, digits)
