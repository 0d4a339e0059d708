"""How much of this machine the process may use, and how to waste less of it."""

import atexit
import contextlib
import gc
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

LIBRARIES = ("ocbench-data", "mujoco", "mujoco-warp", "warp-lang", "numpy", "torch")
"""The packages whose versions can change a dataset or a policy."""


def launch_rank() -> tuple[int, int]:
    """Return this process's rank and the number of ranks, as torchrun sets them. Without torchrun they are (0, 1)."""
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def local_ranks() -> int:
    """Return the number of ranks that torchrun has started on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def usable_cores() -> int:
    """Return this rank's share of the cores that its affinity and its container's CPU quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *map(str.split, _cgroup_settings("cpu.max")),  # cgroup v2
        *zip(_cgroup_settings("cpu.cfs_quota_us"), _cgroup_settings("cpu.cfs_period_us"), strict=False),  # v1
    ]
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return max(1, min([cores, *limits]) // local_ranks())


def usable_memory() -> int:
    """Return the bytes of RAM, or on Linux what a container, a cluster's scheduler or `ulimit` leaves of it."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            if (cap := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                limits.append(2 ** (max(cap - taken, 1).bit_length() - 1))  # rounded, to be the same from run to run
    settings = [*_cgroup_settings("memory.max"), *_cgroup_settings("memory.limit_in_bytes")]
    return min(limits + [int(text) for text in settings if text.isdigit()])


def _cgroup_settings(name: str) -> Iterator[str]:
    """Yield the content of a setting's file in this process's control groups and in all the groups above them."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            with contextlib.suppress(OSError):
                yield Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}").read_text().strip()


def library_versions() -> dict[str, str]:
    """Return the installed version of each package in `LIBRARIES`, without importing any."""
    from importlib import metadata

    return {name: found.version for name in LIBRARIES for found in metadata.distributions(name=name)}


def reduce_garbage_collection() -> None:
    """For processes of our own. Searching freshly imported libraries for garbage takes up to a quarter of start-up."""
    gc.set_threshold(100_000)
    atexit.register(_skip_the_last_collection)


def _skip_the_last_collection() -> None:
    if "torch" not in sys.modules:  # Triton complains if it is not collected
        gc.freeze()
