"""Streaming data: fresh episodes, generated beside training and never written to disk."""

import itertools
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from ocbench_data.data.batching import in_batches, random_batches, require_batch_fits, unbatch
from ocbench_data.data.order import SampleOrder, rank_and_world_size
from ocbench_data.data.windows import STATE, Batch, Spans, Windows, WindowSpec
from ocbench_data.errors import UsageError, require_within
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.job import plan_pool
from ocbench_data.generate.pool import EpisodeRequest
from ocbench_data.outcome import Outcome
from ocbench_data.tasks.simulation import column_names

SAMPLES_PER_PULL = 256
MOST_WORKERS = 1024
"""Of a DataLoader."""
ROUNDS_PER_PASS = 10**6
"""Each pass of a DataLoader has so many rounds to itself, so that it never meets the episodes of another."""
FIRST_ACTIONS = 10**6


class FreshChunks(IterableDataset[Batch]):
    """Samples as `ChunkDataset` gives them, from the successful episodes of one round after another.

    A round has `config.episodes` episodes, shared among the ranks so that no two see the same one. The
    next round is generated, in other processes, while the present one is served.
    """

    def __init__(
        self,
        config: GenerationConfig,
        chunk_length: int | None = None,
        history: int = 1,
        *,
        refresh_every: int = 100_000,
    ) -> None:
        """A round lasts for `refresh_every` batches."""
        require_within("refresh_every", refresh_every, 1)
        self.episodes, self.refresh_every = config.wanted["train"], refresh_every
        self.worker_pool = replace(plan_pool(config, self.episodes), apart=True)
        if self.worker_pool.task.visual:
            raise UsageError("streaming data has no images: generate a visual dataset with ocb-gen")
        self.spec = self.shape = WindowSpec(
            self.worker_pool.task.chunk_length if chunk_length is None else chunk_length, history
        )
        self.state_names = column_names(self.worker_pool.task)[STATE]
        self._present: tuple[range, Windows] | None = None
        self._first_actions: np.ndarray | None = None
        with torch.inference_mode(False):  # shared, because a DataLoader's workers count their passes in copies of us
            self._passes = torch.zeros(MOST_WORKERS, dtype=torch.int32, device="cpu").share_memory_()

    def __iter__(self) -> Iterator[Batch]:
        """Yield single samples for a stock DataLoader, from new episodes on each pass.

        A round then lasts for 256 times `refresh_every` samples.
        """
        rank, world_size = rank_and_world_size()
        worker, workers = (info.id, info.num_workers) if (info := get_worker_info()) else (0, 1)
        start = int(self._passes[worker]) * ROUNDS_PER_PASS * self.refresh_every
        self._passes[worker::workers] += 1  # together, the workers count the pass for any later number of workers
        share = {"rank": rank * workers + worker, "world_size": world_size * workers}
        for batch in self.batches(SAMPLES_PER_PULL, "cpu", start=start, **share):
            yield from unbatch(batch)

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
        """Endless shuffled batches. `start` skips so many, without generating their rounds."""
        order = SampleOrder.for_batches(batch_size, seed, start, rank, world_size)
        require_batch_fits(batch_size, self.spec.sample_bytes(len(self.state_names)))
        require_within("episodes of a round", self.episodes, order.world_size)
        first, skip = divmod(start, self.refresh_every)
        rounds = (self._share(number, order.rank, order.world_size) for number in itertools.count(first))
        return self._serve(rounds, batch_size, torch.device(device), seed, skip)

    def _serve(
        self, rounds: Iterator[range], batch_size: int, device: torch.device, seed: int, skip: int
    ) -> Generator[Batch, None, None]:
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(self._generate, next(rounds), stop)
            try:
                while True:
                    self._present = coming.result()
                    coming = thread.submit(self._generate, next(rounds), stop)
                    windows = self._present[1].to_gpu_if_small(device)
                    epochs = SampleOrder(seed, skip=skip * batch_size).epochs(len(windows))
                    passes = ((windows.gather, samples.to(windows.device)) for samples in epochs)
                    yield from itertools.islice(in_batches(passes, batch_size, device), self.refresh_every - skip)
                    skip = 0
            finally:
                stop.set()

    def peek(self, batch_size: int, device: str | torch.device = "cpu") -> Iterator[Batch]:
        """Random batches from the present round, or before there is one from this rank's first."""
        self._present = self._present or self._generate(self._share(0, *rank_and_world_size()), threading.Event())
        windows = self._present[1]
        return random_batches(windows.gather, len(windows), batch_size, torch.device(device))

    def first_actions(self) -> np.ndarray:
        """Return the (steps, 7) actions of this rank's first round, failures included, to fit a normalisation on.

        They are those of its first episodes, up to about a million steps.
        """
        if self._first_actions is None:
            self._present = None
            self._present = self._generate(self._share(0, *rank_and_world_size()), threading.Event())
        assert self._first_actions is not None
        return self._first_actions

    def _share(self, number: int, rank: int, world_size: int) -> range:
        return range(number * self.episodes, (number + 1) * self.episodes)[rank::world_size]

    def _generate(self, indices: range, stop: threading.Event) -> tuple[range, Windows]:
        if self._present and self._present[0] == indices:
            return self._present

        def check(_: int) -> None:
            if stop.is_set() or not threading.main_thread().is_alive():
                raise InterruptedError("the batches are no longer wanted")

        is_first = indices == self._share(0, *rank_and_world_size())
        sampled = indices[: max(1, FIRST_ACTIONS // self.worker_pool.task.usual_length) * is_first]
        kept, actions = {}, {}
        for request, episode in self.worker_pool.run((EpisodeRequest("fresh", index) for index in indices), check):
            if request.episode in sampled:
                actions[request.episode] = episode.action.copy()
            if episode.outcome in (Outcome.SUCCESS, Outcome.COMPLETE):
                kept[request.episode] = episode.states[STATE][:-1].copy(), episode.action.copy()
        if actions:
            self._first_actions = np.concatenate([actions[index] for index in sampled])
        if not kept:
            raise UsageError(f"none of {len(indices)} fresh episodes was successful: ask for more episodes a round")
        order = sorted(kept)
        lengths = np.array([len(kept[index][1]) for index in order])
        columns = {key: np.concatenate([kept[index][i] for index in order]) for i, key in enumerate((STATE, "action"))}
        return indices, Windows.over(
            self.spec, columns, Spans(np.array(order), np.zeros_like(lengths), lengths, lengths), lengths
        )
