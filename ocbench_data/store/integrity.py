"""Checking a dataset's files against its manifest, and saying how to replace one that is damaged."""

import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ocbench_data.errors import DatasetError
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.files import download_remedy
from ocbench_data.store.manifest import MANIFEST, Manifest, Part


def damaged(root: Path, name: str, fault: str) -> DatasetError:
    """Return the error for a damaged file. It gives the path, the `fault`, and the cheapest remedy."""
    command = shlex.join(["ocb-info", str(root), "--repair"])
    remedy = f"run `{command}`, which makes damaged files again if they were generated, or restore it from a copy"
    if name == MANIFEST:
        remedy = "restore this one file from a copy, or make the dataset again"
    return DatasetError(f"{root / name} {fault}: {download_remedy(root / name) or remedy}")


def check_sizes(root: Path, files: Mapping[str, Checksum]) -> None:
    """Refuse missing and truncated files. Zarr would silently read a missing shard as its fill value."""
    for name, checksum in files.items():
        try:
            size = os.stat(f"{root}/{name}").st_size  # noqa: PTH116 (pathlib would triple the time to open a dataset)
        except FileNotFoundError:
            raise damaged(root, name, "is missing") from None
        if size != checksum.size:
            raise damaged(root, name, f"has {size} bytes instead of {checksum.size}")


def is_intact(path: Path, checksum: Checksum) -> bool:
    """Return whether a file exists and has the size and hash that were recorded for it."""
    return path.is_file() and Checksum.of(path) == checksum


def check_hashes(root: Path, files: Mapping[str, Checksum]) -> None:
    """Refuse files that are missing or have changed in any way."""
    check_sizes(root, files)
    for name, checksum in files.items():
        if not is_intact(root / name, checksum):
            raise damaged(root, name, "has been altered")


def verify(root: Path, manifest: Manifest | None = None) -> int:
    """Check a dataset's manifest and the hash of every file that it lists. Returns how many files there are."""
    manifest = manifest or Manifest.load(root)
    files = manifest.files | manifest.derived
    check_hashes(root, files)
    for part in manifest.parts:
        read_outcomes(root, [part])
    return len(files)


def read_checked(root: Path, part: Part, name: str) -> bytes:
    """Return the content of a small file of a part, after checking its hash."""
    if name not in part.files:
        raise damaged(root, MANIFEST, f"does not list {name}")
    check_sizes(root, {name: part.files[name]})
    content = (root / name).read_bytes()
    if Checksum.of_bytes(content) != part.files[name]:
        raise damaged(root, name, "has been altered")
    return content


def read_table(root: Path, part: Part, name: str) -> pa.Table:
    """Return one of a part's tables, such as `outcomes`, `segments` or `sketches`, after checking its hash."""
    return pq.ParquetFile(pa.BufferReader(read_checked(root, part, part.table(name)))).read(use_threads=False)


def read_outcomes(root: Path, parts: Iterable[Part]) -> pa.Table:
    """Return the outcomes tables of some parts, joined, after checking that the manifest counts them rightly."""
    tables = []
    for part in parts:
        table = read_table(root, part, "outcomes")
        if (len(table), table["length"].to_numpy().sum()) != (part.episodes, part.steps):
            raise damaged(root, MANIFEST, f"miscounts the episodes or steps of part {part.number}")
        tables.append(table)
    return pa.concat_tables(tables)
