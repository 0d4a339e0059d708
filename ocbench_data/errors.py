"""Errors that are the user's to fix. The commands print them as one line, without a traceback."""

import math
import operator
from typing import Any


class UsageError(ValueError):
    """A request that cannot be met. The message names the cause and the remedy."""


class DatasetError(UsageError):
    """A dataset that is missing, damaged or not the one asked for."""


def require_within(name: str, value: float, low: float, high: float = math.inf) -> None:
    """Raise a UsageError that names the setting `name`, unless its value is finite and lies in [low, high]."""
    if not low <= value <= high or value == math.inf:
        bounds = f"be at least {low}" if high == math.inf else f"lie between {low} and {high}"
        raise UsageError(f"{name} must {bounds}, got {value}")


def require_integer(name: str, value: Any) -> int:
    """Return an integer of any type, such as NumPy's, as an `int`. A float is refused, even a whole one."""
    try:
        return operator.index(value)
    except TypeError:
        raise UsageError(f"{name} must be an integer, got {value!r}") from None
