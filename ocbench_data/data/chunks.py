"""`ChunkDataset`: action chunks from a dataset, each with the observations that it starts from and its labels."""

import functools
from collections.abc import Collection, Generator, Iterator
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ocbench_data.actions import ActionSpaceName
from ocbench_data.data.batching import Gather, in_batches, require_batch_fits
from ocbench_data.data.decoding import Decoder
from ocbench_data.data.episodes import EpisodeList, Episodes
from ocbench_data.data.images import ImageLoader
from ocbench_data.data.mixture import IndexedChunks
from ocbench_data.data.order import SampleOrder, Shuffle
from ocbench_data.data.sampler import Sampler
from ocbench_data.data.schema import Schema
from ocbench_data.data.selection import Conditions, Selection, has_outcomes
from ocbench_data.data.spec import DEFAULT_DISCOUNT, GoalKind, WindowSpec
from ocbench_data.data.weights import Balance, Weighting
from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError, require_within
from ocbench_data.runtime.machine import usable_memory
from ocbench_data.store.reader import Reader

MAX_POOL_BYTES = 2**30
"""The most decoded data that are shuffled together when the whole dataset does not fit in memory."""
ORDER_BYTES = 16
"""The memory that shuffling takes for each sample: its index in this epoch and in the next."""


class ChunkDataset(IndexedChunks):
    """A sample for each step t: the observation at t - `delay`, and the `chunk_length` actions from t on.

    It is a torch `Dataset`, so a stock `DataLoader` can serve it, but `batches` is about twenty times as fast.

    No chunk runs past an episode's end or into steps that were not selected, and no history starts before the episode.
    There the nearest row is repeated, and marked in `action_is_pad` or `observation_is_pad`.

    Args:
        demos: What `load_dataset` returns, or an `EpisodeList`.
        chunk_length: Actions in a sample. Default: the task's.
        history: Observations in a sample. Above 1 they gain a leading axis, oldest first.
        delay: Steps by which the observations lag behind the first action.
        action_space: Serve the actions as stored ("joint_delta"), as absolute joint targets ("joint_position"), or as
            target poses of the gripper ("end_effector_pose").
        images: Whether to add the images. Samples then start only at recorded frames. Default: if the dataset was made
            for a `visual-` task.
        columns: More columns to add, each for step t. A name is that of a stored column, per step or per episode, or
            one of `subtask`, `object`, `target`, `sentence`, `is_mistake`, `segment_success`, `segment_index`,
            `steps_to_segment_end`, `task_sentence`, `return_to_go` and `goal`.
        transitions: Whether to add the chunk's rewards, the observation after it, and a bootstrap `mask`.
        n_step: Add the transition over this many steps, or over those that are left: `n_step.reward`,
            `n_step.discount`, `n_step.observation.state` and `n_step.steps`.
        discount: The discount per step, for `return_to_go` and `n_step`.
        goal: Add the column `goal`, with a random later state of the episode ("future"), the one that ends the segment
            ("segment") or the episode ("final"), or the one so many steps ahead. Naming the column means "future".
        episodes: Indices or a mask of the episodes to serve. Default: all.
        success: True serves the successful episodes, False the others, and None all. "auto" is True, but None if the
            outcomes are unknown, and with `transitions` or `n_step`, since values cannot be learned from successes.
        subtask: Serve only the segments of these subtasks.
        mistake: Serve only the segments that are, or are not, mistakes.
        where: Serve only the steps at which a column is True, given its name, or at which conditions hold, given as in
            `{"quality": lambda values: values > 0.5}`. The column is stored, or is `segment_success`.
        starts_where: Like `where`, but only a sample's own step must pass, and its chunk may run on into any others.
        episode_weights: How often to serve each episode's steps, relative to others: a number for each episode, or
            the name of a per-episode column.
        segment_weights: The same for each row of `demos.segments`. Steps outside any segment are then not served.
        balance: Serve every "episode" or every "segment" equally often, however long it is, before any weights.
        memory: The most decoded bytes that `batches` keeps. Default: half of what the process may use.

    Attributes:
        vocabulary: For each served column whose integers stand for text, such as `subtask`, the text of each value.
        spec: What a sample holds: its `chunk_length`, `history`, `stride` and so on.
    """

    def __init__(
        self,
        demos: Episodes,
        chunk_length: int | None = None,
        history: int = 1,
        *,
        delay: int = 0,
        action_space: ActionSpaceName = "joint_delta",
        images: bool | None = None,
        columns: Collection[str] = (),
        transitions: bool = False,
        n_step: int | None = None,
        discount: float = DEFAULT_DISCOUNT,
        goal: GoalKind | int | None = None,
        episodes: Collection[int] | None = None,
        success: bool | Literal["auto"] | None = "auto",
        subtask: str | Collection[str] | None = None,
        mistake: bool | None = None,
        where: Conditions | None = None,
        starts_where: Conditions | None = None,
        episode_weights: str | ArrayLike | None = None,
        segment_weights: str | ArrayLike | None = None,
        balance: Balance | None = None,
        memory: int | None = None,
    ) -> None:
        if not isinstance(demos, Reader | EpisodeList):
            raise UsageError(
                f"ChunkDataset takes what load_dataset returns, or an EpisodeList, not a {type(demos).__name__}"
            )
        self.demos = demos
        self.memory = usable_memory() // 2 if memory is None else memory
        require_within("memory", self.memory, 1)
        window = WindowSpec(
            chunk_length=demos.task.chunk_length if chunk_length is None else chunk_length,
            history=history,
            delay=delay,
            action_space=action_space,
            transitions=transitions,
            n_step=n_step,
            discount=discount,
            goal=goal,
        )
        self._schema = schema = Schema(demos, window, columns, images=demos.wants_images if images is None else images)
        self.spec = spec = schema.spec
        self.columns, self.vocabulary, self.action_space = schema.columns, schema.vocabulary, action_space

        if success == "auto":
            success = True if has_outcomes(demos) and not spec.has_next_state else None
        selection = Selection(
            episodes=episodes, success=success, subtask=subtask, mistake=mistake, where=where, starts_where=starts_where
        )
        weighting = Weighting(episode_weights=episode_weights, segment_weights=segment_weights, balance=balance)
        spans = selection.spans(
            demos,
            spec.stride,
            by_segment=schema.labeler is not None or weighting.by_segment,
            needs_next_state=spec.has_next_state and not all(demos.features[key].final for key in spec.observations),
        )
        self.spans = weighting.apply(demos, spans)
        for name in schema.episode_columns:
            schema.episode_values(name, np.unique(self.spans.episode))  # a missing value is refused now, not in a pool

        self._count = int(self.spans.samples.sum())
        self._decoder = Decoder(demos, spec, self.spans)
        self._images = ImageLoader(demos, schema.frames, spec) if schema.frames and isinstance(demos, Reader) else None
        self._fits_in_memory = self._decoder.nbytes + ORDER_BYTES * self._count <= self.memory
        if self._fits_in_memory:
            _ = self.sampler  # decode before a DataLoader forks

    def __len__(self) -> int:
        return self._count

    def __getstate__(self) -> dict[str, Any]:
        """Leave the decoded data out of a pickled copy. A DataLoader's worker maps the same files again."""
        return {name: value for name, value in vars(self).items() if name != "sampler"}

    @property
    def has_images(self) -> bool:
        """Whether samples hold camera frames."""
        return self._images is not None

    @functools.cached_property
    def sampler(self) -> Sampler:
        """All the selected data, decoded on first use."""
        arrays = self._decoder.decode_all(fits_in_memory=self._fits_in_memory)
        return Sampler(self.demos, self._schema, arrays, self.spans, weighted=self.spans.is_weighted)

    def gather(self, indices: Tensor) -> Batch:
        """Return the samples with these indices, stacked into a batch on the CPU.

        If sampling is weighted, the indices stand for equal shares of the total weight, and each gives a random sample
        of its share. That draw, and random goals, use torch's global generator.
        """
        return self._with_frames(self.sampler.gather(self._checked(indices)))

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
        """Return endless shuffled batches. Each epoch serves every sample once, or by weight, to one of the ranks.

        Args:
            batch_size: Samples in each of this rank's batches.
            device: Where to put the batches.
            seed: Decides the order. If the data exceed `memory`, the order depends on `memory` too.
            start: How many batches to skip, to resume a run.
            rank: Whose share to serve. Default: this process's rank, in the process group or under torchrun.
            world_size: How many ranks share the data. Default: those of the process group or of torchrun.
        """
        order = SampleOrder.for_batches(batch_size, seed, start, rank, world_size)
        require_within("world_size", order.world_size, 1, len(self) if self._fits_in_memory else self._decoder.blocks)
        require_batch_fits(batch_size, self.spec.sample_bytes + (self._images.sample_bytes if self._images else 0))
        # Frames are looked up on the CPU, so with images a batch moves to its device only once it has them.
        gather_device = torch.device("cpu" if self._images else device)
        if self._fits_in_memory:
            passes = self.sampler.passes(order.epochs(len(self)), gather_device)
        else:
            passes = self._pool_passes(order, gather_device)
        batches = in_batches(passes, batch_size, gather_device)
        return self._images.prefetch(batches, torch.device(device)) if self._images else batches

    def peek(self, batch_size: int, device: str | torch.device = "cpu", *, images: bool = True) -> Iterator[Batch]:
        """Return endless random batches that are the same on every call and rank, for statistics and validation.

        Args:
            batch_size: Samples in a batch.
            device: Where to put the batches.
            images: False leaves the images out, which is much quicker.
        """
        sampler = self.sampler if self._fits_in_memory else self._decode_pool(next(self._pools(SampleOrder()))[0])
        return sampler.peek(batch_size, torch.device(device), self._with_frames if images else dict)

    def _with_frames(self, batch: Batch) -> Batch:
        return self._images.add_frames(batch) if self._images else batch

    # The methods below serve data that do not fit in memory, a pool of blocks at a time.

    def _pool_passes(self, order: SampleOrder, device: torch.device) -> Iterator[tuple[Gather, Tensor]]:
        for blocks, shuffle in self._pools(order):
            yield from self._decode_pool(blocks).passes(iter([shuffle]), device)

    def _pools(self, order: SampleOrder) -> Iterator[tuple[np.ndarray, Shuffle]]:
        """Yield each pool's blocks and order. A block's share of an epoch is its share of the total weight."""
        decoder, spans = self._decoder, self.spans
        weights = np.add.reduceat(spans.weight * spans.samples, decoder.bounds[:-1])
        block_sizes = np.maximum(1, np.rint(weights * (len(self) / weights.sum()))).astype(np.int64)
        pool_bytes = min(self.memory // 2, MAX_POOL_BYTES)
        return order.pools(block_sizes, max(1, pool_bytes * decoder.blocks // decoder.nbytes))

    def _decode_pool(self, blocks: np.ndarray) -> Sampler:
        return Sampler(self.demos, self._schema, *self._decoder.decode_pool(blocks), weighted=self.spans.is_weighted)
