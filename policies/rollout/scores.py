"""The metrics of an evaluation, with their 95% confidence intervals."""

import numpy as np

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.store.summary import throughput
from ocbench_policies.rollout.loop import EpisodeResults

Z = 1.96
"""A 95% interval of a normal distribution reaches this many standard deviations to either side."""


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% interval of a success rate, by Wilson's method, which stays sound near 0% and 100%."""
    centre, margin = successes + Z**2 / 2, Z * (successes * (trials - successes) / trials + Z**2 / 4) ** 0.5
    return max(0, (centre - margin) / (trials + Z**2)), min(1, (centre + margin) / (trials + Z**2))


def mean_margin(values: np.ndarray) -> float:
    """Return half the width of the 95% interval of the mean of two or more values."""
    return float(Z * values.std(ddof=1) / np.sqrt(len(values)))


def scores_of(episodes: EpisodeResults, step_limit: int, by_return: bool) -> dict[str, float]:
    """Return the metrics of some episodes. Those whose physics broke say nothing of the model, and are only counted.

    Args:
        episodes: How they went.
        step_limit: The most steps that one could take, which is the unit of throughput.
        by_return: Whether the score is the mean return, as in bowling, rather than the success rate.
    """
    broken = episodes.outcomes == Outcome.BROKEN
    if broken.all():
        raise UsageError(f"the physics broke in all {len(broken)} episodes, so there is no score: try another back end")
    returns, outcomes, lengths = (column[~broken] for column in episodes)
    if by_return:
        scores = {"score": returns.mean()}
        if len(returns) > 1:
            margin = mean_margin(returns)
            scores |= {"score_low": returns.mean() - margin, "score_high": returns.mean() + margin}
    else:
        success = outcomes == Outcome.SUCCESS
        low, high = wilson_interval(int(success.sum()), len(success))
        scores = {"success_rate": success.mean(), "success_low": low, "success_high": high}
        scores |= {"score": success.mean(), "score_low": low, "score_high": high}
        scores["throughput"] = throughput(success, lengths, step_limit)
    scores |= {"mean_return": returns.mean(), "mean_length": lengths.mean()}
    counts = {"episodes": len(broken), "broken_episodes": int(broken.sum())}
    return {name: float(value) for name, value in scores.items()} | counts
