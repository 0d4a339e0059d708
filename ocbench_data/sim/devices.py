"""Starting Warp, and finding out which GPUs can run the physics and why the others cannot."""

import atexit
import functools
import os
import shutil
import tempfile
from pathlib import Path

import warp as wp

OLDEST_DRIVER = (12, 4)
"""The CUDA version that brought conditional graph nodes, which MuJoCo Warp's solver loop is made of."""
DRIVER_FILE = Path("/proc/driver/nvidia/version")
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA, DISPLAY_CONTROLLER = "0x10de", "0x03"


@functools.cache
def start_warp() -> str:
    """Initialise Warp, and return what its C library would have printed. It complains wherever there is no GPU."""
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 2)
        try:
            _init_with_a_writable_cache()
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
        printed.seek(0)
        return " ".join(printed.read().decode(errors="replace").split())


def _init_with_a_writable_cache() -> None:
    """Compiled kernels go to Warp's usual folder or, if that cannot be written, to a temporary one."""
    try:
        wp.init()
    except OSError:
        wp.config.kernel_cache_dir = _private_temporary_folder()
        wp.init()
    # A read-only folder that the user chose may hold kernels that were compiled in advance.
    if "WARP_CACHE_PATH" not in os.environ and not os.access(wp.config.kernel_cache_dir, os.W_OK):
        wp.config.kernel_cache_dir = _private_temporary_folder()


def _private_temporary_folder() -> str:
    """Return a folder that later runs will find again. It holds code, so nobody else may be able to write to it."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(tempfile.gettempdir(), f"ocbench-kernels-{user}")
    if not os.path.lexists(folder):
        folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid == user and not status.st_mode & 0o077:
        return str(folder)
    single_use = tempfile.mkdtemp(prefix="ocbench-kernels-")
    atexit.register(shutil.rmtree, single_use, ignore_errors=True)
    return single_use


def usable_gpus() -> list[str]:
    """Return the names, such as `cuda:0`, of the GPUs that can run the physics."""
    start_warp()
    return [str(gpu) for gpu in wp.get_cuda_devices() if not _shortcoming(gpu)]


def gpu_problem() -> str | None:
    """Return why a GPU of this machine cannot be used, with the remedy.

    It is None if every GPU can, if there is none, or if the user has hidden them all.
    """
    printed = start_warp()
    if gpus := wp.get_cuda_devices():
        return next(filter(None, map(_shortcoming, gpus)), None)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not (DRIVER_FILE.exists() or _nvidia_card_is_fitted()):
        return None
    if wp.get_cuda_toolkit_version() is None:
        return "this build of Warp has no CUDA support: install the `warp-lang` wheel"
    if not DRIVER_FILE.exists():
        return "the NVIDIA driver is not loaded: install it, or start the container with `--gpus all`"
    driver = wp.get_cuda_driver_version()
    if driver and driver < OLDEST_DRIVER:
        return _old_driver(driver)
    check = f"CUDA_VISIBLE_DEVICES={visible}" if visible else "that a container was started with `--gpus all`"
    return f"CUDA finds no device{f' ({printed})' if printed else ''}: check `nvidia-smi`, and {check}"


def _shortcoming(gpu: wp.Device) -> str | None:
    if not wp.is_conditional_graph_supported():
        return _old_driver(wp.get_cuda_driver_version())
    if not gpu.is_mempool_supported:
        return f"{gpu} has no CUDA memory pools, which graphs need: load the `nvidia_uvm` module, or use another GPU"
    return None


def _old_driver(driver: tuple[int, int]) -> str:
    has, needs = (".".join(map(str, version)) for version in (driver, OLDEST_DRIVER))
    return f"the NVIDIA driver supports CUDA {has}, and the physics needs {needs}: update the driver"


def _nvidia_card_is_fitted() -> bool:
    return any(
        vendor.read_text().startswith(NVIDIA) and vendor.with_name("class").read_text().startswith(DISPLAY_CONTROLLER)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
