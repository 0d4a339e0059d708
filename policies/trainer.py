"""The training loop. It knows a policy only by its loss and its actions."""

import contextlib
import itertools
import json
import time
from collections.abc import Iterator

import numpy as np
import torch
import torch.distributed as dist
from tqdm import tqdm

from ocbench_data.data.order import rank_and_world_size
from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError
from ocbench_policies import runs
from ocbench_policies.checkpoint import resume, save_checkpoint
from ocbench_policies.config import RunConfig, TrainConfig
from ocbench_policies.evaluation import evaluate
from ocbench_policies.learner import Learner, has_bf16, join_ranks, rate_at
from ocbench_policies.metrics import MetricsLog
from ocbench_policies.policy import Architecture, Policy, observation_of
from ocbench_policies.sources import Source, open_source, task_of

LOG_EVERY = 250
MEASURED_BATCHES = 16
AVERAGED_EVALUATIONS = 5


def train(config: TrainConfig) -> dict[str, float]:
    """Train, or resume, and return the run's result: the last metrics, and the mean of the last five evaluations."""
    device, task = join_ranks(), task_of(config)
    rank, world_size = rank_and_world_size(None, None)
    c = config.with_preset(task, on_gpu=device.type == "cuda")
    if c.batch_size % world_size:
        raise UsageError(f"batch_size {c.batch_size} does not divide among {world_size} ranks: choose a multiple")
    folder, source = c.out.expanduser(), open_source(c, task)
    description = runs.describe_run(c, source.identity)
    runs.check_folder(folder, description)
    say = print if rank == 0 else lambda *_: None
    if (folder / runs.RESULT_FILE).exists():
        say(f"{folder} is finished, and is left as it is")
        return json.loads((folder / runs.RESULT_FILE).read_text())

    policy = build_policy(c, source).to(device)
    bf16 = has_bf16(device) if c.bf16 is None else c.bf16
    learner = Learner(policy, device, compile=c.compile, bf16=bf16)
    step = resume(folder, policy, learner.optimizer)
    size = sum(parameter.numel() for parameter in policy.parameters())
    say(f"{c.preset} preset: {c.policy} [{c.width}] x {c.depth} ({size:,} weights) on {task.name}, into {folder}")
    say(f"data: {source.summary}")
    hardware = f"{world_size} x {device.type}{' in bf16' * bf16}"
    say(f"steps {step:,} to {c.steps:,} with batches of {c.batch_size}, on {hardware}")
    with contextlib.ExitStack() as stack:
        log = None
        if rank == 0:
            stack.enter_context(runs.occupy(folder, description))
            log = stack.enter_context(contextlib.closing(MetricsLog(folder, step, c.wandb, description)))
        batches = stack.enter_context(
            contextlib.closing(source.train.batches(c.batch_size // world_size, device, seed=c.seed, start=step))
        )
        bar = stack.enter_context(
            tqdm(total=c.steps, initial=step, unit="step", leave=False, disable=True if rank else None)
        )
        while step < c.steps:
            stop, began = min(c.steps, (step // c.eval_every + 1) * c.eval_every), time.perf_counter()
            torch.manual_seed(hash((c.seed, rank, step)))  # so that a resumed run draws what an unbroken one would
            for first in range(step, stop, LOG_EVERY):
                steps = range(first, min(first + LOG_EVERY, stop))
                loss = _learn(learner, batches, steps, c)
                bar.update(len(steps))
                bar.set_postfix(loss=loss)
                if log:
                    log.plot(steps.stop, {"loss": loss})
            if not all(parameter.isfinite().all() for parameter in policy.parameters()):
                raise _diverged(stop)
            if log:
                speed = (stop - step) / (time.perf_counter() - began)
                log.record(stop, _measure(policy, source, c, device) | {"steps_per_second": speed})
                save_checkpoint(folder, policy, learner.optimizer, stop, description)
            step = stop
        result = _result(log.rows) if log else {}
        if log:
            runs.write_json(folder / runs.RESULT_FILE, result)
            say(f"finished: the policy and its metrics are in {folder}")
    if dist.is_initialized():
        dist.barrier()
    return result


def build_policy(c: RunConfig, source: Source) -> Policy:
    torch.manual_seed(c.seed)
    shared = {
        name: getattr(c, name)
        for name in ("task", "width", "depth", "chunk_length", "history", "control", "crop", "blind")
    }
    visual = c.task.startswith("visual-")
    if (c.encoder and not visual) or (visual and c.features != "handcrafted"):
        raise UsageError("--encoder is for visual- tasks and --features for the others: leave one out")
    state_size = 0 if visual else len(source.state_names)
    policy = Policy(
        Architecture(
            head=c.policy,
            state_size=state_size,
            stride=source.stride,
            encoder=c.encoder,
            resolution=source.resolution,
            **shared,
        )
    )
    policy.fit_actions(source.fitting["action"][:, 0])
    if c.features != "handcrafted":
        policy.fit_states(source.fitting["observation.state"].flatten(0, -2), source.state_names, c.features)
    return policy


def _learn(learner: Learner, batches: Iterator[Batch], steps: range, c: RunConfig) -> float:
    """Take some steps, and only then wait for their mean loss."""
    total = torch.zeros((), device=learner.device)
    for step, batch in zip(steps, batches, strict=False):
        total += learner.step(
            c.learning_rate * rate_at(step, c.steps, c.schedule), observation_of(batch), batch["action"]
        )
    if dist.is_initialized():
        dist.all_reduce(total)
        total /= dist.get_world_size()
    if not total.isfinite():
        raise _diverged(steps.stop)
    return float(total) / len(steps)


def _diverged(step: int) -> UsageError:
    return UsageError(
        f"the loss was not finite by step {step:,}. Any earlier checkpoint is kept: lower --learning-rate in a new run"
    )


@torch.no_grad()
def _measure(policy: Policy, source: Source, c: RunConfig, device: torch.device) -> dict[str, float]:
    metrics: dict[str, float] = {}
    policy.eval()
    for split, batches in source.held_batches(c.batch_size, device).items():
        torch.manual_seed(0)
        losses, errors = [], []
        for batch in itertools.islice(batches, MEASURED_BATCHES):
            losses.append(float(policy.forward(observation_of(batch), batch["action"])))
            errors.append(float(policy.action_mse(policy.act(observation_of(batch)), batch["action"])))
        metrics |= {f"{split}_loss": float(np.mean(losses)), f"{split}_mse": float(np.mean(errors))}
    if c.eval_episodes:
        metrics |= evaluate(policy, c.eval_episodes, backend=c.backend, oracle=c.test_mse)
    policy.train()
    return metrics


def _result(rows: list[dict[str, float]]) -> dict[str, float]:
    names = [name for name in ("success_rate", "throughput", "mean_return", "val_mse") if name in rows[-1]]
    last = rows[-AVERAGED_EVALUATIONS:]
    return (
        rows[-1]
        | {f"averaged_{name}": float(np.mean([row[name] for row in last])) for name in names}
        | {"averaged_evaluations": len(last)}
    )
