"""Starting or resuming a run: its folder, its data and its policy. `loop.py` takes the steps."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from ocbench_data.errors import UsageError
from ocbench_policies.algorithms.cloning import BehaviorCloning, has_bf16
from ocbench_policies.models.policy import Architecture, Policy
from ocbench_policies.training import runs
from ocbench_policies.training.checkpoint import TRAINER_FILE, Checkpoint, restore_policy
from ocbench_policies.training.config import RunConfig, TrainConfig
from ocbench_policies.training.loop import TrainingLoop
from ocbench_policies.training.memory import memory_errors, require_memory
from ocbench_policies.training.metrics import summarise
from ocbench_policies.training.ranks import Ranks, joined_ranks
from ocbench_policies.training.sources import Source, StoredSource, StreamingSource, open_episodes, task_of
from ocbench_policies.training.torch_settings import threads_within_quota, torch_defaults


def train(config: TrainConfig) -> dict[str, float]:
    """Train, or resume, and return the run's result: the last metrics, and the mean of the last five evaluations."""
    with joined_ranks() as ranks, contextlib.ExitStack() as stack:
        for context in (torch_defaults(ranks.device), threads_within_quota(), memory_errors(), _compiler_errors()):
            stack.enter_context(context)
        c = config.with_preset(task_of(config), on_gpu=ranks.device.type == "cuda")
        if c.batch_size % ranks.size:
            raise UsageError(f"batch_size {c.batch_size} does not divide among {ranks.size} ranks: choose a multiple")
        folder = c.out.expanduser()
        ranks.on_first(lambda: stack.enter_context(runs.occupy(folder)))

        path = ranks.on_first(lambda: runs.checkpoint_path(folder))
        saved = _open_saved_run(path, c, ranks) if path else None
        if saved and saved.metrics and saved.config["steps"] == saved.metrics[-1]["step"] == c.steps:
            return _confirm_finished(folder, saved, c, ranks)
        loop = _prepare(folder, saved, c, ranks)
        del saved  # frees its tensors
        loop.run()
        ranks.say(f"finished: the policy and its metrics are in {folder}")
        return summarise(loop.rows)


def _open_saved_run(path: Path, c: RunConfig, ranks: Ranks) -> Checkpoint:
    """Read the checkpoint of the run in a locked folder, and refuse a config that does not continue it."""
    saved = runs.load_run(path)
    runs.require_same_run(path.parent, saved, c)
    ranks.on_first(lambda: runs.restore_policy_file(path.parent, saved))
    return saved


def _confirm_finished(folder: Path, saved: Checkpoint, c: RunConfig, ranks: Ranks) -> dict[str, float]:
    """Return the result of a finished run, unless it was trained on other data."""
    # Flags that describe the data have been compared already, so those data need not be generated again.
    if not c.streaming and (c.data or not saved.config.get("default_data")):
        open_episodes(c, ranks, runs.complete_config(saved.config))
    rows = saved.metrics or []
    ranks.on_first(lambda: runs.write_copies(folder, saved.config, rows, finished=True))
    ranks.say(f"{folder} is finished: raise --steps to train it further, or evaluate it with ocb-eval")
    return summarise(rows)


def _prepare(folder: Path, saved: Checkpoint | None, c: RunConfig, ranks: Ranks) -> TrainingLoop:
    """Open the data, build or restore the policy, and say what will be trained."""
    bf16, batch_size = has_bf16(ranks.device) if c.bf16 is None else c.bf16, c.batch_size // ranks.size
    # Generating data takes minutes, so memory is first checked with the smallest observations that there could be.
    require_memory(_architecture(c, state_size=1, resolution=32), batch_size, ranks.device, bf16=bf16)
    stored = runs.complete_config(saved.config) if saved else None
    source = StreamingSource(c) if c.streaming else StoredSource(c, open_episodes(c, ranks, stored))
    architecture = _architecture(c, **source.layout)
    require_memory(architecture, batch_size, ranks.device, bf16=bf16)
    policy = restore_policy(saved, folder / TRAINER_FILE) if saved else _new_policy(architecture, c, source)
    learner = BehaviorCloning(policy.to(ranks.device), ranks.device, compile=c.compile, bf16=bf16)
    step, rows = (saved.step, saved.metrics or []) if saved else (0, [])

    size = sum(parameter.numel() for parameter in policy.parameters())
    ranks.say(f"{c.preset} preset: {c.policy} [{c.width}] x {c.depth} ({size:,} weights) on {c.task}, into {folder}")
    ranks.say(f"data: {source.summary}")
    hardware = f"{ranks.size} x {ranks.device.type}{' in bf16' * bf16}"
    ranks.say(f"steps {step:,} to {c.steps:,} with batches of {c.batch_size}, on {hardware}")
    if saved:
        learner.load_optimizer_state(saved.optimizer)
        for note in _notes_on_resuming(saved, c, policy.architecture.version == architecture.version):
            ranks.say(f"note: {note}")
    return TrainingLoop(
        config=c,
        description=runs.describe_run(c) | {"data": source.identity},
        folder=folder,
        source=source,
        policy=policy,
        learner=learner,
        ranks=ranks,
        step=step,
        rows=rows,
    )


def _architecture(c: RunConfig, **layout: Any) -> Architecture:
    """The architecture that a config asks for, with the fields that the data decide."""
    names = ("task", "width", "depth", "chunk_length", "history", "control", "encoder", "crop", "blind")
    return Architecture(head=c.policy, **{name: getattr(c, name) for name in names}, **layout)


def _new_policy(architecture: Architecture, c: RunConfig, source: Source) -> Policy:
    """Return an untrained policy with its normalisation fitted. DDP then gives every rank that of the first."""
    torch.manual_seed(c.seed)
    policy = Policy(architecture)
    policy.fit_actions(source.fitting_actions())
    if c.features != "handcrafted":
        policy.fit_states(source.fitting_states(), source.state_names, c.features)
    return policy


def _notes_on_resuming(saved: Checkpoint, c: RunConfig, same_networks: bool) -> Iterator[str]:
    """Say how a resumed run differs from one that was started today with the same flags."""
    if not saved.optimizer:
        yield f"there is no {TRAINER_FILE}, so Adam's state starts again"
    if c.schedule == "cosine" and saved.config["steps"] != c.steps:
        yield (
            f"the first {saved.step:,} steps followed a cosine over {saved.config['steps']:,} steps, "
            f"and the rest follow one over {c.steps:,}"
        )
    if not same_networks:
        yield "this run keeps the networks of the release that began it"


@contextlib.contextmanager
def _compiler_errors() -> Iterator[None]:
    """Turn a failure of torch.compile, such as a missing compiler or a cache that cannot be written, into one line."""
    try:
        yield
    except RuntimeError as error:
        if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise
        cause = " ".join(str(getattr(error, "inner_exception", error)).split())[:200]
        raise UsageError(f"torch.compile failed ({cause}): mend that, or pass --no-compile") from error
