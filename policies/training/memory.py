"""Estimating the memory that training needs, so that a network or a batch that cannot fit is refused at once."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode

from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import local_ranks, usable_memory
from ocbench_policies.heads import load_head
from ocbench_policies.models.architecture import ACTIONS, Architecture
from ocbench_policies.models.policy import Policy

REMEDY = "lower --batch-size or --width"
COPIES_PER_WEIGHT = 4
"""Training keeps each weight, its gradient and Adam's two moments."""
NEEDS_VALUES = (DataDependentOutputException, DynamicOutputShapeException)
"""What fake tensors raise if a loss depends on their values. The estimate then ends there, and is too low."""


def training_bytes(architecture: Architecture, batch_size: int, *, bf16: bool) -> tuple[int, int]:
    """Return the bytes that training takes for the weights, and those for a batch. Nothing is allocated.

    The loss is traced on fake tensors, which have shapes and no data. A batch takes whatever the trace saves for the
    backward pass.
    """
    kept: set[torch.UntypedStorage] = set()

    def keep(tensor: Tensor) -> None:
        kept.add(tensor.untyped_storage())

    if getattr(load_head(architecture.head), "columns", ()):
        # Only the data know the shapes of its labels, so plain regression of the same size stands in for the head.
        architecture = replace(architecture, head="bc")
    with torch.device("meta"):
        policy = Policy(architecture)
    with FakeTensorMode():  # unlike the meta device, it has autocast
        named = [*policy.named_parameters(), *policy.named_buffers()]
        state = {name: torch.empty(t.shape, dtype=t.dtype, requires_grad=t.requires_grad) for name, t in named}
        shape = (batch_size, architecture.history, *architecture.observation_shape)
        observation = torch.empty(shape, dtype=torch.uint8 if architecture.encoder else torch.float32)
        chunk = torch.empty(batch_size, architecture.chunk_length, ACTIONS)
        with (
            torch.autograd.graph.saved_tensors_hooks(keep, torch.as_tensor),
            torch.autocast("cpu", torch.bfloat16, enabled=bf16),
            contextlib.suppress(*NEEDS_VALUES),
        ):
            torch.func.functional_call(policy, state, (observation, chunk))
    weights = {tensor.untyped_storage() for tensor in state.values()}
    batch = kept - weights | {observation.untyped_storage(), chunk.untyped_storage()}
    return COPIES_PER_WEIGHT * sum(storage.nbytes() for storage in weights), sum(storage.nbytes() for storage in batch)


def require_memory(architecture: Architecture, batch_size: int, device: torch.device, *, bf16: bool) -> None:
    """Refuse a run that is too large for the host, where the system would kill it without a word, or for the GPU."""
    weights, batch = training_bytes(architecture, batch_size, bf16=bf16)
    if device.type == "cuda":
        batch //= 2  # compiling may shrink it, and a GPU that runs out all the same says so at the first step
        limit = torch.cuda.mem_get_info(device)[1]
    else:
        limit = usable_memory() // local_ranks()
    if weights + batch > limit:
        what, remedy = f"a batch of {batch_size:,}", REMEDY
        if weights > limit:
            what, remedy = f"a network of [{architecture.width}] x {architecture.depth}", "lower --width or --depth"
        raise UsageError(
            f"training with {what} needs about {(weights + batch) / 1e9:,.1f} GB of memory, "
            f"and this process has {limit / 1e9:,.1f} GB on {device}: {remedy}"
        )


@contextlib.contextmanager
def memory_errors(activity: str = "training", remedy: str = REMEDY) -> Iterator[None]:
    """Turn a failed allocation into a `UsageError` that names the activity and the remedy."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise UsageError(f"{activity} ran out of memory: free some and repeat the command, or {remedy}") from error
        raise
