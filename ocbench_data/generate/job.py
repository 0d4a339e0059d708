"""Generating a dataset: claim parts, have their episodes made, write them, and repeat until it is whole."""

import itertools
import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import warp as wp
from filelock import BaseFileLock

from ocbench_data.demos.strategy import complete_knobs
from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.progress import Progress
from ocbench_data.generate.recipe import REVISION, blank_manifest
from ocbench_data.generate.stream import Team, Ticket, place_workers
from ocbench_data.store.episode import Episode
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.manifest import MANIFEST, SPLITS, Manifest
from ocbench_data.store.parts import LARGEST_PART
from ocbench_data.store.writer import Writer, describe_dataset
from ocbench_data.tasks.catalogue import get_task

CPU_WORLDS, GPU_WORLDS = 32, 8192
GPU_REELS = 2**33
"""Bytes of host memory for the episodes that are under way on a GPU."""
SHORTEST_PART = 3000
"""Simulated seconds. Each part costs about 70 ms to write, however small it is."""
WRITING_THREADS = 3
COMPRESSION = 0.4
"""Stored bytes per raw byte, on the low side, for the estimate of disk space."""


@dataclass
class _Claim:
    """A part that this process is making."""

    split: str
    episodes: range
    lock: BaseFileLock
    made: dict[int, Episode] = field(default_factory=dict)


def step_bytes(manifest: Manifest) -> int:
    return sum(feature.row_bytes for feature in manifest.features.values() if feature.group == "part")


def plan_team(config: GenerationConfig, episodes: int) -> Team:
    """Settle the back end, the workers and their worlds, for this rank's share of so many episodes."""
    task = get_task(config.task)
    knobs = complete_knobs(task, config.knobs)
    backend, device, workers = place_workers(config.backend, config.device, config.workers)
    share = max(1, -(-episodes // int(os.environ.get("WORLD_SIZE", "1"))))
    workers = min(workers, share)
    worlds = CPU_WORLDS
    if device != "cpu":
        worlds = min(GPU_WORLDS, GPU_REELS // (task.step_limit * step_bytes(blank_manifest(task, knobs, 0, backend))))
    return Team(task, knobs, config.seed, backend, device, workers, min(config.worlds or worlds, -(-share // workers)))


def generate_dataset(config: GenerationConfig) -> int:
    """Make, resume or extend a dataset, with any process that runs the same config. Returns the steps made here."""
    team = plan_team(config, sum(config.wanted.values()))
    blank = blank_manifest(team.task, team.knobs, config.seed, team.backend)
    stored = Manifest.load(config.root) if (config.root / MANIFEST).exists() else blank
    _check_revision(config, stored, blank)
    _check_disk(config, stored)
    writer = Writer(config.root, blank)
    if team.task.visual:
        from ocbench_data.generate.images import add_images, declare_images

        declare_images(config.root, config.images)
    _warn_if_cold(team)
    steps = _Job(config, writer).run()
    if team.task.visual:
        add_images(config.root, config.images, device=config.device, workers=config.workers)
    describe_dataset(config.root)
    return steps


def _warn_if_cold(team: Team) -> None:
    modules = [f"tasks.{team.task.family}.kernels", *["sim.physics_warp"] * (team.backend == "warp")]
    if not all(any(Path(wp.config.kernel_cache_dir).glob(f"*ocbench_data.{module}*")) for module in modules):
        print(f"compiling the {team.task.family} kernels; later runs will find them cached", file=sys.stderr)


def _check_revision(config: GenerationConfig, stored: Manifest, blank: Manifest) -> None:
    """A dataset of another revision of the simulator is accepted if it lacks no episode."""
    revision = stored.recipe.get("revision", REVISION)
    if revision != REVISION and stored.missing(config.wanted):
        raise DatasetError(
            f"{config.root} comes from revision {revision} of the simulator and this is {REVISION}, "
            "so it can be read but not extended: choose another --out"
        )
    blank.recipe["revision"] = revision


def _check_disk(config: GenerationConfig, stored: Manifest) -> None:
    task = get_task(config.task)
    need = stored.missing(config.wanted) * COMPRESSION * step_bytes(stored)
    if task.visual:
        bare = sum(config.wanted.values()) - sum(part.episodes for part in stored.parts if part.has_group("images"))
        need += bare * config.images.bytes_per_step(task.chunk_length)
    if shortage := disk_shortage(config.root, need * task.usual_length):
        if task.visual:  # images are drawn last, so a run that is cut short would have none
            raise UsageError(shortage)
        print(f"warning: {shortage}. Going on, because whatever is finished can be used", file=sys.stderr)


class _Job:
    def __init__(self, config: GenerationConfig, writer: Writer) -> None:
        self.config, self.writer, self.wanted = config, writer, config.wanted
        self.claims: list[_Claim] = []
        task = get_task(config.task)
        largest = max(1, LARGEST_PART // (task.step_limit * step_bytes(writer.manifest)))
        smallest = SHORTEST_PART * task.fps // task.usual_length
        self.part_size = min(largest, max(-(-self.wanted["train"] // 8), smallest))

    def run(self) -> int:
        with Progress(self.config, self.writer) as progress:
            try:
                while not self.writer.commit(self.wanted):
                    tickets = self._tickets()
                    if first := next(tickets, None):
                        self._make(itertools.chain([first], tickets), progress)
                    else:
                        time.sleep(0.2)  # others are making the rest; if one dies, its parts come free
            finally:
                for claim in self.claims:
                    claim.lock.release()
        return progress.steps

    def _tickets(self) -> Iterator[Ticket]:
        """Claim parts one at a time, as their episodes are asked for."""
        for split in SPLITS:
            start, end = self.writer.manifest.episodes(split), self.wanted[split]
            while start < end:
                stop = min(end, (start // self.part_size + 1) * self.part_size)
                if lock := self.writer.claim(split, start):
                    self.claims.append(_Claim(split, range(start, stop), lock))
                    yield from (Ticket(split, episode) for episode in range(start, stop))
                start = stop

    def _make(self, tickets: Iterator[Ticket], progress: Progress) -> None:
        missing = self.writer.manifest.missing(self.wanted)
        writing: list[Future[None]] = []
        with ThreadPoolExecutor(WRITING_THREADS) as threads:
            for ticket, episode in plan_team(self.config, missing).run(tickets, progress.simulated):
                progress.finished(episode)
                claim = next(c for c in self.claims if c.split == ticket.split and ticket.episode in c.episodes)
                claim.made[ticket.episode] = episode
                if len(claim.made) == len(claim.episodes):
                    self.claims.remove(claim)
                    writing.append(threads.submit(self._write, claim))
                while writing and (writing[0].done() or len(writing) > WRITING_THREADS):
                    writing.pop(0).result()
            for future in writing:
                future.result()

    def _write(self, claim: _Claim) -> None:
        try:
            self.writer.stage(claim.split, claim.episodes.start, [claim.made.pop(index) for index in claim.episodes])
        finally:
            claim.lock.release()
        self.writer.commit(self.wanted)
