"""How much of this machine the process may use, and how to waste less of it."""

import atexit
import gc
import os
import sys
from pathlib import Path


def usable_cores() -> int:
    """The cores that this process may use, shared among the ranks that torchrun starts on this machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def usable_memory() -> int:
    """Bytes of RAM, or on Linux what a container, a cluster's scheduler or `ulimit` leaves of it."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(2 ** (max(cap - taken, 1).bit_length() - 1))  # rounded, to be the same from run to run
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            for folder in (Path(group), *Path(group).parents):
                for name in ("memory.max", "memory.limit_in_bytes"):
                    file = Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}")
                    if file.exists() and (text := file.read_text().strip()).isdigit():
                        limits.append(int(text))
    return min(limits)


def spare_the_collector() -> None:
    """For processes of our own. Searching freshly imported libraries for garbage takes up to a quarter of start-up."""
    gc.set_threshold(100_000)
    atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    if "torch" not in sys.modules:  # Triton complains if it is not collected
        gc.freeze()
