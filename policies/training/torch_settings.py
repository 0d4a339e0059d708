"""torch's process-wide settings: keeping the caller's from changing a run, and a run from changing the caller's."""

import contextlib
from collections.abc import Iterator

import torch
import torch.distributed as dist

from ocbench_data.runtime.machine import usable_cores
from ocbench_data.runtime.ranks import local_rank


@contextlib.contextmanager
def torch_defaults(device: torch.device | None = None) -> Iterator[None]:
    """Run with gradients on, autocast off, and new tensors in float32 on the CPU, whatever the caller has set.

    Afterwards the caller gets its settings back, and the random state of the CPU and of `device`.
    """
    gpus = [device] if device and device.type == "cuda" else []
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.get_default_device().type != "cpu":  # only if needed, because a device context slows every torch call
            stack.enter_context(torch.device("cpu"))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        # Entering `torch.autocast(enabled=False)` instead would make any inner autocast keep stale copies of weights.
        for device_type in ("cpu", "cuda"):
            stack.callback(torch.set_autocast_enabled, device_type, torch.is_autocast_enabled(device_type))
            torch.set_autocast_enabled(device_type, False)
        stack.enter_context(torch.random.fork_rng(gpus))
        yield


def seed_torch(seed: int, device: torch.device) -> None:
    """Seed the CPU and `device`. `torch.manual_seed` visits every kind of device, which is too slow for each step."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)


@contextlib.contextmanager
def threads_within_quota() -> Iterator[None]:
    """Use no more threads than this process has cores. torch counts those of the host, whatever a container's quota."""
    before = torch.get_num_threads()
    # torchrun limits each rank to one thread, which would leave cores idle.
    torch.set_num_threads(usable_cores() if local_rank() is not None else min(before, usable_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def command_settings() -> Iterator[None]:
    """Apply the settings of a command, which owns its process.

    GPUs may use TF32, as they do in the authors' JAX code, and the process group is closed at the end.
    """
    torch.backends.cuda.matmul.allow_tf32 = True
    yield
    if dist.is_initialized():
        dist.destroy_process_group()
