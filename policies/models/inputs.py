"""The forms that a policy's observation takes, and how one is made from a batch of training data.

| The policy was trained on | Its observation is |
| --- | --- |
| States of one task | A (batch, state size) tensor |
| Images of one task | A (batch, views, H, W, 3) tensor |
| A mixture of tasks | A dict: one of those as `observation`, with states padded by zeros, and a (batch,) `task_index` |
| Another robot, without cameras | Its vectors, joined into one (batch, state size) tensor |
| Another robot, with cameras | A dict with a tensor for each of its vectors and cameras, under the dataset's keys |

With a history, every tensor but the task index has one more axis after the batch, oldest first.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ocbench_data.store.schema import IMAGE_KEYS
from ocbench_policies.models.architecture import Architecture

Observation = Tensor | dict[str, Tensor]
STATE = "observation.state"


class ObservationParts(NamedTuple):
    """An observation, sorted by what the policy does with each part."""

    state: Tensor | None
    """The states, with shape (batch, [history,] state size), if the policy sees any."""
    images: list[Tensor]
    """A (batch, images, H, W, channels) tensor for each pass through the encoder."""
    task_index: Tensor | None
    """For a mixture, the (batch,) position of each row's task in `Architecture.task_names`."""


def map_observation(function: Callable[..., Tensor], *observations: Any) -> Observation:
    """Apply a function to some tensors, or to the entries that some dicts of tensors have under each key."""
    if isinstance(observations[0], Mapping):
        return {key: function(*(observation[key] for observation in observations)) for key in observations[0]}
    return function(*observations)


def tensors_of(observation: Observation) -> list[Tensor]:
    """Return the tensors that an observation is made of."""
    return list(observation.values()) if isinstance(observation, Mapping) else [observation]


def state_of(batch: Mapping[str, Tensor], architecture: Architecture, prefix: str = "") -> Tensor:
    """Return a batch's states. For another robot they are its vectors, joined in order."""
    if not architecture.state_keys:
        return batch[prefix + STATE]
    return torch.cat([batch[prefix + key].float() for key in architecture.state_keys], dim=-1)


def observation_of(batch: Mapping[str, Tensor], architecture: Architecture, prefix: str = "") -> Observation:
    """Return the observation in a batch of training data, whose keys for it start with `prefix`."""
    if architecture.cameras:
        return {key: batch[prefix + key] for key in (*architecture.state_keys, *architecture.cameras)}
    if architecture.encoder:
        observation = torch.stack([batch[prefix + key] for key in IMAGE_KEYS], dim=-4)
    else:
        observation = state_of(batch, architecture, prefix)
    if len(architecture.task_names) <= 1:
        return observation
    task_index = dataset_index = batch["dataset_index"]
    for dataset, task in enumerate(architecture.tasks):  # datasets of one task share its index
        if (index := architecture.task_names.index(task)) != dataset:
            task_index = task_index.masked_fill(dataset_index == dataset, index)
    return {"observation": observation, "task_index": task_index}


def split_observation(observation: Any, architecture: Architecture) -> ObservationParts:
    """Return the states, the images and the task index in an observation."""
    if architecture.cameras:
        state = state_of(observation, architecture) if architecture.state_keys else None
        frames = [observation[key] for key in architecture.cameras]
        return ObservationParts(state, [images.reshape(len(images), -1, *images.shape[-3:]) for images in frames], None)
    task_index = None
    if len(architecture.task_names) > 1:
        observation, task_index = observation["observation"], observation["task_index"]
    if architecture.encoder:
        return ObservationParts(None, [observation.flatten(1, -4)], task_index)
    return ObservationParts(observation, [], task_index)


def blank_batch(architecture: Architecture, batch_size: int) -> dict[str, Tensor]:
    """Return a batch of training data that holds only observations of zeros, with which to size or trace a policy."""
    rows, size = (batch_size, architecture.history), architecture.resolution
    vectors = architecture.state_keys or {STATE: architecture.state_size}
    cameras = architecture.cameras or dict.fromkeys(IMAGE_KEYS if architecture.encoder else (), (size, size, 3))
    batch = {key: torch.zeros(*rows, length) for key, length in vectors.items()}
    batch |= {key: torch.zeros(*rows, *shape, dtype=torch.uint8) for key, shape in cameras.items()}
    return batch | {"dataset_index": torch.zeros(batch_size, dtype=torch.long)}
