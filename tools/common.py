"""Helpers that the tools share: choosing tasks, calling the authors' package, timing, and printing Markdown tables."""

import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from ocbench_data import get_task, list_tasks
from ocbench_data.errors import UsageError

ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "LP_NUM_THREADS": "0"}


def matching_tasks(patterns: Iterable[str]) -> list[str]:
    """Return the names of the state-based tasks that match any of the shell-style patterns, such as `block-*`."""
    names = [get_task(task).name for task in list_tasks()]
    if not (matches := [name for pattern in patterns for name in names if fnmatch(name, pattern)]):
        raise UsageError("no task matches: give patterns such as 'block-*'")
    return list(dict.fromkeys(matches))


def ask_reference(python: Path, function: str, **arguments: Any) -> Any:
    """Call a function of `reference_side.py` with another Python, and return its result.

    `python` is the interpreter of an environment that has the authors' `ocbench` package, which the tools call "the
    reference". The arguments and the result travel as JSON.
    """
    environment = os.environ | ONE_THREAD | ({"MUJOCO_GL": "osmesa"} if function == "draw" else {})
    script = Path(__file__).with_name("reference_side.py")
    output = subprocess.check_output(
        [python, script, function], input=json.dumps(arguments), env=environment, text=True
    )
    return json.loads(output.splitlines()[-1])


class Cost(NamedTuple):
    """What running a command took."""

    wall: float
    """Elapsed time [s]."""
    cpu: float
    """CPU time, including that of the command's workers [s]."""
    output: str
    """What the command printed to its standard output."""


def run_command(name: str, *arguments: object) -> Cost:
    """Run one of our installed commands, such as `ocb-gen`, and return what it took."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([Path(sys.executable).with_name(name), *map(str, arguments)], capture_output=True, text=True)
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise UsageError(f"{name} failed: {done.stderr.strip()}")
    return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout)


def rate(work: Callable[[], object], size: int, seconds: float = 3) -> float:
    """Return the items per second of wall time that `work` handles, if each call handles `size` items.

    `work` is called once to warm up, and then repeatedly for `seconds`.
    """
    work()
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        work()
        calls += 1
    return calls * size / (time.perf_counter() - began)


def print_header(*titles: str) -> None:
    """Print the first two lines of a Markdown table."""
    print_row(titles)
    print_row(["---"] * len(titles))


def print_row(cells: Sequence[object]) -> None:
    """Print a row of a Markdown table, with floats rounded to whole numbers."""
    print("|", " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
