"""Arrays in memory-mapped files, so that every process on a machine shares one decoded copy.

The process that decodes them holds a lock on them for as long as it needs them, and then deletes them;
those that have mapped them keep their view. What a killed process leaves is swept up by the next.
"""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from filelock import BaseFileLock, FileLock, Timeout

from ocbench_data.errors import UsageError
from ocbench_data.runtime.locks import file_lock

Layout = Mapping[str, tuple[tuple[int, ...], np.dtype]]


def scratch_folder() -> Path:
    """Under `OCBENCH_SCRATCH`, or else in the system's temporary folder."""
    folder = Path(os.environ.get("OCBENCH_SCRATCH") or tempfile.gettempdir(), f"ocbench-data-{os.getuid()}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise UsageError(f"{folder} belongs to another user: set OCBENCH_SCRATCH to a folder of your own")
    return folder


def shared_arrays(
    name: str, layout: Layout, pieces: Callable[[], Iterator[Mapping[str, np.ndarray]]]
) -> dict[str, np.ndarray]:
    """Map the arrays called `name`. If no process has them, they are first written from consecutive `pieces`."""
    scratch = scratch_folder()
    folder, owner = scratch / name, None
    with file_lock(scratch / "decoding.lock"):
        _sweep(scratch)
        if not folder.exists():
            need = sum(int(np.prod(shape)) * dtype.itemsize for shape, dtype in layout.values())
            if need > shutil.disk_usage(scratch).free:
                raise UsageError(
                    f"decoding needs {need / 1e9:.1f} GB in {scratch}: set OCBENCH_SCRATCH to a larger disk"
                )
            folder.mkdir()
            try:
                for piece in pieces():
                    for key, rows in piece.items():
                        with (folder / key).open("ab") as file:
                            file.write(np.ascontiguousarray(rows).data)
            except BaseException:
                shutil.rmtree(folder)
                raise
            owner = _owner_lock(folder)
            owner.acquire()
        arrays = {key: np.memmap(folder / key, dtype, "r+", shape=shape) for key, (shape, dtype) in layout.items()}
    if owner:
        weakref.finalize(next(iter(arrays.values())), _give_up, folder, owner, os.getpid())
    return dict(arrays)


def _owner_lock(folder: Path) -> BaseFileLock:
    return FileLock(folder / "owner.lock", blocking=False, thread_local=False)


def _sweep(scratch: Path) -> None:
    for folder in filter(Path.is_dir, scratch.iterdir()):
        try:
            with _owner_lock(folder):
                shutil.rmtree(folder)
        except Timeout:
            continue


def _give_up(folder: Path, owner: BaseFileLock, pid: int) -> None:
    if pid != os.getpid():  # a forked worker does not own what its parent decoded
        return
    owner.release()
    try:
        with FileLock(folder.parent / "decoding.lock", blocking=False):
            _sweep(folder.parent)
    except (Timeout, FileNotFoundError):
        return  # someone is decoding, and will sweep in their turn
