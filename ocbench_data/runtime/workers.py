"""Callable objects that live in worker processes, such as simulators, and are called as if they were local.

The processes are loky's. They are fresh interpreters that do not import the user's script, so it needs no `__main__`
guard and they load no torch. Each object has an executor of its own, because it keeps its state between calls.
"""

import contextlib
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from multiprocessing import resource_tracker
from typing import Any

from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import reduce_garbage_collection

Factory = Callable[[], Callable[..., Any]]
"""A picklable function that builds the object which a worker holds."""

PARENT_CHECK_SECONDS = 0.25
WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # NumPy's idle threads would spin on the other workers' cores
    "PYTHONSAFEPATH": "1",  # a file in the current folder must not take the place of a library
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e18",  # loky would restart a worker whose memory grows, and lose its object
}

_held_object: Any = None
"""In a worker process, the object that it has built."""


class Worker:
    """Builds an object in a new process. Calling the worker calls that object, and waits for its result."""

    def __init__(self, build: Factory) -> None:
        import loky

        self._executor = loky.ProcessPoolExecutor(
            max_workers=1, initializer=_initialize, initargs=(os.getpid(),), env=WORKER_ENVIRONMENT
        )
        with _starting_a_process():
            self._building = self._executor.submit(_build, build)

    def __call__(self, *arguments: Any) -> Any:
        try:
            self._building.result()
            return self._executor.submit(_call, *arguments).result()
        except BrokenExecutor as error:
            raise UsageError("a worker died: repeat the command, with fewer --workers if memory ran out") from error

    def close(self) -> None:
        """Kill the process, even in the middle of a call."""
        self._executor.shutdown(kill_workers=True)


def start_workers(
    stack: contextlib.ExitStack, build: Factory, count: int, *, apart: bool = False
) -> list[Callable[..., Any]]:
    """Return `count` objects made by `build`, each in a process that ends when `stack` closes.

    A single object is built in this process, which saves starting another, unless `apart` is set.
    """
    if count == 1 and not apart:
        return [build()]
    return [stack.enter_context(contextlib.closing(Worker(build))) for _ in range(count)]


@contextlib.contextmanager
def _starting_a_process() -> Iterator[None]:
    """Make a process that is started in this block deaf to Ctrl-C and SIGTERM, and let any process start it.

    A terminal or a scheduler signals every process of a job, but the parent needs its workers until it has saved its
    work. A child inherits the blocked signals, which protects it from its first instruction on.

    `multiprocessing` forbids a daemon, such as a DataLoader's worker, to have children, lest they outlive it. Ours
    exit with their parent, so that rule is lifted.
    """
    resource_tracker.ensure_running()  # now, because starting it unblocks the signals
    process = multiprocessing.current_process()
    was_daemon, process.daemon = process.daemon, False
    blocked_before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        process.daemon = was_daemon
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked_before)


def _initialize(parent_pid: int) -> None:
    """Set a worker process up to exit with its parent. Left to loky, it would outlive a parent that is killed."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_CHECK_SECONDS)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.dup2(2, 1)  # what a library prints goes to standard error, and stays out of a command's JSON output
    reduce_garbage_collection()


def _build(build: Factory) -> None:
    global _held_object
    _held_object = build()


def _call(*arguments: Any) -> Any:
    return _held_object(*arguments)
