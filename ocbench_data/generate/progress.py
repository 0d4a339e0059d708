"""The progress bar of a generation."""

import sys
from types import TracebackType
from typing import Self

from tqdm import tqdm

from ocbench_data.generate.config import GenerationConfig
from ocbench_data.runtime.machine import launch_rank
from ocbench_data.store.episode import Episode
from ocbench_data.store.writer import Writer
from ocbench_data.tasks.registry import get_task

PRIOR_EPISODES = 100
"""How many episodes the usual length counts for, in the estimate of ours."""


class Progress:
    """Counts steps, not episodes, so that the time remaining is sound before the first long episode has ended."""

    def __init__(self, config: GenerationConfig, writer: Writer) -> None:
        missing = writer.manifest.missing(config.wanted)
        self.rank, ranks = launch_rank()
        self.share = -(-missing // ranks)
        self.usual_length = get_task(config.task).usual_length
        self.episodes = self.steps = 0
        self.bar: tqdm | None = None

    def simulated(self, steps: int) -> None:
        if self.bar is None:  # the clock starts once the kernels are ready
            self.bar = tqdm(
                unit=" steps",
                unit_scale=True,
                total=self.share * self.usual_length,
                smoothing=0.02,
                leave=False,
                mininterval=0.5 if sys.stderr.isatty() else 10,
                maxinterval=60,
                disable=self.rank != 0,
                bar_format="{percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left, {rate_fmt}{postfix}",
            )
            steps = 0
        mean = (self.steps + PRIOR_EPISODES * self.usual_length) / (self.episodes + PRIOR_EPISODES)
        self.bar.total = max(self.steps + (self.share - self.episodes) * mean, self.bar.n + steps)
        self.bar.set_postfix_str(f"{self.episodes:,} of {self.share:,} episodes", refresh=False)
        self.bar.update(steps)

    def finished(self, episode: Episode) -> None:
        self.episodes += 1
        self.steps += len(episode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self.bar is not None:
            self.bar.close()
