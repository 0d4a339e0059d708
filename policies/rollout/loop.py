"""The one rollout loop: it runs an agent in a batch of environments until every episode has ended.

Whatever else a caller wants from a rollout, such as a video or training data, it gets by passing an `Observer`.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_policies.models.inputs import Observation, map_observation, tensors_of
from ocbench_policies.rollout.adapters import EnvAdapter
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.context import StepContext
from ocbench_policies.rollout.control import ChunkController

IMAGES_PER_PASS = 32
"""A model that sees images gets at most this many rows in one call, which bounds its memory."""


class EpisodeResults(NamedTuple):
    """How some episodes went. Each array has an entry per episode."""

    returns: np.ndarray
    """The sum of the rewards."""
    outcomes: np.ndarray
    """The `Outcome` code at the end."""
    lengths: np.ndarray
    """The number of steps."""


class Prediction(NamedTuple):
    """What the model saw and answered at one step. Tensors have a row for each running environment."""

    step: int
    """The number of steps taken before it."""
    running: np.ndarray
    """The indices of the environments whose episodes have not ended."""
    observation: Observation
    """The latest observation, without the history."""
    chunk: Tensor
    """The predicted actions, with shape (running, chunk length, action size)."""
    extras: dict[str, Tensor]
    """Whatever the model returned beside the actions."""


class Observer:
    """Is told of each event in a rollout. A subclass overrides the methods that it needs."""

    def on_reset(self) -> None:
        """Look at the environments once their episodes have started."""

    def on_prediction(self, prediction: Prediction) -> None:
        """Look at a predicted chunk, while the environments are still in the state for which it was predicted."""

    def on_step(self, stepped: np.ndarray, rewards: np.ndarray) -> None:
        """Look at the environments after a step. `stepped` indexes those that took it, and `rewards` are theirs."""


@torch.no_grad()
def roll_out(
    agent: Agent, envs: EnvAdapter, seeds: Sequence[int], observers: Sequence[Observer] = ()
) -> EpisodeResults:
    """Play one episode for each seed, all at once, and return how they went.

    Args:
        agent: The model, and how its chunks are executed.
        envs: At least as many environments as there are seeds.
        seeds: Each gives an episode its start state, its policy noise and its random delays. So an episode's course
            does not depend on which others are played with it.
        observers: They are told of each event, in this order.
    """
    count, chunk_shape = len(seeds), (agent.actions_per_chunk, envs.action_size)
    rngs = [np.random.default_rng([seed, 1]) for seed in seeds]  # apart from the stream that Gymnasium makes of a seed
    controller = ChunkController(agent.control, agent.actions_per_chunk, rngs)
    lags = range((agent.history - 1) * agent.stride, -1, -agent.stride)  # the age of each observation of a history
    recent: deque[Observation] = deque(maxlen=lags[0] + 1)  # entry k is the observation of k steps ago
    returns, outcomes, lengths = np.zeros(count), np.full(count, Outcome.RUNNING), np.zeros(count, int)
    running = np.arange(count)

    envs.reset(seeds)
    for observer in observers:
        observer.on_reset()
    for step in range(envs.step_limit):
        # Drawing images is slow, so an observation that no prediction will use is not made.
        will_be_used = any(controller.needs_chunk(step + lag) for lag in lags)
        recent.appendleft(envs.observe(running) if will_be_used else recent[0])
        chunk = None
        if controller.needs_chunk(step):
            rows = torch.from_numpy(running)
            history = [_rows_of(recent[min(lag, step)], rows, agent.device) for lag in lags]
            predicted, extras = _predict(agent, envs, step, running, history, rngs)
            chunk = torch.zeros(count, *chunk_shape, dtype=torch.float32, device=agent.device)
            chunk[rows] = predicted
            for observer in observers:
                observer.on_prediction(Prediction(step, running, history[-1], predicted, extras))
        rewards, outcomes[running] = envs.step(controller.action(step, chunk), running)
        returns[running] += rewards
        lengths[running] += 1
        for observer in observers:
            observer.on_step(running, rewards)
        running = np.flatnonzero(outcomes == Outcome.RUNNING)
        if not len(running):
            break
    outcomes[running] = Outcome.TIMEOUT
    return EpisodeResults(returns, outcomes, lengths)


def _rows_of(observation: Observation, rows: Tensor | slice, device: str) -> Observation:
    return map_observation(lambda tensor: tensor[rows].to(device), observation)


def _predict(
    agent: Agent,
    envs: EnvAdapter,
    step: int,
    running: np.ndarray,
    history: Sequence[Observation],
    rngs: Sequence[np.random.Generator],
) -> tuple[Tensor, dict[str, Tensor]]:
    """Call the agent on the running environments' observations, oldest first, and return its chunks and its extras."""
    observation = map_observation(lambda *frames: torch.stack(frames, dim=1).squeeze(1), *history)
    has_images = any(tensor.dtype == torch.uint8 for tensor in tensors_of(observation))
    rows_per_pass = IMAGES_PER_PASS if has_images else len(running)
    chunks, extras = [], []
    for first in range(0, len(running), rows_per_pass):
        rows = slice(first, first + rows_per_pass)
        indices = running[rows]
        arguments: list[Any] = [_rows_of(observation, rows, agent.device)]
        if agent.noise_size:
            noise = np.stack([rngs[index].standard_normal(agent.noise_size, np.float32) for index in indices])
            arguments.append(torch.from_numpy(noise).to(agent.device))
        if agent.context:
            arguments.append(StepContext(envs, len(rngs), indices, step, agent.device))
        answer = agent.act(*arguments)
        has_extras = isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[1], Mapping)
        chunk, extra = answer if has_extras else (answer, {})
        chunks.append(_checked_chunk(chunk, (len(indices), agent.actions_per_chunk, envs.action_size), agent.device))
        extras.append({name: _checked_extra(name, values, len(indices)) for name, values in extra.items()})
    return torch.cat(chunks), {name: torch.cat([extra[name] for extra in extras]) for name in extras[0]}


def _checked_chunk(actions: Any, shape: tuple[int, ...], device: str) -> Tensor:
    """Return a model's actions as a float32 tensor, if they are finite and have the given shape."""
    if isinstance(actions, tuple) and len(actions) == 2 and np.ndim(actions[0]) == len(shape):
        raise UsageError(
            "the model gave a pair whose second part is not a dict: return the actions alone, "
            "and keep any hidden state by the env_index of Agent(context=True)"
        )
    chunk = torch.as_tensor(actions, dtype=torch.float32, device=device)
    if chunk.shape != shape:
        raise UsageError(
            f"the model gave actions of shape {tuple(chunk.shape)}, not {shape}: "
            "reshape them, or give the Agent their chunk_length and action_space"
        )
    if not chunk.isfinite().all():
        raise UsageError("the model's actions are not finite: its training diverged, so lower the learning rate")
    return chunk


def _checked_extra(name: str, values: Any, rows: int) -> Tensor:
    """Return an extra output of a model as a tensor on the CPU, if it has a row for each observation."""
    tensor = torch.as_tensor(values, device="cpu")
    if tensor.shape[:1] != (rows,):
        raise UsageError(f"the model gave {name!r} with shape {tuple(tensor.shape)}: give it {rows} rows, as the batch")
    return tensor
