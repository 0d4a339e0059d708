"""Comparing two models that were evaluated on the same start states.

Some starts are harder than others for every model. Taking the difference within each pair of episodes removes that
variation, so the interval is narrower than the two models' own intervals suggest.
"""

import numpy as np

from ocbench_data.errors import UsageError
from ocbench_policies.rollout.evaluation import Evaluation
from ocbench_policies.rollout.scores import Z, mean_margin


def compare(baseline: Evaluation, other: Evaluation) -> dict[str, float]:
    """Return by how much `other` does better than `baseline`, with paired 95% intervals.

    Args:
        baseline: A result of `evaluate_episodes`.
        other: Another, with the same task, seed and number of episodes. A task and its visual variant share their
            start states, so they can be compared.

    Returns:
        `difference` in score, with `difference_low` and `difference_high`; the same three for `subgoals_difference`,
        if subgoals were counted; `wins` and `losses`, the numbers of starts on which `other` scored more and less; and
        `pairs`, the number of starts on which the physics broke for neither.
    """
    first, second = baseline.episodes, other.episodes
    tasks = {(evaluation.task or "").removeprefix("visual-") for evaluation in (baseline, other)}
    if len(tasks) > 1 or not first["seed"].equals(second["seed"]):
        raise UsageError("the two evaluations had different start states: give both the same task, seed and episodes")
    sound = (first["outcome"] != "broken") & (second["outcome"] != "broken")
    if not sound.any():
        raise UsageError("the physics broke in one episode of every pair: evaluate more episodes")

    def differences(column: str) -> np.ndarray:
        return second.loc[sound, column].to_numpy(float) - first.loc[sound, column].to_numpy(float)

    by_success = "success" in first and "success" in second
    gaps = differences("success" if by_success else "return")
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    result = _mean_with_interval("difference", gaps)
    if by_success:
        result["difference_low"], result["difference_high"] = paired_interval(wins, losses, len(gaps))
    if "subgoals_reached" in first and "subgoals_reached" in second:
        result |= _mean_with_interval("subgoals_difference", differences("subgoals_reached"))
    return result | {"wins": wins, "losses": losses, "pairs": len(gaps)}


def paired_interval(wins: int, losses: int, pairs: int) -> tuple[float, float]:
    """Return the 95% interval of a difference between two success rates on the same starts.

    It is Bonett and Price's adjusted Wald interval. One win and one loss are added to the counts, which keeps the
    interval from collapsing when the two models seldom disagree.
    """
    win_rate, loss_rate = (wins + 1) / (pairs + 2), (losses + 1) / (pairs + 2)
    centre = win_rate - loss_rate
    margin = Z * ((win_rate + loss_rate - centre**2) / (pairs + 2)) ** 0.5
    return max(-1, centre - margin), min(1, centre + margin)


def _mean_with_interval(name: str, values: np.ndarray) -> dict[str, float]:
    """Return the mean of some values under `name`, with its interval if there are two or more."""
    mean = float(values.mean())
    if len(values) < 2:
        return {name: mean}
    return {name: mean, f"{name}_low": mean - mean_margin(values), f"{name}_high": mean + mean_margin(values)}
