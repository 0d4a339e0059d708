"""Adding images to a dataset, drawn from its stored states. It is resumable, and ranks share the parts."""

import contextlib
import functools
import queue
import shutil
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.stream import place_workers
from ocbench_data.generate.workers import start_workers
from ocbench_data.store.arrays import FRAMES_PER_SHARD, create_array, create_group
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.manifest import IMAGE_KEYS, Feature, Manifest, Part
from ocbench_data.store.parts import seal
from ocbench_data.store.reader import Reader
from ocbench_data.store.writer import STAGING, dataset_lock, install, try_lock
from ocbench_data.tasks.catalogue import get_task
from ocbench_data.view.stage import DRAWN_FIELDS

FRAME_STEP = "frame_index"
"""The array beside the images that gives each one's step within its episode."""

Draw = Callable[[dict[str, np.ndarray]], np.ndarray]


def declare_images(root: Path, config: ImageConfig) -> Feature:
    """Enter the images in the manifest. What the config leaves open stays as it was first declared."""
    with dataset_lock(root):
        manifest = Manifest.load(root)
        if "qpos" not in manifest.features:
            raise DatasetError(f"{root} has no simulator states to draw: import shards that hold qpos")
        stored = manifest.features.get(IMAGE_KEYS[0])
        size = config.resolution or (stored.shape[0] if stored else 224)
        interval = config.image_interval or (stored.interval if stored else manifest.task.chunk_length)
        if stored and any(part.has_group("images") for part in manifest.parts):
            if (size, interval) != (stored.shape[0], stored.interval):
                raise DatasetError(
                    f"{root} has images with resolution {stored.shape[0]} and image_interval {stored.interval}: "
                    "repeat those, or choose another folder"
                )
            return stored
        feature = Feature("uint8", [size, size, 3], None, interval, manifest.features["qpos"].final)
        manifest.features |= dict.fromkeys(IMAGE_KEYS, feature)
        manifest.save(root)
    return feature


def _painter(task: str, resolution: int, device: str) -> Draw:
    from ocbench_data.view.cameras import Cameras  # MuJoCo Warp is slow to import, and only the painters need it

    return Cameras(get_task(task), FRAMES_PER_SHARD, resolution, device).draw


def add_images(root: Path, config: ImageConfig, *, device: str | None = None, workers: int | None = None) -> int:
    """Draw the images of every part that lacks them. Returns how many were drawn here."""
    manifest = Manifest.load(root)
    _, device, workers = place_workers("warp", device, workers)
    steps = sum(part.steps for part in _bare(manifest))
    if shortage := disk_shortage(root, config.bytes_per_step(manifest.task.chunk_length) * steps):
        raise UsageError(shortage)
    feature = declare_images(root, config)
    total = sum(part.steps // feature.interval + part.episodes for part in _bare(manifest)) * len(IMAGE_KEYS)
    if not total:
        return 0
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(tqdm(total=total, unit=" images", unit_scale=True, leave=False, disable=None))
        threads = stack.enter_context(ThreadPoolExecutor(workers))
        idle: queue.SimpleQueue[Draw] = queue.SimpleQueue()
        for painter in start_workers(
            stack, functools.partial(_painter, manifest.task.name, feature.shape[0], device), workers
        ):
            idle.put(painter)
        drawn = 0

        def draw_some(states: dict[str, np.ndarray]) -> np.ndarray:
            painter = idle.get()
            try:
                return painter(states)
            finally:
                idle.put(painter)

        def draw(states: dict[str, np.ndarray]) -> np.ndarray:
            nonlocal drawn
            count = len(states["qpos"])
            shares = np.array_split(np.arange(count), min(count, workers))
            images = np.concatenate(
                list(threads.map(draw_some, ({k: v[rows] for k, v in states.items()} for rows in shares)))
            )
            drawn += count * len(IMAGE_KEYS)
            bar.update(count * len(IMAGE_KEYS))
            return images

        while parts := _bare(Manifest.load(root)):
            if not sum(_illustrate(root, part, draw) for part in parts):
                time.sleep(0.2)  # others are drawing the rest
    return drawn


def _bare(manifest: Manifest) -> list[Part]:
    return [part for part in manifest.parts if not part.has_group("images")]


def _illustrate(root: Path, part: Part, draw: Draw) -> bool:
    """Draw one part's images, unless someone else is doing so."""
    if not (lock := try_lock(root, f"images-{part.number}")):
        return False
    folder = root / STAGING / f"images-{part.number}"
    try:
        reader = Reader(root, part.split, images=False)
        if reader.manifest.parts[part.number].has_group("images"):
            return True
        _write(folder, reader, part, draw)
        files = seal(folder)
        with dataset_lock(root):
            manifest = Manifest.load(root)
            install(root, folder, manifest.parts[part.number], files)
            manifest.save(root)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        lock.release()
    return True


def _write(folder: Path, reader: Reader, part: Part, draw: Draw) -> None:
    feature, group = reader.manifest.features[IMAGE_KEYS[0]], create_group(folder / "images.zarr")
    episodes = part.first_episode, part.first_episode + part.episodes
    steps = np.concatenate([np.arange(length) for length in reader.lengths[slice(*episodes)]])
    recorded = steps % feature.interval == 0
    create_array(group, FRAME_STEP, Feature("int32", []), int(recorded.sum()))[:] = steps[recorded]
    for prefix, rows in {"": recorded, **({"final/": slice(None)} if feature.final else {})}.items():
        states = {
            name: reader.read(name, *episodes, final=bool(prefix))[rows]
            for name in DRAWN_FIELDS
            if name in reader.features
        }
        arrays = [create_array(group, prefix + key, feature, len(states["qpos"])) for key in IMAGE_KEYS]
        for first in range(0, len(states["qpos"]), FRAMES_PER_SHARD):
            shard = slice(first, first + FRAMES_PER_SHARD)
            images = draw({name: values[shard] for name, values in states.items()})
            for camera, array in enumerate(arrays):
                array[shard] = images[:, camera]
