"""Making Warp and MuJoCo Warp see the simulated GPUs. `connect_warp` and `connect_mujoco_warp` install it all.

Warp's own Python runs unchanged, over a stand-in for the CUDA functions of its C library, which reports to the driver.
Kernels, and the functions of MuJoCo Warp, are "hosted": they run on the CPU, and while they do, every array of a
simulated GPU claims to be on the CPU.
"""

import contextlib
import ctypes
import dataclasses
import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import warp as wp
from warp._src import codegen, context, types

from simulated_cuda import MODE_VARIABLE
from simulated_cuda.driver import DRIVER, GARBAGE, GPUS, MEMORY, Allocation, Event, Graph, Stream, fault

RUN_KERNELS = os.environ[MODE_VARIABLE] == "run"
CURRENT_STREAM = 2**64 - 1
"""Warp's name for the stream that is current in a context."""
FIXED_ANSWERS = {
    "driver_is_initialized": 1,
    "driver_version": 13000,
    "device_get_count": GPUS,
    "device_get_name": b"simulated GPU",
    "device_get_arch": 90,
    "device_get_sm_count": 132,
    "device_get_max_shared_memory": 232448,
    "device_is_uva": 1,
    "device_is_mempool_supported": 1,
    "context_is_primary": 1,
    "context_check": 0,
}
"""What these functions of the C library always return, by their names without `wp_cuda_`. They describe an H100."""
NEED_NO_GPU = ("toolkit_", "compile_")
"""Functions whose names begin so are left to the real library."""
IGNORED = ("device_get_", "device_is_", "stream_register", "stream_unregister", "stream_destroy", "event_destroy")
"""Functions whose names begin so do nothing, and return 0."""
ALIGNMENT = 256
"""CUDA aligns every allocation to so many bytes."""


class _ThreadState(threading.local):
    """The stack of CUDA contexts, which CUDA keeps per thread, and what the thread is hosting."""

    def __init__(self) -> None:
        self.contexts: list[int | None] = [None]
        self.hosted: wp.Device | None = None
        """The simulated GPU whose work this thread is doing on the host."""


_thread = _ThreadState()


def _value(argument: Any) -> Any:
    """Return an argument as a Python value, whether or not ctypes has wrapped it."""
    return getattr(argument, "value", argument)


def _allocate(gpu: int | None, size: int, fill: int = GARBAGE) -> int:
    """Return the address of new memory that stands for a GPU's or, if `gpu` is None, for pinned memory."""
    buffer = np.full(size + ALIGNMENT, fill, np.uint8)
    start = -(-buffer.ctypes.data // ALIGNMENT) * ALIGNMENT
    DRIVER.register(Allocation(gpu, start, max(size, 1), buffer))
    return start


class CudaFunctions:
    """Stand-ins for the functions of Warp's C library that touch a GPU, named as there but without `wp_`.

    A context's handle is its GPU's number plus one, since 0 means no context. An `answer` is a pointer to write to.
    """

    def __init__(self, library: Any) -> None:
        self._library = library
        self._current = dict(enumerate(DRIVER.legacy, 1))
        self._events: dict[int, Event | None] = {}
        self._graphs: dict[int, Graph] = {}

    def _stream(self, handle: Any, context: int | None = None) -> Stream:
        """Return the stream of a handle. The default context is the thread's current one, or else the rank's."""
        context = context or _thread.contexts[-1] or int(os.environ.get("LOCAL_RANK", "0")) + 1
        return self._current[context] if _value(handle) == CURRENT_STREAM else DRIVER.stream(handle, context - 1)

    def cuda_device_get_primary_context(self, gpu: int) -> int:
        DRIVER.use_context(gpu)
        return gpu + 1

    def cuda_device_get_memory_info(self, gpu: int, *answers: Any) -> None:
        for answer in filter(None, answers):
            answer._obj.value = MEMORY

    def cuda_context_get_current(self) -> int | None:
        return _thread.contexts[-1]

    def cuda_context_set_current(self, context: int | None) -> None:
        _thread.contexts[-1] = context

    def cuda_context_push_current(self, context: int) -> None:
        _thread.contexts.append(context)

    def cuda_context_pop_current(self) -> None:
        _thread.contexts.pop()

    def cuda_context_set_stream(self, context: int, handle: int | None, sync: int) -> None:
        stream, previous = self._stream(handle, context), self._current[context]
        if sync and stream is not previous:
            DRIVER.wait(stream, DRIVER.record(previous))
        self._current[context] = stream

    def cuda_context_synchronize(self, context: int) -> bool:
        DRIVER.synchronize_gpu(context - 1)
        return True

    def cuda_stream_create(self, context: int, priority: int) -> int:
        return id(DRIVER.new_stream(context - 1, "blocking"))

    def cuda_stream_is_blocking(self, handle: int | None) -> bool:
        return self._stream(handle).kind != "non-blocking"

    def cuda_stream_is_capturing(self, handle: int | None) -> bool:
        return self._stream(handle).capture is not None

    def cuda_stream_get_capture_id(self, handle: int | None) -> int:
        return id(self._stream(handle).capture)

    def cuda_stream_synchronize(self, handle: int | None) -> bool:
        DRIVER.synchronize(DRIVER.record(self._stream(handle)))
        return True

    def cuda_stream_wait_stream(self, handle: int | None, other: int | None, *_: object) -> None:
        context = self._stream(handle or other).gpu + 1
        DRIVER.wait(self._stream(handle, context), DRIVER.record(self._stream(other, context)))

    def cuda_stream_wait_event(self, handle: int | None, event: int, *_: object) -> None:
        if recorded := self._events[event]:
            DRIVER.wait(self._stream(handle, recorded.stream.gpu + 1), recorded)

    def cuda_event_create(self, *_: object) -> int:
        self._events[len(self._events) + 1] = None
        return len(self._events)

    def cuda_event_record(self, event: int, handle: int | None, *_: object) -> None:
        self._events[event] = DRIVER.record(self._stream(handle))

    def cuda_event_synchronize(self, event: int) -> bool:
        if recorded := self._events[event]:
            DRIVER.synchronize(recorded)
        return True

    def cuda_graph_begin_capture(self, context: int, handle: int | None, *_: object) -> bool:
        DRIVER.begin_capture(self._stream(handle, context))
        return True

    def cuda_graph_end_capture(self, context: int, handle: int | None, answer: Any) -> bool:
        graph = DRIVER.end_capture(self._stream(handle, context))
        answer._obj.value, self._graphs[id(graph)] = id(graph), graph
        return True

    def cuda_graph_create_exec(self, context: int, handle: int | None, graph: Any, answer: Any) -> bool:
        answer._obj.value = graph.value
        return True

    def cuda_graph_launch(self, executable: Any, handle: int | None) -> bool:
        graph = self._graphs[executable.value]
        DRIVER.submit(self._stream(handle, graph.origin.gpu + 1), graph.run, graph.reads, graph.writes)
        return True

    def cuda_graph_destroy(self, context: int, graph: Any) -> None:
        self._graphs.pop(graph.value, None)

    cuda_graph_exec_destroy = cuda_graph_destroy

    def alloc_device_async(self, context: int, size: int, *_: object) -> int:
        address = _allocate(context - 1, size)
        if allocation := DRIVER.find(address):
            allocation.owned_by_graph = self._current[context].capture is not None
        return address

    def alloc_pinned(self, size: int, *_: object) -> int:
        return _allocate(None, size)

    def alloc_host(self, size: int, tag: object) -> int:
        return _allocate(_thread.hosted.ordinal, size, 0) if _thread.hosted else self._library.wp_alloc_host(size, tag)

    def free_host(self, address: int) -> None:
        if allocation := DRIVER.find(address):
            DRIVER.free(allocation)
        else:
            self._library.wp_free_host(address)

    free_pinned = free_host

    def free_device_async(self, context: int, address: int, *_: object) -> None:
        self.free_host(address)

    def memset_device(self, context: int, address: int, value: int, size: int, handle: Any) -> bool:
        work = functools.partial(ctypes.memset, address, value, size)
        DRIVER.submit(self._stream(handle, context), work, writes=_allocations_at(address))
        return True

    def memtile_device(self, context: int, address: int, pattern: Any, size: int, count: int) -> bool:
        work = functools.partial(ctypes.memmove, address, ctypes.string_at(pattern, size) * count, size * count)
        DRIVER.submit(self._current[context], work, writes=_allocations_at(address))
        return True

    def memcpy_d2d(self, context: int, to: int, source: int, size: int, handle: int | None) -> bool:
        work = functools.partial(ctypes.memmove, to, source, size)
        DRIVER.submit(self._stream(handle, context), work, _allocations_at(source), _allocations_at(to), is_copy=True)
        return True

    def memcpy_h2d(self, context: int, to: int, source: int, size: int, handle: int | None) -> bool:
        stream, pinned = self._stream(handle, context), DRIVER.find(source)
        if stream.capture and not pinned:
            fault("a capture copies from pageable memory, which every replay would read again")
        self.memcpy_d2d(context, to, source, size, handle)
        if pinned and not stream.capture:
            DRIVER.read_later(stream, source, size, pinned)
        return True

    def memcpy_d2h(self, context: int, to: int, source: int, size: int, handle: int | None) -> bool:
        stream, pinned = self._stream(handle, context), DRIVER.find(to)
        self.memcpy_d2d(context, to, source, size, handle)
        DRIVER.bytes_to_host += size
        if not pinned:
            DRIVER.synchronize(DRIVER.record(stream))
        elif not stream.capture:
            DRIVER.write_later(stream, to, size, pinned)
        return True

    def array_copy_device(self, context: int, to: Any, source: Any, *details: int) -> bool:
        work = functools.partial(self._library.wp_array_copy_host, to, source, *details)
        DRIVER.submit(
            self._current[context], work, _allocations_at(source.contents.data), _allocations_at(to.contents.data)
        )
        return True

    def array_fill_device(self, context: int, to: Any, *details: Any) -> None:
        work = functools.partial(self._library.wp_array_fill_host, to, *details)
        DRIVER.submit(self._current[context], work, writes=_allocations_at(to.contents.data))

    def mesh_create_device(self, context: int, *details: Any) -> int:
        """Build a mesh on the host. That has no LBVH builder, so the third argument from last is changed to SAH."""
        return self._library.wp_mesh_create_host(*details[:-3], int(types.BvhConstructor.SAH), *details[-2:])

    def mesh_destroy_device(self, mesh: int) -> None:
        self._library.wp_mesh_destroy_host(mesh)


class Library:
    """Warp's C library, with `CudaFunctions` in place of the functions that touch a GPU."""

    def __init__(self, real: Any) -> None:
        self._real, self._simulated = real, CudaFunctions(real)

    def __getattr__(self, name: str) -> Any:
        real, short = getattr(self._real, name), name.removeprefix("wp_").removeprefix("cuda_")
        function = getattr(self._simulated, name.removeprefix("wp_"), None)
        needs_a_gpu = name.endswith("_device") or (name.startswith("wp_cuda_") and not short.startswith(NEED_NO_GPU))
        if not function and not needs_a_gpu:
            return real

        class Replacement:
            def __setattr__(self, attribute: str, value: object) -> None:  # `argtypes` and `restype`
                setattr(real, attribute, value)

            def __call__(self, *arguments: Any) -> Any:
                if function:
                    return function(*arguments)
                if short in FIXED_ANSWERS or short.startswith(IGNORED):
                    return FIXED_ANSWERS.get(short, 0)
                if RUN_KERNELS:
                    raise NotImplementedError(f"the simulated GPU has no {name}: add it to CudaFunctions")
                return 1

        setattr(self, name, Replacement())
        return getattr(self, name)


def _allocations_at(*addresses: int | None) -> list[Allocation]:
    """Return the allocations that hold these addresses. Ordinary host memory has none."""
    return [allocation for address in addresses if (allocation := DRIVER.find(address))]


def _arrays(value: Any) -> Iterator[wp.array]:
    """Yield every array in an argument, however deep in structs and dataclasses."""
    if isinstance(value, wp.array):
        yield value
    elif isinstance(value, list | tuple):
        for entry in value:
            yield from _arrays(entry)
    elif isinstance(value, codegen.StructInstance):
        yield from _arrays([getattr(value, name) for name in value._cls.vars])
    elif dataclasses.is_dataclass(value):
        yield from _arrays(list(vars(value).values()))


def _memory_of(arguments: Any, device: wp.Device, user: str) -> list[Allocation]:
    """Return the allocations behind some arguments, all of which must be within the device's reach."""
    arrays = [array for array in _arrays(arguments) if array.ptr]
    for array in arrays:
        if array.device is not device and not array.pinned:
            fault(f"{user} runs on {device}, and is given an array on {array.device}")
    return _allocations_at(*(array.ptr for array in arrays))


@contextlib.contextmanager
def _on_the_host(gpu: wp.Device) -> Iterator[None]:
    """Treat this thread's work, for the duration of the block, as hosted for a simulated GPU."""
    _thread.hosted = gpu
    try:
        yield
    finally:
        _thread.hosted = None


def _checked_launch(launch: Callable[..., Any]) -> Callable[..., None]:
    """Wrap `wp.launch` or `wp.launch_tiled`. A kernel is taken to write every array that it is given."""

    def checked(kernel: wp.Kernel, dim: Any, inputs: Any = (), outputs: Any = (), **options: Any) -> None:
        stream = options.pop("stream", None)
        device = stream.device if stream else wp.get_device(options.get("device"))
        memory = [] if _thread.hosted else _memory_of([inputs, outputs], device, kernel.key)
        if device.is_cpu:
            launch(kernel, dim=dim, inputs=inputs, outputs=outputs, **options)
            return
        work = None
        if RUN_KERNELS and np.prod(dim):
            with _on_the_host(device):
                options |= {"device": "cpu", "record_cmd": True}
                command = launch(kernel, dim=dim, inputs=inputs, outputs=outputs, **options)
            # As in CUDA, the arguments are copied now, and the arrays are not kept alive.
            arguments = [type(argument).from_buffer_copy(argument) for argument in command.params]
            work = functools.partial(context.invoke, command.kernel, command.hooks, arguments, False)
        DRIVER.submit(DRIVER.stream((stream or device.stream).cuda_stream, device.ordinal), work, writes=memory)

    return checked


def _hosted(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function of MuJoCo Warp, so that on a simulated GPU it is one piece of work done on the host."""

    @functools.wraps(function)
    def hosted(*args: Any, **kwargs: Any) -> Any:
        device = wp.get_device()
        if _thread.hosted:
            return function(*args, **kwargs)
        memory = _memory_of([args, list(kwargs.values())], device, function.__name__)
        if device.is_cpu:
            return function(*args, **kwargs)
        stream, work = DRIVER.stream(device.stream.cuda_stream, device.ordinal), None
        with _on_the_host(device), wp.ScopedDevice("cpu"):
            with wp.ScopedCapture() if stream.capture else contextlib.nullcontext() as capture:
                result = function(*args, **kwargs)
            if capture:
                work = functools.partial(wp.capture_launch, capture.graph)
        DRIVER.submit(stream, work, writes=memory)
        return result

    return hosted


def _get_array_device(array: wp.array) -> wp.Device | None:
    """Return an array's device, which is the CPU during hosted work."""
    if "_device" not in vars(array):
        raise AttributeError("device")
    return context.runtime.cpu_device if _thread.hosted else array._device


def _set_array_device(array: wp.array, device: wp.Device | None) -> None:
    """Set an array's device. One that hosted work creates belongs to the simulated GPU."""
    array._device = _thread.hosted or device


def connect_warp() -> None:
    """Patch Warp, before it is initialised, so that it loads `Library` and checks every launch."""
    load_dll = context.Runtime.load_dll

    def load_simulated(runtime: Any, path: str) -> Any:
        library = load_dll(runtime, path)
        return library if "clang" in os.path.basename(path) else Library(library)  # noqa: PTH119

    context.Runtime.load_dll = load_simulated
    wp.array.device = property(_get_array_device, _set_array_device)
    wp.launch, wp.launch_tiled = _checked_launch(wp.launch), _checked_launch(wp.launch_tiled)
    if not RUN_KERNELS:
        wp.get_suggested_block_size = lambda *_: (256, 8 * 132)
        wp.capture_while = lambda condition, while_body, **arguments: while_body(**arguments)
        wp.capture_if = lambda condition, on_true, **arguments: on_true(**arguments)


def connect_mujoco_warp() -> None:
    """Make every public function of MuJoCo Warp hosted, unless launches are only being traced."""
    import mujoco_warp

    for name, function in inspect.getmembers(mujoco_warp, inspect.isfunction) if RUN_KERNELS else ():
        setattr(mujoco_warp, name, _hosted(function))
