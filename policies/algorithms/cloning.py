"""One gradient step, as fast as the hardware allows."""

import math

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook
from torch.nn.parallel import DistributedDataParallel

from ocbench_data.runtime.machine import usable_cores

WARM_UP = 0.02
"""The share of a cosine schedule over which the learning rate rises."""


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def rate_at(step: int, steps: int, schedule: str) -> float:
    """The share of the peak learning rate."""
    if schedule == "constant":
        return 1.0
    return min(1.0, (step + 1) / (WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


def _reduce_in_bf16(group: dist.ProcessGroup, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """torch's own hook under another name. DDP refuses its name in a build without NCCL, though gloo has bf16."""
    return bf16_compress_hook(group, bucket)


class BehaviorCloning:
    """Adam on a module whose forward pass is its loss. A step never waits for the device.

    With `bf16`, layers compute in bf16 and ranks exchange gradients in it. Weights and Adam's state stay in float32.
    """

    def __init__(self, module: nn.Module, device: torch.device, *, compile: bool, bf16: bool) -> None:
        self.device, self.bf16 = device, bf16
        self.optimizer = torch.optim.Adam(module.parameters(), fused=True)
        self.loss = module
        if dist.is_initialized():
            self.loss = DistributedDataParallel(module, gradient_as_bucket_view=True)
            if bf16:
                self.loss.register_comm_hook(None, _reduce_in_bf16)
        if compile:
            from torch._inductor import config as inductor

            # Inductor starts a compiler for each core of the host, on every rank.
            inductor.compile_threads = min(inductor.compile_threads or 1, usable_cores())
            self.loss.compile(mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)

    def seed(self, seed: int) -> None:
        """Seed the random numbers of the next step. `torch.manual_seed` visits every kind of device, and is slower."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.manual_seed(seed)

    def step(self, learning_rate: float, *inputs: Tensor) -> Tensor:
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        # Within a caller's own autocast, the cache would outlive this step and serve its weights to the next.
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16, cache_enabled=False):
            loss = self.loss(*inputs)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def optimizer_state(self) -> dict[str, Tensor]:
        """Return Adam's state as tensors named `INDEX/NAME`, where INDEX numbers the module's parameters."""
        states = self.optimizer.state_dict()["state"]
        return {f"{index}/{name}": value for index, state in states.items() for name, value in state.items()}

    def load_optimizer_state(self, tensors: dict[str, Tensor]) -> None:
        """Take up what `optimizer_state` returned."""
        parameters = self.optimizer.param_groups[0]["params"]
        states: dict[int, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            index, name = key.split("/")
            # Fused Adam needs each moment laid out in memory as its parameter is.
            copy = value.clone() if name == "step" else torch.empty_like(parameters[int(index)]).copy_(value)
            states.setdefault(int(index), {})[name] = copy
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": states})
