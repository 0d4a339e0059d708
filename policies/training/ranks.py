"""Coordinating the ranks, which are the processes that train together under torchrun. One process alone is rank 0."""

import contextlib
import datetime
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from ocbench_data.errors import UsageError
from ocbench_data.runtime.ranks import launch_rank, local_rank

Result = TypeVar("Result")
TIMEOUT = datetime.timedelta(hours=3)
"""The longest that the other ranks wait for the first, which evaluates alone."""


def rank_device() -> torch.device:
    """Return this process's device, and make it the current one: under torchrun, the GPU of its local rank."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if (index := local_rank()) is None:
        index = torch.cuda.current_device()
    if index >= (count := torch.cuda.device_count()):
        raise UsageError(f"each rank needs a GPU of its own, and there are {count}: pass --nproc-per-node {count}")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


@dataclass(frozen=True)
class Ranks:
    """This process's place among the ranks. Every rank must call the same methods in the same order."""

    device: torch.device
    """The device that this process trains on."""
    rank: int = 0
    """The number of this process, from 0 to `size - 1`."""
    size: int = 1
    """The number of processes."""
    group: Any = None
    """A gloo group, or None for a single process. Its messages stay on the host, so they never wait for a GPU."""

    def print(self, text: str) -> None:
        """Print a line once, on the first rank."""
        if self.rank == 0:
            print(text, flush=True)

    def run_on_first(self, work: Callable[[], Result]) -> Result:
        """Call `work` on the first rank while the others wait. All get its result, or the error that it raised."""
        if self.group is None:
            return work()
        message: list[Any] = [None, None]
        if self.rank == 0:
            try:
                message = [work(), None]
            except (UsageError, OSError, KeyboardInterrupt) as raised:
                message = [None, raised]
        dist.broadcast_object_list(message, src=0, group=self.group)
        result, error = message
        if error is not None:
            raise error
        return result

    def mean(self, value: float) -> float:
        """Return the mean of a number over the ranks."""
        if self.group is None:
            return value
        total = torch.tensor([value], dtype=torch.float64)
        dist.all_reduce(total, group=self.group)
        return float(total) / self.size

    def until_stopped(self, steps: Iterable[int], stop: threading.Event) -> Iterator[int]:
        """Yield the steps until `stop` is set on any rank. Then set it on every rank, and end at the same step."""
        for step in steps:
            if self.group is None:
                if stop.is_set():
                    return
                yield step
                continue
            # The ranks exchange their flags while the step is computed, so the exchange costs no time.
            ranks_stopping = torch.tensor([int(stop.is_set())])
            exchange: Any = dist.all_reduce(ranks_stopping, group=self.group, async_op=True)
            yield step
            exchange.wait()
            if ranks_stopping.item():
                stop.set()
                return


@contextlib.contextmanager
def join_ranks() -> Iterator[Ranks]:
    """Join torchrun's process group, if it has more than one rank. The group stays for later runs of this process."""
    device = rank_device()
    if launch_rank()[1] > 1 and not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=TIMEOUT)
    if not dist.is_initialized():
        yield Ranks(device)
        return
    group = dist.new_group(backend="gloo", timeout=TIMEOUT)
    yield Ranks(device, dist.get_rank(), dist.get_world_size(), group)
    dist.destroy_process_group(group)
