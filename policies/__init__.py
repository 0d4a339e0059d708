"""Behavioral cloning policies, their trainer, their evaluation and the paper's studies.

Names are imported on first use, so that the commands can print their help without loading torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ocbench_policies.agent import Agent
    from ocbench_policies.checkpoint import load_policy
    from ocbench_policies.evaluation import evaluate

__all__ = ["Agent", "evaluate", "load_policy"]

_MODULES = {"Agent": "agent", "evaluate": "evaluation", "load_policy": "checkpoint"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
