"""The training loop. It knows a policy only by its loss and its actions."""

import contextlib
import itertools
import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError
from ocbench_data.runtime.interrupts import deferred_interrupts
from ocbench_data.runtime.machine import library_versions
from ocbench_policies.algorithms.cloning import BehaviorCloning, rate_at
from ocbench_policies.models.policy import Policy, observation_of
from ocbench_policies.rollout.evaluation import evaluate
from ocbench_policies.training import runs
from ocbench_policies.training.checkpoint import Checkpoint
from ocbench_policies.training.config import RunConfig
from ocbench_policies.training.memory import memory_errors
from ocbench_policies.training.metrics import Dashboards, describe
from ocbench_policies.training.ranks import Ranks
from ocbench_policies.training.sources import Source

LOG_EVERY = 250
MEASURED_BATCHES = 16


@dataclass(kw_only=True)
class TrainingLoop:
    """Trains a policy from `step` to the config's last step, with checkpoints and evaluations.

    The batch and the random numbers of a step depend only on the seed, the rank and the step. So neither
    interruptions nor evaluations change the weights at which a run ends.
    """

    config: RunConfig
    description: dict[str, Any]
    """The config as it is stored."""
    folder: Path
    source: Source
    policy: Policy
    learner: BehaviorCloning
    ranks: Ranks
    step: int
    """How many steps have been taken."""
    rows: list[dict[str, float]]
    """The metrics of each evaluation so far."""

    def run(self) -> None:
        c, ranks = self.config, self.ranks
        with contextlib.ExitStack() as stack:
            ranks.on_first(lambda: self._open_logs(stack))
            hidden = True if ranks.rank else None
            self._bar = stack.enter_context(
                tqdm(total=c.steps, initial=self.step, unit="step", leave=False, disable=hidden)
            )
            self._loss_sum, self._summed_steps = torch.zeros((), device=ranks.device), 0
            start = self.step - 1 if self._evaluation_is_due() else self.step
            batches = self.source.train.batches(c.batch_size // ranks.size, ranks.device, seed=c.seed, start=start)
            stack.enter_context(contextlib.closing(batches))
            if start < self.step:
                next(batches)  # streaming data are measured on the round of the latest batch
                self._evaluate({})
            while self.step < c.steps:
                first, began = self.step, time.perf_counter()
                for stop in self._checkpoint_steps():
                    self._train_and_save(batches, stop)
                self._evaluate({"steps_per_second": (self.step - first) / (time.perf_counter() - began)})
            ranks.on_first(self._save)  # again, with the last evaluation in it
            ranks.on_first(lambda: runs.write_copies(self.folder, self.description, self.rows, finished=True))

    def _open_logs(self, stack: contextlib.ExitStack) -> None:
        runs.write_copies(self.folder, self.description, self.rows, finished=False)
        dashboards = Dashboards(self.folder, self.step, self.config.wandb, self.description)
        self._dashboards = stack.enter_context(contextlib.closing(dashboards))

    def _evaluation_is_due(self) -> bool:
        """Whether the run stopped between a checkpoint and its evaluation."""
        scheduled = self.step % self.config.eval_every == 0 or self.step == self.config.steps
        return scheduled and self.step > (self.rows[-1]["step"] if self.rows else 0)

    def _checkpoint_steps(self) -> list[int]:
        """The step of the next evaluation, after those at which streaming may have to wait for a round of data."""
        c = self.config
        last = min(c.steps, (self.step // c.eval_every + 1) * c.eval_every)
        if not c.streaming or not c.refresh_every:
            return [last]
        return [*range((self.step // c.refresh_every + 1) * c.refresh_every, last, c.refresh_every), last]

    def _train_and_save(self, batches: Iterator[Batch], stop: int) -> None:
        """Train up to a step, or until SIGTERM or Ctrl-C, and write a checkpoint."""
        # The first step may compile or wait for data for minutes. Nothing is unsaved yet, so a signal ends it at once.
        self._take_step(next(batches))
        with deferred_interrupts() as interrupted:
            for _ in self.ranks.until_stopped(range(self.step, stop), interrupted):
                self._take_step(next(batches))
            self._report_loss()
            self.ranks.on_first(self._save)  # the others wait, because torchrun ends every rank once one has exited
            if interrupted.is_set():
                self._bar.clear()
                self.ranks.say(f"saved step {self.step:,} in {self.folder}")
        if interrupted.is_set():  # another rank had the signal
            raise KeyboardInterrupt

    def _take_step(self, batch: Batch) -> None:
        c = self.config
        self.learner.seed(hash((c.seed, self.ranks.rank, self.step)))
        rate = c.learning_rate * rate_at(self.step, c.steps, c.schedule)
        self._loss_sum += self.learner.step(rate, observation_of(batch), batch["action"])
        self._summed_steps += 1
        self.step += 1
        if self.step % LOG_EVERY == 0:
            self._report_loss()

    def _report_loss(self) -> None:
        """Wait for the mean loss of the steps since the last report, check it and plot it."""
        if not self._summed_steps:
            return
        loss = self.ranks.mean(float(self._loss_sum) / self._summed_steps)
        if not math.isfinite(loss):
            raise self._diverged()
        self._bar.update(self._summed_steps)
        self._bar.set_postfix(loss=loss)
        if self.ranks.rank == 0:
            self._dashboards.plot(self.step, {"loss": loss})
        self._loss_sum.zero_()
        self._summed_steps = 0

    def _diverged(self) -> UsageError:
        return UsageError(
            f"the loss was not finite by step {self.step:,}. "
            "Any earlier checkpoint is kept: lower --learning-rate in a new run"
        )

    def _save(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.policy.parameters()):
            raise self._diverged()
        checkpoint = Checkpoint(
            step=self.step,
            architecture=asdict(self.policy.architecture),
            config=self.description,
            metrics=self.rows,
            versions=library_versions(),
            weights=self.policy.state_dict(),
            optimizer=self.learner.optimizer_state(),
        )
        runs.save_run(self.folder, checkpoint)

    def _evaluate(self, extra: dict[str, float]) -> None:
        """Add a row of metrics. The checkpoint of this step is already written, so a crash here loses no training."""

        def measure_and_record() -> dict[str, float]:
            values = measure(self.policy, self.source, self.config, self.step) | extra
            row = {"step": self.step, **values}
            self._dashboards.plot(self.step, values)
            runs.write_copies(self.folder, self.description, [*self.rows, row], finished=False)
            tqdm.write(f"step {self.step:,}: {describe(values)}")
            return row

        self.rows.append(self.ranks.on_first(measure_and_record))


def evaluation_seed(run_seed: int, step: int) -> int:
    """Return the seed of a run's evaluation at a step. Each has its own start states, so averaging them gains."""
    return run_seed * 10**9 + step


@torch.no_grad()
def measure(policy: Policy, source: Source, c: RunConfig, step: int) -> dict[str, float]:
    """Return the loss and the action MSE on each split, and the policy's scores in the simulator."""
    metrics: dict[str, float] = {}
    policy.eval()
    for split, batches in source.held_batches(c.batch_size, policy.action_scale.device).items():
        torch.manual_seed(0)
        losses, errors = [], []
        for batch in itertools.islice(batches, MEASURED_BATCHES):
            losses.append(float(policy.forward(observation_of(batch), batch["action"])))
            errors.append(float(policy.action_mse(policy.act(observation_of(batch)), batch["action"])))
        metrics |= {f"{split}_loss": statistics.fmean(losses), f"{split}_mse": statistics.fmean(errors)}
    if c.eval_episodes:
        seed = evaluation_seed(c.seed, step)
        with memory_errors("the evaluation", "lower --eval-episodes"):
            metrics |= evaluate(policy, c.eval_episodes, seed=seed, backend=c.backend, oracle=c.test_mse)
    policy.train()
    return metrics
