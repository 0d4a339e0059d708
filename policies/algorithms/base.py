"""What the trainer knows of a learning algorithm."""

from torch import Tensor, nn

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.optimization import LossOptimizer, OptimizerSettings
from ocbench_policies.models.policy import Policy


class Algorithm(nn.Module):
    """A policy, any other networks that help to train it, and the rule that updates them.

    A subclass defines `forward`, which returns the losses of a batch. The trainer calls `prepare` once, and then
    `update` with one batch after another.

    Args:
        policy: The policy to train.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Return the scalar losses of a batch, by name. Training minimises their sum."""
        raise NotImplementedError

    def prepare(self, settings: OptimizerSettings) -> None:
        """Move the networks to their device and create their optimiser."""
        self.optimizer = LossOptimizer(self.to(settings.device), settings)

    def update(self, batch: Batch) -> Tensor:
        """Take one gradient step on a batch, and return its total loss."""
        return self.optimizer.step(batch)
