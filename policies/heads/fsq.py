"""Finite scalar quantisation: an autoencoder turns a chunk into tokens, which a prior learns to predict in turn."""

from math import prod

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP

TOKENS, LEVELS = 4, (8, 5, 5, 5)
VOCABULARY = prod(LEVELS)
START_TOKEN = VOCABULARY
EMBEDDING_SIZE = 256


class Head(nn.Module):
    """A token is a code of four whole numbers. One with L levels runs from -(L // 2) to (L - 1) // 2."""

    levels: Tensor
    place_values: Tensor
    visible: Tensor
    conditional = True
    """Whether the encoder and the decoder see the features. The prior always does."""

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape, latent = chunk_shape, TOKENS * len(LEVELS)
        condition = features if self.conditional else 0
        self.encoder = ResMLP(condition + prod(chunk_shape), latent, width, depth)
        self.decoder = ResMLP(condition + latent, prod(chunk_shape), width, depth)
        self.prior = ResMLP(features + (TOKENS + 1) * EMBEDDING_SIZE, VOCABULARY, width, depth)
        self.token_embeddings = nn.Parameter(nn.init.xavier_uniform_(torch.empty(VOCABULARY + 1, EMBEDDING_SIZE)))
        self.position_embeddings = nn.Parameter(nn.init.xavier_uniform_(torch.empty(TOKENS, EMBEDDING_SIZE)))
        self.register_buffer("levels", torch.tensor(LEVELS), persistent=False)
        self.register_buffer("place_values", torch.tensor((1, *LEVELS[:-1])).cumprod(0), persistent=False)
        self.register_buffer("visible", torch.ones(TOKENS, TOKENS).tril(), persistent=False)

    def quantise(self, latent: Tensor) -> Tensor:
        """Squash (..., 4) numbers and round them to codes. Rounding passes gradients straight through."""
        half_range, offset = 0.999 * (self.levels - 1) / 2, (1 - self.levels % 2) / 2
        bounded = half_range * (latent + (offset / half_range).tan()).tanh() - offset
        return bounded + (bounded.round() - bounded).detach()

    def tokens_of(self, codes: Tensor) -> Tensor:
        return ((codes.round().long() + self.levels // 2) * self.place_values).sum(-1)

    def codes_of(self, tokens: Tensor) -> Tensor:
        return tokens[..., None] // self.place_values % self.levels - self.levels // 2

    def encode(self, features: Tensor, chunk: Tensor) -> Tensor:
        """The (batch, token, 4) codes of a chunk."""
        return self.quantise(self.encoder(self._conditioned(features, chunk)).unflatten(1, (TOKENS, len(LEVELS))))

    def decode(self, features: Tensor, codes: Tensor) -> Tensor:
        return self.decoder(self._conditioned(features, codes / (self.levels // 2))).unflatten(1, self.chunk_shape)

    def _conditioned(self, features: Tensor, x: Tensor) -> Tensor:
        return torch.cat([features, x.flatten(1)], dim=1) if self.conditional else x.flatten(1)

    def logits(self, features: Tensor, tokens: Tensor, positions: slice = slice(None)) -> Tensor:
        """The (batch, position, vocabulary) logits of each position's token, given the tokens before it.

        The prior has a slot for the start token and one for each earlier token. The remaining slots are zero.
        """
        slots = F.embedding(F.pad(tokens[:, :-1], (1, 0), value=START_TOKEN), self.token_embeddings)
        known = rearrange(slots[:, None] * self.visible[positions, :, None], "b p slot e -> b p (slot e)")
        position = repeat(self.position_embeddings[positions], "p e -> b p e", b=len(tokens))
        return self.prior(torch.cat([repeat(features, "b f -> b p f", p=known.shape[1]), known, position], dim=2))

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        codes = self.encode(features, chunk)
        tokens = self.tokens_of(codes.detach())
        prediction = F.cross_entropy(self.logits(features, tokens).flatten(0, 1), tokens.flatten())
        return F.l1_loss(self.decode(features, codes), chunk) + prediction

    def choose(self, logits: Tensor) -> Tensor:
        """The token to act on, for each row of (batch, vocabulary) logits."""
        return logits.argmax(1)

    def act(self, features: Tensor) -> Tensor:
        tokens = features.new_zeros(len(features), TOKENS, dtype=torch.long)
        for position in range(TOKENS):
            logits = self.logits(features, tokens, slice(position, position + 1))[:, 0]
            tokens[:, position] = self.choose(logits)
        return self.decode(features, self.codes_of(tokens))


class VisualHead(Head):
    """Only the prior sees the images."""

    conditional = False
