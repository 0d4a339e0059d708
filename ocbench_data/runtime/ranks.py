"""This process's place among the processes, or ranks, that torchrun has started for one job.

No other module reads torchrun's environment variables. Without torchrun, a process is rank 0 of 1.
"""

import os
import sys


def launch_rank() -> tuple[int, int]:
    """Return this process's rank and the number of ranks on all machines, as torchrun has set them."""
    return int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1"))


def current_rank() -> tuple[int, int]:
    """Return the rank and size of torch's process group if there is one, and otherwise `launch_rank()`."""
    distributed = sys.modules.get("torch.distributed")  # a program that has not imported it has no process group
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return launch_rank()


def local_rank() -> int | None:
    """Return this process's number among the ranks on its machine, or None if torchrun did not start it."""
    return int(os.environ["LOCAL_RANK"]) if "LOCAL_RANK" in os.environ else None


def local_world_size() -> int:
    """Return the number of ranks on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
