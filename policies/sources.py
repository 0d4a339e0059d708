"""The data that a run trains and validates on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from ocbench_data import (
    ChunkDataset,
    Demonstrations,
    FreshChunks,
    GenerationConfig,
    Knobs,
    generate_dataset,
    get_task,
    load_dataset,
)
from ocbench_data.data.windows import Batch
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.generate.config import ImageConfig
from ocbench_data.store.manifest import IMAGE_KEYS, MANIFEST
from ocbench_data.tasks.catalogue import Task
from ocbench_policies.config import DEFAULT_TASK, TrainConfig

SMALL_EPISODES, SMALL_RESOLUTION = 4000, 64
FITTING_SAMPLES = 100_000
STARTED_HERE = ".generating"
"""Marks a default dataset that the trainer has begun, so that it finishes it after an interruption."""


def task_of(config: TrainConfig) -> Task:
    if config.task or not config.data:
        return get_task(config.task or DEFAULT_TASK)
    demos = load_dataset(config.data, episodes=1, images=False)
    return get_task("visual-" * (IMAGE_KEYS[0] in demos.manifest.features) + demos.task.name)


@dataclass
class Source:
    train: ChunkDataset | FreshChunks
    val: ChunkDataset | FreshChunks | None
    fitting: Batch
    """Training samples to fit the normalisation on. DDP then gives every rank that of the first."""
    state_names: list[str]
    identity: str
    """Changes if the training data do."""
    summary: str
    stride: int = 1
    resolution: int = 224

    def held_batches(self, size: int, device: torch.device) -> dict[str, Iterator[Batch]]:
        """Batches to measure on, by split: the same every time, or from the present round of fresh data."""
        splits = {"train": self.train, "val": self.val}
        return {split: data.peek(size, device) for split, data in splits.items() if data is not None}


def open_source(config: TrainConfig, task: Task) -> Source:
    window: dict[str, Any] = {"chunk_length": config.chunk_length, "history": config.history}
    if config.streaming:
        assert config.episodes and config.refresh_every
        generation = GenerationConfig(
            task=task.name, episodes=config.episodes, seed=config.seed, backend=config.backend, knobs=config.knobs
        )
        fresh = FreshChunks(generation, refresh_every=config.refresh_every, **window)
        unseen = FreshChunks(
            replace(generation, episodes=generation.wanted["val"], seed=2**40), refresh_every=1, **window
        )
        summary = f"the successes among {config.episodes:,} fresh episodes every {config.refresh_every:,} steps"
        return Source(fresh, unseen, next(fresh.peek(FITTING_SAMPLES)), fresh.state_names, "streaming", summary)

    location = config.data or _default_dataset(config, task)
    demos = load_dataset(location, episodes=config.episodes, images=task.visual)
    if demos.task.name != (name := replace(task, visual=False).name):
        raise DatasetError(f"{location} holds {demos.task.name}, not {name}: leave --task out, or give other --data")
    success = None if config.outcomes == "all" else True
    train, val = ChunkDataset(demos, images=task.visual, success=success, **window), None
    if demos.manifest.episodes("val"):
        held_out = load_dataset(location, "val", images=task.visual)
        kept = success if held_out.episodes["success"].any() else None
        val = ChunkDataset(held_out, images=task.visual, success=kept, **window)
    state = demos.features.get("observation.state")
    resolution = demos.features[IMAGE_KEYS[0]].shape[0] if task.visual else 224
    return Source(
        train,
        val,
        next(train.peek(FITTING_SAMPLES, images=False)),
        (state and state.names) or [],
        _identity(demos),
        f"{len(train):,} samples from {len(set(train.spans.episode)):,} of the {len(demos):,} episodes in {location}",
        train.shape.stride,
        resolution,
    )


def _identity(demos: Demonstrations) -> str:
    first = demos.parts[0]
    return f"{len(demos)} episodes starting with {first.files[first.table('sketches')].sha256[:12]}"


def _default_dataset(config: TrainConfig, task: Task) -> Path:
    small = config.preset == "small"
    generation = GenerationConfig(
        task=task.name,
        episodes=config.episodes or (SMALL_EPISODES if small else None),
        backend=config.backend,
        knobs=config.knobs,
        images=ImageConfig(resolution=SMALL_RESOLUTION if small and task.visual else None),
    )
    root = generation.root
    marker = root.with_name(f".{root.name}{STARTED_HERE}")
    if marker.exists() or not (root / MANIFEST).exists():
        print(
            f"{root} is missing, so generating {generation.wanted['train']:,} episodes of {task.name} there", flush=True
        )
        root.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()
        generate_dataset(generation)
        marker.unlink(missing_ok=True)
    elif config.knobs != Knobs():
        raise UsageError(
            f"{root} exists, so the knobs would go unused: run ocb-gen with them, and give its --out as --data"
        )
    return root
