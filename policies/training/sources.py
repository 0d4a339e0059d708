"""The data that a run trains and validates on."""

import contextlib
import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocbench_data import (
    ChunkDataset,
    Demonstrations,
    FreshChunks,
    GenerationConfig,
    generate_dataset,
    get_task,
    load_dataset,
)
from ocbench_data.canonical import canonical_task
from ocbench_data.data.windows import STATE, Batch
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_data.tasks.registry import Task
from ocbench_policies.training.config import DEFAULT_TASK, RunConfig, TrainConfig
from ocbench_policies.training.default_data import choose_folder, described_dataset, generated_folders
from ocbench_policies.training.ranks import Ranks

FITTING_ACTIONS, FITTING_STATES = 1_000_000, 100_000
"""How many of each the normalisation is fitted on."""


def task_of(config: TrainConfig) -> Task:
    """Return the task of a run: the one named, or the one that its data were made for. Nothing is generated."""
    if not config.data:
        return get_task(config.task or DEFAULT_TASK)
    canonical = canonical_task(config.data)
    held = canonical or get_task(load_dataset(config.data, episodes=1, images=False).task_id)
    task = get_task(config.task) if config.task else held
    if replace(task, visual=False).name != replace(held, visual=False).name:
        raise DatasetError(f"{config.data} holds {held.name}, not {task.name}: leave --task out, or give other --data")
    if canonical and task.visual and not canonical.visual:
        raise DatasetError(f"{config.data} has no images: give --data ocbench/{task.name}")
    return task


def identity(demos: Demonstrations) -> str:
    """Return a text that differs between any two sets of training episodes, and stays when they are moved."""
    text = f"{len(demos)} episodes with digest {demos.digest}"
    if images := demos.features.get(IMAGE_KEYS[0]):
        # Images are drawn from the episodes, so those of the first one tell how all were drawn.
        drawn = hashlib.sha256(b"".join(demos.read(key, 0, 1).tobytes() for key in IMAGE_KEYS)).hexdigest()[:8]
        text += f", and {images.shape[0]} px images every {images.interval} steps with digest {drawn}"
    return text


def _has_identity(demos: Demonstrations, stored: str) -> bool:
    """Whether a run was trained on these episodes. Release 0.2.0 knew them by the statistics of their first part."""
    if " starting with " not in stored:
        return identity(demos) == stored
    first = demos.parts[0]
    return stored == f"{len(demos)} episodes starting with {first.files[first.table('sketches')].sha256[:12]}"


def open_episodes(c: RunConfig, ranks: Ranks, stored: dict[str, Any] | None) -> Demonstrations:
    """Open a run's training episodes, after generating them if need be. `stored` is a resumed run's config."""
    visual = get_task(c.task).visual
    count = int(stored["data"].split()[0]) if stored else None
    if c.data:
        demos = load_dataset(c.data, episodes=c.episodes, images=visual)
    else:
        dataset = described_dataset(c)
        # A run goes on with the episodes that it began with, even if today's simulator would make others.
        if stored and stored["default_data"]:
            for folder in generated_folders(dataset):
                with contextlib.suppress(UsageError):
                    if _has_identity(demos := load_dataset(folder, episodes=count, images=visual), stored["data"]):
                        return demos
        location, news = ranks.on_first(lambda: choose_folder(dataset))
        if news:
            ranks.say(news)
            generate_dataset(replace(dataset, out=location))
        demos = load_dataset(location, episodes=dataset.wanted["train"], images=visual)
    if stored and not _has_identity(demos, stored["data"]):
        grown = f"pass --episodes {count} if they have only been extended, " if count and count < len(demos) else ""
        raise UsageError(
            f"{c.out} holds a run on other data ({stored['data']}) than those in {c.data or demos.root}: "
            f"{grown}give the run's own with --data, or choose another --out"
        )
    return demos


class Source:
    """A run's samples, and what the policy must know of them."""

    train: ChunkDataset | FreshChunks
    val: ChunkDataset | FreshChunks | None
    state_names: list[str]
    layout: dict[str, Any]
    """The fields of `Architecture` that the data decide."""
    identity: str
    """Changes if the training data do."""
    summary: str

    def fitting_actions(self) -> Tensor:
        """Return the (steps, 7) actions of the first episodes, failures included, as the authors fit on."""
        raise NotImplementedError

    def fitting_states(self) -> Tensor:
        """Return the (samples, state) observations of random training samples."""
        return next(self.train.peek(FITTING_STATES))[STATE].flatten(0, -2)

    def held_batches(self, size: int, device: torch.device) -> dict[str, Iterator[Batch]]:
        """Batches to measure on, by split: the same every time, or from the present round of fresh data."""
        splits = {"train": self.train, "val": self.val}
        return {split: data.peek(size, device) for split, data in splits.items() if data is not None}


class StreamingSource(Source):
    """Rounds of fresh episodes. None is generated until it is needed."""

    train: FreshChunks

    def __init__(self, c: RunConfig) -> None:
        assert c.episodes and c.refresh_every
        generation = GenerationConfig(task=c.task, episodes=c.episodes, seed=c.seed, backend=c.backend, knobs=c.knobs)
        unseen = replace(generation, episodes=generation.wanted["val"], seed=2**40)
        self.train = FreshChunks(generation, c.chunk_length, c.history, refresh_every=c.refresh_every)
        self.val = FreshChunks(unseen, c.chunk_length, c.history, refresh_every=1)
        self.state_names = self.train.state_names
        self.layout = {"state_size": len(self.state_names)}
        self.identity = "streaming"
        self.summary = f"the successes among {c.episodes:,} fresh episodes every {c.refresh_every:,} steps"

    def fitting_actions(self) -> Tensor:
        return torch.from_numpy(self.train.first_actions()[:FITTING_ACTIONS])


class StoredSource(Source):
    """The episodes of a dataset."""

    def __init__(self, c: RunConfig, demos: Demonstrations) -> None:
        visual, success = get_task(c.task).visual, None if c.outcomes == "all" else True
        self.demos, self.identity = demos, identity(demos)
        self.train = train = ChunkDataset(demos, c.chunk_length, c.history, images=visual, success=success)
        self.val = None
        if held_out := _validation_episodes(c, demos):
            success = success if held_out.episodes["success"].any() else None
            self.val = ChunkDataset(held_out, c.chunk_length, c.history, images=visual, success=success)
        self.state_names = [] if visual else demos.features[STATE].names or []
        self.layout = {"stride": train.shape.stride}
        if visual:
            self.layout["resolution"] = demos.features[IMAGE_KEYS[0]].shape[0]
        else:
            self.layout["state_size"] = demos.features[STATE].shape[0]
        used = f"{len(set(train.spans.episode)):,} of the {len(demos):,} episodes"
        self.summary = f"{len(train):,} samples from {used} in {c.data or demos.root}"

    def fitting_actions(self) -> Tensor:
        episodes = min(len(self.demos), int(np.searchsorted(self.demos.offsets("action"), FITTING_ACTIONS)))
        return torch.from_numpy(self.demos.read("action", 0, episodes)).float()


def _validation_episodes(c: RunConfig, demos: Demonstrations) -> Demonstrations | None:
    """All those of a dataset that the user made. Of one that we generate, as many as go with the training episodes."""
    visual, stored = get_task(c.task).visual, demos.manifest.episodes("val")
    usual = GenerationConfig(task=c.task, episodes=len(demos)).wanted["val"]
    if c.data and demos.source == "built":
        return load_dataset(c.data, "val", episodes=usual, images=visual)
    if not stored:
        if demos.manifest.planned.get("val"):
            warnings.warn(f"{c.data} is unfinished, so there are no validation episodes to measure on", stacklevel=2)
        return None
    count = None if c.data and not canonical_task(c.data) else min(usual, stored)
    return load_dataset(c.data or demos.root, "val", episodes=count, images=visual)
