"""Making torch see the simulated GPUs. `connect_torch` installs it all.

A tensor "on a GPU" is a CPU tensor whose storage carries an `Allocation`. A `TorchFunctionMode` intercepts every torch
call: it answers questions about devices, refuses to mix them, marks the results as being on the GPU, and reports the
work to the driver. The functions of `torch.cuda` are replaced, and NCCL becomes gloo.
"""

import contextlib
import threading
import traceback
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device, _pytree

from simulated_cuda import driver
from simulated_cuda.driver import DRIVER, GPUS, MEMORY, Allocation, fault

CPU = torch.device("cpu")
WAIT_FOR_THE_GPU = {"item", "tolist", "equal", "allclose", "nonzero", "__bool__", "__int__", "__float__", "__index__"}
"""The calls that bring a value to the host, which therefore waits for the GPU."""
MAY_MIX_DEVICES = {"_has_compatible_shallow_copy_type", "__set__", "expand_as", "view_as", "_parse_to"}
COLLECTIVES = {"all_reduce", "broadcast", "all_gather", "reduce", "all_gather_into_tensor"}
IN_PLACE_OPERATORS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__iand__", "__ior__"}


class _ThreadState(threading.local):
    """The current GPU and the current stream of each GPU, which torch keeps per thread."""

    def __init__(self) -> None:
        self.gpu = 0
        self.streams: dict[int, Stream] = {}


_thread = _ThreadState()
_nccl_groups: list[Any] = []


def _gpu_number(device: Any = None) -> int:
    """Return the number of a GPU, given in any form that torch accepts. The default is the current one."""
    index = device if device is None or isinstance(device, int) else torch.device(device).index
    return _thread.gpu if index is None else index


class Event:
    """The stand-in for `torch.cuda.Event`."""

    def __init__(self, **_: object) -> None:
        self.recorded: driver.Event | None = None

    def record(self, stream: "Stream | None" = None) -> None:
        self.recorded = DRIVER.record((stream or current_stream()).simulated)

    def wait(self, stream: "Stream | None" = None) -> None:
        (stream or current_stream()).wait_event(self)

    def synchronize(self) -> None:
        if self.recorded:
            DRIVER.synchronize(self.recorded)


class Stream:
    """The stand-in for `torch.cuda.Stream`. Unlike Warp's streams, a new one is non-blocking."""

    def __init__(self, device: Any = None, *, handle: int | None = None) -> None:
        gpu = _gpu_number(device)
        self.simulated = DRIVER.new_stream(gpu, "non-blocking") if handle is None else DRIVER.stream(handle, gpu)
        self.device = torch.device("cuda", gpu)
        self.cuda_stream = 0 if self.simulated.kind == "legacy" else id(self.simulated)

    def is_capturing(self) -> bool:
        return self.simulated.capture is not None

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        if event.recorded:
            DRIVER.wait(self.simulated, event.recorded)

    def wait_stream(self, other: "Stream") -> None:
        self.wait_event(other.record_event())

    def synchronize(self) -> None:
        self.record_event().synchronize()


def current_stream(device: Any = None) -> Stream:
    """Return this thread's current stream on a GPU, which at first is the legacy default stream."""
    return _thread.streams.get(_gpu_number(device)) or Stream(device, handle=0)


def _set_device(device: Any) -> None:
    DRIVER.use_context(_gpu_number(device))
    _thread.gpu = _gpu_number(device)


@contextlib.contextmanager
def _using_device(device: Any) -> Iterator[None]:
    previous, _thread.gpu = _thread.gpu, _gpu_number(device)
    try:
        yield
    finally:
        _thread.gpu = previous


@contextlib.contextmanager
def _using_stream(stream: Stream) -> Iterator[None]:
    previous, _thread.streams = _thread.streams, _thread.streams | {stream.simulated.gpu: stream}
    try:
        with _using_device(stream.device):
            yield
    finally:
        _thread.streams = previous


def _allocation(tensor: Tensor) -> Allocation | None:
    """Return the GPU or pinned memory that a tensor stands for, or None for an ordinary CPU tensor."""
    return getattr(tensor.untyped_storage(), "allocation", None)


def _gpu_of(tensor: Tensor) -> int | None:
    """Return the number of the GPU that a tensor is on, or None if it is on the host."""
    allocation = _allocation(tensor)
    return allocation.gpu if allocation else None


def _mark(tensor: Tensor, allocation: Allocation) -> Tensor:
    """Make a tensor's storage stand for an allocation, and return the tensor."""
    tensor.untyped_storage().allocation = allocation  # type: ignore[attr-defined]
    return tensor


def _tensors(values: Any) -> list[Tensor]:
    """Return the tensors in a nest of lists, tuples and dictionaries."""
    return [value for value in _pytree.tree_leaves(values) if isinstance(value, Tensor)]


def _on_gpus(tensors: list[Tensor]) -> list[Allocation]:
    """Return the allocations of those tensors that are on a GPU."""
    return [allocation for allocation in map(_allocation, tensors) if allocation and allocation.gpu is not None]


def _report_copy(to: Tensor, source: Tensor, non_blocking: bool) -> None:
    """Report to the driver a copy, already made, of which at least one side is on a GPU."""
    stream = current_stream(_gpu_of(source) if _gpu_of(to) is None else _gpu_of(to)).simulated
    DRIVER.submit(stream, None, _on_gpus([source]), _on_gpus([to]), is_copy=True)
    if _gpu_of(to) is not None and _gpu_of(source) is not None:
        return
    host = to if _gpu_of(to) is None else source
    DRIVER.bytes_to_host += to.nbytes * (host is to)
    if non_blocking and _allocation(host) and host.is_contiguous():
        later = DRIVER.write_later if host is to else DRIVER.read_later
        later(stream, host.data_ptr(), host.nbytes, host)
    elif host is to or not non_blocking:
        DRIVER.synchronize(DRIVER.record(stream))


def _move(tensor: Tensor, device: Any, dtype: Any = None, non_blocking: bool = False, **options: Any) -> Tensor:
    """Do what `Tensor.to` does, where the source or the target is a GPU."""
    source = _gpu_of(tensor)
    target = source if device is None else _gpu_number(device) if torch.device(device).type == "cuda" else None
    options["copy"] = options.get("copy", False) or source != target
    result = tensor.to(CPU, dtype, **options)
    if result is not tensor:
        if target is not None or non_blocking:  # torch gives a non-blocking copy to the host pinned memory
            _mark(result, Allocation(target))
        _report_copy(result, tensor, non_blocking)
    return result


def _view_of_warp_array(array: Any) -> Tensor:
    """Return a tensor that shares the memory of a Warp array on a simulated GPU."""
    interface = array.__cuda_array_interface__
    view = np.asarray(types.SimpleNamespace(__array_interface__=interface | {"version": 3}, owner=array))
    return _mark(torch.from_numpy(view), DRIVER.find(array.ptr) or Allocation(array.device.ordinal))


class SimulatedDevices(TorchFunctionMode):
    """Intercepts torch calls. A method `_NAME` here handles the tensor method or property NAME, `_call` the rest."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if func is torch.device:
            return func(*args, **kwargs)
        if kwargs.get("device") is None and _device.CURRENT_DEVICE and func in _device._device_constructors():
            kwargs["device"] = _device.CURRENT_DEVICE
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        special = getattr(self, f"_{name}", None) if args and isinstance(args[0], Tensor) else None
        if special and (result := special(*args, **kwargs)) is not NotImplemented:
            return result
        if name in COLLECTIVES and func.__module__.startswith("torch.distributed"):
            self._check_collective(_tensors(args), kwargs.get("group"))
        return self._call(func, name, args, kwargs)

    def _call(self, func: Callable[..., Any], name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """Check that a call's tensors share a device, run it on the CPU, and report its work to the driver."""
        inputs, pinned = _tensors([args, kwargs]), kwargs.pop("pin_memory", False)
        gpus = {gpu for gpu in map(_gpu_of, inputs) if gpu is not None}
        if (device := kwargs.get("device")) is not None and torch.device(device).type != "meta":
            is_cuda, kwargs["device"] = torch.device(device).type == "cuda", CPU
            if name in ("as_tensor", "asarray", "tensor") and (gpus or is_cuda):
                if not inputs and hasattr(args[0], "__cuda_array_interface__"):
                    return _view_of_warp_array(args[0])
                return _move(args[0] if gpus else func(*args, **kwargs), device, kwargs.get("dtype"))
            inputs, gpus = [], {_gpu_number(device)} if is_cuda else set()  # other tensors only give a shape or a type
        if not gpus or name in MAY_MIX_DEVICES:
            result = func(*args, **kwargs)
            return _mark(result, Allocation(None)) if pinned else result

        # Indices may be on the CPU, and so may a scalar, or what is assigned to a slice.
        indexing = name in ("__getitem__", "__setitem__") and _gpu_of(args[0]) is not None
        strict = inputs if not indexing else _tensors(args[2:]) if _tensors(args[1]) else []
        if len(gpus) > 1 or any(_gpu_of(tensor) is None and tensor.ndim for tensor in strict):
            fault(f"{name} is given tensors on more than one device")
        if kwargs.get("generator") is not None:
            fault(f"{name} on a GPU is given a generator of the CPU")
        result, gpu = func(*args, **kwargs), gpus.pop()
        new = [tensor for tensor in _tensors(result) if not _allocation(tensor) and not tensor.is_meta]
        written = [_mark(tensor, Allocation(gpu)) for tensor in new] + _tensors(kwargs.get("out"))
        if name in IN_PLACE_OPERATORS or (name.endswith("_") and not name.endswith("__")):
            written += _tensors(args[:1])
        if written or name in WAIT_FOR_THE_GPU:
            stream = current_stream(gpu).simulated
            DRIVER.submit(stream, None, _on_gpus(inputs), _on_gpus(written))
            if name in WAIT_FOR_THE_GPU:
                DRIVER.synchronize(DRIVER.record(stream))
        return result

    def _check_collective(self, tensors: list[Tensor], group: Any) -> None:
        """Refuse a tensor on the CPU in a process group that was asked to use NCCL."""
        if (group or dist.group.WORLD) in _nccl_groups and None in map(_gpu_of, tensors):
            # Collectives of objects choose their own device, by the real back end.
            callers = [frame.f_code for frame, _ in traceback.walk_stack(None)]
            if not any("_object" in code.co_name and "distributed" in code.co_filename for code in callers):
                fault("NCCL is given a tensor on the CPU")

    # Methods and properties of a tensor. NotImplemented leaves the call to `_call`.

    def _device(self, tensor: Tensor) -> torch.device:
        return tensor.device if (gpu := _gpu_of(tensor)) is None else torch.device("cuda", gpu)

    def _is_cuda(self, tensor: Tensor) -> bool:
        return _gpu_of(tensor) is not None

    def _is_cpu(self, tensor: Tensor) -> bool:
        return self._device(tensor) == CPU

    def _is_pinned(self, tensor: Tensor) -> bool:
        return bool(_allocation(tensor)) and _gpu_of(tensor) is None

    def _pin_memory(self, tensor: Tensor) -> Tensor:
        if _gpu_of(tensor) is not None:
            fault("a tensor on a GPU is pinned")
        DRIVER.use_context(_thread.gpu)
        return tensor if _allocation(tensor) else _mark(tensor.clone(), Allocation(None))

    def _record_stream(self, tensor: Tensor, stream: Stream) -> None:
        return None

    def _data_ptr(self, tensor: Tensor) -> int:
        """Return the tensor's address, and register it with the driver, since Warp is about to share the memory."""
        storage = tensor.untyped_storage()
        if (allocation := _allocation(tensor)) and not allocation.size and storage.nbytes():
            allocation.start, allocation.size = storage.data_ptr(), storage.nbytes()
            DRIVER.register(allocation)
            weakref.finalize(storage, DRIVER.free, allocation)
        return tensor.data_ptr()

    def _to(self, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        copy = kwargs.pop("copy", False)
        if args and isinstance(args[0], Tensor):
            args = (self._device(args[0]), args[0].dtype, *args[1:])
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)
        kinds = {self._device(tensor).type, device and device.type}
        if "cuda" not in kinds or "meta" in kinds:
            return NotImplemented
        options = {"memory_format": memory_format} if memory_format else {}
        return _move(tensor, device, dtype, non_blocking, copy=copy, **options)

    def _cuda(self, tensor: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
        return _move(tensor, torch.device("cuda", _gpu_number(device)), None, non_blocking)

    def _cpu(self, tensor: Tensor) -> Any:
        return NotImplemented if _gpu_of(tensor) is None else _move(tensor, CPU)

    def _copy_(self, tensor: Tensor, source: Any, non_blocking: bool = False) -> Any:
        if not isinstance(source, Tensor) or not _on_gpus([tensor, source]):
            return NotImplemented
        _report_copy(tensor.copy_(source), source, non_blocking)
        return tensor

    def _numpy(self, tensor: Tensor, *_: object, force: bool = False, **__: object) -> Any:
        if _gpu_of(tensor) is None:
            return NotImplemented
        return _move(tensor.detach(), CPU).numpy() if force else fault("a tensor on a GPU is read as a NumPy array")

    ___array__ = _numpy


def _init_with_gloo(backend: str | None = None, *, device_id: object = None, **options: Any) -> None:
    """Do what `init_process_group` does, with gloo in place of any back end, and note a request for NCCL."""
    dist.distributed_c10d.init_process_group("gloo", **options)
    if backend == "nccl":
        _nccl_groups.append(dist.group.WORLD)


def connect_torch() -> None:
    """Replace the functions of `torch.cuda`, and intercept torch calls in this thread and in all later ones."""
    properties = types.SimpleNamespace(name="simulated GPU", total_memory=MEMORY, major=9, minor=0)
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: GPUS,
        current_device=lambda: _thread.gpu,
        set_device=_set_device,
        device=_using_device,
        Event=Event,
        Stream=Stream,
        ExternalStream=lambda handle, device=None: Stream(device, handle=handle),
        current_stream=current_stream,
        default_stream=lambda device=None: Stream(device, handle=0),
        stream=_using_stream,
        synchronize=lambda device=None: DRIVER.synchronize_gpu(_gpu_number(device)),
        is_current_stream_capturing=lambda: False,
        is_bf16_supported=lambda **_: True,
        mem_get_info=lambda device=None: (MEMORY, MEMORY),
        get_device_properties=lambda device=None: properties,
        get_device_name=lambda device=None: properties.name,
        get_rng_state=lambda device=None: torch.get_rng_state(),
        **{name: lambda *_, **__: None for name in ("set_rng_state", "manual_seed", "manual_seed_all", "empty_cache")},
    )
    vars(torch.accelerator).update(
        current_stream=lambda device=None: current_stream(device), current_device_index=lambda: _thread.gpu
    )
    dist.init_process_group = _init_with_gloo  # type: ignore[assignment]

    # Modes belong to a thread, so each new thread enters one.
    start_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_thread_with_gpus(thread: threading.Thread) -> None:
        with SimulatedDevices():
            start_thread(thread)

    threading.Thread._bootstrap_inner = start_thread_with_gpus  # type: ignore[attr-defined]
    SimulatedDevices().__enter__()
