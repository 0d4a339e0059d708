"""Arrays in memory-mapped files, so that all processes on a machine share one decoded copy.

The process that writes a set of arrays owns it: it holds a lock on the folder for as long as it uses the arrays, and
then deletes the files. Other processes that have mapped them keep their view. A folder whose owner was killed is no
longer locked, so the next process to come deletes it.
"""

import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from ocbench_data.errors import UsageError
from ocbench_data.runtime.locks import file_lock

Layout = Mapping[str, tuple[tuple[int, ...], np.dtype]]
"""The shape and type of each array, by key."""

SCRATCH_LOCK = "decoding.lock"
"""A process holds this file of the scratch folder while it creates, maps or deletes arrays there."""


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


def shared_arrays(name: str, layout: Layout, pieces: Iterable[Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """Return a set of memory-mapped arrays, writing them first unless some process already has.

    Args:
        name: Identifies the content. Processes that give the same name share the files.
        layout: The shape and type of each array.
        pieces: Consecutive rows of every array. It is consumed only if the files must be written, so make it lazy.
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
            _write(folder, pieces)
            ownership = _ownership_lock(folder)
            ownership.acquire()
        arrays = {key: np.memmap(folder / key, dtype, "r+", shape=shape) for key, (shape, dtype) in layout.items()}
    if ownership:
        weakref.finalize(next(iter(arrays.values())), _release, folder, ownership, os.getpid())
    return dict(arrays)


def _write(folder: Path, pieces: Iterable[Mapping[str, np.ndarray]]) -> None:
    """Create a folder with a raw file for each array. If that fails, nothing is left."""
    folder.mkdir()
    try:
        for piece in pieces:
            for key, rows in piece.items():
                with (folder / key).open("ab") as file:
                    file.write(np.ascontiguousarray(rows).data)
    except BaseException:
        shutil.rmtree(folder)
        raise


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
