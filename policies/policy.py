"""A policy: observations in, action chunks out, with the normalisation that it was trained with."""

import importlib
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ocbench_data.store.manifest import IMAGE_KEYS

ACTIONS = 7
XYZ_SCALES = {"standardized": 1.0, "xyz-0.1": 0.1, "xyz-10": 10.0}


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """All that it takes to rebuild a policy and to run it. It is stored with the weights."""

    task: str
    head: str
    width: int
    depth: int
    chunk_length: int
    history: int = 1
    control: str = "open-loop"
    state_size: int = 0
    stride: int = 1
    """Steps between the observations of a history."""
    encoder: str | None = None
    """A timm model, for a policy that sees images instead of the state."""
    resolution: int = 224
    crop: bool = True
    blind: bool = False


def observation_of(batch: Mapping[str, Tensor]) -> Tensor:
    """A batch's observation as an environment gives it: the state, or the three images stacked."""
    return (
        torch.stack([batch[key] for key in IMAGE_KEYS], dim=-4)
        if IMAGE_KEYS[0] in batch
        else batch["observation.state"]
    )


class Policy(nn.Module):
    """Observations are (batch, ...) or, with a history, (batch, history, ...), oldest first."""

    state_centre: Tensor
    state_scale: Tensor
    action_centre: Tensor
    action_scale: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = a = architecture
        features, self.encoder = a.state_size, None
        if a.encoder:
            from ocbench_policies.vision import VisualEncoder

            self.encoder = VisualEncoder(a.encoder, a.crop)
            features = len(IMAGE_KEYS) * self.encoder.features
        head = importlib.import_module(f"ocbench_policies.heads.{a.head}").Head
        self.head = head(a.history * features, (a.chunk_length, ACTIONS), a.width, a.depth)
        for name, size in (("state", a.state_size), ("action", ACTIONS)):
            self.register_buffer(f"{name}_centre", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(size))

    def fit_actions(self, actions: Tensor) -> None:
        """Map each joint's 1st and 99th percentiles to -1 and 1. The gripper is left as it is."""
        low, high = actions[:, :-1].quantile(torch.tensor([0.01, 0.99]), dim=0)
        self.action_centre[:-1], self.action_scale[:-1] = (high + low) / 2, ((high - low) / 2).clamp(min=1e-6)

    def fit_states(self, states: Tensor, names: list[str], scaling: str) -> None:
        """Standardise every entry that varies, then scale the positions as `scaling` says."""
        is_position = torch.tensor([name.endswith((".x", ".y", ".z")) for name in names])
        std = states.std(0)
        self.state_centre[:] = states.mean(0)
        self.state_scale[:] = torch.where(std > 1e-3, std, 1) / torch.where(is_position, XYZ_SCALES[scaling], 1)

    def normalised(self, chunk: Tensor) -> Tensor:
        return ((chunk - self.action_centre) / self.action_scale).clamp(-5, 5)

    def features(self, observation: Tensor) -> Tensor:
        if self.architecture.blind:
            observation = torch.zeros_like(observation)
        if self.encoder:
            return self.encoder(observation.flatten(1, -4))
        return ((observation - self.state_centre) / self.state_scale).flatten(1)

    def forward(self, observation: Tensor, chunk: Tensor) -> Tensor:
        """The training loss."""
        return self.head.loss(self.features(observation), self.normalised(chunk))

    @torch.no_grad()
    def act(self, observation: Tensor) -> Tensor:
        """A (batch, chunk_length, 7) chunk in the environment's units."""
        return (self.head.act(self.features(observation)) * self.action_scale + self.action_centre).clamp(-1, 1)

    def action_mse(self, chunk: Tensor, target: Tensor) -> Tensor:
        """In normalised units."""
        return (self.normalised(chunk) - self.normalised(target)).square().mean()
