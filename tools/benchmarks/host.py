"""How fast the host keeps up with a GPU, per CPU-second: cutting episodes, compressing, hashing and writing them.

It is the CPU time of a whole job, less that of the calls that a GPU would take over. For steps, 100 real episodes are
played back in place of the simulator, so that the job can have the paper's size.
"""

import contextlib
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from benchmarks import Config, Row
from ocbench_data import GenerationConfig, Knobs, Outcome, generate_dataset, get_task
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.images import add_images
from ocbench_data.generate.recorder import Recorder
from ocbench_data.generate.step_buffer import BUFFER_STEPS
from ocbench_data.store.manifest import Manifest
from ocbench_data.view.cameras import Cameras

TASK, WORLDS = "block-double-task1", 250
RECORDED_EPISODES, EPISODES, DRAWN_EPISODES = 100, (1000, 30_000), 10


@contextlib.contextmanager
def host_clock(owner: type, *methods: str) -> Iterator[list[float]]:
    """Yield a list whose sum, after the block, is the CPU seconds that it spent outside some methods of a class."""
    seconds = [-time.process_time()]

    def timed(method: Any) -> Any:
        def call(*arguments: Any, **options: Any) -> Any:
            began = time.thread_time()
            result = method(*arguments, **options)
            seconds.append(began - time.thread_time())
            return result

        return call

    with mock.patch.multiple(owner, **{name: timed(getattr(owner, name)) for name in methods}):
        yield seconds
    seconds.append(time.process_time())


def record_episodes() -> list[tuple[np.ndarray, list[np.void]]]:
    """Return the rows and the segments of some real episodes, as the device writes them."""
    recorder, recorded = Recorder(get_task(TASK), Knobs(), 25, backend="mujoco"), []
    finish_episode = recorder._finish_episode

    def keep(w: int, seed: int, outcome: Outcome) -> Any:
        recorded.append((recorder.episode_buffers[w][: recorder.filled[w]], recorder.segments[seed]))
        return finish_episode(w, seed, outcome)

    with mock.patch.object(recorder, "_finish_episode", keep):
        seeds = list(range(RECORDED_EPISODES))
        while recorder(seeds).pending:
            seeds = []
    return recorded


def playback(recorded: list[tuple[np.ndarray, list[np.void]]]) -> Any:
    """Return a stand-in for `Recorder._start_rollout` that fills the step buffer from recorded episodes."""
    playing: dict[int, tuple[int, int]] = {}  # per busy world: its seed and its next step

    def play(recorder: Recorder) -> None:
        rows, status, seeds = (array.numpy() for _, array in recorder.host_copies)
        idle = [w for w in range(len(rows)) if w not in playing][: len(recorder.queued_seeds)]
        playing.update((w, (seed, 0)) for w, seed in zip(idle, recorder.queued_seeds, strict=False))
        recorder.buffer.queue_counts.fill_(len(idle))
        for w, (seed, step) in list(playing.items()):
            episode, segments = recorded[seed % len(recorded)]
            some = episode[step : step + BUFFER_STEPS]
            rows[w, : len(some)], status[w, : len(some)], seeds[w] = some, Outcome.RUNNING, seed
            playing[w] = seed, step + BUFFER_STEPS
            if step + BUFFER_STEPS >= len(episode):
                status[w, len(some) - 1], recorder.segments[seed] = Outcome.SUCCESS, segments
                del playing[w]

    return play


def generate(root: Path, episodes: int) -> int:
    """Generate a dataset in this process, and return its steps."""
    options: dict[str, Any] = {"val_episodes": 0, "backend": "mujoco", "workers": 1, "worlds": WORLDS}
    return generate_dataset(GenerationConfig(task=TASK, episodes=episodes, out=root, **options))


def stored_bytes(root: Path) -> int:
    """Return the size of a dataset's files."""
    return sum(file.size for file in Manifest.load(root).files.values())


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Yield the rates of steps and of images, and the disk space of each."""
    small, large = scratch / "small", scratch / "large"
    generate(small, DRAWN_EPISODES)  # loads the kernels and the libraries
    with mock.patch.object(Recorder, "_start_rollout", playback(record_episodes())):
        for episodes in EPISODES:
            with host_clock(Recorder, "_build", "_start_rollout") as seconds:
                steps = generate(large, episodes)
            yield Row(f"steps of {episodes:,} episodes of {TASK}", steps / sum(seconds))
            size = stored_bytes(large)
            shutil.rmtree(large)
    yield Row("bytes a step", size / steps)

    before = stored_bytes(small)
    with host_clock(Cameras, "__init__", "sense") as seconds:
        images = add_images(small, ImageConfig(), device="cpu", workers=1)
    yield Row("images of 224 x 224", images / sum(seconds))
    yield Row("bytes an image", (stored_bytes(small) - before) / images)
