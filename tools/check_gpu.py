"""Check and time every GPU path."""

import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import torch

from ocbench_data.cli.command import command
from ocbench_data.errors import UsageError

STAGES = (
    ["-m", "pytest", "-m", "gpu", "--numprocesses", "auto", "--maxprocesses", "8"],  # compiles the kernels in parallel
    ["tools/bench.py", "warp", "training"],
)


@dataclass(frozen=True)
class Config:
    """Run the tests that need a GPU, then the benchmarks of generation and training on it."""

    minutes: float = 10
    """Stop after so long. The kernels stay compiled, so a second run gets further."""
    rehearse: bool = False
    """Go on without a GPU: the tests skip, and the benchmarks use the CPU."""


@command(Config)
def main(config: Config) -> None:
    if not (torch.cuda.is_available() or config.rehearse):
        raise UsageError("there is no CUDA device here: pass --rehearse to try the script on the CPU")
    began, failures = time.monotonic(), 0
    for stage in STAGES:
        left = 60 * config.minutes - (time.monotonic() - began)
        try:
            failures += subprocess.call([sys.executable, *stage], cwd=Path(__file__).parents[1], timeout=left) != 0
        except subprocess.TimeoutExpired:
            raise UsageError("out of time: run it again, or raise --minutes") from None
    print(f"{len(STAGES) - failures} of {len(STAGES)} stages passed in {time.monotonic() - began:.0f} s")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
