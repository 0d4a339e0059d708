"""Measuring a policy during training: its losses on the data, and its scores in the simulator."""

import contextlib
import itertools
import statistics

import gymnasium
import torch

from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout.evaluation import evaluate
from ocbench_policies.training.config import RunConfig
from ocbench_policies.training.memory import memory_errors
from ocbench_policies.training.metrics import Row
from ocbench_policies.training.sources import Source

MEASURED_BATCHES = 16
"""The number of batches of each split over which losses are averaged."""


def evaluation_seed(run_seed: int, step: int) -> int:
    """Return the seed of a run's evaluation at a step, so that each evaluation has start states of its own."""
    return run_seed * 10**9 + step


def make_environment(env_id: str) -> gymnasium.Env:
    """Return the Gymnasium environment that `--env` names."""
    try:
        return gymnasium.make(env_id)
    except (gymnasium.error.Error, ImportError) as error:
        raise UsageError(f"cannot make {env_id} ({error}): install its package, and give --env PACKAGE:ID") from error


@torch.no_grad()
def measure(algorithm: Algorithm, source: Source, config: RunConfig, step: int) -> Row:
    """Return the losses and the action MSE on each split of the data, and the policy's scores in simulation."""
    metrics: Row = {}
    algorithm.eval()
    for split, batches in source.measuring_batches(config.batch_size, algorithm.policy.device).items():
        torch.manual_seed(0)  # the same noise at every evaluation, so that only the weights differ
        rows = [_measure_batch(algorithm, batch) for batch in itertools.islice(batches, MEASURED_BATCHES)]
        metrics |= {f"{split}_{name}": statistics.fmean(row[name] for row in rows) for name in rows[0]}
    if config.eval_episodes:
        with memory_errors("the evaluation", "lower --eval-episodes"):
            metrics |= _score(algorithm.policy, config, evaluation_seed(config.seed, step))
    algorithm.train()
    return metrics


def _measure_batch(algorithm: Algorithm, batch: Batch) -> Row:
    """Return a batch's total loss, the MSE of the policy's actions and, if there are several losses, each of them."""
    policy, losses = algorithm.policy, {f"{name}_loss": float(loss) for name, loss in algorithm.forward(batch).items()}
    mse = policy.action_mse(policy.act(policy.observation_of(batch)), batch["action"])
    return {"loss": sum(losses.values()), "mse": float(mse)} | (losses if len(losses) > 1 else {})


def _score(policy: Policy, config: RunConfig, seed: int) -> Row:
    """Evaluate a policy in the environment that the run names, or else in our simulator, on each of its tasks."""
    if not config.env:
        return evaluate(policy, config.eval_episodes, seed=seed, backend=config.backend, oracle=config.test_mse)
    with contextlib.closing(make_environment(config.env)) as env:
        return evaluate(policy, config.eval_episodes, seed=seed, env=env)
