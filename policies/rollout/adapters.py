"""The interface through which the rollout loop drives environments, and its implementation for our simulator."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ocbench_data import BatchedEnv
from ocbench_policies.models.inputs import STATE, Observation
from ocbench_policies.rollout.agent import Agent

MAX_ENVS = 1024
"""The most episodes that our simulator plays at once."""


class EnvAdapter(Protocol):
    """A batch of environments whose episodes start together, one in each, and are not restarted when they end.

    In its methods, `running` holds the indices of the environments whose episodes have not ended.
    """

    env: Any
    """The environment, or the list of them, that is adapted."""
    step_limit: int
    """The most steps that an episode may take."""
    action_size: int
    """The length of one action."""

    def reset(self, seeds: Sequence[int]) -> None:
        """Start the episode of each seed. Environment i gets `seeds[i]`."""

    def simulator_state(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return a copy of the state of some environments, with the keys of a dataset's rows, and their `seed`."""

    def observe(self, running: np.ndarray) -> Observation:
        """Return observations with a row for every seed. Only the rows in `running` need to be right."""

    def step(self, actions: Tensor, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Apply actions with a row for every seed, and return the rewards and `Outcome` codes of those in `running`."""


class BatchedAdapter:
    """The `EnvAdapter` of a `BatchedEnv` without autoreset. Images are drawn only when they are asked for."""

    def __init__(self, env: BatchedEnv) -> None:
        self.env, self.step_limit = env, env.task.step_limit
        self.action_size = env.action_size

    @classmethod
    def for_agent(cls, agent: Agent, num_envs: int, backend: str) -> "BatchedAdapter":
        """Build environments of the agent's task. They are on the agent's GPU if the back end can use it."""
        assert agent.task
        on_gpu = torch.device(agent.device).type == "cuda" and backend != "mujoco"
        env = BatchedEnv(
            agent.task,
            num_envs,
            backend=backend,
            device=agent.device if on_gpu else None,
            autoreset=False,
            resolution=agent.resolution,
            action_space=agent.simulator_action_space,
        )
        return cls(env)

    def reset(self, seeds: Sequence[int]) -> None:
        self.env.reset(seeds, draw=False)

    def simulator_state(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        sim = self.env.sim
        arrays = sim.stored_state() | {STATE: sim.io.observation.numpy(), "seed": sim.state.seed.numpy()}
        return {name: rows[indices] for name, rows in arrays.items() if rows.size}

    def observe(self, running: np.ndarray) -> Tensor:
        if not self.env.task.visual:
            return self.env.states()
        drawn = self.env.render(running.tolist())
        images = drawn.new_zeros(self.env.num_envs, *drawn.shape[1:])
        images[torch.from_numpy(running)] = drawn
        return images

    def step(self, actions: Tensor, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        step = self.env.step(actions, draw=False)
        return step.reward.cpu().numpy()[running], step.outcome.cpu().numpy()[running]
