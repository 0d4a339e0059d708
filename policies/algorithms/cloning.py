"""Behavioral cloning: supervised learning of the demonstrator's action chunks."""

from torch import Tensor

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.base import Algorithm


class BehaviorCloning(Algorithm):
    """Minimises the loss that the policy's head defines, such as a squared error or flow matching."""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        labels = {name: batch[name] for name in self.policy.columns}
        return {"policy": self.policy(self.policy.observation_of(batch), batch["action"], labels)}
