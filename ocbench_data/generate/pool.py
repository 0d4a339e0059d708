"""A stream of valid episodes from a team of recorders."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import NamedTuple

from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import UsageError
from ocbench_data.generate.recorder import Recorder, RecorderResult
from ocbench_data.generate.seeds import episode_seed
from ocbench_data.outcome import Outcome
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.runtime.workers import start_workers
from ocbench_data.sim.physics import choose_backend
from ocbench_data.store.episode import Episode
from ocbench_data.tasks.registry import Task

MOST_REDRAWS = 20


class EpisodeRequest(NamedTuple):
    """An episode to be made."""

    split: str
    episode: int
    redraws: int = 0


def place_workers(backend: str, device: str | None, workers: int | None) -> tuple[str, str, int]:
    """Settle the back end, the device (under torchrun, the rank's GPU) and the number of processes."""
    backend, chosen = choose_backend(backend, device)
    if chosen != "cpu" and device is None:
        backend, chosen = choose_backend(backend, f"cuda:{os.environ.get('LOCAL_RANK', '0')}")
    return backend, chosen, workers or (usable_cores() if chosen == "cpu" else 1)


@dataclass(frozen=True)
class WorkerPool:
    """Who makes episodes: `workers` processes with `worlds` worlds each."""

    task: Task
    knobs: Knobs
    seed: int
    backend: str
    device: str
    workers: int
    worlds: int
    apart: bool = False
    """Whether even a single worker gets a process of its own."""

    def run(
        self,
        requests: Iterator[EpisodeRequest],
        on_steps: Callable[[int], object] = lambda _: None,
        stop: threading.Event | None = None,
    ) -> Generator[tuple[EpisodeRequest, Episode], None, None]:
        """Yield each ticket's episode, in the order in which they end. Invalid ones are drawn again.

        `on_steps` is told of each batch of simulated steps. Once `stop` is set, the unfinished episodes are dropped.
        """
        build = functools.partial(
            Recorder, self.task, self.knobs, self.worlds, backend=self.backend, device=self.device
        )
        issued: dict[int, EpisodeRequest] = {}
        retries: list[EpisodeRequest] = []

        def issue(count: int) -> list[int]:
            seeds: list[int] = []
            while len(seeds) < count and (request := retries.pop() if retries else next(requests, None)):
                seeds.append(episode_seed(self.seed, *request))
                issued[seeds[-1]] = request
            return seeds

        with ThreadPoolExecutor(self.workers) as threads, contextlib.ExitStack() as stack:
            running: dict[Future[RecorderResult], Callable[[list[int]], RecorderResult]] = {
                threads.submit(recorder, issue(self.worlds)): recorder
                for recorder in start_workers(stack, build, self.workers, apart=self.apart)
            }
            while running and not (stop and stop.is_set()):
                for future in wait(running, timeout=0.2, return_when=FIRST_COMPLETED).done:
                    recorder, harvest, valid = running.pop(future), future.result(), []
                    for episode in harvest.episodes:
                        request = issued.pop(episode.seed or 0)
                        if episode.outcome < Outcome.UNHEALTHY:
                            valid.append((request, replace(episode, redraws=request.redraws)))
                        elif request.redraws < MOST_REDRAWS:
                            retries.append(request._replace(redraws=request.redraws + 1))
                        else:
                            raise UsageError(
                                f"episode {request.episode} was {episode.outcome.name.lower()} {MOST_REDRAWS} times "
                                "running: try knobs nearer to the defaults, or the mujoco backend"
                            )
                    if (seeds := issue(harvest.room)) or harvest.pending:
                        running[threads.submit(recorder, seeds)] = recorder
                    on_steps(harvest.steps)
                    yield from valid
