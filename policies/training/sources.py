"""The samples that a run trains and validates on, cut from stored episodes or from a stream of fresh ones."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocbench_data import ChunkDataset, Demonstrations, FreshChunks, GenerationConfig, get_task
from ocbench_data.data.windows import STATE, Batch
from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_policies.heads import load_head
from ocbench_policies.training.config import RunConfig
from ocbench_policies.training.episodes import fingerprint, open_validation_episodes

FITTING_ACTIONS, FITTING_STATES = 1_000_000, 100_000
"""The numbers of actions and of states to which a policy's normalisation is fitted."""
VALIDATION_SEED = 2**40
"""The generation seed of streamed validation episodes. It is above every run's own seed."""


class Source:
    """A run's samples, and what building a policy needs to know about them."""

    train: ChunkDataset | FreshChunks
    """The training samples."""
    val: ChunkDataset | FreshChunks | None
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
        """Return the (steps, 7) actions of the first episodes. Failures are included, as in the authors' training."""
        raise NotImplementedError

    def fitting_states(self) -> Tensor:
        """Return the (samples, state size) states of random training samples."""
        return next(self.train.peek(FITTING_STATES))[STATE].flatten(0, -2)

    def measuring_batches(self, size: int, device: torch.device) -> dict[str, Iterator[Batch]]:
        """Return batches to measure losses on, by split. They are the same at every call, or within a round."""
        splits = {"train": self.train, "val": self.val}
        return {split: samples.peek(size, device) for split, samples in splits.items() if samples is not None}


class StreamingSource(Source):
    """Samples from rounds of fresh episodes. No round is generated until it is needed."""

    train: FreshChunks

    def __init__(self, config: RunConfig) -> None:
        assert config.episodes and config.refresh_every
        training = GenerationConfig(
            task=config.task, episodes=config.episodes, seed=config.seed, backend=config.backend, knobs=config.knobs
        )
        validation = replace(training, episodes=training.wanted["val"], seed=VALIDATION_SEED)
        self.train = FreshChunks(training, config.chunk_length, config.history, refresh_every=config.refresh_every)
        self.val = FreshChunks(validation, config.chunk_length, config.history, refresh_every=1)
        self.state_names = self.train.state_names
        self.architecture_fields = {"state_size": len(self.state_names)}
        self.fingerprint = "streaming"
        self.summary = f"the successes among {config.episodes:,} fresh episodes every {config.refresh_every:,} steps"

    def fitting_actions(self) -> Tensor:
        return torch.from_numpy(self.train.first_actions()[:FITTING_ACTIONS])


class StoredSource(Source):
    """Samples from the episodes of a dataset."""

    def __init__(self, config: RunConfig, demos: Demonstrations) -> None:
        visual = get_task(config.task).visual
        self.demos, self.fingerprint = demos, fingerprint(demos)
        self.train = train = _samples_of(demos, config)
        validation = open_validation_episodes(config, demos)
        self.val = _samples_of(validation, config, validating=True) if validation else None
        self.state_names = [] if visual else demos.features[STATE].names or []
        self.architecture_fields = {"stride": train.spec.stride} if isinstance(train, ChunkDataset) else {}
        if visual:
            self.architecture_fields["resolution"] = demos.features[IMAGE_KEYS[0]].shape[0]
        else:
            self.architecture_fields["state_size"] = demos.features[STATE].shape[0]
        used = f"the {len(demos):,} episodes"
        if isinstance(train, ChunkDataset):
            used = f"{len(set(train.spans.episode)):,} of {used}"
        self.summary = f"{len(train):,} samples from {used} in {config.data or demos.root}"

    def fitting_actions(self) -> Tensor:
        episodes = min(len(self.demos), int(np.searchsorted(self.demos.offsets("action"), FITTING_ACTIONS)))
        return torch.from_numpy(self.demos.read("action", 0, episodes)).float()


def _samples_of(demos: Demonstrations, config: RunConfig, *, validating: bool = False) -> ChunkDataset:
    """Return the samples of some stored episodes, with the label columns that the policy's head trains on."""
    visual = get_task(config.task).visual
    head = load_head(config.policy, visual=visual)
    if hasattr(head, "training_samples"):
        return head.training_samples(demos, config.chunk_length, "joint_delta")
    use_all = config.outcomes == "all" or (validating and not demos.episodes["success"].any())
    return ChunkDataset(demos, config.chunk_length, config.history, images=visual, success=None if use_all else True)
