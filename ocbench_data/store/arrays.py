"""Writing Zarr v3 arrays a few rows at a time.

An array is cut into chunks, which are compressed separately. A shard is a file that holds many chunks and ends with
an index of them. The shards are encoded here with numcodecs, because the zarr library needs a whole shard in memory
and passes all writes through one thread. Any Zarr reader opens the result.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc

from ocbench_data.store.checksums import Checksum
from ocbench_data.store.files import atomic_file
from ocbench_data.store.schema import Feature

blosc.use_threads = False  # Blosc's own threads would order a chunk's blocks differently from run to run

CHUNK_ROWS, MAX_CHUNK_BYTES = 4096, 2**24
"""The rows in a chunk of numbers, and the size before compression that a chunk of very wide rows is limited to."""
SHARD_FRAMES, MAX_SHARD_BYTES = 4096, 4096 * 224 * 224 * 3
"""The frames in a shard of pictures, and the size before compression that a shard of large pictures is limited to.

That keeps the largest datasets within the Hub's limit on files, and a shard within minutes of drawing.
"""
BLOCK_BYTES = 2**19
"""Blosc compresses a chunk in blocks of this size. Its default is smaller, which is slower and compresses less."""
NUMBER_LEVEL, FRAME_LEVEL = 1, 3
"""Zstandard's compression levels."""
INDEX_ENTRY_BYTES, CRC_BYTES = 16, 4
"""A shard's index has an (offset, length) entry for each chunk. The index and each chunk end with a CRC-32C."""
ABSENT_CHUNK = 2**64 - 1
"""The offset and length by which Zarr marks a chunk that a shard does not have."""


def frames_per_shard(feature: Feature) -> int:
    """Return how many pictures go in one file."""
    return max(1, min(SHARD_FRAMES, MAX_SHARD_BYTES // feature.row_bytes))


def _rows_per_chunk(feature: Feature) -> int:
    return 1 if feature.is_frame else max(1, min(CHUNK_ROWS, MAX_CHUNK_BYTES // feature.row_bytes))


def shard_name(feature: Feature, shard: int) -> str:
    """Return the name of a shard's file within its array's folder."""
    return f"c.{shard}" + ".0" * len(feature.shape)


def write_group(folder: Path) -> None:
    """Make a folder a Zarr group."""
    _write_json(folder, {"zarr_format": 3, "node_type": "group", "attributes": {}})


def write_array_metadata(folder: Path, feature: Feature, rows: int) -> None:
    """Write the `zarr.json` of an array that has `rows` rows, and whose shards are in `folder`."""
    dtype = np.dtype(feature.dtype)
    chunk_rows = min(_rows_per_chunk(feature), rows)
    shard_rows = min(frames_per_shard(feature), rows) if feature.is_frame else -(-rows // chunk_rows) * chunk_rows
    compression = {
        "cname": "zstd",
        "typesize": dtype.itemsize,
        "blocksize": BLOCK_BYTES,
        "clevel": FRAME_LEVEL if feature.is_frame else NUMBER_LEVEL,
        "shuffle": "noshuffle" if feature.is_frame and dtype.itemsize == 1 else "shuffle",
    }
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    codecs: list[Any] = [little_endian, {"name": "blosc", "configuration": compression}, {"name": "crc32c"}]
    if feature.shape and not feature.is_frame:
        codecs.insert(0, {"name": "transpose", "configuration": {"order": list(range(len(feature.shape), -1, -1))}})
    sharding = {
        "chunk_shape": [chunk_rows, *feature.shape],
        "codecs": codecs,
        "index_codecs": [little_endian, {"name": "crc32c"}],
        "index_location": "end",
    }
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [rows, *feature.shape],
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [shard_rows, *feature.shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {"f": "NaN", "b": False}.get(dtype.kind, 0),  # what zarr reads where a shard is missing
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    _write_json(folder, metadata)


def _write_json(folder: Path, document: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "zarr.json").write_text(json.dumps(document))


def _with_crc(payload: bytes) -> bytes:
    return payload + google_crc32c.value(payload).to_bytes(CRC_BYTES, "little")


def encode_image(image: np.ndarray, level: int = FRAME_LEVEL) -> bytes:
    """Return the chunk that stores one image, depth map or segmentation. Threads can call this in parallel."""
    shuffle = blosc.NOSHUFFLE if image.itemsize == 1 else blosc.SHUFFLE
    return _with_crc(blosc.compress(np.ascontiguousarray(image), b"zstd", level, shuffle, BLOCK_BYTES))


class ShardWriter:
    """Appends encoded chunks to a new shard. The file is closed between calls, so that many can be under way."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.path = path
        self._lengths: list[int] = []
        self._hash = hashlib.sha256()

    def append(self, chunk: bytes) -> None:
        """Write the next chunk."""
        self._write(chunk)
        self._lengths.append(len(chunk))

    def finish(self, slots: int | None = None) -> Checksum:
        """Write the index, with `slots` entries or one for each appended chunk, and return the file's checksum."""
        lengths = np.array(self._lengths, "<u8")
        index = np.full((slots or len(lengths), 2), ABSENT_CHUNK, "<u8")
        index[: len(lengths)] = np.stack([lengths.cumsum() - lengths, lengths], axis=1)
        self._write(_with_crc(index.tobytes()))
        return Checksum(self.path.stat().st_size, self._hash.hexdigest())

    def _write(self, content: bytes) -> None:
        self._hash.update(content)
        with self.path.open("ab") as file:
            file.write(content)


def _index_slots(feature: Feature, shard: int) -> int | None:
    """Return the entries in the index of a shard of pictures. An array's only shard is just as long as the array."""
    return frames_per_shard(feature) if shard else None


def write_image_shard(folder: Path, feature: Feature, shard: int, chunks: list[bytes]) -> None:
    """Write one shard of encoded pictures, so that the file is either whole or absent."""
    with atomic_file(folder / shard_name(feature, shard)) as draft:
        writer = ShardWriter(draft)
        for chunk in chunks:
            writer.append(chunk)
        writer.finish(_index_slots(feature, shard))


class FrameArrayWriter:
    """Writes an array of pictures in order, one to a chunk, holding none in memory."""

    def __init__(self, folder: Path, feature: Feature) -> None:
        self.folder, self.feature, self.rows = folder, feature, 0
        self._shards: list[ShardWriter] = []

    def append(self, frames: Iterable[np.ndarray | bytes]) -> None:
        """Add pictures, each an array of the feature's type or what `encode_image` has made of one."""
        for frame in frames:
            if self.rows % frames_per_shard(self.feature) == 0:
                self._shards.append(ShardWriter(self.folder / shard_name(self.feature, len(self._shards))))
            self._shards[-1].append(frame if isinstance(frame, bytes) else encode_image(frame))
            self.rows += 1

    def finish(self) -> dict[Path, Checksum]:
        """Complete the array, and return the checksums of its shards."""
        write_array_metadata(self.folder, self.feature, self.rows)
        return {shard.path: shard.finish(_index_slots(self.feature, i)) for i, shard in enumerate(self._shards)}


class NumberArrayWriter:
    """Writes an array of numbers as one shard, holding one chunk in memory.

    A chunk is stored transposed, so that the successive values of each entry lie together and compress well.
    """

    def __init__(self, folder: Path, feature: Feature) -> None:
        self.folder, self.feature, self.rows = folder, feature, 0
        self._shard = ShardWriter(folder / shard_name(feature, 0))
        self._chunk_rows = _rows_per_chunk(feature)
        self._chunk = np.zeros((*reversed(feature.shape), self._chunk_rows), feature.dtype)

    def append(self, rows: np.ndarray) -> None:
        """Add an array of shape (rows, *feature.shape)."""
        while len(rows):
            start = self.rows % self._chunk_rows
            taken, rows = rows[: self._chunk_rows - start], rows[self._chunk_rows - start :]
            self._chunk[..., start : start + len(taken)] = taken.T
            self.rows += len(taken)
            if self.rows % self._chunk_rows == 0:
                self._encode(self._chunk)

    def finish(self) -> dict[Path, Checksum]:
        """Complete the array, and return the checksum of its shard."""
        if filled := self.rows % self._chunk_rows:
            # The last chunk is padded with zeros, unless it is the only one, which is just as long as the array.
            self._chunk[..., filled:] = 0
            self._encode(np.ascontiguousarray(self._chunk[..., : self.rows]))
        write_array_metadata(self.folder, self.feature, self.rows)
        return {self._shard.path: self._shard.finish()}

    def _encode(self, chunk: np.ndarray) -> None:
        self._shard.append(_with_crc(blosc.compress(chunk, b"zstd", NUMBER_LEVEL, blosc.SHUFFLE, BLOCK_BYTES)))


def array_writer(folder: Path, feature: Feature) -> FrameArrayWriter | NumberArrayWriter:
    """Return a writer with `append(rows)` and `finish()` for a new array in `folder`."""
    return (FrameArrayWriter if feature.is_frame else NumberArrayWriter)(folder, feature)
