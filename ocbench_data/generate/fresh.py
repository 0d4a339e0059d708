"""`FreshChunks`: streaming data, from new episodes that are generated beside training and never written to disk."""

import itertools
import threading
from collections.abc import Collection, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from ocbench_data.actions import ActionSpaceName
from ocbench_data.data.action_spaces import read_actions
from ocbench_data.data.batching import in_batches, require_batch_fits, unbatch
from ocbench_data.data.chunks import ChunkDataset
from ocbench_data.data.episodes import STATE, EpisodeList
from ocbench_data.data.order import SampleOrder
from ocbench_data.data.sampler import Sampler
from ocbench_data.data.schema import Schema
from ocbench_data.data.spec import DEFAULT_DISCOUNT, GoalKind, WindowSpec
from ocbench_data.data.weights import Balance, Weighting
from ocbench_data.data.windows import Batch
from ocbench_data.demos.spec import demonstrator_spec
from ocbench_data.errors import UsageError, require_within
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.pool import EpisodeRequest, plan_pool
from ocbench_data.generate.recipe import blank_manifest
from ocbench_data.outcome import Outcome
from ocbench_data.runtime.ranks import current_rank
from ocbench_data.store.episode import Episode

SAMPLES_PER_PULL = 256
"""A stock DataLoader gets its single samples from batches of this size."""
MAX_LOADER_WORKERS = 1024
"""The most workers that a DataLoader over fresh data may have."""
ROUNDS_PER_PASS = 10**6
"""Each pass of a DataLoader has this many rounds to itself, so that it never meets the episodes of another pass."""
FIRST_ACTIONS = 10**6
"""About how many actions `first_actions` returns at most."""
EPISODE_FIELDS = ("outcome", "seed", "pace", "mistake_probability", "redraws", "segments")
"""What is kept of a generated episode besides its arrays."""


class Round(NamedTuple):
    """One rank's share of a round of episodes."""

    episodes: range
    """The indices of the episodes that were generated for it."""
    sampler: Sampler
    """Serves their samples."""


class FreshChunks(IterableDataset[Batch]):
    """Samples as `ChunkDataset` gives them, from one round of newly generated episodes after another.

    The ranks share the episodes of a round, so that no two see the same one. While a round is served, the next is
    generated in other processes. There are no images.

    Args:
        config: The task and its demonstrator. A round has `config.episodes` episodes.
        chunk_length: Actions in a sample. Default: the task's.
        history: Observations in a sample.
        refresh_every: How many batches a round lasts for.
        delay: As for `ChunkDataset`, like all the arguments below.
        action_space: The space to serve the actions in.
        columns: More columns to add to each sample.
        transitions: Whether to add what each chunk led to.
        n_step: Add the transition over this many steps.
        discount: The discount per step, for `return_to_go` and `n_step`.
        goal: Add a later state as the column `goal`.
        success: Whether to serve the successful episodes, the others, or all (None).
        subtask: Serve only the segments of these subtasks.
        mistake: Serve only the segments that are, or are not, mistakes.
        balance: Serve every "episode" or every "segment" of a round equally often.

    Attributes:
        vocabulary: For each served column whose integers stand for text, the text of each value.
        state_names: The name of each entry of `observation.state`.
    """

    has_images = False

    def __init__(
        self,
        config: GenerationConfig,
        chunk_length: int | None = None,
        history: int = 1,
        *,
        refresh_every: int = 100_000,
        delay: int = 0,
        action_space: ActionSpaceName = "joint_delta",
        columns: Collection[str] = (),
        transitions: bool = False,
        n_step: int | None = None,
        discount: float = DEFAULT_DISCOUNT,
        goal: GoalKind | int | None = None,
        success: bool | Literal["auto"] | None = "auto",
        subtask: str | Collection[str] | None = None,
        mistake: bool | None = None,
        balance: Balance | None = None,
    ) -> None:
        require_within("refresh_every", refresh_every, 1)
        self.episodes, self.refresh_every = config.wanted["train"], refresh_every
        self.worker_pool = pool = replace(plan_pool(config, self.episodes), apart=True)
        if pool.task.visual:
            raise UsageError("streaming data has no images: generate a visual dataset with ocb-gen")
        self._features = blank_manifest(pool.task, pool.knobs, pool.seed, pool.backend).features
        self._subtasks = [kind.name for kind in demonstrator_spec(pool.task).subtasks]
        self.state_names = self._features[STATE].names or []

        # The arguments are checked now, on a blank episode, rather than after a round has been generated.
        window: dict[str, Any] = {
            "chunk_length": pool.task.chunk_length if chunk_length is None else chunk_length,
            "history": history,
            "delay": delay,
            "action_space": action_space,
            "transitions": transitions,
            "n_step": n_step,
            "discount": discount,
            "goal": goal,
        }
        blank = {"action": [[0.0]], "seed": 0, "redraws": 0, "pace": 1.0, "mistake_probability": 0.0}
        schema = Schema(self._episode_list([blank]), WindowSpec(**window), columns, images=False)
        Weighting(balance=balance)
        if unknown := {*([subtask] if isinstance(subtask, str) else subtask or ())} - {*self._subtasks}:
            raise UsageError(f"{pool.task.name} has no subtask {min(unknown)!r}: it has {sorted({*self._subtasks})}")
        self.spec, self.columns, self.vocabulary = schema.spec, schema.columns, schema.vocabulary
        self.action_space = action_space
        if success == "auto":
            success = None if self.spec.has_next_state else True
        self._success = None if pool.task.scored_by_return else success
        self._options: dict[str, Any] = dict(
            window, columns=self.columns, subtask=subtask, mistake=mistake, balance=balance
        )

        self._present: Round | None = None
        self._first_actions: np.ndarray | None = None
        # A DataLoader's workers each have a copy of this object, so they count their passes in shared memory.
        with torch.inference_mode(False):
            self._passes = torch.zeros(MAX_LOADER_WORKERS, dtype=torch.int32, device="cpu").share_memory_()

    def __iter__(self) -> Iterator[Batch]:
        """Yield single samples for a stock DataLoader, from new episodes on each pass.

        A round then lasts for 256 times `refresh_every` samples.
        """
        rank, world_size = current_rank()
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
        """Return endless shuffled batches. The arguments are those of `ChunkDataset.batches`.

        The rounds of the batches that `start` skips are not generated.
        """
        order = SampleOrder.for_batches(batch_size, seed, start, rank, world_size)
        require_batch_fits(batch_size, self.spec.sample_bytes)
        require_within("episodes of a round", self.episodes, order.world_size)
        first, skip = divmod(start, self.refresh_every)
        rounds = (self._episodes_of(number, order.rank, order.world_size) for number in itertools.count(first))
        return self._serve(rounds, batch_size, torch.device(device), seed, skip)

    def peek(self, batch_size: int, device: str | torch.device = "cpu") -> Iterator[Batch]:
        """Return endless random batches from the present round or, before there is one, from this rank's first."""
        self._present = self._present or self._generate(self._first_episodes(), threading.Event())
        return self._present.sampler.peek(batch_size, torch.device(device))

    def first_actions(self) -> np.ndarray:
        """Return actions to fit a normalisation on, of shape (steps, size), in the action space that is served.

        They are those of the first episodes of this rank's first round, failures included, up to about a million steps.
        """
        if self._first_actions is None:
            self._present = None  # free it first
            self._present = self._generate(self._first_episodes(), threading.Event())
        assert self._first_actions is not None
        return self._first_actions

    def _serve(
        self, rounds: Iterator[range], batch_size: int, device: torch.device, seed: int, skip: int
    ) -> Generator[Batch, None, None]:
        """Yield the batches of each round in turn, but for the first `skip`, while a thread generates the next."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(self._generate, next(rounds), stop)
            try:
                while True:
                    self._present = coming.result()
                    coming = thread.submit(self._generate, next(rounds), stop)
                    sampler = self._present.sampler
                    epochs = SampleOrder(seed, skip=skip * batch_size).epochs(len(sampler))
                    batches = in_batches(sampler.passes(epochs, device), batch_size, device)
                    yield from itertools.islice(batches, self.refresh_every - skip)
                    skip = 0
            finally:
                stop.set()

    def _episodes_of(self, round_number: int, rank: int, world_size: int) -> range:
        """Return the indices of a rank's episodes in a round."""
        return range(round_number * self.episodes, (round_number + 1) * self.episodes)[rank::world_size]

    def _first_episodes(self) -> range:
        return self._episodes_of(0, *current_rank())

    def _generate(self, indices: range, stop: threading.Event) -> Round:
        """Return the round with these episodes. Generating it is given up once `stop` is set or the program ends."""
        if self._present and self._present.episodes == indices:
            return self._present

        def check_stop(_steps: int) -> None:
            if stop.is_set() or not threading.main_thread().is_alive():
                raise InterruptedError("the batches are no longer wanted")

        fitted_count = max(1, FIRST_ACTIONS // self.worker_pool.task.usual_length)
        fitted = indices[:fitted_count] if indices == self._first_episodes() else range(0)
        episodes: dict[int, dict[str, Any]] = {}
        for request, episode in self.worker_pool.run((EpisodeRequest("fresh", i) for i in indices), check_stop):
            if request.episode in fitted or self._is_served(episode.outcome):
                episodes[request.episode] = self._needed_part(episode) | {"episode_index": request.episode}
        if fitted:
            first = self._episode_list([episodes[index] for index in fitted])
            self._first_actions = read_actions(first, self.action_space, 0, len(first))
        served = [episodes[index] for index in sorted(episodes) if self._is_served(episodes[index]["outcome"])]
        if not served:
            kind = "successful" if self._success else "a failure"
            raise UsageError(f"none of {len(indices)} fresh episodes was {kind}: ask for more episodes a round")
        return Round(indices, ChunkDataset(self._episode_list(served), success=None, **self._options).sampler)

    def _is_served(self, outcome: Outcome) -> bool:
        return self._success is None or (outcome == Outcome.SUCCESS) == self._success

    def _needed_part(self, episode: Episode) -> dict[str, Any]:
        """Return an episode in the form of `demos[i]`, with copies of only the arrays that samples need."""
        part = {"action": episode.action.copy(), "next.reward": episode.reward.copy()}
        for key in self.spec.arrays.keys() & episode.states.keys():
            part |= {key: episode.states[key][:-1].copy(), f"final.{key}": episode.states[key][-1].copy()}
        return part | {name: getattr(episode, name) for name in EPISODE_FIELDS}

    def _episode_list(self, episodes: list[dict[str, Any]]) -> EpisodeList:
        return EpisodeList(episodes, self.worker_pool.task, features=self._features, subtasks=self._subtasks)
