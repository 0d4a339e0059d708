"""Finding out which GPUs can run the physics, and explaining why the others cannot."""

import os
from pathlib import Path

import warp as wp

from ocbench_data.sim.warp_startup import start_warp

OLDEST_DRIVER = (12, 4)
"""The CUDA version that brought conditional graph nodes, which MuJoCo Warp's solver loop is made of."""
DRIVER_FILE = Path("/proc/driver/nvidia/version")
"""This exists while NVIDIA's driver is loaded."""
PCI_DEVICES = Path("/sys/bus/pci/devices")
NVIDIA_VENDOR, DISPLAY_CONTROLLER_CLASS = "0x10de", "0x03"


def usable_gpus() -> list[str]:
    """Return the names, such as `cuda:0`, of the GPUs that can run the physics."""
    start_warp()
    return [str(gpu) for gpu in wp.get_cuda_devices() if not _problem_with(gpu)]


def gpu_problem() -> str | None:
    """Return why a GPU of this machine cannot be used, with the remedy.

    It is None if every GPU can be used, if there is none, or if the user has hidden them all.
    """
    printed = start_warp()
    if gpus := wp.get_cuda_devices():
        return next(filter(None, map(_problem_with, gpus)), None)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or not (DRIVER_FILE.exists() or _has_nvidia_card()):
        return None
    if wp.get_cuda_toolkit_version() is None:
        return "this build of Warp has no CUDA support: install the `warp-lang` wheel"
    if not DRIVER_FILE.exists():
        return "the NVIDIA driver is not loaded: install it, or start the container with `--gpus all`"
    driver = wp.get_cuda_driver_version()
    if driver and driver < OLDEST_DRIVER:
        return _old_driver_message(driver)
    to_check = f"CUDA_VISIBLE_DEVICES={visible}" if visible else "that a container was started with `--gpus all`"
    return f"CUDA finds no device{f' ({printed})' if printed else ''}: check `nvidia-smi`, and {to_check}"


def _problem_with(gpu: wp.Device) -> str | None:
    """Return why a GPU that Warp has found cannot run the physics, or None if it can."""
    if not wp.is_conditional_graph_supported():
        return _old_driver_message(wp.get_cuda_driver_version())
    if not gpu.is_mempool_supported:
        return f"{gpu} has no CUDA memory pools, which graphs need: load the `nvidia_uvm` module, or use another GPU"
    return None


def _old_driver_message(driver: tuple[int, int]) -> str:
    has, needs = (".".join(map(str, version)) for version in (driver, OLDEST_DRIVER))
    return f"the NVIDIA driver supports CUDA {has}, and the physics needs {needs}: update the driver"


def _has_nvidia_card() -> bool:
    """Return whether Linux lists an NVIDIA graphics card, which it does even without a driver."""
    return any(
        vendor.read_text().startswith(NVIDIA_VENDOR)
        and vendor.with_name("class").read_text().startswith(DISPLAY_CONTROLLER_CLASS)
        for vendor in PCI_DEVICES.glob("*/vendor")
    )
