"""What the host does beside a GPU, per CPU-second: cutting, compressing, hashing and writing.

It is the CPU time of a whole job, less that of the calls which a GPU would take over.
"""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from benchmarks import Config, Row
from ocbench_data import GenerationConfig, generate_dataset
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.images import add_images
from ocbench_data.generate.recorder import Recorder
from ocbench_data.store.manifest import Manifest
from ocbench_data.view.cameras import Cameras

TASK, EPISODES, WORLDS, DRAWN_EPISODES = "block-double-task1", 1000, 250, 10


@contextlib.contextmanager
def host_clock(owner: type, *methods: str) -> Iterator[list[float]]:
    """Give a list whose sum is, after the block, its CPU seconds outside some methods of a class."""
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


def generate(root: Path, episodes: int) -> int:
    options: dict[str, Any] = {"val_episodes": 0, "backend": "mujoco", "workers": 1, "worlds": WORLDS}
    return generate_dataset(GenerationConfig(task=TASK, episodes=episodes, out=root, **options))


def stored_bytes(root: Path) -> int:
    return sum(file.size for file in Manifest.load(root).files.values())


def run(config: Config, scratch: Path) -> Iterator[Row]:
    small, large = scratch / "small", scratch / "large"
    generate(small, DRAWN_EPISODES)  # loads the kernels and the libraries
    with host_clock(Recorder, "_build", "_play") as seconds:
        steps = generate(large, EPISODES)
    yield Row(f"steps of {TASK}", steps / sum(seconds))
    yield Row("bytes a step", stored_bytes(large) / steps)

    before = stored_bytes(small)
    with host_clock(Cameras, "__init__", "draw") as seconds:
        images = add_images(small, ImageConfig(), device="cpu", workers=1)
    yield Row("images of 224 x 224", images / sum(seconds))
    yield Row("bytes an image", (stored_bytes(small) - before) / images)
