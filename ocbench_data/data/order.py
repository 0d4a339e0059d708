"""The endless, seeded order in which samples are served, and how it is split among the ranks of a training run."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import require_within
from ocbench_data.runtime.ranks import current_rank

MAX_BATCH_SIZE = 2**24


class Shuffle(NamedTuple):
    """The order of one pass over some data: an epoch or, past memory, a pool."""

    slots: Tensor
    """Numbers below `total`, in serving order. Unless sampling is weighted, they are the indices of the samples."""
    total: int
    """How many samples the whole pass has, including those of other ranks and those that are skipped."""
    offset: float
    """A random number in [0, 1), which decides which samples a weighted pass picks."""
    chance: float
    """Another, which decides the goals that are drawn at random."""

    @classmethod
    def draw(cls, entropy: list[int], count: int, share: slice) -> "Shuffle":
        """Return a share of the permutation of `count` numbers that `entropy` seeds."""
        rng = np.random.default_rng(entropy)
        slots = np.ascontiguousarray(rng.permutation(count)[share])
        return cls(torch.from_numpy(slots), count, rng.random(), rng.random())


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
        own_rank, own_world_size = current_rank()
        rank = own_rank if rank is None else rank
        world_size = own_world_size if world_size is None else world_size
        require_within("batch_size", batch_size, 1, MAX_BATCH_SIZE)
        require_within("seed", seed, 0)
        require_within("start", start, 0)
        require_within("world_size", world_size, 1)
        require_within("rank", rank, 0, world_size - 1)
        return cls(seed, rank, world_size, start * batch_size)

    def epochs(self, count: int) -> Iterator[Shuffle]:
        """Yield, for each epoch, this rank's share of a new permutation of `count` sample indices."""
        first_epoch, skip = divmod(self.skip, len(range(self.rank, count, self.world_size)))
        for epoch in itertools.count(first_epoch):
            share = slice(self.rank + skip * self.world_size, None, self.world_size)
            yield Shuffle.draw([self.seed, epoch], count, share)
            skip = 0

    def pools(self, block_sizes: np.ndarray, blocks_per_pool: int) -> Iterator[tuple[np.ndarray, Shuffle]]:
        """Yield the order for data that do not fit in memory, one pool of blocks at a time.

        Each epoch deals the blocks to the ranks at random. A rank groups its blocks into pools, which do fit in memory,
        and shuffles the samples within each pool.

        Args:
            block_sizes: The number of samples to serve from each block in an epoch.
            blocks_per_pool: The most blocks in a pool.

        Yields:
            The pool's blocks in ascending order, and the order of their samples.
        """
        skip = self.skip
        for epoch in itertools.count():
            blocks = np.random.default_rng([self.seed, epoch]).permutation(len(block_sizes))
            blocks = blocks[self.rank :: self.world_size]
            for number, pool in enumerate(np.array_split(blocks, -(-len(blocks) // blocks_per_pool))):
                count = int(block_sizes[pool].sum())
                if skip < count:
                    yield np.sort(pool), Shuffle.draw([self.seed, epoch, self.rank, number], count, slice(skip, None))
                skip = max(0, skip - count)
