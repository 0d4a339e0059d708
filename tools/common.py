"""What the tools share."""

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
    names = [get_task(task).name for task in list_tasks()]
    if not (matches := [name for pattern in patterns for name in names if fnmatch(name, pattern)]):
        raise UsageError("no task matches: give patterns such as 'block-*'")
    return list(dict.fromkeys(matches))


def ask_reference(python: Path, function: str, **arguments: Any) -> Any:
    """Call a function of `reference_side.py` in the environment that has the authors' package."""
    environment = os.environ | ONE_THREAD | ({"MUJOCO_GL": "osmesa"} if function == "draw" else {})
    script = Path(__file__).with_name("reference_side.py")
    output = subprocess.check_output(
        [python, script, function], input=json.dumps(arguments), env=environment, text=True
    )
    return json.loads(output.splitlines()[-1])


class Cost(NamedTuple):
    wall: float
    cpu: float
    output: str


def run_command(name: str, *arguments: object) -> Cost:
    """Run one of our installed commands. Its CPU time includes its workers'."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([Path(sys.executable).with_name(name), *map(str, arguments)], capture_output=True, text=True)
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        raise UsageError(f"{name} failed: {done.stderr.strip()}")
    return Cost(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, done.stdout)


def rate(work: Callable[[], object], size: int, seconds: float = 3) -> float:
    """Things per second, when each call handles `size` of them. A first call warms up."""
    work()
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        work()
        calls += 1
    return calls * size / (time.perf_counter() - began)


def print_header(*titles: str) -> None:
    print_row(titles)
    print_row(["---"] * len(titles))


def print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(f"{cell:,.0f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)
