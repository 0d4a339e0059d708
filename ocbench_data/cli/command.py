"""What all commands share: parsing flags into a config, reporting errors, and printing a dataset's summary."""

import contextlib
import dataclasses
import functools
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import tyro

from ocbench_data.errors import UsageError
from ocbench_data.runtime.interrupts import handling
from ocbench_data.runtime.machine import reduce_garbage_collection

Config = TypeVar("Config")
EXIT_INTERRUPTED = 128 + signal.SIGINT
NO_DEFAULT_HINT = tyro.conf.arg(help_behavior_hint="")


def parse(config_type: type[Config], arguments: list[str] | None) -> Config:
    """Return the config that command-line arguments describe. The fields of nested configs are top-level flags.

    Raises:
        UsageError: If a config refuses its values. tyro would print that in a box, as it does its own errors.
    """
    _hide_none_defaults(config_type)
    try:
        with contextlib.redirect_stderr(io.StringIO()) as tyro_message:
            return tyro.cli(config_type, args=arguments, config=(tyro.conf.OmitArgPrefixes, tyro.conf.DisallowNone))
    except SystemExit as stop:
        cause = stop.__context__
        while cause and not isinstance(cause, UsageError):
            cause = cause.__context__
        if cause:
            raise cause from None
        sys.stderr.write(tyro_message.getvalue())
        raise


def _hide_none_defaults(config_type: type) -> None:
    """Keep "(default: None)" out of `--help`, because such a field's docstring says what its default means.

    tyro has this setting only for single fields, so it is added here to their annotations, in nested configs too.
    """
    for owner in filter(dataclasses.is_dataclass, config_type.__mro__):
        for name, annotation in owner.__annotations__.items():
            if getattr(owner, name, dataclasses.MISSING) is None:
                owner.__annotations__[name] = Annotated[annotation, NO_DEFAULT_HINT]
            elif isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
                _hide_none_defaults(annotation)


def command(config_type: type[Config]) -> Callable[[Callable[[Config], None]], Callable[..., None]]:
    """Return a decorator that turns a function of a config into a command's entry point.

    The entry point takes a list of arguments, by default the process's own. A warning, a `UsageError` or an error of
    the operating system is printed as one line, without a traceback.
    """

    def decorate(run: Callable[[Config], None]) -> Callable[..., None]:
        @functools.wraps(run)
        def main(arguments: list[str] | None = None) -> None:
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's idle threads spin, and nothing here needs them
            reduce_garbage_collection()
            try:
                # SIGTERM raises KeyboardInterrupt as Ctrl-C does, so that temporary files are removed.
                with handling(signal.default_int_handler, signal.SIGTERM), warnings.catch_warnings():
                    warnings.showwarning = lambda message, *_, **__: print(f"warning: {message}", file=sys.stderr)
                    run(parse(config_type, arguments))
            except UsageError as error:
                sys.exit(f"error: {error}")
            except OSError as error:
                sys.exit(f"error: {error.strerror}: {error.filename}" if error.filename else f"error: {error}")
            except KeyboardInterrupt:
                print("interrupted: repeat the command to carry on", file=sys.stderr)
                sys.exit(EXIT_INTERRUPTED)

        return main

    return decorate


def print_table(rows: list[list[str]]) -> None:
    """Print rows of text in columns, the first aligned left and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        print(first.ljust(widths[0]), *map(str.rjust, others, widths[1:]), sep="  ")


def print_summary(root: object, summary: dict[str, Any]) -> None:
    """Print what `summarise` has returned for the dataset in `root`."""
    from ocbench_data.store.summary import figures_table

    print(f"{summary['task']} in {root}: {summary['bytes'] / 1e6:,.1f} MB")
    print_table(figures_table(summary))
    if summary["unfinished"]:
        print(f"{summary['unfinished']}. To finish it, repeat the command that was interrupted")
