"""Reading single images straight from their shards. A call through zarr costs six times the decoding."""

import os

import google_crc32c
import numpy as np
from numcodecs import blosc

from ocbench_data.store.arrays import FRAMES_PER_SHARD
from ocbench_data.store.reader import Reader, damaged

INDEX_ENTRY, CHECKSUM = 16, 4
"""Bytes. A shard ends with an (offset, length) for each frame; that index and each frame end with a CRC-32C."""


class FrameReader:
    """It keeps nothing open and caches nothing, so it is safe across forks and its memory stays flat."""

    def __init__(self, demos: Reader) -> None:
        self.demos = demos

    def read(self, key: str, episodes: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The frames recorded at these steps of these episodes, which broadcast together."""
        demos, feature = self.demos, self.demos.features[key]
        offsets = demos.offsets(key)
        episodes, steps = np.broadcast_arrays(episodes, steps)
        frames = np.empty((*steps.shape, *feature.shape), feature.dtype)
        for frame, episode, step in zip(frames.reshape(-1, *feature.shape), episodes.flat, steps.flat, strict=True):
            part = demos.part_of(episode)
            shard, slot = divmod(
                int(offsets[episode] - offsets[part.first_episode] + step // feature.interval), FRAMES_PER_SHARD
            )
            name = f"{part.group('images')}/{key}/c.{shard}.0.0.0"
            path, index_size = f"{demos.root}/{name}", FRAMES_PER_SHARD * INDEX_ENTRY + CHECKSUM
            descriptor = os.open(path, os.O_RDONLY)
            try:
                index = _checked(os.pread(descriptor, index_size, part.files[name].size - index_size), path)
                offset, length = np.frombuffer(index, "<u8", 2, slot * INDEX_ENTRY).tolist()
                blosc.decompress(_checked(os.pread(descriptor, length, offset), path), frame)
            finally:
                os.close(descriptor)
        return frames


def _checked(content: bytes, path: str) -> bytes:
    payload = content[:-CHECKSUM]
    if not payload or google_crc32c.value(payload) != int.from_bytes(content[-CHECKSUM:], "little"):
        raise damaged(path, "fails its checksum")
    return payload
