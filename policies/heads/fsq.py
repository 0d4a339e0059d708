"""Finite scalar quantisation (FSQ): a head that predicts an action chunk as a short sequence of discrete tokens.

An autoencoder learns to turn a chunk into tokens and back. Its encoder gives four numbers per token, and rounding each
to one of a few levels makes the token's *code*. The token itself is the index of that code among all possible codes.
A third network, the prior, learns to predict each token from the features and the tokens before it. To act, the prior
picks the tokens in turn, and the decoder turns them into a chunk.
"""

from math import prod

import torch
import torch.nn.functional as F
from einops import rearrange, repeat
from torch import Tensor, nn

from ocbench_policies.models.networks import ResMLP

TOKENS = 4
"""How many tokens describe one chunk."""
LEVELS = (8, 5, 5, 5)
"""How many values each number of a code can take. With L levels it runs from -(L // 2) to (L - 1) // 2."""
VOCABULARY = prod(LEVELS)
START_TOKEN = VOCABULARY
"""An extra token, which the prior sees before the first one."""
EMBEDDING_SIZE = 256
RANGE_SHRINK = 0.999
"""Keeps a squashed number strictly inside its range, so that it never rounds to a level beyond it."""


class Head(nn.Module):
    """A deterministic head, which picks the likeliest token at each position.

    Args:
        features: The length of the input vector.
        chunk_shape: The chunk length and the action size.
        width: The number of units in each hidden layer of the encoder, the decoder and the prior.
        depth: The number of hidden layers in each of them.
    """

    levels: Tensor
    """`LEVELS` as a tensor."""
    place_values: Tensor
    """A code is a mixed-radix numeral for its token. These are the weights of its four digits."""
    causal_mask: Tensor
    """Shape (TOKENS, TOKENS). Row p is 1 for the input slots that the prior may see when it predicts position p."""
    conditional = True
    """Whether the encoder and the decoder see the features. The prior always does."""

    def __init__(self, features: int, chunk_shape: tuple[int, int], width: int, depth: int) -> None:
        super().__init__()
        self.chunk_shape, latent_size = chunk_shape, TOKENS * len(LEVELS)
        condition_size = features if self.conditional else 0
        self.encoder = ResMLP(condition_size + prod(chunk_shape), latent_size, width, depth)
        self.decoder = ResMLP(condition_size + latent_size, prod(chunk_shape), width, depth)
        self.prior = ResMLP(features + (TOKENS + 1) * EMBEDDING_SIZE, VOCABULARY, width, depth)
        self.token_embeddings = nn.Parameter(nn.init.xavier_uniform_(torch.empty(VOCABULARY + 1, EMBEDDING_SIZE)))
        self.position_embeddings = nn.Parameter(nn.init.xavier_uniform_(torch.empty(TOKENS, EMBEDDING_SIZE)))
        self.register_buffer("levels", torch.tensor(LEVELS), persistent=False)
        self.register_buffer("place_values", torch.tensor((1, *LEVELS[:-1])).cumprod(0), persistent=False)
        self.register_buffer("causal_mask", torch.ones(TOKENS, TOKENS).tril(), persistent=False)

    def quantise(self, latent: Tensor) -> Tensor:
        """Squash (..., 4) numbers and round them to codes. Gradients pass straight through the rounding."""
        # An even number of levels is not symmetric about zero, so its range is offset by half a level.
        half_range, offset = RANGE_SHRINK * (self.levels - 1) / 2, (1 - self.levels % 2) / 2
        bounded = half_range * (latent + (offset / half_range).tan()).tanh() - offset
        return bounded + (bounded.round() - bounded).detach()

    def tokens_of(self, codes: Tensor) -> Tensor:
        """Return the token, from 0 to VOCABULARY - 1, of each of (..., 4) codes."""
        return ((codes.round().long() + self.levels // 2) * self.place_values).sum(-1)

    def codes_of(self, tokens: Tensor) -> Tensor:
        """Return the (..., 4) code of each token."""
        return tokens[..., None] // self.place_values % self.levels - self.levels // 2

    def encode(self, features: Tensor, chunk: Tensor) -> Tensor:
        """Return the (batch, TOKENS, 4) codes of a (batch, *chunk_shape) chunk."""
        return self.quantise(self.encoder(self._conditioned(features, chunk)).unflatten(1, (TOKENS, len(LEVELS))))

    def decode(self, features: Tensor, codes: Tensor) -> Tensor:
        """Return the (batch, *chunk_shape) chunk that (batch, TOKENS, 4) codes stand for."""
        return self.decoder(self._conditioned(features, codes / (self.levels // 2))).unflatten(1, self.chunk_shape)

    def _conditioned(self, features: Tensor, x: Tensor) -> Tensor:
        """Return the input of the encoder or the decoder: `x` flattened, after the features if it sees them."""
        return torch.cat([features, x.flatten(1)], dim=1) if self.conditional else x.flatten(1)

    def logits(self, features: Tensor, tokens: Tensor, positions: slice = slice(None)) -> Tensor:
        """Return the (batch, positions, VOCABULARY) logits of the token at each position, given the tokens before it.

        The prior's input is the features, TOKENS slots of token embeddings, and an embedding of the position. The
        slots hold the start token and then the earlier ones of the (batch, TOKENS) `tokens`. The rest are zero.
        """
        slots = F.embedding(F.pad(tokens[:, :-1], (1, 0), value=START_TOKEN), self.token_embeddings)
        known = rearrange(slots[:, None] * self.causal_mask[positions, :, None], "b p slot e -> b p (slot e)")
        position = repeat(self.position_embeddings[positions], "p e -> b p e", b=len(tokens))
        return self.prior(torch.cat([repeat(features, "b f -> b p f", p=known.shape[1]), known, position], dim=2))

    def loss(self, features: Tensor, chunk: Tensor) -> Tensor:
        """Return the autoencoder's L1 reconstruction error plus the prior's cross-entropy."""
        codes = self.encode(features, chunk)
        tokens = self.tokens_of(codes.detach())
        prior_loss = F.cross_entropy(self.logits(features, tokens).flatten(0, 1), tokens.flatten())
        return F.l1_loss(self.decode(features, codes), chunk) + prior_loss

    def choose(self, logits: Tensor) -> Tensor:
        """Return the token to act on, for each row of (batch, VOCABULARY) logits."""
        return logits.argmax(1)

    def act(self, features: Tensor) -> Tensor:
        """Return the (batch, *chunk_shape) normalised actions for (batch, features) inputs."""
        tokens = features.new_zeros(len(features), TOKENS, dtype=torch.long)
        for position in range(TOKENS):
            logits = self.logits(features, tokens, slice(position, position + 1))[:, 0]
            tokens[:, position] = self.choose(logits)
        return self.decode(features, self.codes_of(tokens))


class VisualHead(Head):
    """The head of a policy that sees images. As in the paper, only the prior gets their features."""

    conditional = False
