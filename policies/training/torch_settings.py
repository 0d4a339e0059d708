"""Keeping torch's global settings and our code from changing each other."""

import contextlib
import os
from collections.abc import Iterator

import torch
import torch.distributed as dist

from ocbench_data.runtime.machine import usable_cores


@contextlib.contextmanager
def torch_defaults(device: torch.device | None = None) -> Iterator[None]:
    """Run with gradients on, no autocast, and new tensors in float32 on the CPU, whatever the caller has set.

    Afterwards the caller has its settings back, and the random state of the CPU and of `device`.
    """
    gpus = [device] if device and device.type == "cuda" else []
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # a device context slows every torch call down
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda"):  # not by `torch.autocast`, within which an inner one keeps stale copies of weights
            stack.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
            torch.set_autocast_enabled(kind, False)
        stack.enter_context(torch.random.fork_rng(gpus))
        yield


@contextlib.contextmanager
def threads_within_quota() -> Iterator[None]:
    """Use no more threads than this process has cores. torch counts those of the host, whatever a container's quota."""
    before = torch.get_num_threads()
    # torchrun gives each rank one thread, which would leave cores idle.
    torch.set_num_threads(usable_cores() if "LOCAL_RANK" in os.environ else min(before, usable_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def command_settings() -> Iterator[None]:
    """For the commands, which own their process: allow TF32 on a GPU, as JAX does, and leave the process group."""
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    if dist.is_initialized():
        dist.destroy_process_group()
