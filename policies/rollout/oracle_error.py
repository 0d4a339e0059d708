"""The test-time MSE: how far a model's actions are from the oracle's, on the states that the model itself reaches."""

import torch

from ocbench_data import Oracle
from ocbench_policies.rollout.adapters import BatchedAdapter
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.loop import Observer, Prediction

QUERIES_PER_STEP_LIMIT = 8
"""The oracle is asked at the first step, and then this many times more, evenly spread over the step limit."""


class OracleError(Observer):
    """Compares some of the predicted chunks with the oracle's, as in the paper's Figure 13.

    The oracle, which is the scripted demonstrator, continues the gripper's motion along a spline, with `variety=0`.

    Args:
        agent: Its `action_mse` measures the difference.
        envs: The environments that are being played.
        seed: The oracle's own seed. It makes its choices from this and from each episode's seed.

    Attributes:
        errors: An entry for each chunk compared, which is the mean error over the chunks of its step.
    """

    def __init__(self, agent: Agent, envs: BatchedAdapter, seed: int) -> None:
        self.agent, self.envs, sim = agent, envs, envs.env.sim
        self.oracle = Oracle(sim.task, motion="spline", variety=0, seed=seed, backend=sim.backend, device=sim.device)
        self.errors: list[float] = []
        self.next_query_step = 0

    def on_prediction(self, prediction: Prediction) -> None:
        if prediction.step < self.next_query_step:
            return
        self.next_query_step += self.envs.step_limit // QUERIES_PER_STEP_LIMIT
        states = self.envs.simulator_state(prediction.running)
        expert = self.oracle.chunk(states, self.agent.actions_per_chunk, self.agent.simulator_action_space)
        error = self.agent.action_mse(prediction.chunk, torch.from_numpy(expert).to(prediction.chunk))
        self.errors += [float(error)] * len(expert)
