"""Time every interface that users call, each beside its peer or a limit."""

import importlib
import os
import tempfile
from pathlib import Path

from benchmarks import Config
from common import print_header, print_row

from ocbench_data.cli.command import command


def figure(value: float) -> str:
    return f"{value:,.{sum(value < limit for limit in (10, 100))}f}"


@command(Config)
def main(config: Config) -> None:
    cores = os.sched_getaffinity(0)
    for name in config.groups:
        group = importlib.import_module(f"benchmarks.{name}")
        os.sched_setaffinity(0, cores if getattr(group, "ALL_CORES", False) else [min(cores)])
        print(f"\n## {name}\n\n{group.__doc__}\n")
        print_header("What", "Ours", "Beside", "Its figure", "Ratio")
        with tempfile.TemporaryDirectory() as scratch:
            for what, ours, peer, theirs in group.run(config, Path(scratch)):
                compared = [peer, figure(theirs), f"{ours / theirs:.2f}"] if theirs else [""] * 3
                print_row([what, figure(ours), *compared])


if __name__ == "__main__":
    main()
