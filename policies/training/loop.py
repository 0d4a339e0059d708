"""The training loop: it feeds batches to an algorithm, writes checkpoints and evaluates the policy."""

import contextlib
import math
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
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.training import runs
from ocbench_policies.training.checkpoint import Checkpoint
from ocbench_policies.training.config import RunConfig
from ocbench_policies.training.metrics import Dashboards, Row, describe
from ocbench_policies.training.online import OnlineData
from ocbench_policies.training.ranks import Ranks
from ocbench_policies.training.sources import Source
from ocbench_policies.training.torch_settings import seed_torch
from ocbench_policies.training.validation import measure

LOG_EVERY = 250
"""The number of steps between reports of the training loss. Each report waits for the GPU."""


@dataclass(kw_only=True)
class TrainingLoop:
    """Trains from `step` to the config's last step, with checkpoints and evaluations on the way.

    The batch and the random numbers of a step depend only on the seed, the rank and the step's number. So neither
    interruptions nor evaluations change the weights at which a run ends.
    """

    config: RunConfig
    """The run's settings."""
    stored_config: dict[str, Any]
    """The same settings as checkpoints store them, with the fingerprint of the data."""
    folder: Path
    """The run's folder, which this process has locked."""
    source: Source
    """The training and validation samples."""
    algorithm: Algorithm
    """The networks and their optimiser, ready for `update`."""
    online: OnlineData | None
    """The policy's own episodes, if the run learns from them."""
    ranks: Ranks
    """The processes that train together. Each runs this loop, and only the first writes files."""
    step: int
    """The number of gradient steps taken so far."""
    rows: list[Row]
    """The metrics of each evaluation so far."""

    def run(self) -> None:
        """Train to the end. On Ctrl-C or SIGTERM, save the current step and raise `KeyboardInterrupt`."""
        config, ranks = self.config, self.ranks
        with contextlib.ExitStack() as stack:
            ranks.run_on_first(lambda: self._open_logs(stack))
            hide_bar = True if ranks.rank else None  # None hides it only where there is no terminal
            self._bar = stack.enter_context(
                tqdm(total=config.steps, initial=self.step, unit="step", leave=False, disable=hide_bar)
            )
            self._loss_sum, self._unreported_steps = torch.zeros((), device=ranks.device), 0

            missed_evaluation = self._missed_evaluation()
            first_batch = self.step - 1 if missed_evaluation else self.step
            batch_size = config.batch_size // ranks.size
            batches = self.source.train.batches(batch_size, ranks.device, seed=config.seed, start=first_batch)
            stack.enter_context(contextlib.closing(batches))
            if missed_evaluation:
                next(batches)  # streaming data are measured on the round that the latest batch came from
                self._evaluate({})

            while self.step < config.steps:
                first_step, start_time = self.step, time.perf_counter()
                for stop in self._checkpoint_steps():
                    self._train_and_save(batches, stop)
                self._evaluate({"steps_per_second": (self.step - first_step) / (time.perf_counter() - start_time)})
            ranks.run_on_first(self._save)  # again, so that the checkpoint includes the last evaluation
            ranks.run_on_first(lambda: runs.write_reports(self.folder, self.stored_config, self.rows, finished=True))

    def _open_logs(self, stack: contextlib.ExitStack) -> None:
        runs.write_reports(self.folder, self.stored_config, self.rows, finished=False)
        dashboards = Dashboards(self.folder, self.step, self.config.wandb, self.stored_config)
        self._dashboards = stack.enter_context(contextlib.closing(dashboards))

    def _missed_evaluation(self) -> bool:
        """Return whether the run was stopped between a checkpoint and the evaluation that follows it."""
        is_scheduled = self.step % self.config.eval_every == 0 or self.step == self.config.steps
        return is_scheduled and self.step > (self.rows[-1]["step"] if self.rows else 0)

    def _checkpoint_steps(self) -> list[int]:
        """Return the steps at which to save, up to and including that of the next evaluation.

        A streaming run also saves at the end of each round, because it may then wait long for the next one.
        """
        config = self.config
        evaluation = min(config.steps, _next_multiple(self.step, config.eval_every))
        if not config.streaming or not config.refresh_every:
            return [evaluation]
        return [*range(_next_multiple(self.step, config.refresh_every), evaluation, config.refresh_every), evaluation]

    def _train_and_save(self, batches: Iterator[Batch], stop: int) -> None:
        """Train until step `stop`, Ctrl-C or SIGTERM, and then write a checkpoint."""
        # The first step may compile or wait for data for minutes. Nothing is unsaved yet, so a signal ends it at once.
        self._take_step(next(batches))
        with deferred_interrupts() as interrupted:
            for _ in self.ranks.until_stopped(range(self.step, stop), interrupted):
                self._take_step(next(batches))
            self._report_loss()
            # The other ranks wait for the file, because torchrun ends every rank once one has exited.
            self.ranks.run_on_first(self._save)
            if interrupted.is_set():
                self._bar.clear()
                self.ranks.print(f"saved step {self.step:,} in {self.folder}")
        if interrupted.is_set():  # the signal went to another rank, or leaving the block would have raised
            raise KeyboardInterrupt

    def _take_step(self, batch: Batch) -> None:
        if self.online:
            batch = self.online.mix_into(batch, self.step)
        seed_torch(hash((self.config.seed, self.ranks.rank, self.step)), self.ranks.device)
        self._loss_sum += self.algorithm.update(batch)
        self._unreported_steps += 1
        self.step += 1
        if self.step % LOG_EVERY == 0:
            self._report_loss()

    def _report_loss(self) -> None:
        """Show and log the mean loss of the steps since the last report. Stop the run if it is not finite."""
        if not self._unreported_steps:
            return
        loss = self.ranks.mean(float(self._loss_sum) / self._unreported_steps)
        if not math.isfinite(loss):
            raise self._divergence_error()
        self._bar.update(self._unreported_steps)
        self._bar.set_postfix(loss=loss)
        if self.ranks.rank == 0:
            self._dashboards.log(self.step, {"loss": loss})
        self._loss_sum.zero_()
        self._unreported_steps = 0

    def _divergence_error(self) -> UsageError:
        return UsageError(
            f"the loss was not finite by step {self.step:,}. "
            "Any earlier checkpoint is kept: lower --learning-rate in a new run"
        )

    def _save(self) -> None:
        """Write the checkpoint of the current step, unless that would replace a sound one with diverged weights."""
        if not all(parameter.isfinite().all() for parameter in self.algorithm.parameters()):
            raise self._divergence_error()
        checkpoint = Checkpoint(
            step=self.step,
            architecture=asdict(self.algorithm.policy.architecture),
            config=self.stored_config,
            metrics=self.rows,
            versions=library_versions(),
            weights=self.algorithm.policy.state_dict(),
            optimizer=self.algorithm.optimizer.state_tensors(),
            helper_networks=self.algorithm.helper_networks().state_dict(),
            replay_buffer=self.online.buffer.state_tensors() if self.online else {},
        )
        runs.save_run(self.folder, checkpoint)

    def _evaluate(self, timings: dict[str, float]) -> None:
        """Add a row of metrics. The checkpoint of this step is already written, so a crash here loses no training."""

        def measure_and_record() -> Row:
            values = measure(self.algorithm, self.source, self.config, self.step) | timings
            row = {"step": self.step, **values}
            self._dashboards.log(self.step, values)
            runs.write_reports(self.folder, self.stored_config, [*self.rows, row], finished=False)
            tqdm.write(f"step {self.step:,}: {describe(values)}")
            return row

        self.rows.append(self.ranks.run_on_first(measure_and_record))


def _next_multiple(step: int, interval: int) -> int:
    """Return the first multiple of `interval` that is greater than `step`."""
    return (step // interval + 1) * interval
