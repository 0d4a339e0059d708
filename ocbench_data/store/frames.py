"""Reading single images straight from their shards. A call through zarr costs six times the decoding."""

import os

import google_crc32c
import numpy as np
from numcodecs import blosc

from ocbench_data.store.arrays import CRC, INDEX_ENTRY, shard_name
from ocbench_data.store.integrity import damaged
from ocbench_data.store.reader import Reader


class FrameReader:
    """Decodes images one by one. It keeps no file open, so it is safe across forks and its memory stays flat."""

    def __init__(self, demos: Reader) -> None:
        self.demos = demos

    def read(self, key: str, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the (..., H, W, 3) frames recorded at these steps of these episodes, which broadcast together."""
        demos, feature = self.demos, self.demos.features[key]
        offsets = demos.offsets(key)
        episodes, steps = np.broadcast_arrays(episodes, steps)
        frames = np.empty((*steps.shape, *feature.shape), feature.dtype)
        for frame, episode, step in zip(frames.reshape(-1, *feature.shape), episodes.flat, steps.flat, strict=True):
            part = demos.part_of(episode)
            slots = demos.rows_per_shard(part, key)
            shard, slot = divmod(int(offsets[episode] - offsets[part.first_episode] + step // feature.interval), slots)
            name = f"{part.group('images')}/{key}/{shard_name(feature, shard)}"
            chunk = _read_chunk(f"{demos.root}/{name}", part.files[name].size - CRC - slots * INDEX_ENTRY, slot)
            if not chunk:
                raise damaged(demos.root, name, "fails its checksum")
            blosc.decompress(chunk, frame)
        return frames


def _read_chunk(path: str, index_start: int, slot: int) -> bytes | None:
    """Return a chunk's content, or None if it is damaged. A damaged index entry fails the chunk's own checksum."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        entry = os.pread(descriptor, INDEX_ENTRY, index_start + slot * INDEX_ENTRY)
        offset, length = int.from_bytes(entry[:8], "little"), int.from_bytes(entry[8:], "little")
        content = os.pread(descriptor, length, offset) if offset + length <= index_start else b""
    finally:
        os.close(descriptor)
    payload = content[:-CRC]
    return payload if google_crc32c.value(payload) == int.from_bytes(content[-CRC:], "little") else None
