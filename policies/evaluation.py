"""Running a policy in the simulator."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocbench_data import BatchedEnv, Oracle, get_task
from ocbench_data.errors import UsageError, require_within
from ocbench_data.generate.seeds import episode_seed
from ocbench_data.outcome import Outcome
from ocbench_data.store.summary import throughput
from ocbench_policies.agent import Agent
from ocbench_policies.control import Controller
from ocbench_policies.policy import ACTIONS, Policy

MOST_ENVS = 1024
IMAGES_PER_PASS = 32
ORACLE_QUERIES = 8
"""How many times over the step limit the oracle is asked, for the test-time MSE."""

Watcher = Callable[[BatchedEnv], None]


@dataclass
class _Tally:
    returns: list[float] = field(default_factory=list)
    outcomes: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    oracle_errors: list[tuple[float, int]] = field(default_factory=list)  # a mean, and over how many states


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """The 95% interval of a success rate."""
    z = 1.96
    centre, margin = successes + z**2 / 2, z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    return max(0, (centre - margin) / (trials + z**2)), min(1, (centre + margin) / (trials + z**2))


def evaluate(
    model: Policy | Agent,
    episodes: int,
    *,
    control: str | None = None,
    seed: int = 0,
    backend: str = "auto",
    oracle: bool = False,
    watch: Watcher | None = None,
) -> dict[str, float]:
    """Score a model on start states that no dataset has. `watch` sees the first batch at every step."""
    require_within("episodes", episodes, 1, 10**7)
    require_within("seed", seed, 0, 2**63 - 1)
    if not isinstance(model, Policy | Agent):
        raise UsageError(f"cannot evaluate a {type(model).__name__}: wrap it as ocbench_policies.Agent(model, task)")
    agent = Agent.of(model) if isinstance(model, Policy) else model
    task, device, tally = get_task(agent.task), torch.device(agent.device), _Tally()
    with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        for first in range(0, episodes, MOST_ENVS):
            seeds = [episode_seed(seed, "eval", index) for index in range(first, min(first + MOST_ENVS, episodes))]
            where: dict[str, Any] = {
                "backend": backend,
                "device": str(device) if device.type == "cuda" and backend != "mujoco" else None,
            }
            env = BatchedEnv(task, len(seeds), autoreset=False, sleep=True, resolution=agent.resolution, **where)
            env.reset(seeds, draw=False)
            controller = Controller(control or agent.control, agent.chunk_length or task.chunk_length)
            adviser = Oracle(task, **where) if oracle else None
            _roll_out(agent, env, controller, adviser, None if first else watch, tally)

    success = np.array(tally.outcomes) == Outcome.SUCCESS
    low, high = wilson_interval(int(success.sum()), episodes)
    results = {
        "success_rate": float(success.mean()),
        "success_low": low,
        "success_high": high,
        "throughput": throughput(success, np.array(tally.lengths), task.step_limit),
        "mean_return": float(np.mean(tally.returns)),
        "mean_length": float(np.mean(tally.lengths)),
        "episodes": episodes,
    }
    if oracle:
        errors, counts = zip(*tally.oracle_errors, strict=True)
        results["test_mse"] = float(np.average(errors, weights=counts))
    return results


def _roll_out(
    agent: Agent, env: BatchedEnv, controller: Controller, oracle: Oracle | None, watch: Watcher | None, tally: _Tally
) -> None:
    device, length = agent.device, controller.chunk_length
    lags = range((agent.history - 1) * agent.stride, -1, -agent.stride)
    seen: deque[Tensor] = deque(maxlen=lags[0] + 1)
    returns, running = torch.zeros(env.num_envs, device=env.device), torch.arange(env.num_envs)
    next_query = 0
    for t in range(env.task.step_limit):
        if watch:
            watch(env)
        wanted = any(controller.needs_chunk(t + lag) for lag in lags)  # images are drawn only if they will be looked at
        seen.appendleft(_observe(env, running).to(device) if wanted else seen[0])
        chunk = None
        if controller.needs_chunk(t):
            history = torch.stack([seen[min(lag, t)][running] for lag in lags], dim=1)
            chunk = torch.zeros(env.num_envs, length, ACTIONS, device=device)
            passes = history.squeeze(1).split(IMAGES_PER_PASS if env.task.visual else MOST_ENVS)
            chunk[running] = torch.cat([_checked(agent.act(some), len(some), length) for some in passes])
            if oracle and t >= next_query:
                advice = torch.from_numpy(oracle.chunk(env.sim.stored_state(), length)).to(device)
                tally.oracle_errors.append((float(agent.action_mse(chunk[running], advice[running])), len(running)))
                next_query += env.task.step_limit // ORACLE_QUERIES
        step = env.step(controller.action(t, chunk), draw=False)
        returns += step.reward
        running = (step.outcome == int(Outcome.RUNNING)).nonzero()[:, 0].cpu()
        if not len(running):
            break
    if watch:
        watch(env)
    tally.returns += returns.tolist()
    tally.outcomes += step.outcome.tolist()
    tally.lengths += env.sim.state.step.numpy().tolist()


def _checked(chunk: Tensor, count: int, length: int) -> Tensor:
    if chunk.shape != (count, length, ACTIONS):
        raise UsageError(
            f"the model gave actions of shape {tuple(chunk.shape)}, not {(count, length, ACTIONS)}: "
            "reshape them, or give the Agent their chunk_length"
        )
    if not chunk.isfinite().all():
        raise UsageError("the model's actions are not finite: its training diverged, so lower the learning rate")
    return chunk.float()


def _observe(env: BatchedEnv, running: Tensor) -> Tensor:
    if not env.task.visual:
        return env.states()
    drawn = env.render(running.tolist())
    images = drawn.new_zeros(env.num_envs, *drawn.shape[1:])
    images[running] = drawn
    return images
