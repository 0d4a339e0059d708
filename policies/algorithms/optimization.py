"""The gradient step that algorithms share: Adam with a schedule, mixed precision, DDP and torch.compile."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR

from ocbench_data.runtime.machine import usable_cores

WARM_UP_SHARE = 0.02
"""The share of a cosine schedule over which the learning rate rises from zero."""


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    """How gradient steps are taken."""

    device: torch.device
    """The device that holds the networks."""
    learning_rate: float
    """Adam's peak learning rate."""
    schedule: Literal["constant", "cosine"] = "constant"
    """How the learning rate changes. A cosine warms up, then falls to zero at `steps`."""
    steps: int = 1
    """The length of the whole run."""
    first_step: int = 0
    """The number of steps that a resumed run has already taken."""
    compile: bool = False
    """Whether to compile the loss and its gradient."""
    bf16: bool = False
    """Whether layers compute in bf16 and ranks exchange gradients in it. Weights and Adam's state stay in float32."""

    def rate_factor(self, step: int) -> float:
        """Return the learning rate of a step as a share of the peak rate."""
        if self.schedule == "constant":
            return 1.0
        warm_up = min(1.0, (step + 1) / (WARM_UP_SHARE * self.steps))
        return warm_up * (1 + math.cos(math.pi * step / self.steps)) / 2


def supports_bf16(device: torch.device) -> bool:
    """Return whether a device computes in bf16 natively."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # The public `torch.cpu.get_capabilities` is missing from the oldest releases of torch that we support.
    return torch.cpu._is_avx512_bf16_supported()


def _all_reduce_in_bf16(group: dist.ProcessGroup, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """Call torch's own hook. DDP refuses that hook by its name in a build without NCCL, although gloo has bf16."""
    return bf16_compress_hook(group, bucket)


class LossOptimizer:
    """Minimises the sum of a module's losses with Adam. A step only queues work, and never waits for a GPU.

    If a process group is open, gradients are averaged over its ranks, and all ranks start from the first one's weights.

    Args:
        module: Calling it returns a dict of scalar losses. Every parameter that requires a gradient must affect one.
        settings: The learning rate, its schedule and the precision.
    """

    def __init__(self, module: nn.Module, settings: OptimizerSettings) -> None:
        self.settings = settings
        self.adam = torch.optim.Adam(
            [parameter for parameter in module.parameters() if parameter.requires_grad],
            settings.learning_rate,
            fused=True,
        )
        self.scheduler = LambdaLR(self.adam, lambda taken: settings.rate_factor(settings.first_step + taken))
        self.compute_losses: Any = module
        if dist.is_initialized():
            self.compute_losses = DistributedDataParallel(module, gradient_as_bucket_view=True)
            if settings.bf16:
                self.compute_losses.register_comm_hook(None, _all_reduce_in_bf16)
        if settings.compile:
            from torch._inductor import config as inductor

            # Inductor would start a compiler process for each core of the host, on every rank.
            inductor.compile_threads = min(inductor.compile_threads or 1, usable_cores())
            mode = "reduce-overhead" if settings.device.type == "cuda" else None  # CUDA graphs
            self.compute_losses = torch.compile(self.compute_losses, mode=mode, dynamic=False)

    def step(self, *inputs: Any) -> Tensor:
        """Take one gradient step on the module's losses for these inputs, and return their sum."""
        self.adam.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        # Within a caller's own autocast, cached bf16 weights would outlive this step and be stale in the next.
        with torch.autocast(self.settings.device.type, torch.bfloat16, enabled=self.settings.bf16, cache_enabled=False):
            first, *others = self.compute_losses(*inputs).values()
        loss = sum(others, first)
        loss.backward()
        self.adam.step()
        self.scheduler.step()
        return loss.detach()

    def state_tensors(self) -> dict[str, Tensor]:
        """Return Adam's state as tensors named `INDEX/NAME`, where INDEX numbers the trained parameters."""
        states = self.adam.state_dict()["state"]
        return {f"{index}/{name}": value for index, state in states.items() for name, value in state.items()}

    def load_state_tensors(self, tensors: dict[str, Tensor]) -> None:
        """Restore the state that `state_tensors` returned."""
        parameters = self.adam.param_groups[0]["params"]
        states: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            index, name = key.split("/")
            # Fused Adam needs each moment to have the memory layout of its parameter.
            copy = value.clone() if name == "step" else torch.empty_like(parameters[int(index)]).copy_(value)
            states.setdefault(int(index), {})[name] = copy
        self.adam.load_state_dict(self.adam.state_dict() | {"state": states})
