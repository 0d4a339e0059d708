"""Checking that an observation given to a policy is like those that it was trained on."""

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import UsageError
from ocbench_policies.models.architecture import Architecture


def checked_observation(observation: Tensor | np.ndarray, architecture: Architecture, device: torch.device) -> Tensor:
    """Return a batch of observations as a tensor on `device`, or raise a UsageError that says what was expected.

    Images come back as uint8 and states as float32.
    """
    if isinstance(observation, np.ndarray):
        observation = torch.from_numpy(observation.copy())  # the array may be read-only or reversed
    if not isinstance(observation, Tensor):
        raise UsageError(f"act takes a tensor or a NumPy array, got a {type(observation).__name__}")
    _require_shape(observation, architecture)
    if architecture.encoder:
        if observation.dtype != torch.uint8:
            raise UsageError(f"images must be uint8 from 0 to 255, got {observation.dtype}: do not rescale them")
        return observation.to(device)
    if not observation.is_floating_point():
        raise UsageError(f"states must be floating point, got {observation.dtype}: give them as they are observed")
    if not observation.isfinite().all():
        raise UsageError("states must be finite, got NaN or infinity: leave those rows out")
    return observation.to(device, torch.float32)


def _require_shape(observation: Tensor, architecture: Architecture) -> None:
    """Refuse any shape but (batch, history, *one observation). A history of one may be left out."""
    with_history = (architecture.history, *architecture.observation_shape)
    expected = with_history if architecture.history > 1 else architecture.observation_shape
    if observation.shape[1:] in (expected, with_history):
        return
    axes = "batch, history" if architecture.history > 1 else "batch"
    axes += ", view, height, width, colour" if architecture.encoder else ", state"
    if observation.shape == expected:
        remedy = "add the batch axis, as in observation[None]"
    elif architecture.encoder:
        remedy = f"give it observations of {architecture.task} with resolution={architecture.resolution}"
    else:
        remedy = f"give it observations of {architecture.task}"
    raise UsageError(
        f"this policy takes ({axes}) of shape (N, {', '.join(map(str, expected))}), "
        f"got {tuple(observation.shape)}: {remedy}"
    )
