"""Sets of small integers for kernels, each stored as the bits of one `int`. `wp.bit_count` gives a set's size."""

import warp as wp


@wp.func
def contains(members: int, i: int) -> bool:
    """Return whether `i`, from 0 to 30, is in the set."""
    return ((members >> i) & 1) != 0
