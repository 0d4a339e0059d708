"""File locks, which the operating system releases when their process dies."""

import errno
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from ocbench_data.errors import UsageError

LOCKS_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class _ExplainedLock(FileLock):
    """A file lock that gives a clear error on a file system without locks."""

    def acquire(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().acquire(*arguments, **options)
        except OSError as error:
            if error.errno not in LOCKS_UNSUPPORTED:
                raise
            raise UsageError(
                f"the file system of {Path(self.lock_file).parent} has no locks (flock), which keep two processes "
                "from overwriting each other: work in a folder on a local disk, and copy the result there"
            ) from error


def file_lock(path: Path) -> BaseFileLock:
    """Return a lock that is not yet held. Any thread may release it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return _ExplainedLock(path, thread_local=False)


def try_lock(path: Path) -> BaseFileLock | None:
    """Acquire a lock without waiting and return it, or return None if someone else holds it."""
    lock = file_lock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return None
    return lock
