"""Measuring a policy during training: its losses on the data, and its scores in the simulator."""

import itertools
import statistics

import torch

from ocbench_policies.algorithms.base import Algorithm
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


@torch.no_grad()
def measure(algorithm: Algorithm, source: Source, config: RunConfig, step: int) -> Row:
    """Return the loss and the action MSE on each split of the data, and the policy's scores in the simulator."""
    policy, metrics = algorithm.policy, {}
    algorithm.eval()
    for split, batches in source.measuring_batches(config.batch_size, policy.device).items():
        torch.manual_seed(0)  # the same noise at every evaluation, so that only the weights differ
        losses, errors = [], []
        for batch in itertools.islice(batches, MEASURED_BATCHES):
            losses.append(float(sum(algorithm.forward(batch).values())))
            errors.append(float(policy.action_mse(policy.act(policy.observation_of(batch)), batch["action"])))
        metrics |= {f"{split}_loss": statistics.fmean(losses), f"{split}_mse": statistics.fmean(errors)}
    if config.eval_episodes:
        seed = evaluation_seed(config.seed, step)
        with memory_errors("the evaluation", "lower --eval-episodes"):
            metrics |= evaluate(policy, config.eval_episodes, seed=seed, backend=config.backend, oracle=config.test_mse)
    algorithm.train()
    return metrics
