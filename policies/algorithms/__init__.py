"""Learning algorithms, a file each. Each owns its networks and its optimiser, and turns a batch into a gradient step.

Importing this package loads no torch, so a command can list the names in its help.
"""

import pkgutil
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from ocbench_policies.algorithms.base import Algorithm

AlgorithmName = Literal["cloning", "dagger", "ifql", "fql", "dsrl", "advantage"]
RL_CLASSES = {"ifql": "IFQL", "fql": "FQL", "dsrl": "DSRL", "advantage": "AdvantageConditioning"}
"""The class of each reinforcement learning (RL) agent, by the name of its module and of its `--algorithm`."""
CLASSES = {"cloning": "BehaviorCloning", "dagger": "DAgger", **RL_CLASSES}


def load_algorithm(name: str) -> "type[Algorithm]":
    """Import the algorithm that has one of the names in `CLASSES`, and return its class."""
    return pkgutil.resolve_name(f"{__name__}.{name}:{CLASSES[name]}")
