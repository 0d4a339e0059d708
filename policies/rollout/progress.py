"""Measuring how far episodes get, so that two models that never succeed can still be told apart."""

import numpy as np

from ocbench_data.tasks.subgoals import SubgoalCounter
from ocbench_policies.rollout.loop import Observer


class SubgoalProgress(Observer):
    """Follows how many subgoals, such as grasping a block or pressing a button, separate each episode from its goal.

    Args:
        counter: It counts them in the environments that are being played.

    Attributes:
        needed: For each episode, how many separated its start state from the goal.
    """

    def __init__(self, counter: SubgoalCounter) -> None:
        self.counter = counter

    def on_reset(self) -> None:
        self.needed = self.fewest_left = self.counter.count()

    def on_step(self, stepped: np.ndarray, rewards: np.ndarray) -> None:
        self.fewest_left = np.minimum(self.fewest_left, self.counter.count())

    @property
    def reached(self) -> np.ndarray:
        """For each episode, how many of those it had achieved at its best moment."""
        return self.needed - self.fewest_left
