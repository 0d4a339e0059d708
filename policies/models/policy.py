"""A policy: it normalises or encodes observations, passes them to a head, and returns chunks of actions."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_policies.heads import load_head
from ocbench_policies.models import version1
from ocbench_policies.models.architecture import ACTIONS, Architecture
from ocbench_policies.models.inputs import checked_observation
from ocbench_policies.models.normalization import ACTION_LIMIT, Normalization


class Policy(nn.Module):
    """Maps observations to chunks of actions. `act` predicts a chunk, and calling the policy gives its training loss.

    An observation is a batch of states, (batch, state size), or of uint8 images, (batch, views, H, W, 3). With a
    history there is one more axis after the batch, oldest first. A chunk is (batch, chunk length, action size).

    Args:
        architecture: The sizes and kinds of its parts. The weights start at random.
        head: A function that builds a head in place of the one that the architecture names. It is called as a head's
            class is. An RL algorithm uses it to wrap that head with its critic.

    Attributes:
        architecture: As given.
        normalization: The scaling of states and actions, which training fits to the data.
        encoder: The network that turns images into features, or None for a policy that sees states.
        head: The network that turns features into normalised actions.
        noise_size: How many standard normal numbers one prediction uses. It is 0 for a deterministic head.
        columns: The names of the label columns that the head trains on. Most heads have none.
    """

    def __init__(self, architecture: Architecture, head: Callable[..., nn.Module] | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        features, self.encoder = architecture.state_size, None
        if architecture.encoder:
            from ocbench_policies.models.vision import VisualEncoder  # timm takes seconds to import

            options = version1.encoder_options(architecture.resolution) if architecture.version == 1 else {}
            self.encoder = VisualEncoder(architecture.encoder, architecture.crop, **options)
            features = len(IMAGE_KEYS) * self.encoder.features
        self.head: Any = build_head(architecture, architecture.history * features, head)
        self.normalization = Normalization(architecture.state_size, ACTIONS)
        self.noise_size: int = getattr(self.head, "noise_size", 0)
        self.columns: tuple[str, ...] = tuple(getattr(self.head, "columns", ()))
        self.register_state_dict_post_hook(_store_normalization_unprefixed)
        self.register_load_state_dict_pre_hook(_load_normalization_unprefixed)
        self.float()  # whatever torch's default dtype is

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.normalization.action_scale.device

    def observation_of(self, batch: Mapping[str, Tensor]) -> Tensor:
        """Return the policy's input from a batch of `ChunkDataset`: the state, or the cameras' images stacked."""
        return observation_of(batch)

    def features(self, observation: Tensor) -> Tensor:
        """Return the head's (batch, features) input: the normalised states or encoded images of the whole history."""
        if self.architecture.blind:
            observation = torch.zeros_like(observation)
        if self.encoder:
            return self.encoder(observation.flatten(1, -4))
        return self.normalization.normalize_states(observation).flatten(1)

    def forward(self, observation: Tensor, chunk: Tensor, labels: Mapping[str, Tensor] | None = None) -> Tensor:
        """Return the scalar training loss.

        Args:
            observation: A batch of observations.
            chunk: The demonstrated actions, in the environment's units.
            labels: A tensor for each of `columns`.
        """
        inputs = self.features(observation), self.normalization.normalize_actions(chunk)
        return self.head.loss(*inputs, labels) if self.columns else self.head.loss(*inputs)

    @torch.no_grad()
    def act(self, observation: Tensor | np.ndarray, noise: Tensor | None = None) -> Tensor:
        """Predict a chunk of actions, in eval mode.

        Args:
            observation: A batch of observations, on any device. One that is unlike the training data is refused.
            noise: For a stochastic head, (batch, noise_size) standard normal numbers. By default they are drawn.

        Returns:
            The (batch, chunk length, action size) actions in the environment's units, on the policy's device.
        """
        with eval_mode([self] if self.training else []):
            features = self.features(checked_observation(observation, self.architecture, self.device))
            return self.to_actions(self.head.act(features) if noise is None else self.head.act(features, noise))

    def to_actions(self, chunk: Tensor) -> Tensor:
        """Return a head's normalised output in the environment's units, clipped to the range that it accepts."""
        limit = version1.OUTPUT_LIMIT if self.architecture.version == 1 else ACTION_LIMIT
        return self.normalization.denormalize_actions(chunk.clamp(-limit, limit)).clamp(-1, 1)

    def action_mse(self, chunk: Tensor, target: Tensor) -> Tensor:
        """Return the mean squared error, in normalised units, between two chunks in the environment's units."""
        normalize = self.normalization.normalize_actions
        return (normalize(chunk) - normalize(target)).square().mean()

    @property
    def action_scale(self) -> Tensor:
        return self.normalization.action_scale

    def fit_actions(self, actions: Tensor) -> None:
        self.normalization.fit_actions(actions)

    def fit_states(self, states: Tensor, names: list[str], scaling: str) -> None:
        self.normalization.fit_states(states, names, scaling)


def observation_of(batch: Mapping[str, Tensor]) -> Tensor:
    if IMAGE_KEYS[0] in batch:
        return torch.stack([batch[key] for key in IMAGE_KEYS], dim=-4)
    return batch["observation.state"]


@contextlib.contextmanager
def eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Put modules in eval mode, and afterwards give each of their submodules the mode that it had."""
    modules = list(modules)
    was_training = {part: part.training for module in modules for part in module.modules()}
    try:
        for module in modules:
            module.eval()
        yield
    finally:
        for part, training in was_training.items():
            part.training = training


def build_head(architecture: Architecture, features: int, head_class: Any = None) -> nn.Module:
    """Return a head with random weights, for inputs of length `features`. By default it is the architecture's."""
    if head_class is None:
        head_class = load_head(architecture.head, visual=bool(architecture.encoder))
        if architecture.version == 1:
            head_class = version1.HEADS.get(architecture.head, head_class)
    if hasattr(head_class, "from_architecture"):
        return head_class.from_architecture(architecture, features)
    head = head_class(features, (architecture.chunk_length, ACTIONS), architecture.width, architecture.depth)
    if architecture.version == 1:
        version1.restore_layers(head)
    return head


# Checkpoints name the normalisation's tensors without a prefix: `action_scale` for `normalization.action_scale`.
def _store_normalization_unprefixed(policy: Policy, tensors: dict[str, Tensor], prefix: str, _: object) -> None:
    for name, _buffer in policy.normalization.named_buffers():
        tensors[prefix + name] = tensors.pop(f"{prefix}normalization.{name}")


def _load_normalization_unprefixed(policy: Policy, tensors: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name, _buffer in policy.normalization.named_buffers():
        if prefix + name in tensors:
            tensors[f"{prefix}normalization.{name}"] = tensors.pop(prefix + name)
