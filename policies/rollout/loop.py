"""The one rollout loop: it runs an agent in a batch of environments until every episode has ended.

Whatever else a caller wants from a rollout, such as a video or training data, it gets by passing an `Observer`.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_policies.rollout.adapters import EnvAdapter
from ocbench_policies.rollout.agent import Agent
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
    observation: Tensor
    """The latest observation, without the history."""
    chunk: Tensor
    """The predicted actions, with shape (running, chunk length, action size)."""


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
    recent: deque[Tensor] = deque(maxlen=lags[0] + 1)  # entry k is the observation of k steps ago
    returns, outcomes, lengths = np.zeros(count), np.full(count, Outcome.RUNNING), np.zeros(count, int)
    running = np.arange(count)

    envs.reset(seeds)
    for observer in observers:
        observer.on_reset()
    for step in range(envs.step_limit):
        # Drawing images is slow, so an observation that no prediction will use is not made.
        will_be_used = any(controller.needs_chunk(step + lag) for lag in lags)
        recent.appendleft(envs.observe(running).to(agent.device) if will_be_used else recent[0])
        chunk = None
        if controller.needs_chunk(step):
            rows = torch.from_numpy(running)
            history = torch.stack([recent[min(lag, step)][rows] for lag in lags], dim=1)
            chunk = torch.zeros(count, *chunk_shape, dtype=torch.float32, device=agent.device)
            chunk[rows] = _predict(agent, history, [rngs[index] for index in running], chunk_shape)
            for observer in observers:
                observer.on_prediction(Prediction(step, running, recent[0][rows], chunk[rows]))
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


def _predict(agent: Agent, history: Tensor, rngs: Sequence[np.random.Generator], shape: tuple[int, int]) -> Tensor:
    """Return the agent's (rows, *shape) chunks for (rows, history, ...) observations, after checking them."""
    inputs = [history.squeeze(1)]
    if agent.noise_size:
        noise = np.stack([rng.standard_normal(agent.noise_size, np.float32) for rng in rngs])
        inputs.append(torch.from_numpy(noise).to(agent.device))
    rows_per_pass, chunks = IMAGES_PER_PASS if history.dtype == torch.uint8 else len(history), []
    for arguments in zip(*(tensor.split(rows_per_pass) for tensor in inputs), strict=True):
        chunk = torch.as_tensor(agent.act(*arguments), dtype=torch.float32, device=agent.device)
        if chunk.shape != (expected := (len(arguments[0]), *shape)):
            raise UsageError(
                f"the model gave actions of shape {tuple(chunk.shape)}, not {expected}: "
                "reshape them, or give the Agent their chunk_length"
            )
        if not chunk.isfinite().all():
            raise UsageError("the model's actions are not finite: its training diverged, so lower the learning rate")
        chunks.append(chunk)
    return torch.cat(chunks)
