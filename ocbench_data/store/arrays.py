"""Writing Zarr v3 arrays a few rows at a time.

The shards are encoded here with numcodecs, because the zarr library needs a whole shard in memory and passes all
writes through one thread. Any Zarr reader opens the result.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
from numcodecs import blosc

from ocbench_data.store.files import atomic_file
from ocbench_data.store.manifest import Checksum, Feature

blosc.use_threads = False  # Blosc's own threads would order a chunk's blocks differently from run to run

CHUNK_ROWS = 4096
"""Rows in a chunk of numbers. Images go one to a chunk."""
BLOCK_BYTES = 2**19
"""Blosc compresses a chunk in blocks of this size. With its default, which is smaller, it is slower and worse."""
INDEX_ENTRY, CRC = 16, 4
"""Bytes. A shard ends with an (offset, length) for each chunk. That index and each chunk end with a CRC-32C."""


def frames_per_shard(feature: Feature) -> int:
    """Return how many images go in a file: 4,096 up to 224 x 224, and fewer of a larger size.

    That keeps the largest datasets within the Hub's limit on files, and a shard within minutes of drawing.
    """
    return min(4096, 4096 * 224**2 * 3 // feature.row_bytes) or 1


def shard_name(feature: Feature, shard: int) -> str:
    """Return the name of a shard's file within its array's folder."""
    return f"c.{shard}" + ".0" * len(feature.shape)


def write_group(folder: Path) -> None:
    """Make a folder a Zarr group."""
    _write_json(folder, {"zarr_format": 3, "node_type": "group", "attributes": {}})


def write_array_metadata(folder: Path, feature: Feature, rows: int) -> None:
    """Describe an array of so many rows, whose shards are in `folder`."""
    is_image = feature.group == "images"
    chunk = 1 if is_image else min(CHUNK_ROWS, rows)
    shard = min(frames_per_shard(feature), rows) if is_image else -(-rows // chunk) * chunk
    dtype = np.dtype(feature.dtype)
    little_endian = {"name": "bytes", "configuration": {"endian": "little"}}
    compression = {"cname": "zstd", "typesize": dtype.itemsize, "blocksize": BLOCK_BYTES}
    compression |= {"clevel": 3, "shuffle": "noshuffle"} if is_image else {"clevel": 1, "shuffle": "shuffle"}
    transpose = [{"name": "transpose", "configuration": {"order": [1, 0]}}] if len(feature.shape) == 1 else []
    sharding = {
        "chunk_shape": [chunk, *feature.shape],
        "codecs": [*transpose, little_endian, {"name": "blosc", "configuration": compression}, {"name": "crc32c"}],
        "index_codecs": [little_endian, {"name": "crc32c"}],
        "index_location": "end",
    }
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [rows, *feature.shape],
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [shard, *feature.shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": {"f": "NaN", "b": False}.get(dtype.kind, 0),  # what zarr reads where a shard is missing
        "codecs": [{"name": "sharding_indexed", "configuration": sharding}],
    }
    _write_json(folder, metadata)


def _write_json(folder: Path, document: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "zarr.json").write_text(json.dumps(document))


def _with_crc(payload: bytes) -> bytes:
    return payload + google_crc32c.value(payload).to_bytes(CRC, "little")


def encode_image(image: np.ndarray, level: int = 3) -> bytes:
    """Return the chunk that stores an (H, W, 3) image. Threads can call this in parallel."""
    return _with_crc(blosc.compress(np.ascontiguousarray(image), b"zstd", level, blosc.NOSHUFFLE, BLOCK_BYTES))


class ShardWriter:
    """Appends encoded chunks to a shard's file. It keeps the file closed between calls, so many can be under way."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"")
        self.path, self.lengths, self._hash = path, list[int](), hashlib.sha256()

    def append(self, chunk: bytes) -> None:
        self._write(chunk)
        self.lengths.append(len(chunk))

    def finish(self, slots: int | None = None) -> Checksum:
        """Write the index, for `slots` chunks or just those appended, and return the file's checksum."""
        lengths = np.array(self.lengths, "<u8")
        index = np.full((slots or len(lengths), 2), 2**64 - 1, "<u8")  # the marker of a chunk that is absent
        index[: len(lengths)] = np.stack([lengths.cumsum() - lengths, lengths], axis=1)
        self._write(_with_crc(index.tobytes()))
        return Checksum(self.path.stat().st_size, self._hash.hexdigest())

    def _write(self, content: bytes) -> None:
        self._hash.update(content)
        with self.path.open("ab") as file:
            file.write(content)


def write_image_shard(folder: Path, feature: Feature, shard: int, chunks: list[bytes]) -> None:
    """Write one shard of encoded images, so that the file is either whole or absent."""
    with atomic_file(folder / shard_name(feature, shard)) as draft:
        writer = ShardWriter(draft)
        for chunk in chunks:
            writer.append(chunk)
        writer.finish(frames_per_shard(feature) if shard else None)  # an array's only shard is as long as the array


class ImageArrayWriter:
    """Writes an array of images in order, holding at most one compressed shard in memory."""

    def __init__(self, folder: Path, feature: Feature) -> None:
        self.folder, self.feature, self.rows = folder, feature, 0
        self._chunks: list[bytes] = []

    def append(self, images: np.ndarray) -> None:
        for image in images:
            self._chunks.append(encode_image(image))
            self.rows += 1
            if len(self._chunks) == frames_per_shard(self.feature):
                self._write_shard()

    def finish(self) -> dict[Path, Checksum]:
        """Complete the array. Returns no checksums, which leaves them to be read from the files."""
        if self._chunks:
            self._write_shard()
        write_array_metadata(self.folder, self.feature, self.rows)
        return {}

    def _write_shard(self) -> None:
        write_image_shard(self.folder, self.feature, (self.rows - 1) // frames_per_shard(self.feature), self._chunks)
        self._chunks = []


class NumberArrayWriter:
    """Writes an array of scalars or vectors as one shard, holding one chunk in memory.

    A chunk is stored transposed, so that each entry's values lie together and compress well.
    """

    def __init__(self, folder: Path, feature: Feature) -> None:
        self.folder, self.feature, self.rows = folder, feature, 0
        self._shard = ShardWriter(folder / shard_name(feature, 0))
        self._chunk = np.zeros((*feature.shape, CHUNK_ROWS), feature.dtype)

    def append(self, rows: np.ndarray) -> None:
        while len(rows):
            start = self.rows % CHUNK_ROWS
            taken, rows = rows[: CHUNK_ROWS - start], rows[CHUNK_ROWS - start :]
            self._chunk[..., start : start + len(taken)] = taken.T
            self.rows += len(taken)
            if self.rows % CHUNK_ROWS == 0:
                self._encode(self._chunk)

    def finish(self) -> dict[Path, Checksum]:
        """Complete the array, and return the checksum of its shard."""
        if filled := self.rows % CHUNK_ROWS:
            self._chunk[..., filled:] = 0
            self._encode(np.ascontiguousarray(self._chunk[..., : self.rows]))
        write_array_metadata(self.folder, self.feature, self.rows)
        return {self._shard.path: self._shard.finish()}

    def _encode(self, chunk: np.ndarray) -> None:
        self._shard.append(_with_crc(blosc.compress(chunk, b"zstd", 1, blosc.SHUFFLE, BLOCK_BYTES)))


def array_writer(folder: Path, feature: Feature) -> ImageArrayWriter | NumberArrayWriter:
    """Return a writer with `append(rows)` and `finish()` for a new array in `folder`."""
    return (ImageArrayWriter if feature.group == "images" else NumberArrayWriter)(folder, feature)
