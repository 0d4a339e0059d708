"""`MixedChunks`: batches drawn from several datasets by weight, even if their observations differ in size.

A member is a `ChunkDataset`, which is stored, or a `FreshChunks`, whose "fresh" episodes are generated during training.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ocbench_data.data.alignment import Aligner
from ocbench_data.data.batching import unbatch
from ocbench_data.data.order import SampleOrder
from ocbench_data.data.spec import WindowSpec
from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError

SHARED_SETTINGS = ("chunk_length", "history", "delay", "action_space", "transitions", "n_step")
"""The fields of `WindowSpec` on which the datasets of a mixture must agree."""
MIN_BLOCK_SIZE = 1024
"""A mixture gets at least this many samples from a stored dataset at a time."""


class Chunks(Protocol):
    """What a mixture needs of a dataset. `ChunkDataset` and `FreshChunks` have it."""

    spec: WindowSpec
    columns: tuple[str, ...]
    vocabulary: dict[str, tuple[str, ...]]

    @property
    def has_images(self) -> bool: ...

    def batches(
        self, batch_size: int, device: Any, *, seed: int, start: int, rank: int | None, world_size: int | None
    ) -> Generator[Batch, None, None]: ...

    def peek(self, batch_size: int, device: Any) -> Iterator[Batch]: ...


class IndexedChunks(Dataset[Batch]):
    """The indexing that `ChunkDataset` and `MixedChunks` share. A subclass defines `__len__` and `gather`."""

    def __len__(self) -> int:
        raise NotImplementedError

    def gather(self, indices: Tensor) -> Batch:
        """Return the samples with these indices, stacked into a batch on the CPU."""
        raise NotImplementedError

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Return several samples. A DataLoader asks for a whole batch through this method."""
        return unbatch(self.gather(torch.as_tensor(indices, device="cpu")))

    def __add__(self, other: Any) -> Any:
        """Return a `MixedChunks` that serves every sample of both equally often."""
        if not isinstance(other, IndexedChunks):
            return super().__add__(other)
        return MixedChunks([*_addends(self), *_addends(other)])

    def _checked(self, indices: Tensor) -> Tensor:
        """Return indices on the CPU, with negative ones counted from the end. Any out of range raise `IndexError`."""
        if len(indices) and not -len(self) <= int(indices.min()) <= int(indices.max()) < len(self):
            raise IndexError(f"there are {len(self)} samples")
        return indices.cpu() % len(self)


class MixedChunks(IndexedChunks):
    """Samples from several datasets, in fixed proportions. The datasets may be of different tasks.

    Each sample gains `dataset_index`, the position of its dataset. If the last axis of a key differs in size between
    the datasets, as that of `observation.state` does between tasks, it is padded with zeros at the end, and the sample
    gains `KEY.mask`, which is True at the real entries. A vector observation that a dataset lacks is all padding.

    It is also a torch `Dataset`, in which each dataset has a share of the indices that matches its weight.

    Args:
        datasets: `ChunkDataset`s or `FreshChunks`, with the same settings for a sample, such as its chunk length,
            and the same columns. Only their observations may differ.
        weights: Each dataset's share of the samples, in any unit. Default: its size, so that every sample is served
            equally often.

    Attributes:
        vocabulary: For each column whose integers stand for text, the text of each value. It joins the datasets' own
            vocabularies, so that one value means the same in all samples.
    """

    def __init__(self, datasets: Sequence[Chunks], weights: Sequence[float] | None = None) -> None:
        self.datasets = list(datasets) if isinstance(datasets, Sequence) else []
        if not self.datasets or not all(hasattr(dataset, "batches") for dataset in self.datasets):
            raise UsageError("MixedChunks takes a list of ChunkDatasets or FreshChunks, at least one")
        if any(isinstance(dataset, MixedChunks) for dataset in self.datasets):
            raise UsageError("a mixture cannot hold another: list all their datasets in one, with their weights")
        _require_alike(self.datasets)
        self.weights = None if weights is None else list(weights)
        self._weights = _whole_weights(self._sizes() if self.weights is None else self.weights, len(self.datasets))
        self._shares = [Fraction(weight, sum(self._weights)) for weight in self._weights]
        self.spec, self.columns = self.datasets[0].spec, self.datasets[0].columns
        self.action_space = self.spec.action_space
        self.vocabulary = {
            name: tuple(dict.fromkeys(text for dataset in self.datasets for text in dataset.vocabulary[name]))
            for name in self.datasets[0].vocabulary
        }

    def __len__(self) -> int:
        return int(self._index_bounds[-1])

    def gather(self, indices: Tensor) -> Batch:
        """Return the samples with these indices, stacked into a batch on the CPU."""
        indices, bounds = self._checked(indices), self._index_bounds
        owners = torch.searchsorted(bounds, indices, right=True) - 1
        pieces = []
        for owner in owners.unique().tolist():
            dataset: Any = self.datasets[owner]
            first, end = bounds[owner : owner + 2].tolist()
            # A dataset's range of indices may be longer than the dataset, which then repeats its samples evenly.
            batch = dataset.gather((indices[owners == owner] - first) * len(dataset) // (end - first))
            pieces.append(self._cpu_aligner.label(owner, batch))
        positions = owners.argsort(stable=True).argsort()  # from the pieces' order back to the one asked for
        return {key: rows[positions] for key, rows in self._cpu_aligner.join(pieces).items()}

    def batches(
        self,
        batch_size: int,
        device: str | torch.device = "cpu",
        *,
        seed: int = 0,
        start: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> Generator[Batch, None, None]:
        """Return endless batches. Each holds every dataset's share of samples, rounded, one dataset after another.

        Each dataset goes through its own shuffled epochs, which the ranks share. The arguments are those of
        `ChunkDataset.batches`.
        """
        order = SampleOrder.for_batches(batch_size, seed, start, rank, world_size)
        streams, skips = [], []
        for index, served in enumerate(_apportion(order.skip, self._weights)):  # before batch `start`
            size = self._block_size(index, batch_size)
            own_seed = seed * len(self.datasets) + index  # so that datasets of equal size are shuffled apart
            options = {"seed": own_seed, "start": served // size, "rank": order.rank, "world_size": order.world_size}
            streams.append(self.datasets[index].batches(size, device, **options))
            skips.append(served % size)
        return self._mix(streams, skips, batch_size, order.skip)

    def peek(self, batch_size: int, device: str | torch.device = "cpu") -> Iterator[Batch]:
        """Return endless random batches that are the same on every call and rank, for statistics and validation."""
        streams = [dataset.peek(self._block_size(i, batch_size), device) for i, dataset in enumerate(self.datasets)]
        return self._mix(streams, [0] * len(streams), batch_size, 0)

    def _block_size(self, index: int, batch_size: int) -> int:
        """Return how many samples to get from a dataset at a time.

        It is the dataset's share of a batch, which then stays in the CPU's cache until it is joined. Where that is few
        samples, a larger block that lasts for several batches is quicker, but with images it would only take memory.
        """
        dataset, share = self.datasets[index], math.ceil(batch_size * self._shares[index])
        if dataset.has_images:
            return share
        # Fresh data are replaced after a number of batches, so their batches keep the size that was asked for.
        return max(share, MIN_BLOCK_SIZE) if isinstance(dataset, IndexedChunks) else batch_size

    def _mix(
        self, streams: Sequence[Iterator[Batch]], skips: list[int], batch_size: int, served: int
    ) -> Generator[Batch, None, None]:
        """Yield mixed batches, after `served` samples. Dataset i's samples are those of stream i from `skips[i]` on."""
        with contextlib.ExitStack() as cleanup:
            for stream in streams:
                cleanup.callback(stream.close)  # type: ignore[attr-defined]
            firsts = [next(stream) for stream in streams]
            aligner = self._aligner_for(firsts)
            queues = [
                _Queue(map(functools.partial(aligner.label, i), itertools.chain([firsts[i]], stream)), skips[i])
                for i, stream in enumerate(streams)
            ]
            counts = _apportion(served, self._weights)
            while True:
                served += batch_size
                before, counts = counts, _apportion(served, self._weights)
                takes = zip(queues, before, counts, strict=True)
                pieces = [piece for queue, old, new in takes for piece in queue.take(new - old)]
                yield aligner.join(pieces)

    def _aligner_for(self, examples: Sequence[Batch]) -> Aligner:
        return Aligner(examples, [dataset.vocabulary for dataset in self.datasets], self.vocabulary)

    @functools.cached_property
    def _cpu_aligner(self) -> Aligner:
        datasets: list[Any] = self.datasets
        first = torch.zeros(1, dtype=torch.int64, device="cpu")
        return self._aligner_for([dataset.gather(first) for dataset in datasets])

    @functools.cached_property
    def _index_bounds(self) -> Tensor:
        """Dataset i has the indices from `bounds[i]` up to `bounds[i + 1]`: at least one for each of its samples."""
        total = max(size / share for size, share in zip(self._sizes(), self._shares, strict=True))
        return torch.from_numpy(np.cumsum([0, *(math.ceil(total * share) for share in self._shares)]))

    def _sizes(self) -> list[int]:
        if not all(isinstance(dataset, IndexedChunks) for dataset in self.datasets):
            raise UsageError("fresh data have no size: give the mixture weights, and serve it with `batches`")
        return [len(dataset) for dataset in self.datasets]  # type: ignore[arg-type]


class _Queue:
    """Hands out the samples of a stream of batches in any amounts, after skipping some of the first batch."""

    def __init__(self, batches: Iterator[Batch], skip: int) -> None:
        self._batches, self._batch, self._position = batches, next(batches), skip
        self._size = len(self._batch["action"])

    def take(self, count: int) -> Iterator[Batch]:
        """Yield the next `count` samples, in one or more pieces."""
        while count:
            if self._position == self._size:
                self._batch, self._position = next(self._batches), 0
            start, self._position = self._position, min(self._size, self._position + count)
            count -= self._position - start
            yield {key: rows[start : self._position] for key, rows in self._batch.items()}


def _addends(dataset: Any) -> list[Chunks]:
    """Return the datasets that a term of a sum stands for."""
    if not isinstance(dataset, MixedChunks):
        return [dataset]
    if dataset.weights is not None:
        raise UsageError("adding to a mixture would lose its weights: list all the datasets in one MixedChunks")
    return dataset.datasets


def _whole_weights(weights: Sequence[float], count: int) -> list[int]:
    """Return `count` weights as whole numbers in exactly the same proportions."""
    if len(weights) != count or not all(0 < weight < math.inf for weight in weights):
        raise UsageError(f"weights must be a number above 0 for each of the {count} datasets, got {weights}")
    exact = [Fraction(float(weight)) for weight in weights]
    scale = math.lcm(*(weight.denominator for weight in exact))
    return [int(weight * scale) for weight in exact]


def _apportion(total: int, weights: Sequence[int]) -> list[int]:
    """Return how many of a mixture's first `total` samples come from each dataset.

    Each dataset in turn gets its rounded share of what is left. So the counts add up to `total`, and none falls as
    `total` grows, which lets a run resume anywhere without replaying its draws.
    """
    counts, weight_left = [], sum(weights)
    for weight in weights:
        counts.append((2 * total * weight + weight_left) // (2 * weight_left))  # rounds half up, in integers
        total, weight_left = total - counts[-1], weight_left - weight
    return counts


def _require_alike(datasets: Sequence[Chunks]) -> None:
    """Refuse datasets whose samples cannot share a batch."""

    def settings(dataset: Chunks) -> dict[str, Any]:
        named = {name: getattr(dataset.spec, name) for name in SHARED_SETTINGS}
        columns = {*dataset.columns} - {*dataset.spec.observations}  # a missing vector is padded
        return named | {"columns": sorted(columns), "columns of text": sorted(dataset.vocabulary)}

    first = settings(datasets[0])
    for index, dataset in enumerate(datasets):
        for name, value in settings(dataset).items():
            if value != first[name]:
                raise UsageError(
                    f"datasets can be mixed only if they have the same {name}: "
                    f"dataset 0 has {first[name]}, and dataset {index} has {value}"
                )
