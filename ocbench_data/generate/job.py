"""Generating a dataset: check the request, then reserve parts, simulate and write them until the dataset is whole."""

import contextlib
import functools
import itertools
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from dataclasses import dataclass
from pathlib import Path

import warp as wp

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.generate import sizes
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.parts import ReservedPart
from ocbench_data.generate.pool import POLL_SECONDS, EpisodeRequest, WorkerPool, plan_pool
from ocbench_data.generate.progress import Progress
from ocbench_data.generate.recipe import REVISION, blank_manifest, recipe_differences
from ocbench_data.runtime.interrupts import deferred_interrupts
from ocbench_data.runtime.ranks import launch_rank
from ocbench_data.store.export import update_metadata
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.writer import Writer
from ocbench_data.tasks.registry import get_task


def generate_dataset(config: GenerationConfig) -> int:
    """Make, resume or extend a dataset, sharing the work with any other process that runs the same config.

    On Ctrl-C or SIGTERM, every finished episode is saved first.

    Args:
        config: The task, the numbers of episodes, the folder and the other settings.

    Returns:
        The number of steps that this process made.
    """
    plan = plan_generation(config, Manifest.find(config.root))
    if shortage := disk_shortage(config.root, plan.estimated_bytes):
        if plan.pool.task.visual:  # images are drawn last, so a run that is cut short would have none
            raise UsageError(shortage)
        print(f"warning: {shortage}. Going on, because whatever is finished can be used", file=sys.stderr)
    return plan.run()


@dataclass(frozen=True)
class GenerationPlan:
    """A request that has been checked, and for which nothing has been written yet."""

    config: GenerationConfig
    pool: WorkerPool
    manifest: Manifest
    """The dataset's manifest, or for a new dataset, the one that it will start with."""

    @property
    def estimated_bytes(self) -> float:
        """About how much disk space the missing episodes and images will take."""
        return sizes.estimated_bytes(self.config, self.manifest)

    @property
    def estimated_seconds(self) -> float:
        """About how long all the ranks together will take to make them."""
        workers = self.pool.workers * launch_rank()[1]
        return sizes.estimated_seconds(self.config, self.manifest, workers, on_gpu=self.pool.device != "cpu")

    def run(self) -> int:
        """Make the missing episodes and images, and return the number of steps that this process made."""
        config, is_visual, steps = self.config, self.pool.task.visual, 0
        writer = Writer(config.root, self.manifest, config.wanted) if self.manifest.missing(config.wanted) else None
        if is_visual:
            from ocbench_data.generate import images

            images.declare_images(config.root, config.images)  # other settings are refused before any simulation
        if writer:
            _announce_compilation(self.pool)
            with deferred_interrupts() as stop:
                steps = _Job(config, writer, stop).run()
        if is_visual:
            images.add_images(
                config.root, config.images, device=config.device, workers=config.workers, episodes=config.wanted
            )
        update_metadata(config.root)
        return steps


def plan_generation(
    config: GenerationConfig, stored: Manifest | None, remedy: str = "choose another --out"
) -> GenerationPlan:
    """Check a request against the dataset that its folder already holds, whose manifest is `stored`, if there is one.

    A dataset that lacks no episode may come from another revision of the simulator, and from either back end unless
    the config names one. Any other difference is refused, with an error that ends in `remedy`.
    """
    pool = plan_pool(config, sum(config.wanted.values()))
    blank = blank_manifest(pool.task, pool.knobs, config.seed, pool.backend)
    if not stored:
        return GenerationPlan(config, pool, blank)
    is_whole = not stored.missing(config.wanted)
    ignored = ["revision", "backend"] if is_whole and config.backend == "auto" else ["revision"]
    if changes := recipe_differences(stored, blank, ignored):
        remedy = f"repeat that, or {remedy}" if stored.is_generated else remedy
        raise DatasetError(f"{config.root} was made with {'; '.join(changes)}: {remedy}")
    if stored.recipe["revision"] != REVISION and not is_whole:
        raise DatasetError(
            f"{config.root} comes from revision {stored.recipe['revision']} of the simulator and this is {REVISION}, "
            f"so it can be read but not extended: {remedy}"
        )
    return GenerationPlan(config, pool, stored)


def _announce_compilation(pool: WorkerPool) -> None:
    """Say so if Warp's cache lacks the task's kernels, because compiling them delays the first episode."""
    modules = [f"{pool.task.package}.*.kernels", *(["ocbench_data.sim.physics_warp"] if pool.backend == "warp" else [])]
    if not all(any(Path(wp.config.kernel_cache_dir).glob(f"*{module}*")) for module in modules):
        print(f"compiling the {pool.task.family} kernels; later runs will find them cached", file=sys.stderr)


class _Job:
    """This process's work on a dataset. It ends early, keeping what is finished, once `stop` is set."""

    def __init__(self, config: GenerationConfig, writer: Writer, stop: threading.Event) -> None:
        self.config, self.writer, self.stop = config, writer, stop
        self.parts: list[ReservedPart] = []
        self.writes: deque[Future[None]] = deque()
        """What the parts' background threads have been asked to do, oldest first."""

    def run(self) -> int:
        """Make this rank's share of the parts, then any that no other process is making. Returns the steps made."""
        rank, ranks = launch_rank()
        cut = functools.partial(sizes.part_ends, get_task(self.config.task), ranks=ranks)
        planned = [(split, episodes) for split in SPLITS for episodes in self.writer.plan(split, cut)]
        with contextlib.closing(Progress(self.config, self.writer.manifest.missing(self.config.wanted))) as progress:
            self._make(planned[rank::ranks], progress)
            while not self.writer.commit() and not self.stop.wait(POLL_SECONDS):
                self._make(planned, progress)  # if another process has died, its parts have come free
        return progress.steps

    def _make(self, planned: list[tuple[str, range]], progress: Progress) -> None:
        """Make those of the planned parts that can be reserved. No worker is started if there is none."""
        try:
            requests = self._requests(planned)
            if first := next(requests, None):
                pool = plan_pool(self.config, self.writer.manifest.missing(self.config.wanted))
                finished = pool.run(itertools.chain([first], requests), progress.simulated, self.stop)
                with contextlib.closing(finished):
                    for request, episode in finished:
                        progress.finished(episode)
                        part = next(p for p in self.parts if p.split == request.split and request.episode in p.episodes)
                        part.waiting[request.episode] = episode
                        self._write_ready(part)
                        self._await_writes(backlog=pool.workers * pool.worlds)
        finally:  # whatever has stopped the work, keep what is finished
            self.writes += [part.close() for part in self.parts]
            self.parts = []
            wait(self.writes)
        self._await_writes(backlog=0)

    def _requests(self, planned: list[tuple[str, range]]) -> Iterator[EpisodeRequest]:
        """Yield the episodes to be made, reserving each part only when its first episode is asked for."""
        for split, episodes in planned:
            if reservation := self.writer.reserve(split, episodes):
                self.parts.append(part := ReservedPart(self.writer, split, episodes, *reservation))
                missing = [EpisodeRequest(split, index) for index in part.episodes if index not in part.waiting]
                self._write_ready(part)
                yield from missing

    def _write_ready(self, part: ReservedPart) -> None:
        self.writes += part.write_ready()
        if part.is_complete:
            self.parts.remove(part)
            self.writes.append(part.close())

    def _await_writes(self, backlog: int) -> None:
        """Raise the error of any write that has failed, and wait until at most `backlog` are under way."""
        while self.writes and (self.writes[0].done() or len(self.writes) > backlog):
            self.writes.popleft().result()
