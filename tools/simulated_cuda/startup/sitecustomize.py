"""Python imports this as it starts. It connects each library to the simulated GPUs once that library is imported."""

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


class ConnectOnImport:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> Any:
        spec: Any = importlib.machinery.PathFinder.find_spec(name, path) if name in CONNECTORS else None
        if spec:
            execute, (module, function) = spec.loader.exec_module, CONNECTORS[name]

            def execute_and_connect(library: ModuleType) -> None:
                execute(library)
                getattr(importlib.import_module(module), function)()

            spec.loader.exec_module = execute_and_connect
        return spec


sys.meta_path.insert(0, ConnectOnImport())
