"""Initialising Warp quietly, and with a folder that it can write its compiled kernels to.

Warp has no setting for either. Its C library prints a CUDA error straight to file descriptor 2 on every machine
without a GPU, and `wp.init` fails for a user who has no writable home, as in many containers.
"""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import warp as wp

STDERR = 2
GROUP_AND_OTHERS = 0o077
"""The permission bits of everyone but a file's owner."""


@functools.cache
def start_warp() -> str:
    """Initialise Warp if that is not yet done, and return, on one line, what its C library would have printed."""
    original_stderr = os.dup(STDERR)
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), STDERR)
        try:
            _init_with_a_writable_cache()
        finally:
            os.dup2(original_stderr, STDERR)
            os.close(original_stderr)
        printed.seek(0)
        return " ".join(printed.read().decode(errors="replace").split())


def _init_with_a_writable_cache() -> None:
    """Initialise Warp with its usual kernel cache or, if that cannot be written, with a temporary one."""
    try:
        wp.init()
    except OSError:
        wp.config.kernel_cache_dir = _private_temporary_folder()
        wp.init()
    # A read-only folder that the user chose is kept, because it may hold kernels that were compiled in advance.
    if "WARP_CACHE_PATH" not in os.environ and not os.access(wp.config.kernel_cache_dir, os.W_OK):
        wp.config.kernel_cache_dir = _private_temporary_folder()


def _private_temporary_folder() -> str:
    """Return a temporary folder that only this user can write to, since it will hold code that is then run.

    Later runs find the same folder again. If someone else has access to it, one for this process alone is returned.
    """
    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(tempfile.gettempdir(), f"ocbench-kernels-{user}")
    if not os.path.lexists(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid == user and not status.st_mode & GROUP_AND_OTHERS:
        return str(folder)
    single_use = tempfile.mkdtemp(prefix="ocbench-kernels-")
    atexit.register(shutil.rmtree, single_use, ignore_errors=True)
    return single_use
