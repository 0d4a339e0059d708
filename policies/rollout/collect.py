"""Rollouts as data: whole episodes of a model, for DAgger, online reinforcement learning or a dataset of their own."""

import os
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch

from ocbench_data import DatasetWriter, Oracle, get_task
from ocbench_data.errors import UsageError, require_within
from ocbench_data.outcome import Outcome
from ocbench_data.seeds import episode_seed
from ocbench_data.store.schema import IMAGE_KEYS, Feature
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout.adapters import MAX_ENVS, BatchedAdapter
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.loop import roll_out
from ocbench_policies.rollout.recorder import STATE_KEYS, Arrays, EpisodeRecorder

MAX_STEPS_IN_MEMORY = 500_000
"""A batch of episodes is made small enough to hold no more steps than this."""
ORACLE_BATCH = 256
"""How many states the oracle is asked about at once. It is fixed, because a new size rebuilds its simulator."""


def rollouts(
    model: Policy | Agent,
    episodes: int,
    *,
    seed: int = 0,
    first: int = 0,
    task: str | None = None,
    oracle: bool | Literal["chunks"] = False,
    teacher: Oracle | None = None,
    image_interval: int = 1,
    backend: str = "auto",
) -> Iterator[dict[str, Any]]:
    """Play a model in our simulator, and yield its episodes in the form that `DatasetWriter.add_episode` takes.

    They start from states that neither evaluation nor any generated dataset uses, so training on them leaks nothing
    into a score. Failures are included. The rare episode whose physics breaks is left out.

    Args:
        model: A trained policy, or any function wrapped as an `Agent`.
        episodes: How many episodes to play.
        seed: Together with an episode's index, it gives that episode's start state and noise.
        first: The index of the first episode. Advance this or `seed` to get new start states.
        task: The task to play, for a policy that was trained on several.
        oracle: Whether to label each step with what the oracle would do there. `"chunks"` labels only the steps at
            which the model predicted a chunk, which costs about as much as playing, and leaves zeros at the others.
        teacher: The `Oracle` that gives those labels. By default it is the task's, with `variety=0`.
        image_interval: In a visual task, the number of steps from one recorded image to the next.
        backend: The physics back end: `auto`, `mujoco` or `warp`.

    Returns:
        An iterator of dicts. Each holds the tensors of an episode, time first, as `demos[i]` does, with its `outcome`
        and `seed`. `action` is the `joint_delta` that was applied. `chunk_start` marks the steps at which a chunk was
        predicted, and any extra outputs of the model follow under their own names. The labels are `oracle.action`,
        with shape (steps, chunk length, action size) in the model's action space, and `oracle.subtask`,
        `oracle.object` and `oracle.target`, which mean what `ChunkDataset`'s columns of those names do.
    """
    require_within("episodes", episodes, 1, 10**7)
    require_within("seed", seed, 0, 2**63 - 1)
    require_within("first", first, 0)
    require_within("image_interval", image_interval, 1)
    agent = Agent.of(model, task)
    if agent.task is None:
        raise UsageError("rollouts are played in our simulator: give a policy or an Agent that has one of its tasks")
    if oracle not in (False, True, "chunks"):
        raise UsageError(f"oracle must be True, False or 'chunks', got {oracle!r}: give an Oracle as teacher=")
    played = get_task(agent.task)
    if teacher and not (oracle and teacher.task.name.removeprefix("visual-") == played.name.removeprefix("visual-")):
        raise UsageError(f"teacher is for labelling: pass oracle=True, and an Oracle of {played.name}")
    if oracle and teacher is None:
        teacher = Oracle(played, variety=0, seed=episode_seed(seed, "oracle", first), backend=backend)
    seeds = [episode_seed(seed, "rollout", index) for index in range(first, first + episodes)]
    return _play(agent, seeds, backend, teacher, oracle == "chunks", image_interval)


def save_rollouts(model: Policy | Agent, episodes: int, out: str | os.PathLike[str], **options: Any) -> None:
    """Play a model, and store its episodes as a dataset. If `out` already holds rollouts, these are added to them.

    A visual task's images are stored at the model's resolution, once per chunk of the task, as generation stores them.

    Args:
        model: A trained policy, or any function wrapped as an `Agent`.
        episodes: How many episodes to play. Their start states follow on from those that are already stored.
        out: The dataset's folder.
        **options: `seed`, `task`, `oracle`, `teacher` and `backend`, as for `rollouts`.
    """
    agent = Agent.of(model, options.pop("task", None))
    rollouts(agent, episodes, **options)  # refuses bad arguments before anything is created, and plays nothing yet
    assert agent.task
    task = get_task(agent.task)
    image = Feature("uint8", [agent.resolution, agent.resolution, 3], interval=task.chunk_length, final=True)
    with DatasetWriter(out, task, features=dict.fromkeys(IMAGE_KEYS, image) if task.visual else None) as writer:
        for episode in rollouts(agent, episodes, first=writer.count("train"), image_interval=image.interval, **options):
            writer.add_episode(episode)


def _play(
    agent: Agent, seeds: list[int], backend: str, teacher: Oracle | None, only_chunk_starts: bool, image_interval: int
) -> Iterator[dict[str, Any]]:
    """Play the episode of each seed, a batch at a time, and yield those that did not break."""
    assert agent.task
    batch_size = max(1, min(MAX_ENVS, MAX_STEPS_IN_MEMORY // get_task(agent.task).step_limit))
    for start in range(0, len(seeds), batch_size):
        batch = seeds[start : start + batch_size]
        envs = BatchedAdapter.for_agent(agent, len(batch), backend)
        recorder = EpisodeRecorder(envs)
        with agent.seeded(batch[0]), agent.in_eval_mode():
            results = roll_out(agent, envs, batch, [recorder])
        if teacher:
            was_played = np.arange(envs.step_limit + 1) < results.lengths[:, None]
            labelled = recorder.columns["chunk_start"] if only_chunk_starts else was_played
            _add_oracle_labels(recorder, labelled, teacher, agent, batch)
        for index in np.flatnonzero(results.outcomes != Outcome.BROKEN).tolist():
            outcome = Outcome(results.outcomes[index])
            arrays = recorder.episode(index, results.lengths[index], outcome)
            if envs.env.task.visual:
                arrays |= _images_of(envs, arrays, image_interval)
            # Datasets have no outcome for an object thrown out of the scene. Evaluation counts it as a failure too.
            outcome = Outcome.FAILURE if outcome == Outcome.UNHEALTHY else outcome
            tensors = {key: torch.from_numpy(values) for key, values in arrays.items()}
            yield tensors | {"outcome": outcome.name.lower(), "seed": batch[index]}


def _add_oracle_labels(
    recorder: EpisodeRecorder, labelled: np.ndarray, teacher: Oracle, agent: Agent, seeds: list[int]
) -> None:
    """Record the oracle's chunk and subtask at each step that the (episodes, steps) mask `labelled` marks."""
    pairs = np.argwhere(labelled)
    for first in range(0, len(pairs), ORACLE_BATCH):
        episodes, steps = np.resize(pairs[first : first + ORACLE_BATCH], (ORACLE_BATCH, 2)).T  # the last one repeats
        states = {key: rows[episodes, steps] for key, rows in recorder.columns.items() if key in STATE_KEYS}
        states["seed"] = np.array(seeds, np.uint64)[episodes]
        answer = teacher.query(states, agent.actions_per_chunk, agent.simulator_action_space)
        labels = {"action": answer.actions, **answer.subtask}
        recorder.write(episodes, steps, {f"oracle.{name}": rows for name, rows in labels.items()})


def _images_of(envs: BatchedAdapter, episode: Arrays, interval: int) -> Arrays:
    """Return each camera's image at every `interval`-th step of an episode, and at its end."""
    keys = episode.keys() & STATE_KEYS
    states = {key: np.vstack([episode[key][::interval], episode[f"final.{key}"]]) for key in keys}
    views = envs.env.cameras.draw(states)
    images = {key: views[:-1, camera] for camera, key in enumerate(IMAGE_KEYS)}
    return images | {f"final.{key}": views[-1, camera] for camera, key in enumerate(IMAGE_KEYS)}
