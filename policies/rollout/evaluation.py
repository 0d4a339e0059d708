"""Scoring a model, in our simulator or in any Gymnasium environment."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ocbench_data import get_task
from ocbench_data.errors import UsageError, require_within
from ocbench_data.generate.seeds import episode_seed
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout.adapters import BatchedAdapter, EnvAdapter
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.gymnasium_adapter import GymnasiumAdapter, GymnasiumEnvs
from ocbench_policies.rollout.loop import EpisodeResults, Observer, roll_out
from ocbench_policies.rollout.oracle_error import OracleError
from ocbench_policies.rollout.scores import scores_of

MAX_ENVS = 1024
"""The most episodes that our simulator plays at once."""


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
    """Score a model on start states that no dataset has.

    Args:
        model: A trained policy, or any function wrapped as an `Agent`.
        episodes: How many episodes to play.
        env: A Gymnasium environment, a list of them or a vector environment, to use in place of our simulator.
        control: The control strategy. By default it is the model's own.
        seed: Together with an episode's index, it gives that episode's start state and noise.
        backend: Our simulator's physics back end: `auto`, `mujoco` or `warp`.
        oracle: Whether to add `test_mse`, the distance from the oracle's actions.
        watch: A function that gets the environment of the first batch of episodes, at its start and after each step.

    Returns:
        The metrics by name, such as `success_rate`. The manual's page on evaluation lists them all.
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
    given = None if env is None else GymnasiumAdapter(env, task)
    batch_size, batches, oracle_errors = given.num_envs if given else MAX_ENVS, [], []
    with agent.seeded(seed), agent.in_eval_mode():
        for first in range(0, episodes, batch_size):
            seeds = [episode_seed(seed, "eval", index) for index in range(first, min(first + batch_size, episodes))]
            envs: EnvAdapter = given or BatchedAdapter.for_agent(agent, len(seeds), backend)
            observers: list[Observer] = [_Watcher(watch, envs.env)] if watch and first == 0 else []
            if oracle:
                observers.append(comparison := OracleError(agent, envs.env, seeds, seed))
            batches.append(roll_out(agent, envs, seeds, observers))
            oracle_errors += comparison.errors if oracle else []
    task = given.task if given else task
    by_return = bool(task and task.scored_by_return) or bool(given and not given.reports_success)
    scores = scores_of(EpisodeResults(*map(np.concatenate, zip(*batches, strict=True))), envs.step_limit, by_return)
    return scores | {"test_mse": float(np.mean(oracle_errors))} if oracle else scores


class _Watcher(Observer):
    """Passes the environment to a user's function, at the start and after each step."""

    def __init__(self, watch: Callable[[Any], None], env: Any) -> None:
        self.watch, self.env = watch, env

    def on_reset(self) -> None:
        self.watch(self.env)

    def on_step(self, stepped: np.ndarray, rewards: np.ndarray) -> None:
        self.watch(self.env)
