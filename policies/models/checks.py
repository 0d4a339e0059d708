"""Checking that an observation given to `Policy.act` is like those that the policy was trained on.

Anything else raises a UsageError that says what was expected.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ocbench_data import get_task
from ocbench_data.errors import UsageError
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.inputs import Observation, observation_of

AXIS_NAMES = {1: "state", 3: "height, width, colour", 4: "view, height, width, colour"}
"""What the axes of one observation mean, by how many it has."""


def checked_observation(
    observation: Any, architecture: Architecture, device: torch.device, task: str | None = None
) -> Observation:
    """Return a user's observation on `device`, in the form that `inputs.py` describes.

    Args:
        observation: A batch, in tensors or NumPy arrays. Another robot's may be a dict with its dataset's keys.
        architecture: That of the policy.
        device: The policy's device.
        task: The task that the observation is of. It is needed if the policy knows several.
    """
    is_dict = isinstance(observation, Mapping)
    if is_dict and "task_index" in observation and len(architecture.task_names) > 1:  # from Policy.observation_of
        tensor = _checked_tensor(observation["observation"], architecture.observation_shape, architecture, device)
        return {"observation": tensor, "task_index": observation["task_index"].to(device)}
    task_index = task_index_of(task, architecture)
    if architecture.cameras or (is_dict and architecture.state_keys):
        return _checked_dict(observation, architecture, device)
    if task_index is None:
        return _checked_tensor(observation, architecture.observation_shape, architecture, device)
    task = architecture.task_names[task_index]
    shape = architecture.observation_shape if architecture.encoder else (_state_size_of(task),)
    tensor = _checked_tensor(observation, shape, architecture, device, task)
    padded = F.pad(tensor, (0, architecture.observation_shape[-1] - shape[-1]))
    return {"observation": padded, "task_index": torch.full((len(tensor),), task_index, device=device)}


def task_index_of(task: str | None, architecture: Architecture) -> int | None:
    """Return the position of a task among a policy's several, or None if the policy does not need to be told it."""
    names = architecture.task_names
    if task is not None and (task := get_task(task).name) not in names:
        trained_on = ", ".join(names) or "no task of the benchmark"
        raise UsageError(f"this policy was not trained on {task}, but on {trained_on}: choose another task")
    if len(names) <= 1:
        return None
    if task is None:
        raise UsageError(f"this policy knows several tasks: give it task= one of {', '.join(names)}")
    return names.index(task)


@functools.cache
def _state_size_of(task: str) -> int:
    """Return the length of a task's own states, before any padding."""
    from ocbench_data.tasks.simulation import column_names  # it loads the simulator

    return len(column_names(get_task(task))["observation.state"])


def _checked_dict(observation: Any, architecture: Architecture, device: torch.device) -> Observation:
    """Check each vector and camera of another robot. Entries that the policy does not use are ignored."""
    shapes = {key: (size,) for key, size in architecture.state_keys.items()} | architecture.cameras
    if not isinstance(observation, Mapping) or not shapes.keys() <= observation.keys():
        given = ", ".join(observation) if isinstance(observation, Mapping) else f"a {type(observation).__name__}"
        raise UsageError(f"this policy takes a dict with {', '.join(shapes)}, got {given}: give it those keys")
    batch = {key: _checked_tensor(observation[key], shape, architecture, device, key) for key, shape in shapes.items()}
    return observation_of(batch, architecture)


def _checked_tensor(
    values: Any, shape: tuple[int, ...], architecture: Architecture, device: torch.device, source: str | None = None
) -> Tensor:
    """Return (batch, history, *shape) values on `device`, as float32 states or uint8 images.

    A history of one may be left out. `source` names the task or the key that the values should be of.
    """
    if isinstance(values, np.ndarray):
        values = torch.from_numpy(values.copy())  # the array may be read-only or reversed
    if not isinstance(values, Tensor):
        raise UsageError(f"act takes a tensor or a NumPy array, got a {type(values).__name__}")
    with_history = (architecture.history, *shape)
    expected = with_history if architecture.history > 1 else shape
    if values.shape[1:] not in (expected, with_history):
        axes = "batch, history" if architecture.history > 1 else "batch"
        remedy = f"give it observations of {source or architecture.task or 'its training data'}"
        if values.shape == expected:
            remedy = "add the batch axis, as in observation[None]"
        elif architecture.encoder and architecture.task:
            remedy += f" with resolution={architecture.resolution}"
        raise UsageError(
            f"this policy takes ({axes}, {AXIS_NAMES[len(shape)]}) of shape (N, {', '.join(map(str, expected))}), "
            f"got {tuple(values.shape)}: {remedy}"
        )
    if len(shape) > 1:
        if values.dtype != torch.uint8:
            raise UsageError(f"images must be uint8 from 0 to 255, got {values.dtype}: do not rescale them")
        return values.to(device)
    if architecture.task and not values.is_floating_point():  # another robot may observe counts or flags
        raise UsageError(f"states must be floating point, got {values.dtype}: give them as they are observed")
    if not values.isfinite().all():
        raise UsageError("states must be finite, got NaN or infinity: leave those rows out")
    return values.to(device, torch.float32)
