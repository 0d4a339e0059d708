"""What the trainer knows of a learning algorithm."""

from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.optimization import LossOptimizer, OptimizerSettings
from ocbench_policies.algorithms.rounds import Round
from ocbench_policies.models.policy import Policy


class Algorithm(nn.Module):
    """A policy, any other networks that help to train it, and the rule that updates them.

    A subclass defines `forward`, which returns the losses of a batch. The trainer calls `prepare` once, and then
    `update` with one batch after another.

    The policy holds every network that acting takes, so it can be saved and evaluated without the algorithm.

    Args:
        policy: The policy to train, built with this class's `actor` as its head.
    """

    actor: ClassVar[Callable[..., nn.Module] | None] = None
    """The class of the head that acts. None is the head that `--policy` names."""
    hyperparameters: ClassVar[tuple[str, ...]] = ()
    """The fields of the run's config that the constructor takes as keyword arguments."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    @classmethod
    def columns(cls, **hyperparameters: Any) -> tuple[str, ...]:
        """Return the `ChunkDataset` columns that a batch needs, besides those that the policy's head names."""
        return ()

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the scalar losses of a batch, by name. Training minimises their sum."""
        raise NotImplementedError

    def prepare(self, settings: OptimizerSettings) -> None:
        """Move the networks to their device and create their optimiser."""
        self.optimizer = LossOptimizer(self.to(settings.device), settings)

    def update(self, batch: Batch) -> Tensor:
        """Take one gradient step on a batch, and return its total loss."""
        return self.optimizer.step(batch)

    def collect(self, episodes: Round, sample_options: dict[str, Any]) -> Batch:
        """Play episodes with the present policy, and return the samples to learn from them, on the CPU.

        Only an algorithm that can learn online defines this.

        Args:
            episodes: Which episodes to play.
            sample_options: The arguments of `ChunkDataset` that shape the run's other samples.
        """
        raise NotImplementedError

    def helper_networks(self) -> nn.ModuleDict:
        """Return the networks that are not part of the policy. Resuming a run needs them, and acting does not."""
        return nn.ModuleDict({name: network for name, network in self.named_children() if network is not self.policy})
