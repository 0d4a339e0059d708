"""What evaluation needs to know about a model, ours or anyone's."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_data import get_task
from ocbench_data.errors import UsageError, require_within
from ocbench_policies.models.policy import Policy, eval_mode


@dataclass(frozen=True)
class Agent:
    """A function from observations to action chunks, and how it is to be run."""

    act: Callable[..., Tensor]
    """From observations, shaped as `ChunkDataset` serves them, to (batch, chunk_length, 7) actions in [-1, 1]."""
    task: str | None = None
    """None is for a Gymnasium environment that is not one of the benchmark's."""
    _: KW_ONLY
    chunk_length: int | None = None
    """Default: the task's, or 1 without a task."""
    history: int = 1
    stride: int = 1
    """Steps between the observations of a history."""
    resolution: int = 224
    control: str = "open-loop"
    device: str = "cpu"
    noise_size: int = 0
    """If not 0, `act` also gets (batch, noise_size) standard normal noise, each row from its episode's own stream."""
    action_mse: Callable[[Tensor, Tensor], Tensor] = F.mse_loss
    """How a chunk is compared with the oracle's."""

    def __post_init__(self) -> None:
        if isinstance(self.act, Policy):
            raise UsageError("calling a Policy gives its loss: evaluate it as it is, or give the Agent policy.act")
        for name in ("chunk_length", "history", "stride"):
            if (value := getattr(self, name)) is not None:
                require_within(name, value, 1)
        require_within("noise_size", self.noise_size, 0)

    @classmethod
    def of(cls, model: "Policy | Agent") -> "Agent":
        """The agent that runs a policy as it was trained. An agent is returned as it is."""
        if isinstance(model, Agent):
            return model
        if not isinstance(model, Policy):
            kind = type(model).__name__
            raise UsageError(f"cannot evaluate a {kind}: wrap it as ocbench_policies.Agent(model, task)")
        names = ("task", "chunk_length", "history", "stride", "resolution", "control")
        layout = {name: getattr(model.architecture, name) for name in names}
        device = str(model.action_scale.device)
        return cls(model.act, device=device, noise_size=model.noise_size, action_mse=model.action_mse, **layout)

    @property
    def actions_per_chunk(self) -> int:
        return self.chunk_length or (get_task(self.task).chunk_length if self.task else 1)

    @contextlib.contextmanager
    def in_eval_mode(self) -> Iterator[None]:
        """Keep the modules behind `act` in eval mode, and then give them back the modes that they had."""
        owner, thread = getattr(self.act, "__self__", self.act), threading.get_ident()
        with contextlib.ExitStack() as stack:

            def switch(module: nn.Module, _: object) -> None:
                if module.training and threading.get_ident() == thread:
                    stack.enter_context(eval_mode([module]))

            if isinstance(owner, nn.Module):
                stack.enter_context(eval_mode([owner]))
            else:  # a function does not say which modules it uses, so each is switched when it is first called
                stack.enter_context(nn.modules.module.register_module_forward_pre_hook(switch))
            yield
