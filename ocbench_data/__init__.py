"""Generate, store, serve and learn from the demonstrations of the OCBench manipulation benchmark.

Names are imported on first use, so reading a dataset loads no simulator and generating one loads no torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ocbench_data.demos.knobs import Knobs
from ocbench_data.envs.registry import register_environments
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.tasks.catalogue import get_task, list_tasks

if TYPE_CHECKING:
    from ocbench_data.data.chunks import ChunkDataset
    from ocbench_data.data.demonstrations import Demonstrations
    from ocbench_data.demos.oracle import Oracle
    from ocbench_data.envs.batched import BatchedEnv
    from ocbench_data.generate.config import GenerationConfig
    from ocbench_data.generate.fresh import FreshChunks
    from ocbench_data.generate.job import generate_dataset
    from ocbench_data.loading import load_dataset

__all__ = [
    "BatchedEnv",
    "ChunkDataset",
    "DatasetError",
    "Demonstrations",
    "FreshChunks",
    "GenerationConfig",
    "Knobs",
    "Oracle",
    "Outcome",
    "UsageError",
    "generate_dataset",
    "get_task",
    "list_tasks",
    "load_dataset",
]

_MODULES = {
    "BatchedEnv": "envs.batched",
    "ChunkDataset": "data.chunks",
    "Demonstrations": "data.demonstrations",
    "FreshChunks": "generate.fresh",
    "GenerationConfig": "generate.config",
    "Oracle": "demos.oracle",
    "generate_dataset": "generate.job",
    "load_dataset": "loading",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


register_environments()
