"""DAgger (dataset aggregation): cloning, on the states that the policy reaches as well as on the demonstrator's.

A cloned policy drifts into states that no demonstration shows, and has not learned what to do there. DAgger lets the
policy play, asks the oracle for the right chunk of actions wherever one is predicted, and adds those answers to the
training data. The oracle is the scripted demonstrator, asked what it would do from a given state of the simulator. The
loss stays that of the policy's head.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ocbench_data.data.windows import Batch
from ocbench_data.seeds import episode_seed
from ocbench_policies.algorithms.cloning import BehaviorCloning
from ocbench_policies.algorithms.rounds import Round
from ocbench_policies.models.policy import Policy


class DAgger(BehaviorCloning):
    """Behavioral cloning that also collects samples: the policy's own observations, with the oracle's actions.

    Args:
        policy: The policy to train.
        oracle_share: The probability that the oracle's chunk is executed in place of the policy's, which DAgger calls
            beta. A weak policy that plays alone gets stuck early, and so collects no labels for the rest of the task.
    """

    hyperparameters = ("oracle_share",)

    def __init__(self, policy: Policy, *, oracle_share: float) -> None:
        super().__init__(policy)
        self.oracle_share = oracle_share

    def collect(self, episodes: Round, sample_options: dict[str, Any]) -> Batch:
        # Loading a checkpoint imports this module, and should not wait for the simulator.
        from ocbench_data import Oracle
        from ocbench_policies.rollout.agent import Agent

        seed = episode_seed(episodes.seed, "oracle", episodes.first)
        oracle = Oracle(episodes.task, variety=0, seed=seed, backend=episodes.backend)
        rng = np.random.default_rng(seed)

        def act(*arguments: Any) -> tuple[Tensor, dict[str, Tensor]]:
            """Return the chunks to execute, and the oracle's chunks as a column to record."""
            *policy_inputs, context = arguments
            chunk = self.policy.act(*policy_inputs)
            # The batch shrinks as episodes end. It is padded, because the oracle rebuilds its simulator for a new size.
            rows = np.arange(context.num_envs) % len(chunk)
            states = {name: values[rows] for name, values in context.simulator_state().items()}
            advice = oracle.chunk(states, chunk.shape[1], sample_options["action_space"])[: len(chunk)]
            label = torch.from_numpy(advice).to(chunk)
            follows_oracle = torch.from_numpy(rng.random(len(chunk)) < self.oracle_share).to(chunk.device)
            return torch.where(follows_oracle[:, None, None], label, chunk), {"oracle_chunk": label}

        agent = replace(Agent.of(self.policy), act=act, context=True)
        # The executed actions are dropped, so they need no conversion to the policy's action space.
        options = {"columns": ["oracle_chunk"], "starts_where": "chunk_start", "action_space": "joint_delta"}
        samples = episodes.play(agent, sample_options | options)
        samples["action"] = samples.pop("oracle_chunk")
        return samples
