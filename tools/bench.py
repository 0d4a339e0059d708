"""Time every interface that users call, and print the results as Markdown tables.

Each row sets our figure beside another from the same run: a peer such as the authors' package, a limit of the hardware,
or another checkout of this project. The measurements themselves are in `benchmarks/`, a module for each group.
"""

import importlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import Config
from common import print_header, print_row

from ocbench_data.cli.command import command
from ocbench_data.errors import UsageError


def figure(value: float) -> str:
    """Format a number with two decimals below 10, one below 100, and otherwise none."""
    return f"{value:,.{sum(value < limit for limit in (10, 100))}f}"


def baseline_figures(checkout: Path, group: str, config: Config) -> dict[str, float]:
    """Run a group with another checkout's own script and packages, and return each row's figure by its name."""
    script = checkout / "tools" / "bench.py"
    if not script.exists():
        raise UsageError(f"there is no {script}: give --baseline a checkout, such as one from `git worktree add`")
    options = ["--tasks", *config.tasks, "--seconds", config.seconds, "--steps", *config.steps]
    packages = [str(checkout), str(checkout / ".ci")]  # a link in .ci gives policies/ the name that it is imported by
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(packages)}
    table = subprocess.check_output([sys.executable, script, group, *map(str, options)], env=environment, text=True)
    _titles, _rule, *rows = (line.split("|") for line in table.splitlines() if line.startswith("|"))
    return {row[1].strip(): float(row[2].replace(",", "")) for row in rows}


@command(Config)
def main(config: Config) -> None:
    cores = os.sched_getaffinity(0)
    for name in config.groups:
        group = importlib.import_module(f"benchmarks.{name}")
        os.sched_setaffinity(0, cores if getattr(group, "ALL_CORES", False) else [min(cores)])
        baseline = baseline_figures(config.baseline.resolve(), name, config) if config.baseline else {}
        print(f"\n## {name}\n\n{group.__doc__}\n")
        print_header("What", "Ours", "Beside", "Its figure", "Ratio")
        with tempfile.TemporaryDirectory() as scratch:
            for what, ours, peer, theirs in group.run(config, Path(scratch)):
                if what in baseline:
                    peer, theirs = "baseline", baseline[what]
                compared = [peer, figure(theirs), f"{ours / theirs:.2f}"] if theirs else [""] * 3
                print_row([what, figure(ours), *compared])


if __name__ == "__main__":
    main()
