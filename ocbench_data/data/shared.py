"""Arrays in memory-mapped files, so that all processes on a machine share one decoded copy.

The process that writes a set of arrays owns it: it holds a lock on the folder for as long as it uses the arrays, and
then deletes the files. Other processes that have mapped them keep their view. A folder whose owner was killed is no
longer locked, so the next process to come deletes it.
"""

import contextlib
import math
import mmap
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from ocbench_data.errors import UsageError
from ocbench_data.runtime.locks import file_lock

Layout = Mapping[str, tuple[tuple[int, ...], np.dtype]]
"""The shape and type of each array, by key."""

SCRATCH_LOCK = "decoding.lock"
"""A process holds this file of the scratch folder while it creates, maps or deletes arrays there."""
HUGE_PAGE_BYTES = 2**21
"""Files are written in multiples of this size. Recent Linux kernels then cache and map them as huge pages, which
halves the cost of reading random rows from gigabytes of data."""


def layout_bytes(layout: Layout) -> int:
    """Return the total size of the arrays."""
    return sum(math.prod(shape) * dtype.itemsize for shape, dtype in layout.values())


def scratch_folder() -> Path:
    """Return this user's folder for decoded arrays, under `OCBENCH_SCRATCH` or the system's temporary folder."""
    folder = Path(os.environ.get("OCBENCH_SCRATCH") or tempfile.gettempdir(), f"ocbench-data-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UsageError(f"{folder} belongs to another user: set OCBENCH_SCRATCH to a folder of your own")
    return folder


def shared_arrays(
    name: str, layout: Layout, pieces: Iterable[Mapping[str, np.ndarray]], *, preload: bool
) -> dict[str, np.ndarray]:
    """Return a set of memory-mapped arrays, writing them first unless some process already has.

    Args:
        name: Identifies the content. Processes that give the same name share the files.
        layout: The shape and type of each array.
        pieces: Consecutive rows of every array. It is consumed only if the files must be written, so make it lazy.
        preload: Whether to map every page now, which is far quicker than a page fault at each one's first use.
    """
    scratch = scratch_folder()
    folder, ownership = scratch / name, None
    with file_lock(scratch / SCRATCH_LOCK):
        _delete_unowned(scratch)
        if not folder.exists():
            if (size := layout_bytes(layout)) > shutil.disk_usage(scratch).free:
                raise UsageError(
                    f"decoding needs {size / 1e9:.1f} GB in {scratch}: set OCBENCH_SCRATCH to a larger disk"
                )
            _write(folder, layout, pieces)
            ownership = _ownership_lock(folder)
            ownership.acquire()
        arrays = {key: _map(folder / key, shape, dtype, preload) for key, (shape, dtype) in layout.items()}
    if ownership:
        weakref.finalize(next(iter(arrays.values())), _release, folder, ownership, os.getpid())
    return arrays


def _write(folder: Path, keys: Collection[str], pieces: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Create a folder with a raw file for each array. If that fails, nothing is left."""
    folder.mkdir()
    try:
        with contextlib.ExitStack() as open_files:
            files = {key: open_files.enter_context((folder / key).open("wb")) for key in keys}
            unwritten = {key: bytearray() for key in keys}
            for piece in pieces:
                for key, rows in piece.items():
                    unwritten[key] += np.ascontiguousarray(rows).data
                    whole_pages = len(unwritten[key]) // HUGE_PAGE_BYTES * HUGE_PAGE_BYTES
                    files[key].write(memoryview(unwritten[key])[:whole_pages])
                    del unwritten[key][:whole_pages]
            for key, rest in unwritten.items():
                files[key].write(rest)
    except BaseException:
        shutil.rmtree(folder)
        raise


def _map(path: Path, shape: tuple[int, ...], dtype: np.dtype, preload: bool) -> np.ndarray:
    """Return a raw file as an array. It is mapped as writable, since torch has no read-only tensors."""
    flags = mmap.MAP_SHARED | (getattr(mmap, "MAP_POPULATE", 0) if preload else 0)  # only Linux can preload
    with path.open("r+b") as file:
        return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, flags))


def _ownership_lock(folder: Path) -> BaseFileLock:
    return FileLock(folder / "owner.lock", blocking=False, thread_local=False)


def _delete_unowned(scratch: Path) -> None:
    """Delete the folders that no living process owns. The caller must hold the scratch folder's lock."""
    for folder in filter(Path.is_dir, scratch.iterdir()):
        try:
            with _ownership_lock(folder):
                shutil.rmtree(folder)
        except Timeout:
            continue


def _release(folder: Path, ownership: BaseFileLock, owner_pid: int) -> None:
    """Give up a folder whose arrays are no longer used, and delete it."""
    if owner_pid != os.getpid():  # a forked worker does not own what its parent decoded
        return
    ownership.release()
    try:
        with FileLock(folder.parent / SCRATCH_LOCK, blocking=False):
            _delete_unowned(folder.parent)
    except (Timeout, FileNotFoundError):
        return  # another process is decoding, and will delete the folder in its turn
