"""Sharing a GPU between torch and Warp, each of which has its own current device and its own CUDA stream."""

import contextlib
from collections.abc import Iterator

import torch
import warp as wp

from ocbench_data.errors import UsageError
from ocbench_data.sim.devices import usable_gpus
from ocbench_data.sim.physics import warn_of_unused_gpu


def simulation_device(backend: str, device: str | torch.device | None) -> str | None:
    """Return the `device` to give a `Simulation` whose arrays torch must be able to read.

    If there is a usable GPU, then `cuda` and None both mean torch's current one.
    """
    name = None if device is None else str(device)
    if backend == "mujoco" or name == "cpu" or not usable_gpus():
        return name
    if not torch.cuda.is_available():
        problem = "this build of torch cannot use the GPU: install one for CUDA, no newer than the driver supports"
        if name is not None:
            raise UsageError(problem)
        warn_of_unused_gpu(problem)
        return "cpu"
    return f"cuda:{torch.cuda.current_device()}" if name in (None, "cuda") else name


@contextlib.contextmanager
def in_order_with_torch(device: torch.device) -> Iterator[None]:
    """Make the Warp work of this block run after all that torch has queued, and before whatever torch queues next.

    The two streams wait for each other on the GPU, and the host waits for neither.
    """
    if device.type == "cpu":
        yield
        return
    warp_stream, torch_stream = wp.stream_to_torch(str(device)), torch.cuda.current_stream(device)
    warp_stream.wait_stream(torch_stream)
    yield
    torch_stream.wait_stream(warp_stream)
