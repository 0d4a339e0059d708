"""Warp functions that draw the random parts of a demonstration, as the knobs direct.

Each draw advances the world's random stream. Adding, removing or reordering draws therefore changes the episode that a
seed gives, which is why some functions draw a number and then discard it.
"""

import warp as wp

from ocbench_data.demos.context import DemonstratorContext
from ocbench_data.sim.rng import bernoulli, uniform_symmetric

Interval = wp.vec2
"""The low and the high end of a range of numbers."""


@wp.func
def sample(ctx: wp.ref[DemonstratorContext], interval: Interval) -> float:
    """Return a uniform number from an interval, which the variety knob widens or narrows about its middle."""
    low = interval[0]
    high = interval[1]
    return (low + high) / 2.0 + uniform_symmetric(ctx.rng, (high - low) / 2.0) * ctx.params.variety


@wp.func
def jitter(ctx: wp.ref[DemonstratorContext], limit: float) -> float:
    """Return a uniform number between `-limit` and `limit`, times the variety knob."""
    return sample(ctx, Interval(-limit, limit))


@wp.func
def jitter_xy(ctx: wp.ref[DemonstratorContext], limit: float) -> wp.vec3:
    """Return a horizontal offset whose x and y are each a `jitter` [m]."""
    return wp.vec3(jitter(ctx, limit), jitter(ctx, limit), 0.0)


@wp.func
def jitter_tilt(ctx: wp.ref[DemonstratorContext], limit: float) -> wp.vec2:
    """Return a roll and a pitch that are each a `jitter` [rad]. They are 0 in lite tasks, which have no tilt."""
    tilt = wp.vec2(jitter(ctx, limit), jitter(ctx, limit))
    return wp.where(ctx.task.lite, wp.vec2(), tilt)


@wp.func
def sometimes(ctx: wp.ref[DemonstratorContext], probability: float) -> bool:
    """Return whether to take the rarer of two ways to move. The variety knob multiplies the probability."""
    return bernoulli(ctx.rng, probability * ctx.params.variety)


@wp.func
def makes_mistake(ctx: wp.ref[DemonstratorContext]) -> bool:
    """Return whether the next subtask should be a wrong one, by the episode's mistake probability."""
    return bernoulli(ctx.rng, ctx.mistake_probability)


@wp.func
def sample_slip(ctx: wp.ref[DemonstratorContext], limit: float) -> float:
    """Return how far to miss when putting an object down: a `jitter` times the slip knob [m].

    At 10 Hz in the authors' simulator, a carried object creeps across the finger pads. In ours it does not, so lite
    demonstrators aim off by as much instead. In full tasks, in Markovian data and for the oracle this returns 0.
    """
    return jitter(ctx, limit) * ctx.params.slip
