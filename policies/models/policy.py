"""A policy: observations in, action chunks out, with the normalisation that it was trained with."""

import contextlib
import importlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ocbench_data.errors import UsageError
from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_policies.models import version1

ACTIONS = 7
ACTION_LIMIT = 5
"""Normalised actions are clipped to this, in the data and in a policy's output."""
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
    version: int = 2
    """2 is the authors' networks. 1 is those of release 0.2.0, which `version1.py` keeps."""

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "Architecture":
        """The architecture in a checkpoint's header. Release 0.2.0 stored no version."""
        return cls(**{"version": 1, **fields})

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one observation, without the batch and the history."""
        return (len(IMAGE_KEYS), self.resolution, self.resolution, 3) if self.encoder else (self.state_size,)


def observation_of(batch: Mapping[str, Tensor]) -> Tensor:
    """A batch's observation as an environment gives it: the state, or the three images stacked."""
    return (
        torch.stack([batch[key] for key in IMAGE_KEYS], dim=-4)
        if IMAGE_KEYS[0] in batch
        else batch["observation.state"]
    )


@contextlib.contextmanager
def eval_mode(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Put modules in eval mode, and afterwards give each of their submodules the mode that it had."""
    modules = list(modules)
    modes = {part: part.training for module in modules for part in module.modules()}
    try:
        for module in modules:
            module.eval()
        yield
    finally:
        for part, training in modes.items():
            part.training = training


def _build_head(a: Architecture, features: int) -> nn.Module:
    module = importlib.import_module(f"ocbench_policies.heads.{a.head}")
    kind = getattr(module, "VisualHead", module.Head) if a.encoder else module.Head
    if a.version == 1:
        kind = version1.HEADS.get(a.head, kind)
    head = kind(a.history * features, (a.chunk_length, ACTIONS), a.width, a.depth)
    if a.version == 1:
        version1.restore_layers(head)
    return head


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
            from ocbench_policies.models.vision import VisualEncoder

            options = version1.encoder_options(a.resolution) if a.version == 1 else {}
            self.encoder = VisualEncoder(a.encoder, a.crop, **options)
            features = len(IMAGE_KEYS) * self.encoder.features
        self.head: Any = _build_head(a, features)
        self.noise_size: int = getattr(self.head, "noise_size", 0)
        self.output_limit = version1.OUTPUT_LIMIT if a.version == 1 else ACTION_LIMIT
        for name, size in (("state", a.state_size), ("action", ACTIONS)):
            self.register_buffer(f"{name}_centre", torch.zeros(size))
            self.register_buffer(f"{name}_scale", torch.ones(size))
        self.float()  # whatever torch's default dtype is

    def fit_actions(self, actions: Tensor) -> None:
        """Map each joint's 1st and 99th percentiles to -1 and 1. The gripper is left as it is."""
        # torch.quantile refuses more than 16M rows.
        low, high = torch.from_numpy(np.quantile(actions[:, :-1].numpy(force=True), [0.01, 0.99], axis=0))
        self.action_centre[:-1], self.action_scale[:-1] = (high + low) / 2, ((high - low) / 2).clamp(min=1e-6)

    def fit_states(self, states: Tensor, names: list[str], scaling: str) -> None:
        """Standardise every entry that varies, then scale the positions as `scaling` says."""
        is_position = torch.tensor([name.endswith((".x", ".y", ".z")) for name in names], device=states.device)
        std = states.std(0)
        self.state_centre[:] = states.mean(0)
        self.state_scale[:] = torch.where(std > 1e-3, std, 1) / torch.where(is_position, XYZ_SCALES[scaling], 1)

    def normalised(self, chunk: Tensor) -> Tensor:
        return ((chunk - self.action_centre) / self.action_scale).clamp(-ACTION_LIMIT, ACTION_LIMIT)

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
    def act(self, observation: Tensor | np.ndarray, noise: Tensor | None = None) -> Tensor:
        """Return a (batch, chunk_length, 7) chunk in the environment's units, on the policy's device.

        An observation unlike those of training is refused. A flow policy starts from the (batch, noise_size) standard
        normal `noise`, and draws it if none is given.
        """
        with eval_mode([self] if self.training else []):
            features = self.features(self._checked(observation))
            chunk = self.head.act(features) if noise is None else self.head.act(features, noise)
        chunk = chunk.clamp(-self.output_limit, self.output_limit)
        return (chunk * self.action_scale + self.action_centre).clamp(-1, 1)

    def _checked(self, observation: Tensor | np.ndarray) -> Tensor:
        """The observation on the policy's device and in its dtype, if it is like those of training."""
        a = self.architecture
        if isinstance(observation, np.ndarray):
            observation = torch.from_numpy(observation.copy())  # the array may be read-only or reversed
        if not isinstance(observation, Tensor):
            raise UsageError(f"act takes a tensor or a NumPy array, got a {type(observation).__name__}")
        with_history = (a.history, *a.observation_shape)
        expected = with_history if a.history > 1 else a.observation_shape
        if observation.shape[1:] not in (expected, with_history):
            axes = ["batch", *["history"] * (a.history > 1), "view, height, width, colour" if a.encoder else "state"]
            remedy = "add the batch axis, as in observation[None]"
            if observation.shape != expected:
                remedy = f"give it observations of {a.task}" + f" with resolution={a.resolution}" * bool(a.encoder)
            raise UsageError(
                f"this policy takes ({', '.join(axes)}) of shape (N, {', '.join(map(str, expected))}), "
                f"got {tuple(observation.shape)}: {remedy}"
            )
        if a.encoder:
            if observation.dtype != torch.uint8:
                raise UsageError(f"images must be uint8 from 0 to 255, got {observation.dtype}: do not rescale them")
            return observation.to(self.action_scale.device)
        if not observation.is_floating_point():
            raise UsageError(f"states must be floating point, got {observation.dtype}: give them as they are observed")
        if not observation.isfinite().all():
            raise UsageError("states must be finite, got NaN or infinity: leave those rows out")
        return observation.to(self.state_scale)

    def action_mse(self, chunk: Tensor, target: Tensor) -> Tensor:
        """In normalised units."""
        return (self.normalised(chunk) - self.normalised(target)).square().mean()
