"""Playing a round of episodes with the policy that is being trained, and cutting samples from them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch

from ocbench_data.data.windows import Batch

if TYPE_CHECKING:
    from ocbench_policies.models.policy import Policy
    from ocbench_policies.rollout.agent import Agent


@dataclass(frozen=True, kw_only=True)
class Round:
    """Some episodes for an algorithm that learns online. No evaluation has their start states."""

    task: str
    """The id of the task to play."""
    seed: int
    """The run's seed."""
    first: int
    """The number of episodes that the run has played before. With the seed, it decides the start states."""
    count: int
    """The number of episodes to play."""
    backend: str
    """The physics engine."""

    def play(self, model: "Policy | Agent", sample_options: dict[str, Any]) -> Batch:
        """Play the episodes, and return all their samples as one batch on the CPU, failures included.

        Args:
            model: What chooses the actions.
            sample_options: Arguments of `ChunkDataset`, which cuts the samples.
        """
        # Loading a checkpoint imports its algorithm, and should not wait for the simulator.
        from ocbench_data import ChunkDataset
        from ocbench_data.data.episodes import EpisodeList
        from ocbench_policies.rollout.collect import rollouts

        episodes = rollouts(model, self.count, seed=self.seed, first=self.first, backend=self.backend)
        samples = ChunkDataset(EpisodeList(list(episodes), self.task), success=None, **sample_options)
        return samples.gather(torch.arange(len(samples)))
