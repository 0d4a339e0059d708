"""A part that this process is making: it puts episodes back in order, and writes them in a thread of its own."""

from concurrent.futures import Future, ThreadPoolExecutor

from filelock import BaseFileLock

from ocbench_data.store.episode import Episode, load_episodes, save_episodes
from ocbench_data.store.parts import PartWriter
from ocbench_data.store.writer import Writer, os_errors_naming


class Claim:
    """The `episodes` of a planned range that `lock` reserves for this process."""

    def __init__(self, writer: Writer, split: str, planned: range, episodes: range, lock: BaseFileLock) -> None:
        self.writer, self.split, self.episodes, self.lock = writer, split, episodes, lock
        self._saved = writer.staging / f"{split}-{planned.start}.npz"
        self.waiting = {index: episode for index, episode in load_episodes(self._saved).items() if index in episodes}
        """Finished episodes that wait for an earlier one. At first, those that an interrupted run has saved."""
        self._next = episodes.start
        self._thread = ThreadPoolExecutor(1)
        self._part: PartWriter | None = None
        self._has_failed = False

    @property
    def is_complete(self) -> bool:
        return self._next == self.episodes.stop

    def write_ready(self) -> list[Future[None]]:
        """Start to write the waiting episodes that come next. Returns a future for each."""
        writes = []
        while self._next in self.waiting:
            writes.append(self._thread.submit(self._add, self.waiting.pop(self._next)))
            self._next += 1
        return writes

    def close(self) -> Future[None]:
        """Commit the part as far as it has come, save the episodes that still wait, and give up the claim."""
        closing = self._thread.submit(self._finish)
        self._thread.shutdown(wait=False)
        return closing

    def _add(self, episode: Episode) -> None:
        if self._has_failed:
            return
        self._has_failed = True  # until the episode is written in full
        self._part = self._part or self.writer.begin(self.split, self.episodes.start)
        with os_errors_naming(self._part.folder):
            self._part.add(episode)
        self._has_failed = False

    def _finish(self) -> None:
        try:
            if self._part and not self._has_failed:
                self.writer.stage(self._part)
            if self.waiting:
                save_episodes(self._saved, self.waiting)
        finally:
            self.lock.release()
        self.writer.commit()
