"""What all commands share."""

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import tyro

from ocbench_data.errors import UsageError

Config = TypeVar("Config")


def command(config_type: type[Config]) -> Callable[[Callable[[Config], None]], Callable[..., None]]:
    """Make an entry point of a function of a config. Errors that are the user's to fix come out as one line."""

    def decorate(run: Callable[[Config], None]) -> Callable[..., None]:
        @functools.wraps(run)
        def main(arguments: list[str] | None = None) -> None:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads spin, and nothing here needs them
            markers = (tyro.conf.OmitArgPrefixes,)
            try:
                run(tyro.cli(config_type, args=arguments, config=markers))
            except UsageError as error:
                sys.exit(f"error: {error}")
            except OSError as error:
                sys.exit(f"error: {error.strerror}: {error.filename}" if error.filename else f"error: {error}")
            except KeyboardInterrupt:
                print("interrupted: repeat the command to carry on", file=sys.stderr)
                sys.exit(130)

        return main

    return decorate


def print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        print(first.ljust(widths[0]), *map(str.rjust, others, widths[1:]), sep="  ")


def print_summary(root: object, summary: dict[str, Any]) -> None:
    from ocbench_data.store.summary import figures_table

    print(f"{summary['task']} in {root}: {summary['bytes'] / 1e6:,.1f} MB")
    print_table(figures_table(summary))
