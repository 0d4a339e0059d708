"""Objects that live in processes of their own, called as if they were here.

The workers are fresh interpreters that talk over their standard streams. So a user's script needs no
`__main__` guard, is not imported again (nor is torch), and a worker ends when its parent does.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ocbench_data.errors import UsageError
from ocbench_data.runtime.machine import reduce_garbage_collection


class Worker:
    """Calls `build()` in a new process. Calling the worker calls what that returned."""

    def __init__(self, build: Callable[[], Callable[..., Any]]) -> None:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=environment,
            start_new_session=True,  # Ctrl-C is the parent's to handle
        )
        self._send(build)

    def __call__(self, *arguments: Any) -> Any:
        assert self.process.stdout
        try:
            self._send(arguments)
            answer = pickle.load(self.process.stdout)  # from our own child, never from a file
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            code = self.process.wait()
            raise UsageError(
                f"a worker died with exit code {code}: repeat the command, with fewer --workers if memory ran out"
            ) from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with contextlib.suppress(BrokenPipeError):
                pipe.close()

    def _send(self, message: object) -> None:
        assert self.process.stdin
        pickle.dump(message, self.process.stdin)
        self.process.stdin.flush()


def start_workers(
    stack: contextlib.ExitStack, build: Callable[[], Callable[..., Any]], count: int, *, apart: bool = False
) -> list[Callable[..., Any]]:
    """`count` built objects, in workers that end with `stack`. A single one stays in this process unless `apart`."""
    if count == 1 and not apart:
        return [build()]
    return [stack.enter_context(contextlib.closing(Worker(build))) for _ in range(count)]


def _serve() -> None:
    reduce_garbage_collection()
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler signals every process, and the parent has work to save
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must not get among the answers
    build, target = pickle.load(sys.stdin.buffer), None
    while True:
        arguments = pickle.load(sys.stdin.buffer)
        try:
            target = target or build()
            answer = target(*arguments)
        except Exception as error:
            error.add_note(traceback.format_exc())
            answer = error
        pickle.dump(answer, answers, protocol=5)
        answers.flush()


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError):
        _serve()
    os._exit(0)
