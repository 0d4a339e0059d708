"""The progress bar of a generation job."""

import sys

from tqdm import tqdm

from ocbench_data.generate.config import GenerationConfig
from ocbench_data.runtime.ranks import launch_rank
from ocbench_data.store.episode import Episode
from ocbench_data.tasks.registry import get_task

PRIOR_EPISODES = 100
"""In the estimate of the mean episode length, the task's usual length has the weight of this many episodes."""
TERMINAL_SECONDS, LOG_SECONDS = 0.5, 10
"""The time between two updates of the bar, on a terminal and in a log file."""


class Progress:
    """Shows the first rank's progress through its share of the `missing` episodes.

    It counts steps rather than episodes, so that the time remaining is sound before the first long episode has ended.
    """

    def __init__(self, config: GenerationConfig, missing: int) -> None:
        self.rank, ranks = launch_rank()
        self.share = -(-missing // ranks)
        self.usual_length = get_task(config.task).usual_length
        self.episodes = 0
        self.steps = 0
        """The steps of the finished episodes."""
        self.bar: tqdm | None = None

    def simulated(self, steps: int) -> None:
        """Advance the bar by some steps, whether or not their episodes have ended."""
        if self.bar is None:  # the clock starts at the first report, once the kernels are ready
            self.bar = tqdm(
                unit=" steps",
                unit_scale=True,
                total=self.share * self.usual_length,
                smoothing=0.02,
                leave=False,
                mininterval=TERMINAL_SECONDS if sys.stderr.isatty() else LOG_SECONDS,
                maxinterval=60,
                disable=self.rank != 0,
                bar_format="{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left, {rate_fmt}{postfix}",
            )
            steps = 0
        mean_length = (self.steps + PRIOR_EPISODES * self.usual_length) / (self.episodes + PRIOR_EPISODES)
        self.bar.total = max(self.steps + (self.share - self.episodes) * mean_length, self.bar.n + steps)
        self.bar.set_postfix_str(f"{self.episodes:,} of {self.share:,} episodes", refresh=False)
        self.bar.update(steps)

    def finished(self, episode: Episode) -> None:
        """Count an episode that has ended."""
        self.episodes += 1
        self.steps += len(episode)

    def close(self) -> None:
        """Remove the bar."""
        if self.bar is not None:
            self.bar.close()
