"""Policy heads: the networks that turn a vector of features into a chunk of actions. Each is a choice of `--policy`.

A head is a `torch.nn.Module` that is built as `Head(features, chunk_shape, width, depth)`. `features` is the length of
its input, and `chunk_shape` is (chunk length, action size). It has two methods, both on normalised actions:

- `loss(features, chunk)` returns the scalar training loss of a batch;
- `act(features)` returns a (batch, *chunk_shape) chunk.

It may also have:

- `noise_size`, if it acts on that many standard normal numbers. `act(features, noise)` then lets evaluation give each
  episode noise of its own.
- `columns`, the names of `ChunkDataset` columns that it trains on. It then gets `loss(features, chunk, labels)`, where
  `labels` maps each name to a tensor.
- `raw_actions = True`, if it works in the environment's units. Its actions are then not normalised.
- A class method `from_architecture(architecture, features)`, which is called in place of the constructor.

A head's name comes from one of three places: a module in this folder that defines `Head`, an entry point in the group
`ocbench_policies.heads`, or `register_head`. A module may also define a `VisualHead`, for policies that see images.
Importing this package, and listing the names, loads no torch.
"""

import importlib
import pkgutil
from collections.abc import Callable
from importlib.metadata import entry_points
from types import ModuleType
from typing import Any

from ocbench_data.errors import UsageError

ENTRY_POINT_GROUP = "ocbench_policies.heads"

_registered: dict[str, type] = {}


def register_head(name: str, head: type) -> None:
    """Make a head known by name in this process, as a script or a notebook needs.

    The commands run in processes of their own, and find a head through an entry point instead.

    Args:
        name: What `Architecture.head` and a checkpoint call the head. Registering a name again replaces its class.
        head: The head's class.
    """
    if name not in _registered and name in head_names():
        raise UsageError(f"there is already a head named {name!r}: choose another name")
    _registered[name] = head


def head_names() -> list[str]:
    """Return the names of all heads, in alphabetical order. None of them is imported."""
    return sorted({*_built_in_names(), *entry_points(group=ENTRY_POINT_GROUP).names, *_registered})


def load_head(name: str, *, visual: bool = False) -> Any:
    """Import a head and return its class.

    The name may come from an untrusted checkpoint, so it is only ever looked up among `head_names()`.

    Args:
        name: The head's name.
        visual: Whether the policy sees images, and so takes the module's `VisualHead` if there is one.
    """
    found = _find_loader(name)()
    if isinstance(found, ModuleType):
        return found.VisualHead if visual and hasattr(found, "VisualHead") else found.Head
    return found


def _built_in_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def _find_loader(name: str) -> Callable[[], Any]:
    """Return the function that imports the one class or module that has this name."""
    loaders: dict[str, Callable[[], Any]] = {
        entry.value: entry.load for entry in entry_points(group=ENTRY_POINT_GROUP, name=name)
    }
    if name in _built_in_names():
        loaders[f"{__name__}.{name}"] = lambda: importlib.import_module(f"{__name__}.{name}")
    if name in _registered:
        loaders["register_head"] = lambda: _registered[name]
    if not loaders:
        raise UsageError(
            f"unknown head {name!r}: choose from {', '.join(head_names())}, or install the package that provides it"
        )
    if len(loaders) > 1:
        raise UsageError(f"{' and '.join(loaders)} each provide a head named {name!r}: rename or uninstall one")
    return next(iter(loaders.values()))
