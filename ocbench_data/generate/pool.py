"""The pool of workers that simulate episodes: choosing its size, and handing out requests to it."""

import contextlib
import functools
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import NamedTuple

from ocbench_data.demos.knobs import Knobs
from ocbench_data.demos.spec import complete_knobs
from ocbench_data.errors import UsageError
from ocbench_data.generate.config import GenerationConfig
from ocbench_data.generate.recorder import Recorder, RecorderResult
from ocbench_data.outcome import Outcome
from ocbench_data.runtime.machine import usable_cores, usable_memory
from ocbench_data.runtime.ranks import launch_rank, local_rank, local_world_size
from ocbench_data.runtime.workers import start_workers
from ocbench_data.seeds import episode_seed
from ocbench_data.sim.physics import choose_backend
from ocbench_data.store.episode import Episode
from ocbench_data.tasks.registry import Task, get_task
from ocbench_data.tasks.simulation import column_names

CPU_WORLDS, GPU_WORLDS = 32, 8192
"""How many episodes a worker simulates at once, by default."""
EPISODES_PER_WORLD = 3
"""How many episodes the host's memory holds for each world: one under way, one that waits for an earlier episode to
end, and one that is being written."""
MAX_REDRAWS = 20
"""How many times an invalid episode is tried again with another seed, before the job gives up."""
POLL_SECONDS = 0.2
"""How often a process that waits checks whether it should stop."""


class EpisodeRequest(NamedTuple):
    """An episode to be made. With the dataset's seed, these three determine the episode's own seed."""

    split: str
    episode: int
    redraws: int = 0


@dataclass(frozen=True)
class WorkerPool:
    """The settings of `workers` processes that each simulate `worlds` episodes at once. `run` starts them."""

    task: Task
    knobs: Knobs
    seed: int
    backend: str
    device: str
    workers: int
    worlds: int
    apart: bool = False
    """Whether even a single worker gets a process of its own, instead of running in this one."""

    def run(
        self,
        requests: Iterator[EpisodeRequest],
        on_steps: Callable[[int], object] = lambda _: None,
        stop: threading.Event | None = None,
    ) -> Generator[tuple[EpisodeRequest, Episode], None, None]:
        """Yield each request with its episode, in the order in which the episodes end.

        An episode that turns unhealthy or broken is tried again with another seed. The workers end when the generator
        ends or is closed.

        Args:
            requests: The episodes to make. They are taken only as worlds come free.
            on_steps: Is called with the number of steps simulated, each time that a worker reports.
            stop: Once it is set, the unfinished episodes are dropped and the generator ends.
        """
        build = functools.partial(
            Recorder, self.task, self.knobs, self.worlds, backend=self.backend, device=self.device
        )
        queue = _RequestQueue(self.seed, requests)
        # Each thread waits for one worker's call, so that the workers run side by side.
        with ThreadPoolExecutor(self.workers) as threads, contextlib.ExitStack() as stack:
            calls: dict[Future[RecorderResult], Callable[[list[int]], RecorderResult]] = {
                threads.submit(recorder, queue.next_seeds(self.worlds)): recorder
                for recorder in start_workers(stack, build, self.workers, apart=self.apart)
            }
            while calls and not (stop and stop.is_set()):
                for call in wait(calls, timeout=POLL_SECONDS, return_when=FIRST_COMPLETED).done:
                    recorder, result = calls.pop(call), call.result()
                    valid = queue.match(result.episodes)
                    if (seeds := queue.next_seeds(result.room)) or result.pending:
                        calls[threads.submit(recorder, seeds)] = recorder
                    on_steps(result.steps)
                    yield from valid


class _RequestQueue:
    """Turns requests into seeds, and finished episodes back into their requests."""

    def __init__(self, seed: int, requests: Iterator[EpisodeRequest]) -> None:
        self._seed, self._requests = seed, requests
        self._under_way: dict[int | None, EpisodeRequest] = {}  # by the episode's seed
        self._retries: list[EpisodeRequest] = []

    def next_seeds(self, count: int) -> list[int]:
        """Return the seeds of up to `count` more episodes, retries first."""
        seeds: list[int] = []
        while len(seeds) < count and (request := self._retries.pop() if self._retries else next(self._requests, None)):
            seeds.append(episode_seed(self._seed, *request))
            self._under_way[seeds[-1]] = request
        return seeds

    def match(self, episodes: list[Episode]) -> list[tuple[EpisodeRequest, Episode]]:
        """Return the valid episodes with their requests, and queue the others to be tried again."""
        valid = []
        for episode in episodes:
            request = self._under_way.pop(episode.seed)
            if episode.outcome not in (Outcome.UNHEALTHY, Outcome.BROKEN):
                valid.append((request, replace(episode, redraws=request.redraws)))
            elif request.redraws < MAX_REDRAWS:
                self._retries.append(request._replace(redraws=request.redraws + 1))
            else:
                raise UsageError(
                    f"episode {request.episode} was {episode.outcome.name.lower()} {MAX_REDRAWS} times in a row: "
                    "try knobs nearer to the defaults, or the mujoco backend"
                )
        return valid


def place_workers(backend: str, device: str | None, workers: int | None) -> tuple[str, str, int]:
    """Fill in the defaults of a back end, a device and a number of workers. Under torchrun a rank gets its own GPU."""
    backend, chosen = choose_backend(backend, device)
    if chosen != "cpu" and device is None:
        backend, chosen = choose_backend(backend, f"cuda:{local_rank() or 0}")
    return backend, chosen, workers or (usable_cores() if chosen == "cpu" else 1)


def plan_pool(config: GenerationConfig, episodes: int) -> WorkerPool:
    """Return the pool that suits this machine, for this rank's share of a number of episodes."""
    task = get_task(config.task)
    knobs = complete_knobs(task, config.knobs)
    backend, device, workers = place_workers(config.backend, config.device, config.workers)
    share = max(1, -(-episodes // launch_rank()[1]))
    workers = min(workers, share)
    episode_bytes = 4 * sum(map(len, column_names(task).values())) * task.step_limit  # as float32
    max_worlds = max(1, usable_memory() // (local_world_size() * workers * EPISODES_PER_WORLD * episode_bytes))
    default_worlds = min(CPU_WORLDS if device == "cpu" else GPU_WORLDS, max_worlds)
    worlds = min(config.worlds or default_worlds, -(-share // workers))
    if worlds > max_worlds:
        raise UsageError(
            f"the episodes of {worlds:,} worlds in each of {workers} workers would not fit in "
            f"{usable_memory() / 1e9:.1f} GB of memory: choose --worlds {max_worlds} or fewer"
        )
    return WorkerPool(task, knobs, config.seed, backend, device, workers, worlds)
