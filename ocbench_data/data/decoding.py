"""Decompressing the selected episodes into flat arrays: all at once, or a pool of blocks at a time."""

import hashlib
from collections.abc import Sequence

import numpy as np

from ocbench_data.data.shared import Layout, layout_bytes, shared_arrays
from ocbench_data.data.windows import FINAL_STATE, Spans
from ocbench_data.store.reader import Reader

BLOCK_STEPS = 2**15
"""Episodes are decoded in blocks of about this many steps. Past memory, blocks are also the unit of shuffling."""


class Decoder:
    """Reads some arrays of the episodes that have samples. A block is a run of consecutive such episodes.

    Args:
        demos: The dataset.
        keys: The arrays to read.
        spans: The selected samples.
    """

    def __init__(self, demos: Reader, keys: Sequence[str], spans: Spans) -> None:
        self.demos, self.keys, self.spans = demos, keys, spans
        block = demos.offsets("action")[spans.episode] // BLOCK_STEPS
        self._bounds = np.flatnonzero(np.diff(block, prepend=-1, append=block[-1] + 1))
        """Block i has the spans from `_bounds[i]` up to `_bounds[i + 1]`."""
        self.block_sizes = np.add.reduceat(spans.samples, self._bounds[:-1])
        """The number of samples in each block."""
        self.nbytes = layout_bytes(self._layout(spans))
        """The size of all the decoded arrays."""

    def decode_all(self) -> dict[str, np.ndarray]:
        """Return the arrays of all blocks, as memory-mapped files that are shared with other processes."""
        content = f"{self.demos.manifest.digest} {self.demos.split} {self.keys}".encode()
        name = hashlib.sha256(content + np.unique(self.spans.episode).tobytes()).hexdigest()[:24]
        return shared_arrays(name, self._layout(self.spans), map(self._decode_block, range(len(self.block_sizes))))

    def decode_pool(self, blocks: np.ndarray) -> tuple[dict[str, np.ndarray], Spans]:
        """Return the arrays of some blocks, in this process's own memory, and the spans of those blocks."""
        spans = self.spans.take(np.concatenate([np.arange(*self._bounds[block : block + 2]) for block in blocks]))
        arrays = {key: np.empty(shape, dtype) for key, (shape, dtype) in self._layout(spans).items()}
        filled = dict.fromkeys(arrays, 0)
        for block in blocks:
            for key, rows in self._decode_block(block).items():
                arrays[key][filled[key] : filled[key] + len(rows)] = rows
                filled[key] += len(rows)
        return arrays, spans

    def _decode_block(self, block: int) -> dict[str, np.ndarray]:
        """Return the rows of a block's episodes, leaving out the episodes between them that have no samples."""
        chosen = self.spans.episode[self._bounds[block] : self._bounds[block + 1]]
        start, stop = int(chosen[0]), int(chosen[-1]) + 1
        episodes = np.arange(start, stop)
        arrays = {}
        for key in self.keys:
            rows = self.demos.read(key.removeprefix("final."), start, stop, final=key == FINAL_STATE)
            kept = np.repeat(np.isin(episodes, chosen), self._row_counts(key, episodes))
            arrays[key] = (rows if kept.all() else rows[kept]).astype(_served_dtype(rows.dtype), copy=False)
        return arrays

    def _row_counts(self, key: str, episodes: np.ndarray) -> np.ndarray:
        """Return how many rows each of these episodes has in an array."""
        if key == FINAL_STATE:
            return np.ones_like(episodes)
        return self.demos.features[key].rows(self.demos.lengths[episodes])

    def _layout(self, spans: Spans) -> Layout:
        """Return the shape and type that each array has for the episodes of some spans."""
        episodes = np.unique(spans.episode)
        features = {key: self.demos.features[key.removeprefix("final.")] for key in self.keys}
        return {
            key: ((int(self._row_counts(key, episodes).sum()), *feature.shape), _served_dtype(feature.dtype))
            for key, feature in features.items()
        }


def _served_dtype(stored: str | np.dtype) -> np.dtype:
    """Return the type in which a stored array is served: flags stay flags, and numbers become float32."""
    return np.dtype(bool if np.dtype(stored).kind == "b" else np.float32)
