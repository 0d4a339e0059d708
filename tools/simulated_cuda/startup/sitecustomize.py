"""Connects each library to the simulated GPUs as soon as it is imported. Python imports this module as it starts."""

import importlib
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

CONNECTORS = {
    "warp": ("simulated_cuda.warp_side", "connect_warp"),
    "mujoco_warp": ("simulated_cuda.warp_side", "connect_mujoco_warp"),
    "torch": ("simulated_cuda.torch_side", "connect_torch"),
}
"""For each library, the module and the name of the function that connects it."""


class ConnectOnImport:
    """An import hook that runs a library's connector right after the library's own code."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        """Return a library's usual import spec with the connector added, or None for any other module."""
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in CONNECTORS else None
        if spec:
            execute, (module, function) = spec.loader.exec_module, CONNECTORS[name]

            def execute_and_connect(library: ModuleType) -> None:
                execute(library)
                getattr(importlib.import_module(module), function)()

            spec.loader.exec_module = execute_and_connect
        return spec


sys.meta_path.insert(0, ConnectOnImport())
