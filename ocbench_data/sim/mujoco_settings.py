"""Two process-wide settings of MuJoCo, whose defaults do not suit a library that steps thousands of small worlds."""

import contextlib
import ctypes
from collections.abc import Iterator

import mujoco

_CONSTANT_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(("PyFloat_GetMin", ctypes.pythonapi))
"""A C function that always returns the same number. One written in Python would take the GIL at every call."""


@contextlib.contextmanager
def profiler_clock_stopped() -> Iterator[None]:
    """Give MuJoCo's profiler a clock that costs nothing to read, and then the one that it had.

    The profiler cannot be turned off from Python, and reading a real clock costs it a tenth of a physics step.
    """
    clock = mujoco.get_mjcb_time()
    mujoco.set_mjcb_time(_CONSTANT_CLOCK)
    try:
        yield
    finally:
        mujoco.set_mjcb_time(clock)


def disable_default_log_file() -> None:
    """Stop MuJoCo from writing its warnings to MUJOCO_LOG.TXT in the working folder. A user's own log file stays."""
    config = mujoco.MjLogConfig.get()
    if config.logfile == "MUJOCO_LOG.TXT":
        config.logto_file = False
        config.set()
