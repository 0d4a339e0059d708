"""Action chunks with the observations that they start from."""

import contextlib
import functools
import hashlib
import itertools
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ocbench_data.data.order import (
    Run,
    in_batches,
    random_batches,
    require_batch_fits,
    serving_order,
    shuffled_epochs,
    shuffled_pools,
)
from ocbench_data.data.selection import select_spans
from ocbench_data.data.shared import shared_arrays
from ocbench_data.data.windows import FINAL_STATE, STATE, Batch, Spans, Windows, WindowSpec
from ocbench_data.errors import DatasetError, UsageError, require_within
from ocbench_data.runtime.machine import usable_cores, usable_memory
from ocbench_data.runtime.prefetch import prefetched
from ocbench_data.store.frames import FrameReader
from ocbench_data.store.manifest import IMAGE_KEYS
from ocbench_data.store.parts import STEP_FEATURES
from ocbench_data.store.reader import Reader

BLOCK_STEPS = 2**15
"""Episodes are decoded, and past memory shuffled, in blocks of about so many steps."""
LARGEST_POOL = 2**30
DECODING_THREADS = 4
ALONE = {"seed": 0, "rank": 0, "world_size": 1, "skip": 0}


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
        self.demos, self.frames = demos, FrameReader(demos) if images else None
        if not self.frames and STATE not in features:
            raise DatasetError(f"{demos.root} has images and no state observations: ask for images")
        state_interval = features[STATE].interval if STATE in features else 1
        stride = int(np.lcm(state_interval, features[IMAGE_KEYS[0]].interval if self.frames else 1))
        chunk_length = demos.task.chunk_length if chunk_length is None else chunk_length
        self.shape = WindowSpec(chunk_length, history, delay, transitions, stride, state_interval)
        if delay % stride or (transitions and (stride > 1 or self.frames)):
            raise UsageError(
                f"observations are served every {stride} steps: a delay must be a multiple of that, "
                "and transitions need states at every step (images=False)"
            )
        if success == "auto":
            success = None if transitions else True
        self.spans = select_spans(demos, stride, episodes=episodes, success=success, subtask=subtask, mistake=mistake)
        self.memory = usable_memory() // 2 if memory is None else memory
        require_within("memory", self.memory, 1)
        self._keys = [key for key in (STATE, "action") if key in features] + [*STEP_FEATURES, FINAL_STATE] * transitions
        self._count = int(self.spans.samples.sum())

        # Blocks are ranges of spans.
        block = demos.offsets("action")[self.spans.episode] // BLOCK_STEPS
        self._bounds = np.flatnonzero(np.diff(block, prepend=-1, append=block[-1] + 1))
        self._nbytes = sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in self._layout(self.spans).values())
        self._resident = self._nbytes + 16 * self._count <= self.memory
        if self._resident:
            _ = self._windows  # decode before a DataLoader forks

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Batch:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """A DataLoader asks for a whole batch through this."""
        batch = self.gather(torch.as_tensor(indices, device="cpu"))
        return [
            dict(zip(batch, sample, strict=True))
            for sample in zip(*(rows.unbind() for rows in batch.values()), strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_windows"}  # a worker maps it anew

    def gather(self, indices: Tensor) -> Batch:
        """The samples with these indices, stacked."""
        if not -len(self) <= int(indices.min()) <= int(indices.max()) < len(self):
            raise IndexError(f"there are {len(self)} samples")
        return self._gather(self._windows, indices.cpu() % len(self))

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
        """Endless shuffled batches. Each epoch serves every sample once, to one of the ranks.

        The order depends on `seed`, and on `memory` if the data exceed it. `start` skips so many batches.
        """
        order = serving_order(batch_size, seed, start, rank, world_size)
        require_within("world_size", order["world_size"], 1, len(self) if self._resident else len(self._bounds) - 1)
        features, device = self.demos.features, torch.device(device)
        image_bytes = sum(features[key].row_bytes for key in IMAGE_KEYS) if self.frames else 0
        state_size = features[STATE].shape[0] if STATE in features else 0
        require_batch_fits(batch_size, self.shape.sample_bytes(state_size, image_bytes * (1 + DECODING_THREADS)))
        runs = self._epochs(device, order) if self._resident else self._pools(device, order)
        if not self.frames:
            return in_batches(runs, batch_size, device)
        return self._with_prefetched_images(in_batches(runs, batch_size, torch.device("cpu")), device)

    def _with_prefetched_images(self, batches: Iterator[Batch], device: torch.device) -> Generator[Batch, None, None]:
        """Decode the next batches' images in threads. For a GPU they are pinned, so that copying them never waits."""

        def decode(batch: Batch) -> Batch:
            batch = self._add_images(batch)
            if device.type != "cuda":
                return batch
            with torch.cuda.device(device):  # or this thread would start a context on the first GPU
                return {key: rows.pin_memory() for key, rows in batch.items()}

        with contextlib.closing(prefetched(decode, batches, min(usable_cores(), DECODING_THREADS))) as decoded:
            for batch in decoded:
                yield {key: rows.to(device, non_blocking=True) for key, rows in batch.items()}

    def peek(self, batch_size: int, device: str | torch.device = "cpu", *, images: bool = True) -> Iterator[Batch]:
        """Random batches that are the same on every call and every rank, for statistics and validation."""
        windows = self._windows if self._resident else self._decode_pool(next(self._shuffled_pools(ALONE))[0])
        return random_batches(
            functools.partial(self._gather, windows) if images else windows.gather, len(windows), batch_size, device
        )

    def _epochs(self, device: torch.device, order: dict[str, int]) -> Iterator[Run]:
        windows = self._placed(self._windows, device)
        for samples in shuffled_epochs(len(self), **order):
            yield windows.gather, samples.to(windows.ends.device)

    def _shuffled_pools(self, order: dict[str, int]) -> Iterator[tuple[np.ndarray, Tensor]]:
        sizes = np.add.reduceat(self.spans.samples, self._bounds[:-1])
        return shuffled_pools(sizes, max(1, min(self.memory // 2, LARGEST_POOL) * len(sizes) // self._nbytes), **order)

    def _pools(self, device: torch.device, order: dict[str, int]) -> Iterator[Run]:
        for blocks, samples in self._shuffled_pools(order):
            windows = self._placed(self._decode_pool(blocks), device)
            yield windows.gather, samples.to(windows.ends.device)
            del windows

    def _placed(self, windows: Windows, device: torch.device) -> Windows:
        return windows if self.frames else windows.near(device)

    def _gather(self, windows: Windows, samples: Tensor) -> Batch:
        return self._add_images(windows.gather(samples))

    def _add_images(self, batch: Batch) -> Batch:
        if self.frames:
            steps = self.shape.observed_steps(batch["frame_index"]).clamp(min=0).numpy()
            for key in IMAGE_KEYS:
                frames = torch.from_numpy(self.frames.read(key, batch["episode_index"].numpy()[:, None], steps))
                batch[key] = frames if self.shape.history > 1 else frames[:, 0]
        return batch

    @functools.cached_property
    def _windows(self) -> Windows:
        content = f"{self.demos.manifest.digest} {self.demos.split} {self._keys}".encode()
        name = hashlib.sha256(content + np.unique(self.spans.episode).tobytes()).hexdigest()[:24]
        blocks = range(len(self._bounds) - 1)
        columns = shared_arrays(name, self._layout(self.spans), lambda: map(self._decode, blocks))
        return Windows.over(self.shape, columns, self.spans, self.demos.lengths[np.unique(self.spans.episode)])

    def _decode_pool(self, blocks: np.ndarray) -> Windows:
        rows = np.concatenate([np.arange(*self._bounds[block : block + 2]) for block in blocks])
        spans = Spans(*(column[rows] for column in self.spans))
        columns = {key: np.empty(shape, dtype) for key, (shape, dtype) in self._layout(spans).items()}
        filled = dict.fromkeys(columns, 0)
        for key, piece in itertools.chain.from_iterable(self._decode(block).items() for block in blocks):
            columns[key][filled[key] : filled[key] + len(piece)] = piece
            filled[key] += len(piece)
        return Windows.over(self.shape, columns, spans, self.demos.lengths[np.unique(spans.episode)])

    def _rows(self, key: str, episodes: np.ndarray) -> np.ndarray:
        return (
            np.ones_like(episodes)
            if key == FINAL_STATE
            else self.demos.features[key].rows(self.demos.lengths[episodes])
        )

    def _layout(self, spans: Spans) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
        episodes = np.unique(spans.episode)
        features = {key: self.demos.features[key.removeprefix("final.")] for key in self._keys}
        return {
            key: ((int(self._rows(key, episodes).sum()), *f.shape), _served(f.dtype)) for key, f in features.items()
        }

    def _decode(self, block: int) -> dict[str, np.ndarray]:
        """The rows of a block's chosen episodes."""
        chosen = self.spans.episode[self._bounds[block] : self._bounds[block + 1]]
        start, stop = int(chosen[0]), int(chosen[-1]) + 1
        episodes = np.arange(start, stop)
        columns = {}
        for key in self._keys:
            rows = self.demos.read(key.removeprefix("final."), start, stop, final=key == FINAL_STATE)
            kept = np.repeat(np.isin(episodes, chosen), self._rows(key, episodes))
            columns[key] = (rows if kept.all() else rows[kept]).astype(_served(rows.dtype), copy=False)
        return columns


def _served(dtype: str | np.dtype) -> np.dtype:
    return np.dtype(bool if np.dtype(dtype).kind == "b" else np.float32)
