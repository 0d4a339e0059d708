"""Generating a dataset: claim parts, have their episodes made, write them, and repeat until it is whole."""

import contextlib
import functools
import itertools
import sys
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path

import warp as wp

from ocbench_data.demos.strategy import complete_knobs
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.generate.claims import Claim
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.pool import EpisodeRequest, WorkerPool, place_workers
from ocbench_data.generate.progress import Progress
from ocbench_data.generate.recipe import REVISION, blank_manifest, recipe_differences
from ocbench_data.generate.sizes import estimated_bytes, part_ends
from ocbench_data.runtime.interrupts import deferred_interrupts
from ocbench_data.runtime.machine import launch_rank, local_ranks, usable_memory
from ocbench_data.store.export import update_metadata
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.manifest import MANIFEST, SPLITS, Manifest
from ocbench_data.store.writer import Writer
from ocbench_data.tasks.registry import get_task
from ocbench_data.tasks.simulation import column_names

CPU_WORLDS, GPU_WORLDS = 32, 8192
EPISODES_PER_WORLD = 3
"""In the host's memory: one under way, one that waits for an earlier episode, and one that is being written."""


def plan_pool(config: GenerationConfig, episodes: int) -> WorkerPool:
    """Settle the back end, the workers and their worlds, for this rank's share of so many episodes."""
    task = get_task(config.task)
    knobs = complete_knobs(task, config.knobs)
    backend, device, workers = place_workers(config.backend, config.device, config.workers)
    share = max(1, -(-episodes // launch_rank()[1]))
    workers = min(workers, share)
    episode_bytes = 4 * sum(map(len, column_names(task).values())) * task.step_limit
    most_worlds = max(1, usable_memory() // (local_ranks() * workers * EPISODES_PER_WORLD * episode_bytes))
    usual_worlds = CPU_WORLDS if device == "cpu" else GPU_WORLDS
    worlds = min(config.worlds or min(usual_worlds, most_worlds), -(-share // workers))
    if worlds > most_worlds:
        raise UsageError(
            f"the episodes of {worlds:,} worlds in each of {workers} workers would not fit in "
            f"{usable_memory() / 1e9:.1f} GB of memory: choose --worlds {most_worlds} or fewer"
        )
    return WorkerPool(task, knobs, config.seed, backend, device, workers, worlds)


def generate_dataset(config: GenerationConfig) -> int:
    """Make, resume or extend a dataset, together with any process that runs the same config.

    Returns the number of steps made by this process. On Ctrl-C or SIGTERM, every finished episode is saved first.
    """
    worker_pool = plan_pool(config, sum(config.wanted.values()))
    blank = blank_manifest(worker_pool.task, worker_pool.knobs, config.seed, worker_pool.backend)
    stored = Manifest.load(config.root) if (config.root / MANIFEST).exists() else blank
    _check_recipe(config, stored, blank)
    _check_disk(config, stored)
    blank.recipe, steps = stored.recipe, 0
    writer = Writer(config.root, blank, config.wanted) if stored.missing(config.wanted) else None
    if worker_pool.task.visual:
        from ocbench_data.generate.images import add_images, declare_images

        declare_images(config.root, config.images)
    if writer:
        _warn_if_cold(worker_pool)
        with deferred_interrupts() as stop:
            steps = _Job(config, writer, stop).run()
    if worker_pool.task.visual:
        add_images(config.root, config.images, device=config.device, workers=config.workers, episodes=config.wanted)
    update_metadata(config.root)
    return steps


def _warn_if_cold(worker_pool: WorkerPool) -> None:
    modules = [f"tasks.{worker_pool.task.family}.kernels", *["sim.physics_warp"] * (worker_pool.backend == "warp")]
    if not all(any(Path(wp.config.kernel_cache_dir).glob(f"*ocbench_data.{module}*")) for module in modules):
        print(f"compiling the {worker_pool.task.family} kernels; later runs will find them cached", file=sys.stderr)


def _check_recipe(config: GenerationConfig, stored: Manifest, blank: Manifest) -> None:
    """Refuse a folder that holds other episodes than those asked for.

    If it lacks none, it may come from another revision of the simulator, and from either back end unless one was named.
    """
    revision, is_whole = stored.recipe.get("revision", REVISION), not stored.missing(config.wanted)
    ignored = ["revision", *["backend"] * (is_whole and config.backend == "auto")]
    if changes := recipe_differences(stored, blank, ignored):
        raise DatasetError(f"{config.root} was made with {'; '.join(changes)}: repeat that, or choose another --out")
    if revision != REVISION and not is_whole:
        raise DatasetError(
            f"{config.root} comes from revision {revision} of the simulator and this is {REVISION}, "
            "so it can be read but not extended: choose another --out"
        )


def _check_disk(config: GenerationConfig, stored: Manifest) -> None:
    if shortage := disk_shortage(config.root, estimated_bytes(config, stored)):
        if get_task(config.task).visual:  # images are drawn last, so a run that is cut short would have none
            raise UsageError(shortage)
        print(f"warning: {shortage}. Going on, because whatever is finished can be used", file=sys.stderr)


class _Job:
    def __init__(self, config: GenerationConfig, writer: Writer, stop: threading.Event) -> None:
        self.config, self.writer, self.stop = config, writer, stop
        self.claims: list[Claim] = []
        self.writes: deque[Future[None]] = deque()

    def run(self) -> int:
        """Make this rank's share of the parts, then any that no other process is making. Returns the steps made."""
        rank, ranks = launch_rank()
        cut = functools.partial(part_ends, get_task(self.config.task), ranks=ranks)
        planned = [(split, episodes) for split in SPLITS for episodes in self.writer.plan(split, cut)]
        with Progress(self.config, self.writer) as progress:
            self._make(planned[rank::ranks], progress)
            while not self.writer.commit() and not self.stop.wait(0.2):  # if another process dies, its parts come free
                self._make(planned, progress)
        return progress.steps

    def _make(self, planned: list[tuple[str, range]], progress: Progress) -> None:
        try:
            requests = self._tickets(planned)
            if first := next(requests, None):
                worker_pool = plan_pool(self.config, self.writer.manifest.missing(self.config.wanted))
                episodes = worker_pool.run(itertools.chain([first], requests), progress.simulated, self.stop)
                with contextlib.closing(episodes):
                    for request, episode in episodes:
                        progress.finished(episode)
                        claim = next(
                            c for c in self.claims if c.split == request.split and request.episode in c.episodes
                        )
                        claim.waiting[request.episode] = episode
                        self._write(claim)
                        self._await_writes(worker_pool.workers * worker_pool.worlds)
        finally:  # whatever has stopped the work, keep what is finished
            self.writes += [claim.close() for claim in self.claims]
            self.claims = []
            wait(self.writes)
        self._await_writes(0)

    def _tickets(self, planned: list[tuple[str, range]]) -> Iterator[EpisodeRequest]:
        """Claim parts one at a time, as their episodes are asked for."""
        for split, episodes in planned:
            if claimed := self.writer.claim(split, episodes):
                self.claims.append(claim := Claim(self.writer, split, episodes, *claimed))
                missing = [EpisodeRequest(split, index) for index in claim.episodes if index not in claim.waiting]
                self._write(claim)
                yield from missing

    def _write(self, claim: Claim) -> None:
        self.writes += claim.write_ready()
        if claim.is_complete:
            self.claims.remove(claim)
            self.writes.append(claim.close())

    def _await_writes(self, backlog: int) -> None:
        """Raise the error of any write that has failed, and wait until at most `backlog` are under way."""
        while self.writes and (self.writes[0].done() or len(self.writes) > backlog):
            self.writes.popleft().result()
