"""The test-time MSE: how far a model's actions are from the oracle's, on the states that the model itself reaches."""

from collections.abc import Sequence

import numpy as np
import torch

from ocbench_data import BatchedEnv, Oracle
from ocbench_policies.rollout.agent import Agent
from ocbench_policies.rollout.loop import Observer, Prediction

QUERIES_PER_STEP_LIMIT = 8
"""The oracle is asked at the first step, and then this many times more, evenly spread over the step limit."""


class OracleError(Observer):
    """Compares some of the predicted chunks with the oracle's, as in the paper's Figure 13.

    The oracle, which is the scripted demonstrator, continues the gripper's motion along a spline with no randomness.

    Args:
        agent: Its `action_mse` measures the difference.
        env: The environments that are being played.
        seeds: The seed of each one's episode, from which the oracle makes its choices.
        seed: The oracle's own seed.

    Attributes:
        errors: An entry for each chunk compared, which is the mean error over the chunks of its step.
    """

    def __init__(self, agent: Agent, env: BatchedEnv, seeds: Sequence[int], seed: int) -> None:
        self.agent, self.env, self.seeds = agent, env, np.array(seeds, np.uint64)
        sim = env.sim
        self.oracle = Oracle(env.task, motion="spline", variety=0, seed=seed, backend=sim.backend, device=sim.device)
        self.errors: list[float] = []
        self.next_query_step = 0

    def on_prediction(self, prediction: Prediction) -> None:
        if prediction.step < self.next_query_step:
            return
        self.next_query_step += self.env.task.step_limit // QUERIES_PER_STEP_LIMIT
        states = self.env.sim.stored_state() | {"seed": self.seeds}
        running = {name: rows[prediction.running] for name, rows in states.items()}
        expert = self.oracle.chunk(running, self.agent.chunk_length)
        error = self.agent.action_mse(prediction.chunk, torch.from_numpy(expert).to(prediction.chunk))
        self.errors += [float(error)] * len(expert)
