"""Decompressing the selected episodes into flat arrays: all at once, or a pool of blocks at a time."""

import hashlib

import numpy as np

from ocbench_data.data.action_spaces import read_actions
from ocbench_data.data.episodes import Episodes
from ocbench_data.data.shared import Layout, layout_bytes, shared_arrays
from ocbench_data.data.spans import Spans
from ocbench_data.data.spec import RETURNS, WindowSpec
from ocbench_data.store.reader import Reader

BLOCK_STEPS = 2**15
"""Episodes are decoded in blocks of about this many steps. Past memory, blocks are also the unit of shuffling."""


class Decoder:
    """Decodes the arrays of the episodes that have samples. A block is a run of consecutive such episodes.

    Args:
        demos: The dataset.
        spec: Names the arrays to decode.
        spans: The selected samples.
    """

    def __init__(self, demos: Episodes, spec: WindowSpec, spans: Spans) -> None:
        self.demos, self.spec, self.spans = demos, spec, spans
        block = demos.offsets("action")[spans.episode] // BLOCK_STEPS
        self.bounds = np.flatnonzero(np.diff(block, prepend=-1, append=block[-1] + 1))
        """Block i has the spans from `bounds[i]` up to `bounds[i + 1]`."""
        self.blocks = len(self.bounds) - 1
        """The number of blocks."""
        self.nbytes = layout_bytes(self._layout(spans))
        """The size of all the decoded arrays."""

    def decode_all(self, *, fits_in_memory: bool) -> dict[str, np.ndarray]:
        """Return the arrays of all blocks. Those of a stored dataset are files that other processes share."""
        demos, spec = self.demos, self.spec
        if not isinstance(demos, Reader):
            return self.decode_pool(np.arange(self.blocks))[0]
        discount = spec.discount if RETURNS in spec.arrays else None
        content = f"{demos.manifest.digest} {demos.split} {spec.arrays} {spec.action_space} {discount}"
        name = hashlib.sha256(content.encode() + np.unique(self.spans.episode).tobytes()).hexdigest()[:24]
        blocks = map(self._decode_block, range(self.blocks))
        return shared_arrays(name, self._layout(self.spans), blocks, preload=fits_in_memory)

    def decode_pool(self, blocks: np.ndarray) -> tuple[dict[str, np.ndarray], Spans]:
        """Return the arrays of some blocks, in this process's own memory, and the spans of those blocks."""
        spans = self.spans.take(np.concatenate([np.arange(*self.bounds[block : block + 2]) for block in blocks]))
        arrays = {key: np.empty(shape, dtype) for key, (shape, dtype) in self._layout(spans).items()}
        filled = dict.fromkeys(arrays, 0)
        for block in blocks:
            for key, rows in self._decode_block(block).items():
                arrays[key][filled[key] : filled[key] + len(rows)] = rows
                filled[key] += len(rows)
        return arrays, spans

    def _decode_block(self, block: int) -> dict[str, np.ndarray]:
        """Return the rows of a block's episodes, leaving out the episodes between them that have no samples."""
        chosen = self.spans.episode[self.bounds[block] : self.bounds[block + 1]]
        start, stop = int(chosen[0]), int(chosen[-1]) + 1
        is_chosen = np.isin(np.arange(start, stop), chosen)
        arrays = {}
        for key, array in self.spec.arrays.items():
            rows = self._read(key, start, stop)
            if not is_chosen.all():
                rows = rows[np.repeat(is_chosen, array.row_counts(self.demos.lengths[start:stop]))]
            arrays[key] = rows.astype(array.dtype, copy=False)
        return arrays

    def _read(self, key: str, start: int, stop: int) -> np.ndarray:
        """Return the rows of a range of episodes. If a final row is wanted and not stored, the last one is repeated."""
        demos, lengths = self.demos, self.demos.lengths[start:stop]
        if key == "action":
            return read_actions(demos, self.spec.action_space, start, stop)
        if key == RETURNS:
            returns = discounted_returns(demos.read("next.reward", start, stop), lengths, self.spec.discount)
            return np.insert(returns, lengths.cumsum(), 0.0)
        rows = demos.read(key, start, stop)
        if not self.spec.arrays[key].with_final:
            return rows
        feature = demos.features[key]
        ends = feature.rows(lengths).cumsum()
        finals = demos.read(key, start, stop, final=True) if feature.final else rows[ends - 1]
        return np.insert(rows, ends, finals, axis=0)

    def _layout(self, spans: Spans) -> Layout:
        """Return the shape and type that each array has for the episodes of some spans."""
        lengths = self.demos.lengths[np.unique(spans.episode)]
        return {
            key: ((int(array.row_counts(lengths).sum()), *array.shape), array.dtype)
            for key, array in self.spec.arrays.items()
        }


def discounted_returns(rewards: np.ndarray, lengths: np.ndarray, discount: float) -> np.ndarray:
    """Return, for each step of episodes that lie back to back, the discounted sum of its episode's rewards from it on.

    Each round doubles the number of rewards that the sums cover, so there is no loop over steps or episodes.
    """
    returns = rewards.astype(np.float64)
    steps_left = np.repeat(lengths.cumsum(), lengths) - np.arange(len(rewards))
    covered = 1
    while covered < lengths.max():
        returns[:-covered] += discount**covered * returns[covered:] * (steps_left[:-covered] > covered)
        covered *= 2
    return returns
