"""How an array is laid out in Zarr."""

from pathlib import Path

import zarr
from zarr.codecs import BloscCodec, Crc32cCodec, TransposeCodec

from ocbench_data.store.manifest import Feature

CHUNK_ROWS = 4096
FRAMES_PER_SHARD = 256


def create_group(path: Path) -> zarr.Group:
    return zarr.create_group(str(path), overwrite=True)


def create_array(group: zarr.Group, key: str, feature: Feature, rows: int) -> zarr.Array:
    """Numbers go in one shard, transposed so that each column compresses alone. Images go one to a chunk."""
    is_image = feature.group == "images"
    chunk = 1 if is_image else min(CHUNK_ROWS, rows)
    shard = FRAMES_PER_SHARD if is_image else -(-rows // chunk) * chunk
    return group.create_array(
        key,
        shape=(rows, *feature.shape),
        dtype=feature.dtype,
        chunks=(chunk, *feature.shape),
        shards=(shard, *feature.shape),
        filters=[TransposeCodec(order=(1, 0))] if len(feature.shape) == 1 else None,
        compressors=[BloscCodec(cname="zstd", clevel=3, shuffle="noshuffle" if is_image else "shuffle"), Crc32cCodec()],
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True},  # or a lost shard could not be told from one of zeros
    )
