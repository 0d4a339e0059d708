"""Counter-based random numbers (SplitMix64) for kernels.

Warp's own generator has 32 bits of state, so the streams of a hundred thousand episodes would overlap.
"""

import warp as wp

from ocbench_data.sim.bitsets import contains

START_STREAM, DEMONSTRATOR_STREAM, NEXT_EPISODE_STREAM = 1, 2, 3

Permutation = wp.types.vector(4, wp.int32)
"""A permutation of up to four things."""


@wp.struct
class Rng:
    """One world's stream. Drawing from it advances that world's counter."""

    counters: wp.array[wp.uint64]
    world: int


@wp.func
def scramble(x: wp.uint64) -> wp.uint64:
    x = (x ^ (x >> wp.uint64(30))) * wp.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> wp.uint64(27))) * wp.uint64(0x94D049BB133111EB)
    return x ^ (x >> wp.uint64(31))


@wp.func
def first_counter(seed: wp.uint64, stream: int) -> wp.uint64:
    """The first counter of one of a seed's independent streams."""
    return scramble(scramble(seed) + wp.uint64(stream))


@wp.func
def uniform(rng: Rng, low: float, high: float) -> float:
    counter = rng.counters[rng.world] + wp.uint64(0x9E3779B97F4A7C15)
    rng.counters[rng.world] = counter
    return low + (high - low) * float(scramble(counter) >> wp.uint64(40)) / 16777216.0


@wp.func
def uniform_symmetric(rng: Rng, width: float) -> float:
    return uniform(rng, -width, width)


@wp.func
def bernoulli(rng: Rng, probability: float) -> bool:
    return uniform(rng, 0.0, 1.0) < probability


@wp.func
def random_sign(rng: Rng) -> float:
    return wp.where(bernoulli(rng, 0.5), 1.0, -1.0)


@wp.func
def randint(rng: Rng, count: int) -> int:
    return wp.min(int(uniform(rng, 0.0, float(count))), count - 1)


@wp.func
def uniform_in_box(rng: Rng, low: wp.vec3, high: wp.vec3) -> wp.vec3:
    return wp.vec3(uniform(rng, low[0], high[0]), uniform(rng, low[1], high[1]), uniform(rng, low[2], high[2]))


@wp.func
def random_permutation(rng: Rng, count: int) -> Permutation:
    """The numbers below `count` in a random order."""
    order = Permutation(0, 1, 2, 3)
    for i in range(1, count):
        j = randint(rng, i + 1)
        order[i] = order[j]
        order[j] = i
    return order


@wp.func
def random_member(rng: Rng, members: int) -> int:
    """A random member of a set, or -1 if it is empty."""
    skip = randint(rng, wp.bit_count(members))
    for i in range(31):
        if contains(members, i):
            if skip == 0:
                return i
            skip -= 1
    return -1
