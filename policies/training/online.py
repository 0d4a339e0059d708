"""Learning from the policy's own episodes, as DAgger and online RL do: collecting them, and replaying their samples."""

import numpy as np
import torch

from ocbench_data.data.windows import Batch
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.algorithms.rounds import Round
from ocbench_policies.training.config import RunConfig
from ocbench_policies.training.memory import memory_errors
from ocbench_policies.training.ranks import Ranks
from ocbench_policies.training.sources import sample_options


class ReplayBuffer:
    """Keeps the latest samples that were added to it, on the CPU.

    Args:
        capacity: The most samples to keep. Beyond it, each new sample replaces the oldest.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.columns: Batch = {}
        """The rows of each key. Sample number i, counted from the first ever added, is in row `i % capacity`."""
        self.added = 0
        """The number of samples that were ever added."""

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, samples: Batch) -> None:
        """Add a batch of any size. Every batch must have the same keys."""
        if not self.columns:  # the system provides the memory only once it is written to
            self.columns = {key: rows.new_empty(self.capacity, *rows.shape[1:]) for key, rows in samples.items()}
        count = len(samples["action"])
        positions = torch.arange(self.added, self.added + count)[-self.capacity :] % self.capacity
        for key, column in self.columns.items():
            column[positions] = samples[key][-self.capacity :]
        self.added += count

    def draw(self, count: int, rng: np.random.Generator) -> Batch:
        """Return a batch of samples, drawn uniformly and with replacement."""
        rows = torch.from_numpy(rng.integers(len(self), size=count))
        return {key: column[rows] for key, column in self.columns.items()}

    def state_tensors(self) -> Batch:
        """Return the buffer's content for a checkpoint. An empty buffer has none."""
        filled = {key: column[: len(self)] for key, column in self.columns.items()}
        return filled | {"added": torch.tensor(self.added)} if filled else {}

    def load_state_tensors(self, tensors: Batch) -> None:
        """Fill an empty buffer with what `state_tensors` returned."""
        if tensors:
            self.add({key: rows for key, rows in tensors.items() if key != "added"})
            self.added = int(tensors["added"])


class OnlineData:
    """From step `online_from` on, plays rounds of episodes with the policy and mixes their samples into each batch.

    The first rank plays the episodes and sends their samples to the others, so all ranks hold the same buffer.
    """

    def __init__(self, config: RunConfig, algorithm: Algorithm, ranks: Ranks) -> None:
        assert config.online_from is not None and config.online_every and config.online_episodes and config.buffer_size
        self.config, self.algorithm, self.ranks = config, algorithm, ranks
        self.first_step, self.interval, self.episodes = config.online_from, config.online_every, config.online_episodes
        self.buffer = ReplayBuffer(config.buffer_size)

    def mix_into(self, batch: Batch, step: int) -> Batch:
        """Return the batch of a gradient step with half of its samples replaced by some from the buffer.

        If a round of episodes is due at this step, it is played first.
        """
        if step < self.first_step:
            return batch
        round_number, steps_into_round = divmod(step - self.first_step, self.interval)
        if steps_into_round == 0:
            with memory_errors("playing and keeping episodes", "lower --online-episodes or --buffer-size"):
                samples = self.ranks.run_on_first(lambda: self._play_round(round_number))
                self.buffer.add({key: rows for key, rows in samples.items() if key in batch})
        kept = len(batch["action"]) // 2
        rng = np.random.default_rng([self.config.seed, self.ranks.rank, step])
        replayed = self.buffer.draw(len(batch["action"]) - kept, rng)
        return {key: torch.cat([batch[key][:kept], rows.to(self.ranks.device)]) for key, rows in replayed.items()}

    def _play_round(self, number: int) -> Batch:
        config, first = self.config, number * self.episodes
        episodes = Round(
            task=config.tasks[0], seed=config.seed, first=first, count=self.episodes, backend=config.backend
        )
        return self.algorithm.collect(episodes, sample_options(config))
