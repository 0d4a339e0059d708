"""A policy: it normalises or encodes observations, passes them to a head, and returns chunks of actions."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_data.actions import get_action_space
from ocbench_data.store.schema import IMAGE_KEYS
from ocbench_policies.heads import load_head
from ocbench_policies.models import inputs, version1
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.checks import checked_observation
from ocbench_policies.models.inputs import Observation
from ocbench_policies.models.normalization import ACTION_LIMIT, Normalization


class Policy(nn.Module):
    """Maps observations to chunks of actions. `act` predicts a chunk, and calling the policy gives its training loss.

    An observation is a batch of states, (batch, state size), or of uint8 images, (batch, views, H, W, 3). With a
    history there is one more axis after the batch, oldest first. `inputs.py` describes the observations of a mixture
    of tasks and of other robots. A chunk is (batch, chunk length, action size).

    Args:
        architecture: The sizes and kinds of its parts. The weights start at random.
        head: A function that builds a head in place of the one that the architecture names. It is called as a head's
            class is. An RL algorithm uses it to wrap that head with its critic.

    Attributes:
        architecture: As given.
        normalization: The scaling of states and actions, which training fits to the data.
        encoder: The network that turns images into features, or None for a policy that sees states.
        relative: The module that gives objects' offsets from the gripper, or None.
        head: The network that turns features into normalised actions.
        noise_size: How many standard normal numbers one prediction uses. It is 0 for a deterministic head.
        columns: The names of the label columns that the head trains on. Most heads have none.
    """

    action_bounds: Tensor
    """The least value of each entry of an action, and below it the greatest."""

    def __init__(self, architecture: Architecture, head: Callable[..., nn.Module] | None = None) -> None:
        super().__init__()
        self.architecture = architecture
        self.encoder, self.relative = None, None
        features = architecture.state_size
        if architecture.encoder:
            from ocbench_policies.models.vision import VisualEncoder  # timm takes seconds to import

            options = version1.encoder_options(architecture.resolution) if architecture.version == 1 else {}
            self.encoder = VisualEncoder(architecture.encoder, architecture.crop, **options)
            image_features = len(architecture.cameras or IMAGE_KEYS) * self.encoder.features
            features = image_features + sum(architecture.state_keys.values())
        if architecture.features == "relative":
            from ocbench_policies.models.relative import RelativeFeatures

            self.relative = RelativeFeatures(architecture.task_names[0])
            features += self.relative.size
        task_features = len(architecture.task_names) if len(architecture.task_names) > 1 else 0
        self.head: Any = build_head(architecture, architecture.history * features + task_features, head)
        self.normalization = Normalization(architecture.state_size, architecture.action_size)
        space = get_action_space(architecture.action_space) if architecture.action_space else None
        bounds = [space.low, space.high] if space else [[-math.inf], [math.inf]]
        self.register_buffer("action_bounds", torch.tensor(bounds), persistent=False)
        self.noise_size: int = getattr(self.head, "noise_size", 0)
        self.columns: tuple[str, ...] = tuple(getattr(self.head, "columns", ()))
        self.register_state_dict_post_hook(_store_normalization_unprefixed)
        self.register_load_state_dict_pre_hook(_load_normalization_unprefixed)
        self.float()  # whatever torch's default dtype is

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.normalization.action_scale.device

    def fit_actions(self, actions: Tensor) -> None:
        """Fit the normalisation of actions to the training data's, which have shape (steps, action size)."""
        if not getattr(self.head, "raw_actions", False):
            self.normalization.fit_actions(actions, joint_deltas=self.architecture.action_space == "joint_delta")

    def observation_of(self, batch: Mapping[str, Tensor], prefix: str = "") -> Observation:
        """Return the observation in a batch of `ChunkDataset` or `MixedChunks`, in the form that the policy takes.

        Args:
            batch: The batch.
            prefix: What comes before the keys of the observation, such as `n_step.` for the one n steps later.
        """
        return inputs.observation_of(batch, self.architecture, prefix)

    def features(self, observation: Observation) -> Tensor:
        """Return the head's (batch, features) input: the encoded images, the normalised states and a one-hot task."""
        state, images, task_index = inputs.split_observation(observation, self.architecture)
        visible = torch.zeros_like if self.architecture.blind else lambda tensor: tensor
        parts = [self.encoder(visible(views)) for views in images] if self.encoder else []
        if state is not None:
            normalized = self.normalization.normalize_states(visible(state))
            if self.relative:
                normalized = torch.cat([normalized, self.relative(visible(state))], dim=-1)
            parts.append(normalized.flatten(1))
        if task_index is not None:
            parts.append(F.one_hot(task_index, len(self.architecture.task_names)).float())
        return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)

    def forward(self, observation: Observation, chunk: Tensor, labels: Mapping[str, Tensor] | None = None) -> Tensor:
        """Return the scalar training loss.

        Args:
            observation: A batch of observations.
            chunk: The demonstrated actions, in the environment's units.
            labels: A tensor for each of `columns`.
        """
        arguments = self.features(observation), self.normalization.normalize_actions(chunk)
        return self.head.loss(*arguments, labels) if self.columns else self.head.loss(*arguments)

    @torch.no_grad()
    def act(self, observation: Any, noise: Tensor | None = None, *, task: str | None = None) -> Tensor:
        """Predict a chunk of actions, in eval mode.

        Args:
            observation: A batch of observations, in tensors on any device or in NumPy arrays. One that is unlike the
                training data is refused.
            noise: For a stochastic head, (batch, noise_size) standard normal numbers. By default they are drawn.
            task: The task to do, which a policy trained on several must be told.

        Returns:
            The (batch, chunk length, action size) actions in the environment's units, on the policy's device.
        """
        with eval_mode([self] if self.training else []):
            features = self.features(checked_observation(observation, self.architecture, self.device, task))
            return self.to_actions(self.head.act(features) if noise is None else self.head.act(features, noise))

    def to_actions(self, chunk: Tensor) -> Tensor:
        """Return a head's normalised output in the environment's units, clipped to the range that it accepts."""
        limit = version1.OUTPUT_LIMIT if self.architecture.version == 1 else ACTION_LIMIT
        return self.normalization.denormalize_actions(chunk.clamp(-limit, limit)).clamp(*self.action_bounds)

    def action_mse(self, chunk: Tensor, target: Tensor) -> Tensor:
        """Return the mean squared error, in normalised units, between two chunks in the environment's units."""
        normalize = self.normalization.normalize_actions
        return (normalize(chunk) - normalize(target)).square().mean()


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
    chunk_shape = (architecture.chunk_length, architecture.action_size)
    head = head_class(features, chunk_shape, architecture.width, architecture.depth)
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
