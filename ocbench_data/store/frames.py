"""Reading single pictures straight from their shards. A call through zarr would cost six times the decoding."""

import os
from collections.abc import Iterator

import google_crc32c
import numpy as np
from numcodecs import blosc

from ocbench_data.store.arrays import CRC_BYTES, INDEX_ENTRY_BYTES, shard_name
from ocbench_data.store.integrity import damaged
from ocbench_data.store.reader import Reader


class FrameReader:
    """Decodes a dataset's images, depth maps or segmentations one by one.

    It keeps no file open, so it is safe across forks and its memory stays flat.
    """

    def __init__(self, demos: Reader) -> None:
        self.demos = demos

    def read(self, key: str, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the latest frames of array `key` at these steps of these episodes.

        `episodes` and `steps` broadcast together, and the result has their shape followed by that of a frame.
        """
        feature = self.demos.features[key]
        episodes, steps = np.broadcast_arrays(episodes, steps)
        frames = np.empty((*steps.shape, *feature.shape), feature.dtype)
        for frame, episode, step in zip(frames.reshape(-1, *feature.shape), episodes.flat, steps.flat, strict=True):
            blosc.decompress(self._chunk(key, episode, step // feature.interval)[:-CRC_BYTES], frame)
        return frames

    def chunks(self, key: str, episode: int) -> Iterator[bytes]:
        """Yield the frames of one episode as they are stored, which is as `encode_image` returns them."""
        for row in range(self.demos.features[key].rows(self.demos.lengths[episode])):
            yield self._chunk(key, episode, row)

    def _chunk(self, key: str, episode: int, row: int) -> bytes:
        """Return the stored form of an episode's frame number `row`, after checking it."""
        demos, feature = self.demos, self.demos.features[key]
        part, offsets = demos.part_of(episode), demos.offsets(key)
        slots = demos.rows_per_shard(part, key)
        shard, slot = divmod(int(offsets[episode] - offsets[part.first_episode] + row), slots)
        name = f"{part.group(feature.group)}/{key}/{shard_name(feature, shard)}"
        index_start = part.files[name].size - CRC_BYTES - slots * INDEX_ENTRY_BYTES
        if not (chunk := _read_chunk(f"{demos.root}/{name}", index_start, slot)):
            raise damaged(demos.root, name, "fails its checksum")
        return chunk


def _read_chunk(path: str, index_start: int, slot: int) -> bytes | None:
    """Return chunk number `slot` of a shard whose index starts at byte `index_start`, or None if it is damaged.

    The index's own checksum is not read, because a damaged entry leads to bytes that fail the chunk's checksum.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        entry = os.pread(descriptor, INDEX_ENTRY_BYTES, index_start + slot * INDEX_ENTRY_BYTES)
        offset, length = int.from_bytes(entry[:8], "little"), int.from_bytes(entry[8:], "little")
        content = os.pread(descriptor, length, offset) if offset + length <= index_start else b""
    finally:
        os.close(descriptor)
    is_sound = google_crc32c.value(content[:-CRC_BYTES]) == int.from_bytes(content[-CRC_BYTES:], "little")
    return content if is_sound else None
