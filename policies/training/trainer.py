"""Starting or resuming a run: locking its folder, opening its data and building its networks."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch

from ocbench_data.errors import UsageError
from ocbench_policies.algorithms.optimization import OptimizerSettings, supports_bf16
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.inputs import state_of
from ocbench_policies.models.normalization import POSITION_FACTORS
from ocbench_policies.models.policy import Policy
from ocbench_policies.training import runs
from ocbench_policies.training.checkpoint import TRAINER_FILE, Checkpoint, restore_policy
from ocbench_policies.training.config import RunConfig, TrainConfig
from ocbench_policies.training.episodes import open_training_episodes, tasks_of
from ocbench_policies.training.loop import TrainingLoop
from ocbench_policies.training.memory import memory_errors, require_memory
from ocbench_policies.training.metrics import Row, summarise
from ocbench_policies.training.networks import architecture_of, new_algorithm, smallest_architecture, untrained_policy
from ocbench_policies.training.online import OnlineData
from ocbench_policies.training.ranks import Ranks, join_ranks
from ocbench_policies.training.sources import Source, StoredSource, StreamingSource
from ocbench_policies.training.torch_settings import threads_within_quota, torch_defaults
from ocbench_policies.training.validation import make_environment

FITTING_STATES = 100_000
"""The number of random states to which a policy's normalisation is fitted, if `--features` asks for one."""


def train(config: TrainConfig) -> Row:
    """Train a policy, or resume the run in the config's folder.

    Args:
        config: The run's settings. Under torchrun, every rank must call this function with the same ones.

    Returns:
        The metrics of the last evaluation, and as `averaged_*` their means over the last five.
    """
    with (
        join_ranks() as ranks,
        torch_defaults(ranks.device),
        threads_within_quota(),
        memory_errors(),
        _compiler_errors(),
        contextlib.ExitStack() as stack,
    ):
        config = config.with_preset(*tasks_of(config), on_gpu=ranks.device.type == "cuda")
        if config.batch_size % ranks.size:
            raise UsageError(
                f"batch_size {config.batch_size} does not divide among {ranks.size} ranks: choose a multiple"
            )
        folder = config.out.expanduser()
        ranks.run_on_first(lambda: stack.enter_context(runs.lock_folder(folder)))

        saved = _open_saved_run(folder, config, ranks)
        if saved and runs.is_finished(saved, config):
            return _confirm_finished(folder, saved, config, ranks)
        loop = _prepare_loop(folder, saved, config, ranks)
        del saved  # frees its tensors
        loop.run()
        ranks.print(f"finished: the policy and its metrics are in {folder}")
        return summarise(loop.rows)


def _open_saved_run(folder: Path, config: RunConfig, ranks: Ranks) -> Checkpoint | None:
    """Return the checkpoint in a locked folder, if it has one. A config that does not continue that run is refused."""
    if not (path := ranks.run_on_first(lambda: runs.checkpoint_path(folder))):
        return None
    saved = runs.load_run(path)
    runs.require_same_run(folder, saved, config)
    ranks.run_on_first(lambda: runs.repair_policy_file(folder, saved))
    return saved


def _confirm_finished(folder: Path, saved: Checkpoint, config: RunConfig, ranks: Ranks) -> Row:
    """Return the result of a finished run, after checking that it was trained on the data that the config names."""
    # The flags that describe generated data have been compared already, so those data need not be generated again.
    if not config.streaming and (config.data or not saved.config.get("default_data")):
        open_training_episodes(config, ranks, runs.complete_config(saved.config))
    rows = saved.metrics or []
    ranks.run_on_first(lambda: runs.write_reports(folder, saved.config, rows, finished=True))
    ranks.print(f"{folder} is finished: raise --steps to train it further, or evaluate it with ocb-eval")
    return summarise(rows)


def _prepare_loop(folder: Path, saved: Checkpoint | None, config: RunConfig, ranks: Ranks) -> TrainingLoop:
    """Open the data, build or restore the networks, and tell the user what will be trained."""
    settings = OptimizerSettings(
        device=ranks.device,
        learning_rate=config.learning_rate,
        schedule=config.schedule,
        steps=config.steps,
        first_step=saved.step if saved else 0,
        compile=config.compile,
        bf16=supports_bf16(ranks.device) if config.bf16 is None else config.bf16,
    )
    if config.env and config.eval_episodes:
        make_environment(config.env).close()  # a wrong name should not wait for the first evaluation
    batch_size = config.batch_size // ranks.size
    # Generating data takes minutes, so memory is first checked with the smallest observations that there could be.
    require_memory(config, smallest_architecture(config), batch_size, ranks.device, bf16=settings.bf16)
    source = _open_source(config, ranks, saved)
    architecture = architecture_of(config, **source.architecture_fields)
    require_memory(config, architecture, batch_size, ranks.device, bf16=settings.bf16)

    policy = restore_policy(saved, folder / TRAINER_FILE) if saved else _new_policy(architecture, config, source)
    algorithm = new_algorithm(config, policy)
    algorithm.prepare(settings)
    online = None if config.online_from is None else OnlineData(config, algorithm, ranks)
    for line in _describe_plan(config, policy, source, settings, ranks):
        ranks.print(line)
    if saved:
        algorithm.helper_networks().load_state_dict(saved.helper_networks)
        algorithm.optimizer.load_state_tensors(saved.optimizer)
        if online:
            online.buffer.load_state_tensors(saved.replay_buffer)
        for note in _notes_on_resuming(saved, config, policy.architecture.version == architecture.version):
            ranks.print(f"note: {note}")
    return TrainingLoop(
        config=config,
        stored_config=runs.stored_config(config) | {"data": source.fingerprint},
        folder=folder,
        source=source,
        algorithm=algorithm,
        online=online,
        ranks=ranks,
        step=settings.first_step,
        rows=(saved and saved.metrics) or [],
    )


def _open_source(config: RunConfig, ranks: Ranks, saved: Checkpoint | None) -> Source:
    """Return the run's samples."""
    if config.streaming:
        return StreamingSource(config)
    saved_config = runs.complete_config(saved.config) if saved else None
    return StoredSource(config, open_training_episodes(config, ranks, saved_config))


def _new_policy(architecture: Architecture, config: RunConfig, source: Source) -> Policy:
    """Return an untrained policy whose normalisation is fitted to the data."""
    torch.manual_seed(config.seed)
    policy = untrained_policy(config, architecture)
    policy.fit_actions(source.fitting_actions())
    if config.features in POSITION_FACTORS and architecture.state_size:
        states = state_of(source.fitting_batch(FITTING_STATES), architecture).flatten(0, -2)
        policy.normalization.fit_states(states, source.state_names, config.features)
    return policy


def _describe_plan(
    config: RunConfig, policy: Policy, source: Source, settings: OptimizerSettings, ranks: Ranks
) -> Iterator[str]:
    """Yield lines that say what is trained, on which data, and for how long."""
    weights = sum(parameter.numel() for parameter in policy.parameters())
    method = config.policy if config.algorithm == "cloning" else f"{config.algorithm} with {config.policy}"
    tasks = " and ".join(policy.architecture.task_names) or "another robot's data"
    network = f"{method} [{config.width}] x {config.depth} ({weights:,} weights)"
    hardware = f"{ranks.size} x {ranks.device.type}" + (" in bf16" if settings.bf16 else "")
    yield f"{config.preset} preset: {network} on {tasks}, into {config.out}"
    yield f"data: {source.summary}"
    yield f"steps {settings.first_step:,} to {config.steps:,} with batches of {config.batch_size}, on {hardware}"
    if config.online_from is not None:
        yield (
            f"from step {config.online_from:,}, half of each batch comes from the policy's own episodes: "
            f"{config.online_episodes:,} new ones every {config.online_every:,} steps"
        )
    if not config.task and not config.env:
        yield "only losses are measured: to score the policy, name a Gymnasium environment with --env"


def _notes_on_resuming(saved: Checkpoint, config: RunConfig, has_current_networks: bool) -> Iterator[str]:
    """Yield each way in which a resumed run differs from one that is started today with the same flags."""
    if not saved.optimizer:
        yield f"there is no {TRAINER_FILE}, so Adam's state starts again"
    if config.schedule == "cosine" and saved.config["steps"] != config.steps:
        yield (
            f"the first {saved.step:,} steps followed a cosine over {saved.config['steps']:,} steps, "
            f"and the rest follow one over {config.steps:,}"
        )
    if not has_current_networks:
        yield "this run keeps the networks of the release that began it"


@contextlib.contextmanager
def _compiler_errors() -> Iterator[None]:
    """Turn a failure of torch.compile, such as a missing C++ compiler or a read-only cache, into a `UsageError`."""
    try:
        yield
    except RuntimeError as error:
        if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
            raise
        cause = " ".join(str(getattr(error, "inner_exception", error)).split())[:200]
        raise UsageError(f"torch.compile failed ({cause}): mend that, or pass --no-compile") from error
