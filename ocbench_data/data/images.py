"""Adding camera frames to batches. Frames are too large to decode ahead, so they are read for each batch."""

import contextlib
from collections.abc import Generator, Iterator, Sequence

import torch

from ocbench_data.data.batching import to_device
from ocbench_data.data.spec import WindowSpec
from ocbench_data.data.windows import Batch
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.runtime.prefetch import prefetched
from ocbench_data.store.frames import FrameReader
from ocbench_data.store.reader import Reader

MAX_THREADS = 4
"""The most threads that decode frames. Each works on a batch of its own."""


class ImageLoader:
    """Reads the frames that samples observe.

    Args:
        demos: The dataset that the samples come from.
        keys: The features to read, such as `observation.images.front`.
        spec: Which steps a sample observes.
    """

    def __init__(self, demos: Reader, keys: Sequence[str], spec: WindowSpec) -> None:
        self.keys, self.spec = keys, spec
        self._frames = FrameReader(demos)
        step_bytes = sum(demos.features[key].row_bytes for key in keys)
        self.sample_bytes = spec.history * step_bytes * (1 + MAX_THREADS)
        """The memory that one sample's frames take, counting the batches that are decoded ahead."""

    def add_frames(self, batch: Batch) -> Batch:
        """Add the frames to a batch on the CPU, in their stored type, and return it. A history adds a second axis."""
        steps = self.spec.observed_steps(batch["frame_index"]).clamp(min=0).numpy()
        episodes = batch["episode_index"].numpy().reshape(-1, *[1] * (steps.ndim - 1))
        for key in self.keys:
            batch[key] = torch.from_numpy(self._frames.read(key, episodes, steps))
        return batch

    def prefetch(self, batches: Iterator[Batch], device: torch.device) -> Generator[Batch, None, None]:
        """Yield CPU batches with their frames added, on `device`. The next few are decoded meanwhile, in threads."""

        def decode(batch: Batch) -> Batch:
            batch = self.add_frames(batch)
            if device.type != "cuda":
                return batch
            with torch.cuda.device(device):  # or this thread would start a CUDA context on the first GPU
                return {key: rows.pin_memory() for key, rows in batch.items()}  # so that copying them never waits

        with contextlib.closing(prefetched(decode, batches, min(usable_cores(), MAX_THREADS))) as decoded:
            for batch in decoded:
                yield to_device(batch, device)
