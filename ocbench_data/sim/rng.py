"""Random numbers for Warp kernels, from the counter-based generator SplitMix64.

Warp's own generator has 32 bits of state, so the streams of a hundred thousand episodes would overlap.
"""

import warp as wp

from ocbench_data.sim.bitsets import CAPACITY, contains

START_STREAM, DEMONSTRATOR_STREAM, NEXT_EPISODE_STREAM = 1, 2, 3
"""An episode's seed has three independent streams. One draws its start state, and one its demonstrator's choices. The
third gives the seed of the episode that follows it in an environment that resets itself."""
FLOAT_BITS = 24
"""The random bits in a draw, which is as many as a float32 holds."""
SPARE_BITS, FLOAT_VALUES = 64 - FLOAT_BITS, float(2**FLOAT_BITS)
"""A 64-bit hash is shifted right by the first and divided by the second, giving a float from 0 to just under 1."""

Permutation = wp.types.vector(4, wp.int32)
"""An ordering of up to four things."""


@wp.struct
class Rng:
    """One world's stream of random numbers. Each draw advances that world's counter."""

    counters: wp.array[wp.uint64]  # (worlds,): the state of every world's stream
    world: int  # which of them this is


@wp.func
def scramble(x: wp.uint64) -> wp.uint64:
    """Return SplitMix64's hash of an integer. The shifts and multipliers are the algorithm's."""
    x = (x ^ (x >> wp.uint64(30))) * wp.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> wp.uint64(27))) * wp.uint64(0x94D049BB133111EB)
    return x ^ (x >> wp.uint64(31))


@wp.func
def first_counter(seed: wp.uint64, stream: int) -> wp.uint64:
    """Return the counter at which one of a seed's independent streams begins."""
    return scramble(scramble(seed) + wp.uint64(stream))


@wp.func
def uniform(rng: Rng, low: float, high: float) -> float:
    """Draw a number uniformly from `low` to `high`."""
    counter = rng.counters[rng.world] + wp.uint64(0x9E3779B97F4A7C15)  # SplitMix64's increment
    rng.counters[rng.world] = counter
    return low + (high - low) * float(scramble(counter) >> wp.uint64(SPARE_BITS)) / FLOAT_VALUES


@wp.func
def uniform_symmetric(rng: Rng, limit: float) -> float:
    """Draw a number uniformly from `-limit` to `limit`."""
    return uniform(rng, -limit, limit)


@wp.func
def bernoulli(rng: Rng, probability: float) -> bool:
    """Return True with the given probability."""
    return uniform(rng, 0.0, 1.0) < probability


@wp.func
def random_sign(rng: Rng) -> float:
    """Draw 1 or -1, with equal chances."""
    return wp.where(bernoulli(rng, 0.5), 1.0, -1.0)


# Rounding in float32 can make `uniform` return `count` itself, which the `min` excludes.
@wp.func
def randint(rng: Rng, count: int) -> int:
    """Draw an integer uniformly from 0 to `count - 1`."""
    return wp.min(int(uniform(rng, 0.0, float(count))), count - 1)


@wp.func
def uniform_in_box(rng: Rng, low: wp.vec3, high: wp.vec3) -> wp.vec3:
    """Draw a point uniformly from the axis-aligned box with corners `low` and `high`."""
    return wp.vec3(uniform(rng, low[0], high[0]), uniform(rng, low[1], high[1]), uniform(rng, low[2], high[2]))


# This is the "inside-out" Fisher-Yates shuffle: each integer takes a random place, whose holder moves to the end.
@wp.func
def random_permutation(rng: Rng, count: int) -> Permutation:
    """Draw an order of the integers below `count`, which is at most 4. Later entries hold their own index."""
    order = Permutation(0, 1, 2, 3)
    for i in range(1, count):
        j = randint(rng, i + 1)
        order[i] = order[j]
        order[j] = i
    return order


@wp.func
def random_member(rng: Rng, members: int) -> int:
    """Draw a member of a bit set uniformly, or return -1 if the set is empty."""
    skip = randint(rng, wp.bit_count(members))
    for i in range(CAPACITY):
        if contains(members, i):
            if skip == 0:
                return i
            skip -= 1
    return -1
