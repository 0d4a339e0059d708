"""One gradient step, as fast as the hardware allows."""

import datetime
import math
import os

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ocbench_data.machine import usable_cores

WARM_UP = 0.02
"""The share of a cosine schedule over which the learning rate rises."""


def join_ranks() -> torch.device:
    """Join torchrun's process group, if it has more than one rank, and return this rank's device."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    elif "LOCAL_RANK" in os.environ:
        torch.set_num_threads(usable_cores())
    if int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized():
        # The others wait while the first rank evaluates.
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=datetime.timedelta(hours=3))
    return device


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def rate_at(step: int, steps: int, schedule: str) -> float:
    """The share of the peak learning rate."""
    if schedule == "constant":
        return 1.0
    return min(1.0, (step + 1) / (WARM_UP * steps)) * (1 + math.cos(math.pi * step / steps)) / 2


class Learner:
    """Adam on a module whose forward pass is its loss. A step never waits for the device."""

    def __init__(self, module: nn.Module, device: torch.device, *, compile: bool, bf16: bool) -> None:
        self.device, self.bf16 = device, bf16
        self.optimizer = torch.optim.Adam(module.parameters(), fused=True)
        self.loss = DistributedDataParallel(module, gradient_as_bucket_view=True) if dist.is_initialized() else module
        if compile:
            self.loss.compile(mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)

    def step(self, learning_rate: float, *inputs: Tensor) -> Tensor:
        self.optimizer.param_groups[0]["lr"] = learning_rate
        self.optimizer.zero_grad()
        torch.compiler.cudagraph_mark_step_begin()
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            loss = self.loss(*inputs)
        loss.backward()
        self.optimizer.step()
        return loss.detach()
