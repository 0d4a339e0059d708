"""The samples that a run trains and validates on, cut from stored episodes or from a stream of fresh ones."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocbench_data import ChunkDataset, Demonstrations, FreshChunks, GenerationConfig
from ocbench_data.data.action_spaces import read_actions
from ocbench_data.data.mixture import MixedChunks
from ocbench_data.data.windows import STATE, Batch
from ocbench_data.errors import DatasetError
from ocbench_data.store.schema import IMAGE_KEYS
from ocbench_policies.algorithms import load_algorithm
from ocbench_policies.heads import load_head
from ocbench_policies.training.config import RunConfig
from ocbench_policies.training.episodes import FINGERPRINT_SEPARATOR, fingerprint, open_validation_episodes

Samples = ChunkDataset | FreshChunks | MixedChunks

FITTING_ACTIONS = 1_000_000
"""About how many actions a policy's normalisation is fitted to."""
VALIDATION_SEED = 2**40
"""The generation seed of streamed validation episodes. It is above every run's own seed."""


def sample_options(config: RunConfig) -> dict[str, Any]:
    """Return the arguments of `ChunkDataset` that shape a run's samples: what its policy and its algorithm need."""
    algorithm, head = load_algorithm(config.algorithm), load_head(config.policy, visual=config.visual)
    columns = (*getattr(head, "columns", ()), *algorithm.columns(**config.values_of(algorithm.hyperparameters)))
    options = config.values_of(["chunk_length", "history", "action_space"]) | {"columns": columns}
    return options | config.values_of(["n_step", "discount"]) if config.n_step else options


class Source:
    """A run's samples, and what building a policy needs to know about them."""

    train: Samples
    """The training samples."""
    val: Samples | None
    """The validation samples, if there are any."""
    state_names: list[str]
    """The name of each entry of the state."""
    architecture_fields: dict[str, Any]
    """The fields of `Architecture` that depend on the data, such as the size of the state."""
    fingerprint: str
    """Identifies the training data in the run's checkpoints."""
    summary: str
    """Describes the training data to the user."""

    def fitting_actions(self) -> Tensor:
        """Return the (steps, action size) actions of the first episodes, failures included, as the authors fit to."""
        raise NotImplementedError

    def fitting_batch(self, size: int) -> Batch:
        """Return random training samples, without their images, to fit the normalisation of states to."""
        return next(self.train.peek(size))

    def measuring_batches(self, size: int, device: torch.device) -> dict[str, Iterator[Batch]]:
        """Return batches to measure losses on, by split. They are the same at every call, or within a round."""
        splits = {"train": self.train, "val": self.val}
        return {split: samples.peek(size, device) for split, samples in splits.items() if samples is not None}


class StreamingSource(Source):
    """Samples from rounds of fresh episodes. No round is generated until it is needed."""

    train: FreshChunks

    def __init__(self, config: RunConfig) -> None:
        assert config.task and config.episodes and config.refresh_every
        training = GenerationConfig(
            task=config.task, episodes=config.episodes, seed=config.seed, backend=config.backend, knobs=config.knobs
        )
        validation = replace(training, episodes=training.wanted["val"], seed=VALIDATION_SEED)
        options: dict[str, Any] = sample_options(config) | {"success": None if config.outcomes == "all" else True}
        self.train = FreshChunks(training, refresh_every=config.refresh_every, **options)
        self.val = FreshChunks(validation, refresh_every=1, **options)
        self.state_names = self.train.state_names
        self.architecture_fields = {"state_size": len(self.state_names)}
        self.fingerprint = "streaming"
        rounds = f"{config.episodes:,} fresh episodes every {config.refresh_every:,} steps"
        self.summary = rounds if config.outcomes == "all" else f"the successes among {rounds}"

    def fitting_actions(self) -> Tensor:
        return torch.from_numpy(self.train.first_actions()[:FITTING_ACTIONS])


class StoredSource(Source):
    """Samples from the episodes of one dataset, or of a weighted mixture of several."""

    def __init__(self, config: RunConfig, datasets: Sequence[Demonstrations]) -> None:
        self.config, self.datasets = config, datasets
        sources = config.data or [None]
        self.fingerprint = FINGERPRINT_SEPARATOR.join(map(fingerprint, datasets))
        self.members = [_samples_of(demos, config) for demos in datasets]
        self.weights = config.weights or [len(samples) for samples in self.members]
        self.architecture_fields = _shared_fields(config, datasets, self.members)
        self.train = self._mixed(self.members)

        validation = [
            open_validation_episodes(source, demos, images=config.visual)
            for source, demos in zip(sources, datasets, strict=True)
        ]
        self.val = None
        if all(validation):
            self.val = self._mixed([_samples_of(demos, config, validating=True) for demos in validation if demos])
        self.state_names = max((_state_names(demos, self.architecture_fields) for demos in datasets), key=len)
        self.summary = "; ".join(map(self._describe, range(len(datasets))))

    def fitting_actions(self) -> Tensor:
        pieces = []
        for demos in self.datasets:
            wanted = FITTING_ACTIONS // len(self.datasets)
            episodes = min(len(demos), int(np.searchsorted(demos.offsets("action"), wanted)))
            pieces.append(read_actions(demos, self.config.action_space, 0, episodes))
        return torch.from_numpy(np.concatenate(pieces)).float()

    def fitting_batch(self, size: int) -> Batch:
        if not self.config.visual:
            return super().fitting_batch(size)
        without_images = [_samples_of(demos, replace(self.config, encoder=None)) for demos in self.datasets]
        return next(self._mixed(without_images).peek(size))

    def _mixed(self, members: Sequence[ChunkDataset]) -> Samples:
        return members[0] if len(members) == 1 else MixedChunks(members, self.weights)

    def _describe(self, index: int) -> str:
        """Return a phrase that says how much of one dataset is trained on."""
        demos, samples = self.datasets[index], self.members[index]
        episodes = f"the {len(demos):,} episodes"
        if isinstance(samples, ChunkDataset):
            episodes = f"{len(set(samples.spans.episode)):,} of {episodes}"
        share = f" ({self.weights[index] / sum(self.weights):.0%} of a batch)" if len(self.members) > 1 else ""
        location = self.config.data[index] if self.config.data else demos.root
        return f"{len(samples):,} samples from {episodes} in {location}{share}"


def _samples_of(demos: Demonstrations, config: RunConfig, *, validating: bool = False) -> ChunkDataset:
    """Return the samples of some stored episodes. A few validation episodes without a success are used whole."""
    head = load_head(config.policy, visual=config.visual)
    if hasattr(head, "training_samples"):
        return head.training_samples(demos, config.chunk_length, config.action_space)
    if config.outcomes == "successful" and not demos.has_outcomes:
        raise DatasetError(f"{demos.root} does not say which episodes succeeded: leave --outcomes out")
    use_all = config.outcomes == "all" or not demos.has_outcomes or (validating and not demos.episodes["success"].any())
    return ChunkDataset(demos, images=config.visual, success=None if use_all else True, **sample_options(config))


def _shared_fields(
    config: RunConfig, datasets: Sequence[Demonstrations], members: Sequence[ChunkDataset]
) -> dict[str, Any]:
    """Return the fields of `Architecture` that the data decide. All but the benchmark's state sizes must agree."""
    each = [_benchmark_fields(demos, config.visual) if config.task else _foreign_fields(demos) for demos in datasets]
    for fields, samples in zip(each, members, strict=True):
        fields["stride"] = samples.spec.stride if isinstance(samples, ChunkDataset) else 1
    for demos, fields in zip(datasets, each, strict=True):
        for name, value in fields.items():
            if name != "state_size" and value != each[0][name]:
                raise DatasetError(
                    f"cannot mix {datasets[0].root}, with {name} {each[0][name]}, and {demos.root}, with {value}: "
                    "leave one out"
                )
    return each[0] | {"state_size": max(fields["state_size"] for fields in each)}


def _benchmark_fields(demos: Demonstrations, visual: bool) -> dict[str, Any]:
    """Return what a policy observes in a dataset of the benchmark: the state, or else the three images."""
    if visual:
        return {"state_size": 0, "resolution": demos.features[IMAGE_KEYS[0]].shape[0]}
    return {"state_size": demos.features[STATE].shape[0]}


def _foreign_fields(demos: Demonstrations) -> dict[str, Any]:
    """Return what a policy observes and does in another robot's dataset. It observes every vector and every camera."""
    observed = {key: feature for key, feature in demos.features.items() if key.startswith("observation.")}
    cameras = {key: tuple(observed[key].shape) for key in demos.image_keys}
    vectors = {key: feature.shape[0] for key, feature in observed.items() if len(feature.shape) == 1}
    if unused := [key for key in observed if key not in cameras and key not in vectors]:
        warnings.warn(f"the policy sees only vectors and images, so it ignores {', '.join(unused)}", stacklevel=2)
    if not (vectors or cameras) or len(demos.features["action"].shape) != 1:
        raise DatasetError(f"{demos.root} needs an observation and actions that are vectors: give other --data")
    return {
        "state_size": sum(vectors.values()),
        "state_keys": vectors,
        "cameras": cameras,
        "action_space": None,
        "action_size": demos.features["action"].shape[0],
    }


def _state_names(demos: Demonstrations, architecture_fields: dict[str, Any]) -> list[str]:
    """Return the name of each entry of the state that a policy observes. An unnamed entry gets its vector's key."""
    keys = architecture_fields.get("state_keys", [STATE]) if architecture_fields["state_size"] else []
    return [name for key in keys for name in demos.features[key].names or [key] * demos.features[key].shape[0]]
