"""The endless, seeded order in which samples are served, and how it is split among the ranks of a training run."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import require_within
from ocbench_data.runtime.machine import launch_rank

MAX_BATCH_SIZE = 2**24


def rank_and_world_size() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, from the process group or else from torchrun."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return launch_rank()


@dataclass(frozen=True)
class SampleOrder:
    """One rank's view of an endless sequence of shuffled epochs. It depends on these four fields alone."""

    seed: int = 0
    rank: int = 0
    world_size: int = 1
    """The number of ranks that share each epoch."""
    skip: int = 0
    """How many of this rank's samples to leave out at the start, because a resumed run has already seen them."""

    @classmethod
    def for_batches(
        cls, batch_size: int, seed: int, start: int, rank: int | None, world_size: int | None
    ) -> "SampleOrder":
        """Check the arguments of a `batches` method and return their order. A rank of None is this process's own."""
        own_rank, own_world_size = rank_and_world_size()
        rank = own_rank if rank is None else rank
        world_size = own_world_size if world_size is None else world_size
        require_within("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        require_within("seed", seed, 0)
        require_within("start", start, 0)
        require_within("world_size", world_size, 1)
        require_within("rank", rank, 0, world_size - 1)
        return cls(seed, rank, world_size, start * batch_size)

    def epochs(self, count: int) -> Iterator[Tensor]:
        """Yield, for each epoch, this rank's share of a new permutation of `count` sample indices."""
        first_epoch, skip = divmod(self.skip, len(range(self.rank, count, self.world_size)))
        for epoch in itertools.count(first_epoch):
            permutation = np.random.default_rng([self.seed, epoch]).permutation(count)
            samples = np.ascontiguousarray(permutation[self.rank :: self.world_size][skip:])
            del permutation  # most of it belongs to other ranks
            yield torch.from_numpy(samples)
            skip = 0

    def pools(self, block_sizes: np.ndarray, blocks_per_pool: int) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield the order for data that do not fit in memory, one pool of blocks at a time.

        Each epoch deals the blocks to the ranks at random. A rank groups its blocks into pools, which do fit in memory,
        and shuffles the samples within each pool.

        Args:
            block_sizes: The number of samples in each block.
            blocks_per_pool: The most blocks in a pool.

        Yields:
            The pool's blocks in ascending order, and a permutation of the indices of their samples.
        """
        skip = self.skip
        for epoch in itertools.count():
            blocks = np.random.default_rng([self.seed, epoch]).permutation(len(block_sizes))
            blocks = blocks[self.rank :: self.world_size]
            for number, pool in enumerate(np.array_split(blocks, -(-len(blocks) // blocks_per_pool))):
                count = int(block_sizes[pool].sum())
                if skip < count:
                    rng = np.random.default_rng([self.seed, epoch, self.rank, number])
                    yield np.sort(pool), torch.from_numpy(rng.permutation(count)[skip:])
                skip = max(0, skip - count)
