"""The endless, seeded order in which samples are served."""

import itertools
from collections.abc import Callable, Generator, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError, require_within
from ocbench_data.runtime.machine import launch_rank, usable_memory

Run = tuple[Callable[[Tensor], Batch], Tensor]
"""A way to gather samples, and the samples to gather with it."""


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Those given, or else those of the process group or of torchrun."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        found = torch.distributed.get_rank(), torch.distributed.get_world_size()
    else:
        found = launch_rank()
    return found[0] if rank is None else rank, found[1] if world_size is None else world_size


def serving_order(batch_size: int, seed: int, start: int, rank: int | None, world_size: int | None) -> dict[str, int]:
    """Check the arguments of a `batches` method, and turn them into those of the two orders below."""
    rank, world_size = rank_and_world_size(rank, world_size)
    require_within("batch_size", batch_size, 1, 2**24)
    require_within("seed", seed, 0)
    require_within("start", start, 0)
    require_within("world_size", world_size, 1)
    require_within("rank", rank, 0, world_size - 1)
    return {"seed": seed, "rank": rank, "world_size": world_size, "skip": start * batch_size}


def require_batch_fits(batch_size: int, sample_bytes: int) -> None:
    """Refuse a batch that memory cannot hold, together with the next one and the pieces that it is joined from."""
    if batch_size > (most := usable_memory() // (3 * sample_bytes)):
        raise UsageError(
            f"a batch of {batch_size:,} samples takes {batch_size * sample_bytes / 1e9:.1f} GB, which is too much "
            f"for this machine's memory: choose a batch size below {most:,}"
        )


def shuffled_epochs(count: int, *, seed: int, rank: int, world_size: int, skip: int) -> Iterator[Tensor]:
    """One rank's share of a new permutation for each epoch, less the first `skip` samples."""
    first, skip = divmod(skip, len(range(rank, count, world_size)))
    for epoch in itertools.count(first):
        yield torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(count)[rank::world_size][skip:].copy())
        skip = 0


def shuffled_pools(
    sizes: np.ndarray, per_pool: int, *, seed: int, rank: int, world_size: int, skip: int
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """For data past memory: each epoch deals blocks of `sizes` samples to the ranks, which shuffle a pool at a time.

    Yields a pool's blocks, sorted, and the order of their samples.
    """
    for epoch in itertools.count():
        blocks = np.random.default_rng([seed, epoch]).permutation(len(sizes))[rank::world_size]
        for number, pool in enumerate(np.array_split(blocks, -(-len(blocks) // per_pool))):
            count = int(sizes[pool].sum())
            if skip < count:
                yield (
                    np.sort(pool),
                    torch.from_numpy(np.random.default_rng([seed, epoch, rank, number]).permutation(count)[skip:]),
                )
            skip = max(0, skip - count)


def random_batches(
    gather: Callable[[Tensor], Batch], count: int, size: int, device: str | torch.device
) -> Iterator[Batch]:
    """Drawn with replacement, from a fixed seed."""
    rng = np.random.default_rng(0)
    return in_batches(
        ((gather, torch.from_numpy(rng.integers(count, size=size))) for _ in itertools.count()),
        size,
        torch.device(device),
    )


def in_batches(runs: Iterable[Run], size: int, device: torch.device) -> Generator[Batch, None, None]:
    """Cut runs into batches. A batch that spans two runs is joined from both."""
    pieces: list[Batch] = []
    missing = size
    for gather, samples in runs:
        at = 0
        while at < len(samples):
            taken = samples[at : at + missing]
            pieces.append({key: rows.to(device, non_blocking=True) for key, rows in gather(taken).items()})
            at, missing = at + len(taken), missing - len(taken)
            if not missing:
                yield pieces[0] if len(pieces) == 1 else {key: torch.cat([p[key] for p in pieces]) for key in pieces[0]}
                pieces, missing = [], size
        del gather  # free a pool before the next is decoded
