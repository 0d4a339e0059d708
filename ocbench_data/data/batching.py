"""Grouping a stream of samples into batches of one size."""

import itertools
from collections.abc import Callable, Generator, Iterable

import numpy as np
import torch
from torch import Tensor

from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import usable_memory

Gather = Callable[[Tensor], Batch]
"""A function that returns the samples with the given indices, stacked."""

BATCHES_IN_MEMORY = 3
"""While the caller holds one batch, the next one and the pieces that it is joined from are in memory too."""


def require_batch_fits(batch_size: int, sample_bytes: int) -> None:
    """Refuse a batch size that would exhaust this machine's memory."""
    largest = usable_memory() // (BATCHES_IN_MEMORY * sample_bytes)
    if batch_size > largest:
        raise UsageError(
            f"a batch of {batch_size:,} samples takes {batch_size * sample_bytes / 1e9:.1f} GB, which is too much "
            f"for this machine's memory: choose a batch size below {largest:,}"
        )


def in_batches(
    passes: Iterable[tuple[Gather, Tensor]], batch_size: int, device: torch.device
) -> Generator[Batch, None, None]:
    """Yield full batches from consecutive passes over data, such as epochs. One batch may span several passes.

    Args:
        passes: For each pass, the function that gathers its samples, and their indices in serving order.
        batch_size: Samples in a batch.
        device: Where to put the batches.
    """
    pieces: list[Batch] = []
    missing = batch_size
    for gather, samples in passes:
        position = 0
        while position < len(samples):
            taken = samples[position : position + missing]
            pieces.append(to_device(gather(taken), device))
            position, missing = position + len(taken), missing - len(taken)
            if not missing:
                yield concatenate(pieces)
                pieces, missing = [], batch_size
        del gather  # free this pass's data before the next pass decodes its own


def random_batches(gather: Gather, count: int, batch_size: int, device: torch.device) -> Generator[Batch, None, None]:
    """Yield endless batches drawn with replacement from `count` samples. They are the same on every call."""
    rng = np.random.default_rng(0)
    draws = (torch.from_numpy(rng.integers(count, size=batch_size)) for _ in itertools.count())
    return in_batches(zip(itertools.repeat(gather), draws), batch_size, device)


def to_device(batch: Batch, device: torch.device) -> Batch:
    """Return a batch on a device, without waiting for the copy."""
    return {key: rows.to(device, non_blocking=True) for key, rows in batch.items()}


def concatenate(batches: list[Batch]) -> Batch:
    """Return the samples of several batches as one batch."""
    if len(batches) == 1:
        return batches[0]
    return {key: torch.cat([batch[key] for batch in batches]) for key in batches[0]}


def unbatch(batch: Batch) -> list[Batch]:
    """Return the samples of a batch one by one, as views of it."""
    samples = zip(*(rows.unbind() for rows in batch.values()), strict=True)
    return [dict(zip(batch, sample, strict=True)) for sample in samples]
