"""Scoring a model, in our simulator or in any Gymnasium environment."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ocbench_data import get_task
from ocbench_data.errors import UsageError, require_within
from ocbench_data.seeds import episode_seed
from ocbench_data.tasks.subgoals import subgoal_counter
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout.adapters import MAX_ENVS, BatchedAdapter
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.gymnasium_adapter import GymnasiumAdapter, GymnasiumEnvs
from ocbench_policies.rollout.loop import Observer, roll_out
from ocbench_policies.rollout.oracle_error import OracleError
from ocbench_policies.rollout.progress import SubgoalProgress
from ocbench_policies.rollout.scores import episode_table, mean_over_tasks, scores_of
from ocbench_policies.rollout.videos import VideoSelection


@dataclass(frozen=True)
class Evaluation:
    """The result of playing a model on one task."""

    task: str | None
    """The task's id, or None for an environment that is not the benchmark's."""
    scores: dict[str, float]
    """The metrics by name, such as `success_rate`."""
    episodes: pd.DataFrame
    """A row per episode: `episode`, `seed`, `outcome`, `success`, `return`, `length` and, in our simulator,
    `subgoals_reached` and `subgoals_needed`. A task that is scored by its return has no `success`."""


def evaluate(
    model: Policy | Agent,
    episodes: int,
    *,
    task: str | None = None,
    env: GymnasiumEnvs | None = None,
    control: str | None = None,
    seed: int = 0,
    backend: str = "auto",
    oracle: bool = False,
    watch: Callable[[Any], None] | None = None,
    video: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Score a model on start states that no dataset has.

    Args:
        model: A trained policy, or any function wrapped as an `Agent`.
        episodes: How many episodes to play, on each task.
        task: For a policy that was trained on several tasks, the one to play. By default it plays them all.
        env: A Gymnasium environment, a list of them or a vector environment, to use in place of our simulator.
        control: The control strategy. By default it is the model's own.
        seed: Together with an episode's index, it gives that episode's start state and noise.
        backend: Our simulator's physics back end: `auto`, `mujoco` or `warp`.
        oracle: Whether to add `test_mse`, the distance from the oracle's actions.
        watch: A function that gets the environment of the first batch of episodes, at its start and after each step.
        video: An `.mp4` or `.gif` file to which to save the first episode.
        overwrite: Whether the video may replace a file that exists.

    Returns:
        The metrics by name, such as `success_rate`. The manual's page on evaluation lists them all. With several tasks
        they are means over the tasks, and each task's own score is under `TASK/score`.
    """
    options: dict[str, Any] = {"env": env, "control": control, "seed": seed, "backend": backend, "oracle": oracle}
    if video is not None:
        path = Path(video).expanduser()
        if path.exists() and not overwrite:
            raise UsageError(f"{path} already exists: choose another name, or pass overwrite=True")
        options["videos"] = VideoSelection([path])
    tasks = model.architecture.task_names if isinstance(model, Policy) else ()
    if len(tasks) > 1 and task is None and env is None and video is None:
        by_task = {name: evaluate_episodes(model, episodes, task=name, watch=watch, **options).scores for name in tasks}
        return mean_over_tasks(by_task)
    return evaluate_episodes(model, episodes, task=task, watch=watch, **options).scores


def evaluate_episodes(
    model: Policy | Agent,
    episodes: int,
    *,
    task: str | None = None,
    env: GymnasiumEnvs | None = None,
    control: str | None = None,
    seed: int = 0,
    backend: str = "auto",
    oracle: bool = False,
    watch: Callable[[Any], None] | None = None,
    videos: VideoSelection | None = None,
) -> Evaluation:
    """Do what `evaluate` does on one task, and return a row per episode as well as the scores.

    The arguments are those of `evaluate`, except that `videos` is how `ocb-eval` chooses the episodes to film.
    """
    require_within("episodes", episodes, 1, 10**7)
    require_within("seed", seed, 0, 2**63 - 1)
    agent = Agent.of(model, task)
    agent = replace(agent, control=control or agent.control)
    played = get_task(agent.task) if agent.task else None
    if env is None and played is None:
        raise UsageError("the model has no task of the benchmark: give evaluate an env, or give the Agent a task")
    if env is not None and (oracle or videos or backend != "auto"):
        raise UsageError("oracle, video and backend are options of our own simulator: leave them or env out")
    given = None if env is None else GymnasiumAdapter(env, played, agent.action_space)
    batch_size = given.num_envs if given else MAX_ENVS

    batches, oracle_errors = [], []
    with agent.seeded(seed), agent.in_eval_mode():
        for first in range(0, episodes, batch_size):
            seeds = [episode_seed(seed, "eval", index) for index in range(first, min(first + batch_size, episodes))]
            envs = given or BatchedAdapter.for_agent(agent, len(seeds), backend)
            watcher = _Watcher(watch, envs.env) if watch and first == 0 else None
            progress, comparison, recorder = None, None, None
            if isinstance(envs, BatchedAdapter):
                counter = subgoal_counter(envs.env.sim)
                progress = SubgoalProgress(counter) if counter else None
                comparison = OracleError(agent, envs, seed) if oracle else None
                recorder = videos.recorder(envs, first) if videos else None
            observers = [observer for observer in (watcher, progress, comparison, recorder) if observer]
            results = roll_out(agent, envs, seeds, observers)

            columns = {"seed": np.array(seeds), **results._asdict()}
            if progress:
                columns |= {"subgoals_reached": progress.reached, "subgoals_needed": progress.needed}
            batches.append(columns)
            oracle_errors += comparison.errors if comparison else []
            if videos and recorder:
                videos.save(recorder, first, results.outcomes)

    played = given.task if given else played
    by_return = bool(played and played.scored_by_return) or bool(given and not given.reports_success)
    table = episode_table({name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}, by_return)
    scores = scores_of(table, envs.step_limit)
    if oracle:
        scores["test_mse"] = float(np.mean(oracle_errors))
    return Evaluation(played.name if played else None, scores, table)


class _Watcher(Observer):
    """Passes the environment to a user's function, at the start and after each step."""

    def __init__(self, watch: Callable[[Any], None], env: Any) -> None:
        self.watch, self.env = watch, env

    def on_reset(self) -> None:
        self.watch(self.env)

    def on_step(self, stepped: np.ndarray, rewards: np.ndarray) -> None:
        self.watch(self.env)
