"""Scoring a model, in our simulator or in any Gymnasium environment."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ocbench_data import BatchedEnv, Oracle, get_task
from ocbench_data.errors import UsageError, require_within
from ocbench_data.generate.seeds import episode_seed
from ocbench_data.outcome import Outcome
from ocbench_data.store.summary import throughput
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.loop import Episodes, Prediction, roll_out
from ocbench_policies.rollout.worlds import BatchedWorlds, GymnasiumEnvs, GymnasiumWorlds, Worlds

MOST_ENVS = 1024
ORACLE_QUERIES = 8
"""How many times over the step limit the oracle is asked, for the test-time MSE."""
Z = 1.96
"""Standard deviations to either side of a 95% interval."""


def evaluate(
    model: Policy | Agent,
    episodes: int,
    *,
    env: GymnasiumEnvs | None = None,
    control: str | None = None,
    seed: int = 0,
    backend: str = "auto",
    oracle: bool = False,
    watch: Callable[[Any], None] | None = None,
) -> dict[str, float]:
    """Score a model on start states that no dataset has, and return the metrics that docs/evaluation.md lists.

    `env` is a Gymnasium environment, a list of them or a vector environment, to use in place of our batched one.
    `oracle` adds `test_mse`. `watch` gets the environment of the first batch of episodes at every step.
    """
    require_within("episodes", episodes, 1, 10**7)
    require_within("seed", seed, 0, 2**63 - 1)
    agent = Agent.of(model)
    agent = replace(agent, control=control or agent.control)
    if env is None and agent.task is None:
        raise UsageError("the Agent has no task: give it one, or give evaluate an env")
    if env is not None and (oracle or backend != "auto"):
        raise UsageError("oracle and backend are options of our own simulator: leave them or env out")
    task = get_task(agent.task) if agent.task else None
    given = None if env is None else GymnasiumWorlds(env, task)
    size, batches = given.count if given else MOST_ENVS, []
    oracle_errors: list[float] = []
    with _seeded(torch.device(agent.device), seed), agent.in_eval_mode():
        for first in range(0, episodes, size):
            seeds = [episode_seed(seed, "eval", index) for index in range(first, min(first + size, episodes))]
            worlds: Worlds = given or simulated_worlds(agent, len(seeds), backend)
            compare = _oracle_comparison(agent, worlds.env, seeds, seed, oracle_errors) if oracle else None
            batches.append(roll_out(agent, worlds, seeds, watch=None if first else watch, on_prediction=compare))
    task = given.task if given else task
    by_return = bool(task and task.scored_by_return) or bool(given and not given.reports_success)
    results = scores_of(Episodes.join(batches), worlds.step_limit, by_return)
    return results | {"test_mse": float(np.mean(oracle_errors))} if oracle else results


def simulated_worlds(agent: Agent, count: int, backend: str) -> BatchedWorlds:
    """Worlds of the agent's task in our simulator, on the agent's GPU if the back end can use it."""
    assert agent.task
    device = agent.device if torch.device(agent.device).type == "cuda" and backend != "mujoco" else None
    options: dict[str, Any] = {"backend": backend, "device": device, "resolution": agent.resolution}
    return BatchedWorlds(BatchedEnv(agent.task, count, autoreset=False, **options))


@contextlib.contextmanager
def _seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seed torch for a model that draws its own noise, and afterwards leave every generator as it was."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(int(seed))  # torch.manual_seed would reseed the other GPUs for good
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(int(seed))
        yield


def _oracle_comparison(
    agent: Agent, env: BatchedEnv, seeds: Sequence[int], seed: int, errors: list[float]
) -> Callable[[Prediction], None]:
    """Return a function that now and then adds to `errors` the MSE between each predicted chunk and the oracle's."""
    oracle = Oracle(env.task, motion="spline", variety=0, seed=seed, backend=env.sim.backend, device=env.sim.device)
    next_query = 0

    def compare(prediction: Prediction) -> None:
        nonlocal next_query
        if prediction.step >= next_query:
            next_query += env.task.step_limit // ORACLE_QUERIES
            states = env.sim.stored_state() | {"seed": np.array(seeds, np.uint64)}
            advice = oracle.chunk({name: rows[prediction.running] for name, rows in states.items()}, agent.chunk_length)
            error = agent.action_mse(prediction.chunk, torch.from_numpy(advice).to(prediction.chunk))
            errors.extend([float(error)] * len(advice))

    return compare


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a success rate."""
    centre, margin = successes + Z**2 / 2, Z * (successes * (trials - successes) / trials + Z**2 / 4) ** 0.5
    return max(0, (centre - margin) / (trials + Z**2)), min(1, (centre + margin) / (trials + Z**2))


def scores_of(episodes: Episodes, step_limit: int, by_return: bool) -> dict[str, float]:
    """The metrics of some episodes. Those whose physics broke say nothing of the model, and are only counted."""
    sound = episodes.outcomes != Outcome.BROKEN
    if not sound.any():
        raise UsageError(f"the physics broke in all {len(sound)} episodes, so there is no score: try another back end")
    returns, outcomes, lengths = (column[sound] for column in episodes)
    if by_return:
        results = {"score": returns.mean()}
        if len(returns) > 1:
            margin = Z * returns.std(ddof=1) / np.sqrt(len(returns))
            results |= {"score_low": returns.mean() - margin, "score_high": returns.mean() + margin}
    else:
        success = outcomes == Outcome.SUCCESS
        low, high = wilson_interval(int(success.sum()), len(success))
        results = {"success_rate": success.mean(), "success_low": low, "success_high": high}
        results |= {"score": success.mean(), "score_low": low, "score_high": high}
        results["throughput"] = throughput(success, lengths, step_limit)
    results |= {"mean_return": returns.mean(), "mean_length": lengths.mean()}
    counts = {"episodes": len(sound), "broken_episodes": int((~sound).sum())}
    return {name: float(value) for name, value in results.items()} | counts
