"""Turning the `seed` of a `reset` into one seed per environment."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np

from ocbench_data.errors import UsageError, require_within

Seed = SupportsIndex | Iterable[SupportsIndex | None] | None
"""One integer of any type, or one for each environment. None leaves the choice to a random generator."""
MAX_SEED = 2**64 - 1
RANDOM_SEED_LIMIT = 2**62
"""Seeds that are drawn at random lie below this, so that they also fit a signed 64-bit integer."""


def given_seeds(seed: Seed, count: int) -> list[int | None]:
    """Return the seed of each of `count` environments, or None for it. One integer gives environment i `seed + i`."""
    if seed is None:
        return [None] * count
    if not isinstance(seed, Iterable) or getattr(seed, "ndim", 1) == 0:
        first = _checked_seed(seed)
        return [_checked_seed(first + i) for i in range(count)]
    seeds = [None if entry is None else _checked_seed(entry) for entry in seed]
    if len(seeds) != count:
        raise UsageError(f"got {len(seeds)} seeds for {count} environments: give one integer, or a seed for each")
    return seeds


def first_seed(seeds: list[int | None]) -> int | None:
    """Return the first seed that is not None, if any. Environments seed the generator of later resets with it."""
    return next((seed for seed in seeds if seed is not None), None)


def filled_seeds(seeds: list[int | None], rng: np.random.Generator) -> list[int]:
    """Return the seeds, with a random one in place of each None."""
    return [int(rng.integers(RANDOM_SEED_LIMIT)) if seed is None else seed for seed in seeds]


def _checked_seed(seed: Any) -> int:
    """Return a seed of any integer type as a Python integer, or refuse it."""
    try:
        # torch cannot index with an unsigned 64-bit value that does not fit a signed one, but it can list it.
        value = operator.index(seed.tolist() if hasattr(seed, "tolist") else seed)
    except TypeError:
        raise UsageError(f"a seed must be an integer or None, got {seed!r}") from None
    require_within("a seed", value, 0, MAX_SEED)
    return value
