"""How many cores and how much memory this process may use, and which library versions it runs."""

import atexit
import contextlib
import gc
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ocbench_data.runtime.ranks import local_world_size

LIBRARIES = ("ocbench-data", "mujoco", "mujoco-warp", "warp-lang", "numpy", "torch")
"""The packages whose versions can change a dataset or a policy."""
ALLOCATIONS_PER_COLLECTION = 100_000
"""How many new objects trigger a garbage collection in our own processes. Python's default is far lower."""


def usable_cores() -> int:
    """Return this rank's share of the cores that its CPU affinity and its container's quota allow."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [
        *map(str.split, _cgroup_settings("cpu.max")),  # cgroup v2
        *zip(_cgroup_settings("cpu.cfs_quota_us"), _cgroup_settings("cpu.cfs_period_us"), strict=False),  # v1
    ]
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit()]
    return max(1, min([cores, *limits]) // local_world_size())


def usable_memory() -> int:
    """Return the machine's bytes of RAM, or on Linux any lower limit set by a container, a scheduler or `ulimit`."""
    import psutil

    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                # What is left is rounded down to a power of two, so that it is the same from run to run.
                limits.append(2 ** (max(limit - used, 1).bit_length() - 1))
    settings = [*_cgroup_settings("memory.max"), *_cgroup_settings("memory.limit_in_bytes")]
    return min(limits + [int(text) for text in settings if text.isdigit()])


def _cgroup_settings(name: str) -> Iterator[str]:
    """Yield the value of a setting in this process's Linux control groups, and in all the groups above them."""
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
    """Collect garbage less often, which saves up to a quarter of start-up time.

    This affects the whole process, so only commands and workers call it.
    """
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    atexit.register(_skip_the_collection_at_exit)


def _skip_the_collection_at_exit() -> None:
    if "torch" not in sys.modules:  # Triton, which torch loads, complains if its objects are not collected
        gc.freeze()
