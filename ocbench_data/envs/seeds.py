"""Turning the `seed` of a `reset` into one seed per environment."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np

from ocbench_data.errors import UsageError, require_within

Seed = SupportsIndex | Iterable[SupportsIndex | None] | None


def given_seeds(seed: Seed, count: int) -> list[int | None]:
    """Return each environment's seed, or None where there is none. One integer gives environment i `seed + i`."""
    if seed is None:
        return [None] * count
    if not isinstance(seed, Iterable) or getattr(seed, "ndim", 1) == 0:
        first = _integer(seed)
        return [_integer(first + i) for i in range(count)]
    seeds = [None if entry is None else _integer(entry) for entry in seed]
    if len(seeds) != count:
        raise UsageError(f"expected one seed or {count}, got {len(seeds)}")
    return seeds


def first_seed(seeds: list[int | None]) -> int | None:
    """Return the first seed that was given. It also seeds the generator that later resets draw from."""
    return next((seed for seed in seeds if seed is not None), None)


def filled_seeds(seeds: list[int | None], rng: np.random.Generator) -> list[int]:
    """Return the seeds, with a random one in place of each None."""
    return [int(rng.integers(2**62)) if seed is None else seed for seed in seeds]


def _integer(seed: Any) -> int:
    try:
        # torch cannot index with an unsigned 64-bit value that does not fit a signed one, but it can list it.
        value = operator.index(seed.tolist() if hasattr(seed, "tolist") else seed)
    except TypeError:
        raise UsageError(f"a seed must be an integer or None, got {seed!r}") from None
    require_within("a seed", value, 0, 2**64 - 1)
    return value
