"""What all commands share."""

import contextlib
import functools
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import tyro

from ocbench_data.errors import UsageError
from ocbench_data.runtime.interrupts import handling
from ocbench_data.runtime.machine import reduce_garbage_collection

Config = TypeVar("Config")
PLAINER = {
    r"Error parsing (\S+): no type matching \{?(.*?)\}? could be instantiated from \[(.*)\]\.": r"\1 takes \2, got \3",
    r"Error parsing \w*Config: ": "",
    r" Perhaps you meant: (\S+).*": r". Did you mean \1?",
}


def parse(config_type: type[Config], arguments: list[str]) -> Config:
    """tyro draws a box around its complaint. Ours is the gist of it on one line."""
    complaint = io.StringIO()
    try:
        with contextlib.redirect_stderr(complaint):
            return tyro.cli(config_type, args=arguments, config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone))
    except SystemExit as stop:
        if not stop.code:
            raise
        _title, *lines = re.sub(r"\x1b\[[\d;]*m|[─│╭╮╰╯•]", "", complaint.getvalue()).splitlines() or [""]
        gist = re.split("Got errors|Argument helptext|For full helptext", " ".join(" ".join(lines).split()))[0]
        for theirs, ours in PLAINER.items():
            gist = re.sub(theirs, ours, gist)
        raise UsageError(f"{gist.strip()} (--help lists the flags)") from None


def command(config_type: type[Config]) -> Callable[[Callable[[Config], None]], Callable[..., None]]:
    """Make an entry point of a function of a config. Errors that are the user's to fix come out as one line."""

    def decorate(run: Callable[[Config], None]) -> Callable[..., None]:
        @functools.wraps(run)
        def main(arguments: list[str] | None = None) -> None:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads spin, and nothing here needs them
            reduce_garbage_collection()
            try:
                # SIGTERM then unwinds as Ctrl-C does, so that temporary files are removed.
                with handling(signal.default_int_handler, signal.SIGTERM), warnings.catch_warnings():
                    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
                    run(parse(config_type, sys.argv[1:] if arguments is None else arguments))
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
    if summary["unfinished"]:
        print(f"{summary['unfinished']}. To finish it, repeat the command that was interrupted")
