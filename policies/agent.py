"""What evaluation needs to know about a model, ours or anyone's."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass

import torch.nn.functional as F
from torch import Tensor

from ocbench_policies.policy import Policy


@dataclass(frozen=True)
class Agent:
    act: Callable[[Tensor], Tensor]
    """From observations, shaped as `ChunkDataset` serves them, to (batch, chunk_length, 7) actions in [-1, 1]."""
    task: str
    _: KW_ONLY
    chunk_length: int | None = None
    """Default: the task's."""
    history: int = 1
    stride: int = 1
    """Steps between the observations of a history."""
    resolution: int = 224
    control: str = "open-loop"
    device: str = "cpu"
    action_mse: Callable[[Tensor, Tensor], Tensor] = F.mse_loss
    """How a chunk is compared with the oracle's."""

    @classmethod
    def of(cls, policy: Policy) -> "Agent":
        names = ("task", "chunk_length", "history", "stride", "resolution", "control")
        layout = {name: getattr(policy.architecture, name) for name in names}
        return cls(policy.act, device=str(policy.action_scale.device), action_mse=policy.action_mse, **layout)
