"""What a model can be told about a batch of observations, besides the observations themselves."""

import numpy as np
import torch
from torch import Tensor

from ocbench_data.tasks.observation import PROPRIOCEPTION
from ocbench_policies.models.inputs import STATE
from ocbench_policies.rollout.adapters import EnvAdapter


class StepContext:
    """Says which episode, and which step of it, each row of a batch belongs to. `Agent(context=True)` asks for it.

    A batch shrinks as episodes end, and a batch of images comes in several calls. So a model with a memory keeps a
    slot for each of `num_envs` environments, reads and writes the slots `env_index`, and clears those marked `reset`.

    Attributes:
        num_envs: How many environments are being played. It can change only at a call in which every row is reset.
        env_index: Each row's environment, from 0 to `num_envs` - 1, as a (batch,) int64 tensor.
        step: How many steps each row's episode has taken, as a (batch,) int64 tensor. The model is called only when a
            chunk is needed, so under open-loop control this rises by the chunk length from call to call.
        reset: Whether this is the first call of each row's episode, as a (batch,) bool tensor.
    """

    def __init__(self, envs: EnvAdapter, num_envs: int, indices: np.ndarray, step: int, device: str) -> None:
        self._envs, self._indices = envs, indices
        self.num_envs = num_envs
        self.env_index = torch.tensor(indices, device=device)
        self.step = torch.full_like(self.env_index, step)
        self.reset = self.step == 0

    def simulator_state(self) -> dict[str, np.ndarray]:
        """Return each row's present simulator state, as `Oracle` and `BatchedEnv.set_state` take it.

        The keys are `qpos`, `qvel`, `touch`, `observation.state` and the episode's `seed`, with `button_states` and
        `dynamics_info` where the task has them. A Gymnasium environment cannot give this.
        """
        return self._envs.simulator_state(self._indices)

    def proprioception(self) -> Tensor:
        """Return the robot's own part of the present state observation, as (batch, 19), even in a visual task."""
        robot = self.simulator_state()[STATE][:, : len(PROPRIOCEPTION)]
        return torch.from_numpy(robot).to(self.env_index.device)
