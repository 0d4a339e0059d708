"""Making the parts of a generated dataset.

A part depends only on the dataset's recipe and a range of episodes, and `make_part` is that function. A local job
instead keeps one pool running across many parts, so that no world idles at the end of each. It gives every part a
`ReservedPart`.
"""

import contextlib
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from filelock import BaseFileLock

from ocbench_data.demos.knobs import Knobs
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.pool import EpisodeRequest, plan_pool
from ocbench_data.store.episode import Episode, load_episodes, save_episodes
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.parts import PartWriter, StagedPart
from ocbench_data.store.staging import os_errors_naming
from ocbench_data.store.writer import Writer


def make_part(
    manifest: Manifest,
    split: str,
    episodes: range,
    folder: Path,
    *,
    device: str | None = None,
    workers: int | None = None,
) -> StagedPart:
    """Simulate a range of episodes and write them as one part. It takes no lock, and does not touch the dataset.

    Args:
        manifest: Gives the task, the recipe and the arrays. Its list of parts is not used.
        split: The split of the episodes.
        episodes: Their indices.
        folder: The staging folder to write to. Anything in it is deleted first.
        device: Where the warp back end runs.
        workers: Processes that simulate. Default: one per core on the CPU, and one on a GPU.
    """
    recipe = manifest.recipe
    config = GenerationConfig(
        task=manifest.task.name,
        seed=recipe["seed"],
        backend=recipe["backend"],
        knobs=Knobs(**recipe["knobs"]),
        device=device,
        workers=workers,
    )
    finished = plan_pool(config, len(episodes)).run(EpisodeRequest(split, index) for index in episodes)
    shutil.rmtree(folder, ignore_errors=True)
    with os_errors_naming(folder), contextlib.closing(finished):
        part, waiting = PartWriter(folder, manifest, episodes.start), {}
        for request, episode in finished:
            waiting[request.episode] = episode
            while (index := episodes.start + part.episodes) in waiting:
                part.add(waiting.pop(index))
        return part.finish()


class ReservedPart:
    """A part that this process has reserved. It puts episodes back in order, and writes them in a background thread.

    Args:
        writer: The dataset's writer.
        split: The split of the part.
        planned: The range of episodes that the job's plan gives the part.
        episodes: Those of them that are still to be made.
        lock: The held lock that reserves them. `close` releases it.
    """

    def __init__(self, writer: Writer, split: str, planned: range, episodes: range, lock: BaseFileLock) -> None:
        self.split, self.episodes, self._writer, self._lock = split, episodes, writer, lock
        self._saved_path = writer.staging / f"{split}-{planned.start}.npz"
        self.waiting = {index: saved for index, saved in load_episodes(self._saved_path).items() if index in episodes}
        """Finished episodes that wait for an earlier one, by index. At first, those that an interrupted run saved."""
        self._next_index = episodes.start
        self._thread = ThreadPoolExecutor(1)
        self._part: PartWriter | None = None
        self._has_failed = False

    @property
    def is_complete(self) -> bool:
        """Whether every episode has been handed to the writing thread."""
        return self._next_index == self.episodes.stop

    def write_ready(self) -> list[Future[None]]:
        """Start to write the waiting episodes that come next. Returns a future for each."""
        writes = []
        while self._next_index in self.waiting:
            writes.append(self._thread.submit(self._add, self.waiting.pop(self._next_index)))
            self._next_index += 1
        return writes

    def close(self) -> Future[None]:
        """Commit the part as far as it has come, save the episodes that still wait, and give up the reservation."""
        closing = self._thread.submit(self._finish)
        self._thread.shutdown(wait=False)
        return closing

    def _add(self, episode: Episode) -> None:
        if self._has_failed:
            return
        self._has_failed = True  # until the episode is written in full
        self._part = self._part or self._writer.begin(self.split, self.episodes.start)
        with os_errors_naming(self._part.folder):
            self._part.add(episode)
        self._has_failed = False

    def _finish(self) -> None:
        try:
            if self._part and not self._has_failed:
                self._writer.stage(self._part)
            if self.waiting:
                save_episodes(self._saved_path, self.waiting)
        finally:
            self._lock.release()
        self._writer.commit()
