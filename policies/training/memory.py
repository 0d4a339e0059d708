"""Estimating the memory that training needs, so that a network or a batch that cannot fit is refused at once."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import DataDependentOutputException, DynamicOutputShapeException, FakeTensorMode

from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import usable_memory
from ocbench_data.runtime.ranks import local_world_size
from ocbench_policies.heads import load_head
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.inputs import blank_batch
from ocbench_policies.training.config import RunConfig
from ocbench_policies.training.networks import new_algorithm, untrained_policy

REMEDY = "lower --batch-size or --width"
COPIES_PER_WEIGHT = 4
"""Training keeps each weight, its gradient and Adam's two moments."""
NEEDS_VALUES = (DataDependentOutputException, DynamicOutputShapeException)
"""What fake tensors raise if a loss depends on their values. The estimate then ends there, and is too low."""


def training_bytes(config: RunConfig, architecture: Architecture, batch_size: int, *, bf16: bool) -> tuple[int, int]:
    """Return the bytes that a run's algorithm takes for its weights, and those for a batch. Nothing is allocated.

    The losses are traced on fake tensors, which have shapes and no data. A batch takes whatever the trace saves for the
    backward pass.
    """
    saved_for_backward: set[torch.UntypedStorage] = set()

    def save(tensor: Tensor) -> None:
        saved_for_backward.add(tensor.untyped_storage())

    if getattr(load_head(architecture.head), "columns", ()):
        # Only the data know the shapes of its labels, so plain regression of the same size stands in for the head.
        architecture = replace(architecture, head="bc")
    with torch.device("meta"):
        algorithm = new_algorithm(config, untrained_policy(config, architecture))
    with FakeTensorMode():  # unlike the meta device, it has autocast
        named = [*algorithm.named_parameters(), *algorithm.named_buffers()]
        state = {name: torch.empty(t.shape, dtype=t.dtype, requires_grad=t.requires_grad) for name, t in named}
        batch = _blank_training_batch(architecture, batch_size)
        with (
            torch.autograd.graph.saved_tensors_hooks(save, torch.as_tensor),
            torch.autocast("cpu", torch.bfloat16, enabled=bf16),
            contextlib.suppress(*NEEDS_VALUES),
        ):
            torch.func.functional_call(algorithm, state, (batch,))
    weight_bytes = sum(tensor.nbytes * (COPIES_PER_WEIGHT if tensor.requires_grad else 1) for tensor in state.values())
    activations = saved_for_backward - {tensor.untyped_storage() for tensor in state.values()}
    inputs = {tensor.untyped_storage() for tensor in batch.values()}
    return weight_bytes, sum(storage.nbytes() for storage in activations | inputs)


def _blank_training_batch(architecture: Architecture, size: int) -> Batch:
    """Return a batch of zeros with every key that any algorithm reads."""
    observations = blank_batch(architecture, size)
    return (
        observations
        | {f"n_step.{key}": rows for key, rows in observations.items()}
        | dict.fromkeys(("n_step.reward", "n_step.discount", "outcome"), torch.zeros(size))
        | {"action": torch.zeros(size, architecture.chunk_length, architecture.action_size)}
    )


def require_memory(
    config: RunConfig, architecture: Architecture, batch_size: int, device: torch.device, *, bf16: bool
) -> None:
    """Refuse a run that is too large for the host, where the system would kill it without a word, or for the GPU."""
    weights, batch = training_bytes(config, architecture, batch_size, bf16=bf16)
    if device.type == "cuda":
        batch //= 2  # compiling may shrink it, and a GPU that runs out all the same says so at the first step
        limit = torch.cuda.mem_get_info(device)[1]
    else:
        limit = usable_memory() // local_world_size()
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
