"""A model of the CUDA driver that checks the order of work on the simulated GPUs. It knows nothing of any library.

Work really runs at once, on the host. Beside that, the model follows the order that CUDA would guarantee: within one
stream, through events, through the host's waits, and between the legacy default stream and blocking streams. It does
so with vector clocks: each stream counts, for every stream, how many operations are known to have come before its own.
These raise a `CudaFault`:

- two uses of an allocation, one of them a write, that nothing puts in order
- work on one device with memory of another, or with memory that has been freed
- a graph capture on the legacy default stream, or any use of that stream while a blocking stream captures
- waiting for a stream that is capturing, or ending a capture with a branch that has not been joined
- changing pinned memory that a copy has yet to read
- under torchrun, making a context on another rank's GPU

Pinned memory that a copy has yet to fill reads as garbage until the host has waited for that copy.
"""

import bisect
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NoReturn, ParamSpec, TypeVar

GPUS = 2
MEMORY = 80 * 2**30
"""What each GPU claims to have [bytes]."""
GARBAGE = 0xFF
"""The byte that fills memory whose content is undefined. Four of them make a float32 NaN."""

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Clock = dict["Stream", int]
"""For each stream, how many of its operations are known to come first."""


class CudaFault(AssertionError):
    """Something that CUDA would refuse, or whose result it would leave to chance."""


@dataclass(eq=False)
class Allocation:
    """A block of a GPU's memory, or with `gpu=None` of pinned host memory."""

    gpu: int | None
    start: int = 0
    """Its address in the host memory that stands for it."""
    size: int = 0
    """[bytes]"""
    buffer: Any = None
    """What keeps the host memory behind it alive."""
    freed: bool = False
    owned_by_graph: bool = False
    """Whether it was made during a capture."""
    written: Clock = field(default_factory=dict)
    """For each stream, the number of its last operation that wrote here."""
    read: Clock = field(default_factory=dict)
    """For each stream, the number of its last operation that only read here."""


@dataclass(eq=False)
class Graph:
    """The work that a capture has recorded, to be launched later."""

    origin: "Stream"
    """The stream on which the capture began."""
    steps: list[Callable[[], object]] = field(default_factory=list)
    reads: set[Allocation] = field(default_factory=set)
    writes: set[Allocation] = field(default_factory=set)
    unjoined: set["Stream"] = field(default_factory=set)
    """The other streams that have captured work which the origin has not yet waited for."""

    def run(self) -> None:
        """Do the recorded work, in order."""
        for step in self.steps:
            step()


@dataclass(eq=False)
class Stream:
    """A CUDA stream: a queue of work on one GPU."""

    gpu: int
    kind: Literal["legacy", "blocking", "non-blocking"]
    """A blocking stream and the GPU's legacy default stream implicitly wait for each other."""
    clock: Clock = field(default_factory=dict, repr=False)
    """What its next operation comes after."""
    capture: Graph | None = field(default=None, repr=False)
    """The graph that it is recording into, if any."""


@dataclass
class Event:
    """A point in a stream's work, which other streams and the host can wait for."""

    stream: Stream
    clock: Clock
    """What has finished once the event has."""
    capture: Graph | None
    """The graph that the stream was recording into, if any."""


def fault(message: str) -> NoReturn:
    """Raise a `CudaFault`."""
    raise CudaFault(message)


def _join(clock: Clock, other: Clock) -> None:
    """Advance `clock`, in place, so that it also comes after all that `other` does."""
    for stream, count in other.items():
        clock[stream] = max(count, clock.get(stream, 0))


_lock = threading.RLock()


def _locked(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a method of the driver safe to call from several threads."""

    @functools.wraps(method)
    def locked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with _lock:
            return method(*args, **kwargs)

    return locked


class Driver:
    """The streams and the memory of all the simulated GPUs of a process."""

    def __init__(self) -> None:
        self.legacy = [Stream(gpu, "legacy") for gpu in range(GPUS)]
        self.streams = {id(stream): stream for stream in self.legacy}
        """Every stream, by its handle."""
        self.finished: Clock = {}
        """What the host has waited for."""
        self.bytes_to_host = 0
        """How much has been copied from the GPUs to the host. Tests read it."""
        self._pending_callbacks: list[tuple[Stream, int, Callable[[], object]]] = []
        self._sorted_starts: list[int] = []
        self._allocations: dict[int, Allocation] = {}

    def use_context(self, gpu: int) -> None:
        """Check that this process may use a GPU."""
        if gpu >= GPUS:
            fault(f"there is no cuda:{gpu}")
        if int(os.environ.get("LOCAL_RANK", gpu)) != gpu:
            fault(f"rank {os.environ['LOCAL_RANK']} makes a context on cuda:{gpu}, which is another rank's GPU")

    # Memory

    @_locked
    def register(self, allocation: Allocation) -> None:
        """Make an allocation findable by any address within it."""
        if allocation.start not in self._allocations:
            bisect.insort(self._sorted_starts, allocation.start)
        self._allocations[allocation.start] = allocation

    @_locked
    def free(self, allocation: Allocation) -> None:
        """Forget an allocation, and make later uses of it a fault. One that a graph made stays usable by that graph."""
        allocation.freed = not allocation.owned_by_graph
        if self._allocations.get(allocation.start) is allocation:
            del self._allocations[allocation.start]
            self._sorted_starts.pop(bisect.bisect_left(self._sorted_starts, allocation.start))

    @_locked
    def find(self, address: int | None) -> Allocation | None:
        """Return the allocation that holds an address, or None for ordinary host memory."""
        index = bisect.bisect_right(self._sorted_starts, address or 0) - 1
        allocation = self._allocations.get(self._sorted_starts[index]) if index >= 0 else None
        return allocation if allocation and (address or 0) < allocation.start + allocation.size else None

    # Streams and events

    @_locked
    def new_stream(self, gpu: int, kind: Literal["blocking", "non-blocking"]) -> Stream:
        """Return a new stream on a GPU. Its handle is its `id`."""
        self.use_context(gpu)
        stream = Stream(gpu, kind)
        self.streams[id(stream)] = stream
        return stream

    def stream(self, handle: int | None, gpu: int) -> Stream:
        """Return the stream of a handle. The handle 0, or None, is the GPU's legacy default stream."""
        return self.streams[handle] if handle else self.legacy[gpu]

    @_locked
    def submit(
        self,
        stream: Stream,
        work: Callable[[], object] | None,
        reads: Iterable[Allocation] = (),
        writes: Iterable[Allocation] = (),
        *,
        is_copy: bool = False,
    ) -> None:
        """Check a piece of work and run it or, if the stream is capturing, add it to the graph.

        Args:
            stream: The stream that it is queued on.
            work: The function that does it, or None if the caller has already done it.
            reads: The memory that it reads.
            writes: The memory that it writes.
            is_copy: Whether it is a copy, which alone may use the memory of two GPUs.
        """
        self.use_context(stream.gpu)
        reads, writes = set(reads), set(writes)
        for allocation in reads | writes:
            if allocation.freed:
                fault("work uses memory that has been freed")
            if allocation.gpu not in (stream.gpu, None) and not is_copy:
                fault(f"work on cuda:{stream.gpu} uses memory of cuda:{allocation.gpu}")
        if graph := stream.capture:
            graph.steps += [work] if work else []
            graph.reads |= reads
            graph.writes |= writes
            graph.unjoined |= {stream} - {graph.origin}
            return
        clock = self._advance(stream)
        for allocation in reads | writes:
            for uses in (allocation.written, allocation.read if allocation in writes else {}):
                for other, count in uses.items():
                    if clock.get(other, 0) < count:
                        fault(f"a race: nothing makes the {stream.kind} stream wait for the {other.kind} stream")
            (allocation.written if allocation in writes else allocation.read)[stream] = clock[stream]
        if work:
            work()

    def _advance(self, stream: Stream) -> Clock:
        """Count one more operation on a stream, after all that CUDA implicitly puts before it, and return the clock."""
        _join(stream.clock, self.finished)
        if stream.kind == "blocking":
            _join(stream.clock, self.legacy[stream.gpu].clock)
        elif stream.kind == "legacy":
            for other in self.streams.values():
                if other.gpu == stream.gpu and other.kind == "blocking":
                    if other.capture:
                        fault("the legacy default stream is used while a blocking stream captures")
                    _join(stream.clock, other.clock)
        stream.clock[stream] = stream.clock.get(stream, 0) + 1
        return stream.clock

    @_locked
    def record(self, stream: Stream) -> Event:
        """Return an event that comes after all the work queued on a stream so far."""
        return Event(stream, {} if stream.capture else dict(self._advance(stream)), stream.capture)

    @_locked
    def wait(self, stream: Stream, event: Event) -> None:
        """Make a stream wait for an event. Waiting for one that was captured joins that capture."""
        if graph := event.capture:
            if stream.kind == "legacy":
                fault("the legacy default stream waits for a stream that is capturing")
            stream.capture = graph
            if stream is graph.origin:
                graph.unjoined.discard(event.stream)
        elif stream.capture:
            fault("a capture waits for work outside it")
        else:
            _join(self._advance(stream), event.clock)

    @_locked
    def synchronize(self, event: Event) -> None:
        """Make the host wait for an event."""
        if event.capture:
            fault("the host waits for a stream that is capturing")
        _join(self.finished, event.clock)
        pending, self._pending_callbacks = self._pending_callbacks, []
        for stream, count, callback in pending:
            if self.finished.get(stream, 0) >= count:
                callback()
            else:
                self._pending_callbacks.append((stream, count, callback))

    @_locked
    def synchronize_gpu(self, gpu: int) -> None:
        """Make the host wait for every stream of a GPU."""
        for stream in list(self.streams.values()):
            if stream.gpu == gpu:
                self.synchronize(self.record(stream))

    # Copies between the host and a GPU

    @_locked
    def read_later(self, stream: Stream, address: int, size: int, owner: object) -> None:
        """Note that the stream's last operation reads pinned memory, which must not change until the host has waited.

        `owner` is kept alive until then, so that the memory is.
        """
        expected = ctypes.string_at(address, size)

        def check(_: object = owner) -> None:
            if ctypes.string_at(address, size) != expected:
                fault("pinned memory was changed while a copy from it was under way")

        self._pending_callbacks.append((stream, stream.clock[stream], check))

    @_locked
    def write_later(self, stream: Stream, address: int, size: int, owner: object) -> None:
        """Hide what the stream's last operation wrote to pinned memory, until the host has waited for it.

        `owner` is kept alive until then, so that the memory is.
        """
        data = ctypes.string_at(address, size)
        ctypes.memset(address, GARBAGE, size)

        def reveal(_: object = owner) -> None:
            ctypes.memmove(address, data, size)

        self._pending_callbacks.append((stream, stream.clock[stream], reveal))

    # Graphs

    @_locked
    def begin_capture(self, stream: Stream) -> None:
        """Start recording a stream's work into a graph, in place of running it."""
        if stream.kind == "legacy":
            fault("a capture begins on the legacy default stream")
        stream.capture = Graph(stream)

    @_locked
    def end_capture(self, stream: Stream) -> Graph:
        """Stop recording, on this stream and on those that joined its capture, and return the graph."""
        graph = stream.capture or fault("a capture ends that has not begun")
        for other in self.streams.values():
            if other.capture is graph:
                other.capture = None
        if graph.unjoined:
            fault("a capture ends with work on a stream that it has not joined")
        return graph


DRIVER = Driver()
