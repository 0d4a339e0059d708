"""Writing files so that a crash leaves either the old state or the new."""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from ocbench_data.errors import UsageError

SYSTEM_FILES = ("lost+found", "Thumbs.db", "desktop.ini", "System Volume Information", "$RECYCLE.BIN")
"""What a volume or a file browser puts in a folder by itself."""


def flush(path: Path, *, uncache: bool = False) -> None:
    """Wait until a file, or a folder's list of names, is on the disk.

    `uncache` then frees its pages in the system's cache, so that a long job writes through the same memory again.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
        if uncache and sys.platform == "linux":
            os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot flush a folder
            raise
    finally:
        os.close(descriptor)


def move_into_place(source: Path, target: Path) -> None:
    """Rename a finished file or folder, over whatever an interrupted run left there."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if target.is_dir():
        shutil.rmtree(target)
    source.replace(target)
    flush(target.parent)


@contextlib.contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. The file replaces `target` if the block ends without an error.

    Only one process may write a given target at a time.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.draft")
    try:
        yield draft
        flush(draft)
        move_into_place(draft, target)
    except OSError as error:
        error.filename = error.filename or str(target)
        raise
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(target: Path, content: bytes) -> None:
    """Create or replace a file, so that a reader sees either all of the old content or all of the new."""
    with atomic_file(target) as draft:
        draft.write_bytes(content)


def is_download(path: Path) -> bool:
    """Return whether a file or a folder is in the cache of what has been downloaded from the Hub."""
    return any(folder.name == "snapshots" and folder.parent.name.startswith("datasets--") for folder in path.parents)


def download_remedy(path: Path) -> str | None:
    """Return how to replace a damaged file if it is in the Hub's cache, and None if it is anywhere else."""
    if is_download(path):
        return f"delete {path.resolve()} and repeat the command, which downloads that file alone"
    return None


def foreign_files(folder: Path) -> list[Path]:
    """Return what a folder holds, apart from hidden files and `SYSTEM_FILES`."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file: give a folder as the output")
    return [path for path in folder.glob("*") if not path.name.startswith(".") and path.name not in SYSTEM_FILES]


def disk_shortage(folder: Path, need: float, remedy: str = "ask for less, or choose another disk") -> str | None:
    """Return a message if `need` bytes will not fit in a folder, which may not exist yet, or else None."""
    existing = next(filter(Path.exists, (folder, *folder.absolute().parents)))
    if need <= (free := shutil.disk_usage(existing).free):
        return None
    return f"this needs about {need / 1e9:,.1f} GB and the disk of {existing} has {free / 1e9:,.1f} GB free: {remedy}"
