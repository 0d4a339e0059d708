"""`ChunkDataset`: action chunks from a stored dataset, each with the observations that it starts from."""

import functools
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ocbench_data.data.batching import Gather, in_batches, random_batches, require_batch_fits, unbatch
from ocbench_data.data.decoding import Decoder
from ocbench_data.data.images import ImageLoader
from ocbench_data.data.order import SampleOrder
from ocbench_data.data.selection import select_spans
from ocbench_data.data.windows import FINAL_STATE, STATE, Batch, Spans, Windows, WindowSpec
from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.runtime.machine import usable_memory
from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_data.store.parts import STEP_FEATURES
from ocbench_data.store.reader import Reader

MAX_POOL_BYTES = 2**30
"""The most decoded data that are shuffled together when the whole dataset does not fit in memory."""
ORDER_BYTES = 16
"""The memory that shuffling takes for each sample: its index in this epoch and in the next."""


class ChunkDataset(Dataset[Batch]):
    """A sample for each step t: the observation at t - `delay` and the `chunk_length` actions from t on.

    No chunk runs past an episode's end or into steps that were not selected, and no history starts before the episode.
    There the nearest row is repeated, and marked in `action_is_pad` or `observation_is_pad`.

    Args:
        demos: What `load_dataset` returns.
        chunk_length: Actions in a sample. Default: the task's.
        history: Observations in a sample. Above 1 they gain a leading axis, oldest first.
        delay: Steps by which the observations lag behind the first action.
        episodes: Indices or a mask of the episodes to serve. Default: all.
        success: True serves the successful episodes, False the others and None all. "auto" is True, or None with
            `transitions`, because values cannot be learned from successes alone.
        subtask: Serve only the segments of these subtasks.
        mistake: Serve only the segments that are, or are not, mistakes.
        transitions: Add the rewards, the observation after the chunk and a bootstrap `mask`.
        images: Add the images. Samples then start only at recorded frames. Default: if the dataset was made for a
            `visual-` task.
        memory: The most decoded bytes that `batches` keeps. Default: half of what the process may use.
    """

    def __init__(
        self,
        demos: Reader,
        chunk_length: int | None = None,
        history: int = 1,
        *,
        delay: int = 0,
        episodes: Collection[int] | None = None,
        success: bool | Literal["auto"] | None = "auto",
        subtask: str | Collection[str] | None = None,
        mistake: bool | None = None,
        transitions: bool = False,
        images: bool | None = None,
        memory: int | None = None,
    ) -> None:
        if not isinstance(demos, Reader):
            raise UsageError(f"ChunkDataset takes what load_dataset returns, not a {type(demos).__name__}")
        features = demos.features
        images = demos.wants_images if images is None else images
        if images and IMAGE_KEYS[0] not in features:
            raise DatasetError(
                f"{demos.root} lacks the images of some or all episodes, or was opened without them: "
                "add them with ocb-render, or pass images=False"
            )
        if not images and STATE not in features:
            raise DatasetError(f"{demos.root} has images and no state observations: pass images=True")
        state_interval = features[STATE].interval if STATE in features else 1
        stride = int(np.lcm(state_interval, features[IMAGE_KEYS[0]].interval if images else 1))
        chunk_length = demos.task.chunk_length if chunk_length is None else chunk_length
        self.demos = demos
        self.spec = self.shape = WindowSpec(chunk_length, history, delay, transitions, stride, state_interval)
        if delay % stride or (transitions and (stride > 1 or images)):
            raise UsageError(
                f"observations are served every {stride} steps: a delay must be a multiple of that, "
                "and transitions need states at every step (images=False)"
            )
        if success == "auto":
            success = None if transitions else True
        self.spans = select_spans(demos, stride, episodes=episodes, success=success, subtask=subtask, mistake=mistake)
        self.memory = usable_memory() // 2 if memory is None else memory
        require_within("memory", self.memory, 1)

        keys = [key for key in (STATE, "action") if key in features]
        if transitions:
            keys += [*STEP_FEATURES, FINAL_STATE]
        self._decoder = Decoder(demos, keys, self.spans)
        self._images = ImageLoader(demos, IMAGE_KEYS, self.spec) if images else None
        self._count = int(self.spans.samples.sum())
        self._fits_in_memory = self._decoder.nbytes + ORDER_BYTES * self._count <= self.memory
        if self._fits_in_memory:
            _ = self._all_windows  # decode before a DataLoader forks

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Return several samples. A DataLoader asks for a whole batch through this method."""
        return unbatch(self.gather(torch.as_tensor(indices, device="cpu")))

    def __getstate__(self) -> dict[str, Any]:
        """Leave the decoded data out of a pickled copy. A DataLoader's worker maps the same files again."""
        return {name: value for name, value in vars(self).items() if name != "_all_windows"}

    def gather(self, indices: Tensor) -> Batch:
        """Return the samples with these indices, stacked into a batch on the CPU."""
        if not -len(self) <= int(indices.min()) <= int(indices.max()) < len(self):
            raise IndexError(f"there are {len(self)} samples")
        return self._gather_with_images(self._all_windows, indices.cpu() % len(self))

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
        """Return endless shuffled batches. Each epoch serves every sample once, to one of the ranks.

        Args:
            batch_size: Samples in each of this rank's batches.
            device: Where to put the batches.
            seed: Decides the order. If the data exceed `memory`, the order depends on `memory` too.
            start: How many batches to skip, to resume a run.
            rank: Whose share to serve. Default: this process's rank, in the process group or under torchrun.
            world_size: How many ranks share the data. Default: those of the process group or of torchrun.
        """
        order = SampleOrder.for_batches(batch_size, seed, start, rank, world_size)
        shares = len(self) if self._fits_in_memory else len(self._decoder.block_sizes)
        require_within("world_size", order.world_size, 1, shares)
        features = self.demos.features
        state_size = features[STATE].shape[0] if STATE in features else 0
        image_bytes = self._images.sample_bytes if self._images else 0
        require_batch_fits(batch_size, self.spec.sample_bytes(state_size) + image_bytes)

        # Frames are looked up on the CPU, so with images a batch moves to its device only once it has them.
        gather_device = torch.device("cpu" if self._images else device)
        passes = self._epochs(order, gather_device) if self._fits_in_memory else self._pools(order, gather_device)
        batches = in_batches(passes, batch_size, gather_device)
        return self._images.prefetch(batches, torch.device(device)) if self._images else batches

    def peek(self, batch_size: int, device: str | torch.device = "cpu", *, images: bool = True) -> Iterator[Batch]:
        """Return endless random batches that are the same on every call and rank, for statistics and validation.

        Args:
            batch_size: Samples in a batch.
            device: Where to put the batches.
            images: False leaves the images out, which is much quicker.
        """
        if self._fits_in_memory:
            windows = self._all_windows
        else:
            blocks, _ = next(self._shuffled_pools(SampleOrder()))
            windows = self._windows_over(*self._decoder.decode_pool(blocks))
        gather = functools.partial(self._gather_with_images, windows) if images else windows.gather
        return random_batches(gather, len(windows), batch_size, torch.device(device))

    def _epochs(self, order: SampleOrder, device: torch.device) -> Iterator[tuple[Gather, Tensor]]:
        """Yield a pass over all the data for each epoch."""
        windows = self._all_windows.to_gpu_if_small(device)
        for samples in order.epochs(len(self)):
            yield windows.gather, samples.to(windows.device)

    def _pools(self, order: SampleOrder, device: torch.device) -> Iterator[tuple[Gather, Tensor]]:
        """Yield a pass over each pool of blocks, for data that do not fit in memory."""
        for blocks, samples in self._shuffled_pools(order):
            windows = self._windows_over(*self._decoder.decode_pool(blocks)).to_gpu_if_small(device)
            yield windows.gather, samples.to(windows.device)
            del windows  # free this pool before the next is decoded

    def _shuffled_pools(self, order: SampleOrder) -> Iterator[tuple[np.ndarray, Tensor]]:
        block_sizes, pool_bytes = self._decoder.block_sizes, min(self.memory // 2, MAX_POOL_BYTES)
        return order.pools(block_sizes, max(1, pool_bytes * len(block_sizes) // self._decoder.nbytes))

    def _gather_with_images(self, windows: Windows, samples: Tensor) -> Batch:
        batch = windows.gather(samples)
        return self._images.add_frames(batch) if self._images else batch

    @functools.cached_property
    def _all_windows(self) -> Windows:
        return self._windows_over(self._decoder.decode_all(), self.spans)

    def _windows_over(self, arrays: dict[str, np.ndarray], spans: Spans) -> Windows:
        return Windows.over(self.spec, arrays, spans, self.demos.lengths[np.unique(spans.episode)])
