"""The loop that runs a model in a batch of worlds until every episode has ended."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.control import Controller
from ocbench_policies.rollout.worlds import Worlds

IMAGES_PER_PASS = 32


class Episodes(NamedTuple):
    """How episodes went, with an entry for each."""

    returns: np.ndarray
    outcomes: np.ndarray
    lengths: np.ndarray

    @classmethod
    def join(cls, batches: Sequence["Episodes"]) -> "Episodes":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))


class Prediction(NamedTuple):
    """What the model saw and answered at one step, with a row for each running world."""

    step: int
    running: np.ndarray
    observation: Tensor
    """The latest one, without the history."""
    chunk: Tensor


@torch.no_grad()
def roll_out(
    agent: Agent,
    worlds: Worlds,
    seeds: Sequence[int],
    *,
    watch: Callable[[Any], None] | None = None,
    on_prediction: Callable[[Prediction], None] | None = None,
) -> Episodes:
    """Play the episode of each seed. `watch` gets the environment before every step and after the last.

    The seed also gives an episode its policy noise and its random delays, so that its course does not depend on which
    other episodes are played with it.
    """
    count, shape = len(seeds), (agent.actions_per_chunk, worlds.action_size)
    rngs = [np.random.default_rng([seed, 1]) for seed in seeds]  # apart from the stream that Gymnasium makes of a seed
    controller = Controller(agent.control, agent.actions_per_chunk, rngs)
    lags = range((agent.history - 1) * agent.stride, -1, -agent.stride)
    seen: deque[Tensor] = deque(maxlen=lags[0] + 1)
    returns, outcomes, lengths = np.zeros(count), np.full(count, Outcome.RUNNING), np.zeros(count, int)
    running = np.arange(count)
    worlds.reset(seeds)
    for t in range(worlds.step_limit):
        if watch:
            watch(worlds.env)
        wanted = any(controller.needs_chunk(t + lag) for lag in lags)  # images are drawn only if they will be looked at
        seen.appendleft(worlds.observe(running).to(agent.device) if wanted else seen[0])
        chunk = None
        if controller.needs_chunk(t):
            rows = torch.from_numpy(running)
            history = torch.stack([seen[min(lag, t)][rows] for lag in lags], dim=1)
            chunk = torch.zeros(count, *shape, dtype=torch.float32, device=agent.device)
            chunk[rows] = _predict(agent, history, [rngs[world] for world in running], shape)
            if on_prediction:
                on_prediction(Prediction(t, running, seen[0][rows], chunk[rows]))
        rewards, outcomes[running] = worlds.step(controller.action(t, chunk), running)
        returns[running] += rewards
        lengths[running] += 1
        running = np.flatnonzero(outcomes == Outcome.RUNNING)
        if not len(running):
            break
    if watch:
        watch(worlds.env)
    outcomes[running] = Outcome.TIMEOUT
    return Episodes(returns, outcomes, lengths)


def _predict(agent: Agent, history: Tensor, rngs: Sequence[np.random.Generator], shape: tuple[int, int]) -> Tensor:
    """The agent's chunks for (worlds, history, ...) observations."""
    inputs = [history.squeeze(1)]
    if agent.noise_size:
        noise = np.stack([rng.standard_normal(agent.noise_size, np.float32) for rng in rngs])
        inputs.append(torch.from_numpy(noise).to(agent.device))
    size, chunks = IMAGES_PER_PASS if history.dtype == torch.uint8 else len(history), []
    for some in zip(*(tensor.split(size) for tensor in inputs), strict=True):
        chunk = torch.as_tensor(agent.act(*some), dtype=torch.float32, device=agent.device)
        if chunk.shape != (len(some[0]), *shape):
            raise UsageError(
                f"the model gave actions of shape {tuple(chunk.shape)}, not {(len(some[0]), *shape)}: "
                "reshape them, or give the Agent their chunk_length"
            )
        if not chunk.isfinite().all():
            raise UsageError("the model's actions are not finite: its training diverged, so lower the learning rate")
        chunks.append(chunk)
    return torch.cat(chunks)
