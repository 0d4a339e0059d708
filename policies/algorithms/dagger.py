"""DAgger (dataset aggregation): cloning, on the states that the policy reaches as well as on the demonstrator's.

A cloned policy drifts into states that no demonstration shows, and has not learned what to do there. DAgger lets the
policy play, asks the oracle for the right chunk wherever the policy had to predict one, and adds those answers to the
training data. The loss stays that of the policy's head.
"""

from typing import Any

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.cloning import BehaviorCloning
from ocbench_policies.algorithms.rounds import Round


class DAgger(BehaviorCloning):
    """Behavioral cloning that also collects samples: the policy's own observations, with the oracle's actions."""

    def collect(self, episodes: Round, sample_options: dict[str, Any]) -> Batch:
        options = sample_options | {"columns": ["oracle.action"], "starts_where": "chunk_start"}
        del options[
            "action_space"
        ]  # the policy's own actions are dropped, and the oracle answers in the policy's space
        samples = episodes.play(self.policy, options, oracle="chunks")
        samples["action"] = samples.pop("oracle.action")
        return samples
