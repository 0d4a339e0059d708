"""Stopping on Ctrl-C or a scheduler's SIGTERM without losing work."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


@contextlib.contextmanager
def handling(handler: Callable[[int, FrameType | None], None], *numbers: int) -> Iterator[None]:
    """Install a handler for some signals for the length of a block.

    Signals that are ignored stay ignored. Outside the main thread, where Python allows no handlers, it does nothing.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, handler)
        for number in numbers
        if in_main_thread and signal.getsignal(number) not in (signal.SIG_IGN, None)  # None: a C library's handler
    }
    try:
        yield
    finally:
        for number, earlier_handler in previous.items():
            signal.signal(number, earlier_handler)


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Hold Ctrl-C and SIGTERM back until the block ends, so that it can save its work.

    Either signal sets the event, which the block should poll. When the block ends, the signal takes the effect that
    it would have had, and if the program survives that, KeyboardInterrupt is raised. A second Ctrl-C stops at once.
    A second SIGTERM does not, because a scheduler and torchrun may each send one.

    If the block raises an exception, that takes the signal's place. Delivering the signal as well would end the program
    with no word of the error, which may be that its work could not be saved.
    """
    stop, received = threading.Event(), []

    def defer(number: int, _: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)
        stop.set()

    with handling(defer, signal.SIGINT, signal.SIGTERM):
        yield stop
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt
