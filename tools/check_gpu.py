"""Check and time the library on a real GPU, and print a table for a bug report. The checks are in gpu_checks.py."""

import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import simulated_cuda
from common import print_header, print_row
from gpu_checks import CHECKS, Figure

from ocbench_data.cli.command import command
from ocbench_data.errors import UsageError, require_within
from ocbench_data.runtime.machine import library_versions, usable_cores, usable_memory

GRACE_SECONDS = 20
"""Seconds that a check has to end its own processes, once it is out of time."""


@dataclass(frozen=True)
class Config:
    """Check load_dataset, ocb-gen, training under torchrun, NCCL, images and streaming. It needs 15 GB of disk."""

    minutes: float = 10
    """Stop after so many minutes. Kernels stay compiled, so a second run gets further."""
    scratch: Path | None = None
    """Where to put the data, which is deleted afterwards. Default: the temporary folder."""
    rehearse: bool = False
    """Run tiny versions on simulated GPUs. That tries this script, and its figures mean nothing."""


def run_check(name: str, folder: Path, seconds: float, rehearse: bool) -> list[Figure] | str:
    """Run a check in a process of its own, so that a crash ends only that. Return its figures, or why it failed.

    Args:
        name: A key of `CHECKS`.
        folder: Where its log goes. It runs in the subfolder `work`.
        seconds: The time after which it is stopped.
        rehearse: Whether it gets simulated GPUs.
    """
    empty_cache = {"HF_ASSETS_CACHE": str(folder / "work" / "cache"), "HF_HUB_OFFLINE": "1"}
    environment = os.environ | empty_cache | (simulated_cuda.environment() if rehearse else {})
    script, log = Path(__file__).with_name("gpu_checks.py").resolve(), folder / f"{name}.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            [sys.executable, script, name, str(seconds)],
            stdout=output,
            stderr=output,
            cwd=folder / "work",
            env=environment,
            start_new_session=True,
        )
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        return "out of time: run it again, or raise --minutes"
    finally:
        for number in (signal.SIGTERM, signal.SIGKILL):  # torchrun passes the first on to its ranks
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(GRACE_SECONDS)
    if process.returncode:
        last_line = (log.read_text(errors="replace").strip().splitlines() or [f"exit code {process.returncode}"])[-1]
        return last_line[:200].replace("|", "/")
    return [Figure(*values) for values in json.loads((folder / "work" / f"{name}.json").read_text())]


def table_cells(figure: Figure) -> list[str]:
    """Return a figure's description, value, target and verdict. Missing a speed is no failure: GPUs differ."""
    value = figure.value
    if not isinstance(value, str):
        value = format(value, ",.0f" if value >= 100 else ".3g")
    if figure.target is None:
        return [figure.what, value, "", "ok"]
    is_met = float(figure.value) <= figure.target if figure.is_ceiling else float(figure.value) >= figure.target
    target = f"{'at most' if figure.is_ceiling else 'at least'} {figure.target:,g}"
    return [figure.what, value, target, "ok" if is_met else "slow" if figure.is_speed else "FAILED"]


@command(Config)
def main(config: Config) -> None:
    """Run the checks in order, print the table, and exit with status 1 if any failed."""
    require_within("minutes", config.minutes, 1)
    if config.scratch and not config.scratch.is_dir():
        raise UsageError(f"there is no folder {config.scratch}: make it, or leave --scratch out")
    began, folder = time.monotonic(), Path(tempfile.mkdtemp(prefix="check-gpu-", dir=config.scratch)).resolve()
    (folder / "work").mkdir()
    rows: list[list[str]] = []
    try:
        for name in CHECKS:
            print(f"checking {name} ...", file=sys.stderr, flush=True)
            start = time.monotonic()
            left = 60 * config.minutes - (start - began)
            result = run_check(name, folder, left, config.rehearse) if left > 0 else "not run: out of time"
            lines = [[result, "", "", "FAILED"]] if isinstance(result, str) else list(map(table_cells, result))
            rows += [[name, *line, "" if i else f"{time.monotonic() - start:.0f}"] for i, line in enumerate(lines)]
            if name == "devices" and isinstance(result, str):
                break
    finally:
        shutil.rmtree(folder / "work", ignore_errors=True)

    versions = ", ".join(f"{name} {version}" for name, version in library_versions().items())
    print(f"\n{platform.platform()}, {usable_cores()} cores, {usable_memory() / 1e9:.0f} GB")
    print(f"Python {platform.python_version()}, {versions}")
    if config.rehearse:
        print("A rehearsal on simulated GPUs: the figures mean nothing.")
    print()
    print_header("Check", "What", "Figure", "Target", "Verdict", "Seconds")
    for row in rows:
        print_row(row)
    failed = sum(verdict == "FAILED" for *_, verdict, _seconds in rows)
    print(f"\n{failed} failed, in {time.monotonic() - began:.0f} s.")
    if failed:
        print(f"The logs are in {folder}.")
        sys.exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
