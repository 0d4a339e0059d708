"""Sets of small integers for kernels, each stored as the bits of one `int`. `wp.bit_count` gives a set's size."""

import warp as wp

CAPACITY = 31
"""A set can hold the integers from 0 up to this, exclusive. The sign bit is not used."""


@wp.func
def contains(members: int, i: int) -> bool:
    """Return whether `i`, from 0 to 30, is in the set."""
    return ((members >> i) & 1) != 0
