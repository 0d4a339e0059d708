"""The `Agent`: a model, ours or anyone's, together with all that the rollout loop must know to run it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ocbench_data import get_task
from ocbench_data.actions import ActionSpaceName, get_action_space
from ocbench_data.errors import UsageError, require_within
from ocbench_policies.models.checks import task_index_of
from ocbench_policies.models.policy import Policy, eval_mode


@dataclass(frozen=True)
class Agent:
    """A function from observations to action chunks, and how it is to be run."""

    act: Callable[..., Any]
    """The model. It maps observations, shaped as `ChunkDataset` serves them, to (batch, chunk_length, 7) actions.

    It may return a pair: the actions, and a dict of (batch, ...) tensors that `rollouts` records as columns.
    """
    task: str | None = None
    """The id of its task, or None for a Gymnasium environment that is not one of the benchmark's."""
    _: KW_ONLY
    chunk_length: int | None = None
    """How many actions one call predicts. By default it is the task's chunk length, or 1 without a task."""
    history: int = 1
    """How many of the latest observations it sees. More than 1 adds an axis after the batch, oldest first."""
    stride: int = 1
    """The number of steps between the observations of a history."""
    resolution: int = 224
    """The height and the width of the images of a visual task [pixels]."""
    control: str = "open-loop"
    """How its chunks are executed: open-loop, closed-loop, replanning, delayed or randomly-delayed."""
    device: str = "cpu"
    """The device on which it wants its observations."""
    noise_size: int = 0
    """If not 0, `act` also gets (batch, noise_size) standard normal noise, each row from its episode's own stream."""
    context: bool = False
    """Whether `act` gets a `StepContext` as its last argument. A model with a memory needs one."""
    action_space: str | None = "joint_delta"
    """The space of its actions in the benchmark's tasks: joint_delta, joint_position or end_effector_pose."""
    action_mse: Callable[[Tensor, Tensor], Tensor] = F.mse_loss
    """The function that measures the distance between its chunk and the oracle's, for `test_mse`."""

    def __post_init__(self) -> None:
        if isinstance(self.act, Policy):
            raise UsageError("calling a Policy gives its loss: evaluate it as it is, or give the Agent policy.act")
        for name in ("chunk_length", "history", "stride"):
            if (value := getattr(self, name)) is not None:
                require_within(name, value, 1)
        require_within("noise_size", self.noise_size, 0)
        if self.action_space is not None:
            get_action_space(self.action_space)

    @classmethod
    def of(cls, model: "Policy | Agent", task: str | None = None) -> "Agent":
        """Return the agent that runs a policy as it was trained. An agent is returned as it is.

        Args:
            model: The policy or agent.
            task: The task to run it on. A policy must have been trained on it, and needs it if it knows several.
        """
        if isinstance(model, Agent):
            return replace(model, task=task) if task else model
        if not isinstance(model, Policy):
            kind = type(model).__name__
            raise UsageError(f"cannot evaluate a {kind}: wrap it as ocbench_policies.Agent(model, task)")
        architecture = model.architecture
        needs_task = task_index_of(task, architecture) is not None
        names = ("chunk_length", "history", "stride", "resolution", "control", "action_space")
        return cls(
            functools.partial(model.act, task=task) if needs_task else model.act,
            task or architecture.task,
            device=str(model.device),
            noise_size=model.noise_size,
            action_mse=model.action_mse,
            **{name: getattr(architecture, name) for name in names},
        )

    @property
    def actions_per_chunk(self) -> int:
        """The chunk length, with its default filled in."""
        return self.chunk_length or (get_task(self.task).chunk_length if self.task else 1)

    @property
    def simulator_action_space(self) -> ActionSpaceName:
        """The action space in which our simulator takes its actions. It is the benchmark's own if none is named."""
        return get_action_space(self.action_space or "joint_delta").name

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Seed torch, for a model that draws its own noise, and afterwards leave every generator as it was."""
        device = torch.device(self.device)
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.default_generator.manual_seed(int(seed))  # torch.manual_seed would reseed the other GPUs for good
            if device.type == "cuda":
                with torch.cuda.device(device):
                    torch.cuda.manual_seed(int(seed))
            yield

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
