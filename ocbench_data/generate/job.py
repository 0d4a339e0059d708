"""Generating a dataset: claim parts, have their episodes made, write them, and repeat until it is whole."""

import itertools
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from filelock import BaseFileLock

from ocbench_data.demos.strategy import complete_knobs
from ocbench_data.errors import UsageError
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.progress import Progress
from ocbench_data.generate.recipe import blank_manifest
from ocbench_data.generate.stream import Team, Ticket
from ocbench_data.machine import usable_cores
from ocbench_data.sim.physics import choose_backend
from ocbench_data.store.episode import Episode
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.parts import LARGEST_PART
from ocbench_data.store.writer import Writer
from ocbench_data.tasks.catalogue import get_task

CPU_WORLDS, GPU_WORLDS = 32, 8192
GPU_REELS = 2**33
"""Bytes of host memory for the episodes that are under way on a GPU."""
FEWEST_STEPS_PER_PART = 20_000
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
    backend, device = choose_backend(config.backend, config.device)
    if device != "cpu" and config.device is None:
        backend, device = choose_backend(backend, f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
    share = max(1, -(-episodes // int(os.environ.get("WORLD_SIZE", "1"))))
    workers = min(config.workers or (usable_cores() if device == "cpu" else 1), share)
    worlds = CPU_WORLDS
    if device != "cpu":
        worlds = min(GPU_WORLDS, GPU_REELS // (task.step_limit * step_bytes(blank_manifest(task, knobs, 0, backend))))
    return Team(task, knobs, config.seed, backend, device, workers, min(config.worlds or worlds, -(-share // workers)))


def generate_dataset(config: GenerationConfig) -> int:
    """Make, resume or extend the dataset, together with any process that runs the same config. Returns the steps made here."""
    team = plan_team(config, sum(config.wanted.values()))
    blank = blank_manifest(team.task, team.knobs, config.seed, team.backend)
    writer = Writer(config.root, blank)
    _check_disk(config, team, writer.manifest)
    if team.task.visual:
        from ocbench_data.generate import images  # noqa: PLC0415 (the renderer is slow to import)

        images.declare(config.root, config.images)
    steps = _Job(config, writer).run()
    if team.task.visual:
        images.add_images(config.root, config.images, device=team.device, workers=config.workers)
    writer.finish()
    return steps


def _check_disk(config: GenerationConfig, team: Team, manifest: Manifest) -> None:
    task, total = team.task, sum(config.wanted.values())
    per_step = COMPRESSION * step_bytes(manifest)
    need = (total - sum(map(manifest.episodes, SPLITS))) * task.paper.length * per_step
    if task.visual:
        frames = (total - sum(part.episodes for part in manifest.parts if part.has_group("images"))) * task.paper.length
        need += frames / (config.images.image_interval or task.chunk_length) * (config.images.resolution or 224) ** 2
    if need > (free := shutil.disk_usage(config.root).free):
        raise UsageError(
            f"this needs about {need / 1e9:.1f} GB and the disk of {config.root} has {free / 1e9:.1f} GB free: "
            "ask for fewer --episodes, or choose another --out"
        )


class _Job:
    def __init__(self, config: GenerationConfig, writer: Writer) -> None:
        self.config, self.writer, self.wanted = config, writer, config.wanted
        self.claims: list[_Claim] = []
        task = get_task(config.task)
        largest = max(1, LARGEST_PART // (task.step_limit * step_bytes(writer.manifest)))
        self.part_size = min(largest, max(-(-self.wanted["train"] // 8), FEWEST_STEPS_PER_PART // task.paper.length))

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
        missing = sum(max(0, self.wanted[split] - self.writer.manifest.episodes(split)) for split in SPLITS)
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
