"""Adding images to a dataset, drawn from its stored states. It resumes, and ranks share the parts."""

import contextlib
import functools
import itertools
import queue
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.pool import place_workers
from ocbench_data.runtime.locks import try_lock
from ocbench_data.runtime.machine import usable_cores
from ocbench_data.runtime.prefetch import prefetched
from ocbench_data.runtime.workers import start_workers
from ocbench_data.store import arrays
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.manifest import IMAGE_KEYS, Feature, Manifest, Part, json_digest
from ocbench_data.store.parts import seal
from ocbench_data.store.reader import Reader
from ocbench_data.store.writer import STAGING, dataset_lock, install, os_errors_naming
from ocbench_data.tasks.registry import get_task
from ocbench_data.view.scene import DRAWN_FIELDS

FRAME_STEP = "frame_index"
"""The array beside the images that gives each one's step within its episode."""
CPU_PIXELS, GPU_PIXELS = 8 * 224**2, 256 * 224**2
"""How much a worker is asked to draw at once, per camera."""
ZSTD_LEVELS = (3, 2, 2)
"""Per camera. Level 2 is 2.5 times as fast as 3 and 11% larger; this mix is fast enough for a GPU, and 7% larger."""
MOST_ENCODERS = 12
"""Threads that compress what a GPU draws."""

States = dict[str, np.ndarray]
Draw = Callable[[States], np.ndarray]


def declare_images(root: Path, config: ImageConfig) -> Feature:
    """Enter the images in the manifest. What the config leaves open stays as it was first declared."""
    manifest = Manifest.load(root)
    if (feature := _image_feature(root, manifest, config)) != manifest.features.get(IMAGE_KEYS[0]):
        with dataset_lock(root):  # only now, so that a finished dataset may be read-only
            manifest = Manifest.load(root)
            feature = _image_feature(root, manifest, config)
            manifest.features |= dict.fromkeys(IMAGE_KEYS, feature)
            manifest.save(root)
    return feature


def _image_feature(root: Path, manifest: Manifest, config: ImageConfig) -> Feature:
    """Return the images that a config asks of a dataset, unless it already has others."""
    if "qpos" not in manifest.features:
        raise DatasetError(f"{root} has no simulator states to draw: import shards that hold qpos")
    stored = manifest.features.get(IMAGE_KEYS[0])
    size = config.resolution or (stored.shape[0] if stored else 224)
    interval = config.image_interval or (stored.interval if stored else manifest.task.chunk_length)
    if not (stored and any(part.has_group("images") for part in manifest.parts)):
        return Feature("uint8", [size, size, 3], None, interval, manifest.features["qpos"].final)
    if (size, interval) != (stored.shape[0], stored.interval):
        raise DatasetError(
            f"{root} has images with resolution {stored.shape[0]} and image_interval {stored.interval}: "
            "repeat those, or choose another folder"
        )
    return stored


def _cameras(task: str, frames: int, resolution: int, device: str) -> Draw:
    from ocbench_data.view.cameras import Cameras  # MuJoCo Warp is slow to import, and only the workers need it

    return Cameras(get_task(task), frames, resolution, device).draw


class Renderer:
    """Draws states in workers, and compresses the images in threads while the workers go on drawing."""

    def __init__(self, workers: Iterable[Draw], frames_per_call: int, threads: int) -> None:
        self.frames_per_call, self.threads = frames_per_call, threads
        self._idle: queue.SimpleQueue[Draw] = queue.SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    def encoded(self, states: States) -> Iterator[list[bytes]]:
        """Yield, for each of some states, the stored form of its three images."""
        firsts = range(0, len(states["qpos"]), self.frames_per_call)
        batches = ({name: rows[i : i + self.frames_per_call] for name, rows in states.items()} for i in firsts)
        with contextlib.closing(prefetched(self._draw_and_encode, batches, self.threads)) as results:
            yield from itertools.chain.from_iterable(results)

    def _draw_and_encode(self, states: States) -> list[list[bytes]]:
        draw = self._idle.get()
        try:
            images = draw(states)
        finally:
            self._idle.put(draw)
        return [list(map(arrays.encode_image, views, ZSTD_LEVELS)) for views in images]


def add_images(
    root: Path,
    config: ImageConfig,
    *,
    device: str | None = None,
    workers: int | None = None,
    episodes: Mapping[str, int] | None = None,
) -> int:
    """Draw the images of the parts that lack them, and return how many were drawn by this process.

    With `episodes`, only the parts that hold the first so many of each split are drawn.
    """
    manifest = Manifest.load(root)
    task, parts = manifest.task, manifest.parts_without_images(episodes)
    _, device, workers = place_workers("warp", device, workers)
    if shortage := disk_shortage(root, config.bytes_per_step(task.chunk_length) * sum(part.steps for part in parts)):
        raise UsageError(shortage)
    feature = declare_images(root, config)
    if not parts:
        return 0
    total = sum(part.steps // feature.interval + part.episodes * 3 // 2 for part in parts) * len(IMAGE_KEYS)
    frames = max(1, (CPU_PIXELS if device == "cpu" else GPU_PIXELS) // max(224, feature.shape[0]) ** 2)
    encoders = 1 if device == "cpu" else min(usable_cores(), MOST_ENCODERS)
    drawn = 0
    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(tqdm(total=total, unit=" images", unit_scale=True, leave=False, disable=None))
        build = functools.partial(_cameras, task.name, frames, feature.shape[0], device)
        renderer = Renderer(start_workers(stack, build, workers), frames, workers + encoders)
        while parts := Manifest.load(root).parts_without_images(episodes):
            counts = [illustrate(root, part, renderer, bar) for part in parts]
            drawn += sum(counts)
            if not any(counts):
                time.sleep(0.2)  # others are drawing the rest
    return drawn


def illustrate(root: Path, part: Part, renderer: Renderer, bar: tqdm) -> int:
    """Draw one part's images unless another process is doing so, and return how many were drawn.

    Each shard stays under `.staging/` from the moment that it is whole, so an interrupted run loses only one.
    """
    lock_path = root / STAGING / f"images-{part.number}.lock"
    if not (lock := try_lock(lock_path)):
        return 0
    try:
        reader = Reader(root, part.split, images=False)
        if reader.manifest.parts[part.number].has_group("images"):
            return 0
        # Named after all that the images depend on, so that shards left by other settings are never taken up.
        content = json_digest([part.files_without_images, reader.manifest.features[IMAGE_KEYS[0]]])
        folder = root / STAGING / f"images-{part.number}-{content[:16]}"
        for other in set(folder.parent.glob(f"images-{part.number}-*")) - {folder}:
            shutil.rmtree(other)
        with os_errors_naming(folder):
            drawn = _write_group(folder / "images.zarr", reader, part, renderer, bar)
            files = seal(folder)
        with dataset_lock(root):
            manifest = Manifest.load(root)
            install(root, folder, manifest, manifest.parts[part.number], files)
        lock_path.unlink()  # whoever takes the lock from now on finds the images there
    finally:
        lock.release()
    return drawn


def _write_group(group: Path, reader: Reader, part: Part, renderer: Renderer, bar: tqdm) -> int:
    feature, episodes = (
        reader.manifest.features[IMAGE_KEYS[0]],
        (part.first_episode, part.first_episode + part.episodes),
    )
    names = [name for name in DRAWN_FIELDS if name in reader.features]
    frame_steps = arrays.array_writer(group / FRAME_STEP, Feature("int32", []))
    blocks = []
    for block in reader.blocks(*episodes):
        steps = np.concatenate([np.arange(length) for length in reader.lengths[slice(*block)]])
        recorded = steps % feature.interval == 0
        frame_steps.append(steps[recorded])
        blocks.append({name: reader.read(name, *block)[recorded] for name in names})
    frame_steps.finish()
    states = {name: np.concatenate([block[name] for block in blocks]) for name in names}
    drawn = _write_images(group, feature, states, renderer, bar)
    if feature.final:
        finals = {name: reader.read(name, *episodes, final=True) for name in names}
        drawn += _write_images(group / "final", feature, finals, renderer, bar)
    return drawn


def _write_images(group: Path, feature: Feature, states: States, renderer: Renderer, bar: tqdm) -> int:
    """Write an array for each camera, after the shards that an interrupted run has finished."""
    count, size = len(states["qpos"]), arrays.frames_per_shard(feature)
    shards = range(-(-count // size))
    last_camera = group / IMAGE_KEYS[-1]
    done = next(
        (shard for shard in shards if not (last_camera / arrays.shard_name(feature, shard)).exists()), len(shards)
    )
    frames = renderer.encoded({name: rows[done * size :] for name, rows in states.items()})
    for shard in shards[done:]:
        chunks = []
        for views in itertools.islice(frames, size):
            chunks.append(views)
            bar.update(len(views))
        for camera, key in enumerate(IMAGE_KEYS):
            arrays.write_image_shard(group / key, feature, shard, [views[camera] for views in chunks])
    arrays.write_group(group)
    for key in IMAGE_KEYS:
        arrays.write_array_metadata(group / key, feature, count)
    return max(0, count - done * size) * len(IMAGE_KEYS)
