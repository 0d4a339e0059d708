"""The results of an evaluation: a row per episode, and the metrics with their 95% confidence intervals."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ocbench_data.errors import UsageError
from ocbench_data.outcome import Outcome
from ocbench_data.store.summary import throughput

Z = 1.96
"""A 95% interval of a normal distribution reaches this many standard deviations to either side."""
SUBGOAL_COLUMNS = ("subgoals_reached", "subgoals_needed")


def wilson_interval(successes: int, trials: int) -> tuple[float, float]:
    """Return the 95% interval of a success rate, by Wilson's method, which stays sound near 0% and 100%."""
    centre, margin = successes + Z**2 / 2, Z * (successes * (trials - successes) / trials + Z**2 / 4) ** 0.5
    return max(0, (centre - margin) / (trials + Z**2)), min(1, (centre + margin) / (trials + Z**2))


def mean_margin(values: np.ndarray) -> float:
    """Return half the width of the 95% interval of the mean of two or more values."""
    return float(Z * values.std(ddof=1) / np.sqrt(len(values)))


def episode_table(columns: Mapping[str, np.ndarray], by_return: bool) -> pd.DataFrame:
    """Return a row per episode, as `Evaluation.episodes` describes.

    Args:
        columns: The episodes' `seed`, the fields of `EpisodeResults`, and any counts of subgoals.
        by_return: Whether the score is the mean return, as in bowling. There is then no `success` column.
    """
    outcomes = columns["outcomes"]
    table = {"episode": np.arange(len(outcomes)), "seed": columns["seed"]}
    table["outcome"] = np.array([Outcome(code).name.lower() for code in outcomes])
    if not by_return:
        table["success"] = outcomes == Outcome.SUCCESS
    table |= {"return": columns["returns"], "length": columns["lengths"]}
    return pd.DataFrame(table | {name: columns[name] for name in SUBGOAL_COLUMNS if name in columns})


def scores_of(table: pd.DataFrame, step_limit: int) -> dict[str, float]:
    """Return the metrics of some episodes. Those whose physics broke say nothing of the model, and are only counted.

    Args:
        table: What `episode_table` returns.
        step_limit: The most steps that an episode could take, which is the unit of throughput.
    """
    sound = table[table["outcome"] != "broken"]
    if sound.empty:
        raise UsageError(f"the physics broke in all {len(table)} episodes, so there is no score: try another back end")
    returns, lengths = sound["return"].to_numpy(), sound["length"].to_numpy()
    if "success" in sound:
        success = sound["success"].to_numpy()
        low, high = wilson_interval(int(success.sum()), len(success))
        scores = {"success_rate": success.mean(), "success_low": low, "success_high": high}
        scores |= {"score": success.mean(), "score_low": low, "score_high": high}
        scores["throughput"] = throughput(success, lengths, step_limit)
    else:
        scores = {"score": returns.mean()}
        if len(returns) > 1:
            margin = mean_margin(returns)
            scores |= {"score_low": returns.mean() - margin, "score_high": returns.mean() + margin}
    scores |= {name: sound[name].mean() for name in SUBGOAL_COLUMNS if name in sound}
    scores |= {"mean_return": returns.mean(), "mean_length": lengths.mean()}
    counts = {"episodes": len(table), "broken_episodes": len(table) - len(sound)}
    return {name: float(value) for name, value in scores.items()} | counts


def mean_over_tasks(by_task: Mapping[str, Mapping[str, float]]) -> dict[str, float]:
    """Return the mean over tasks of each metric that they all have, and each task's own score as `TASK/score`.

    Counts of episodes are summed. The margins of the tasks' intervals add in quadrature, as independent errors do.
    """
    table = pd.DataFrame(by_task).dropna().T
    scores = {str(name): float(value) for name, value in table.mean().items()}
    for name, prefix in (("score", "score"), ("success_rate", "success")):
        for bound, sign in ((f"{prefix}_low", -1), (f"{prefix}_high", 1)):
            if bound in table:
                scores[bound] = scores[name] + sign * math.hypot(*(table[bound] - table[name])) / len(table)
    scores |= {name: int(table[name].sum()) for name in ("episodes", "broken_episodes")}
    return scores | {f"{task}/score": metrics["score"] for task, metrics in by_task.items()}
