"""Adding images, and the cameras' other sensors, to a dataset by drawing its stored states.

A dataset is stored in parts, and each part gains a Zarr group for each kind of camera data. A group is written under
`.staging/` and moved into place once it is whole. An interrupted run therefore resumes, and several processes, such as
torchrun's ranks, can share the parts.
"""

import contextlib
import itertools
import math
import shutil
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ocbench_data.errors import UsageError
from ocbench_data.generate.camera_features import declare_images, planned_features, sensor_keys
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.pool import place_workers
from ocbench_data.generate.renderer import Renderer, States
from ocbench_data.runtime.locks import try_lock
from ocbench_data.store import arrays
from ocbench_data.store.checksums import json_digest
from ocbench_data.store.files import disk_shortage
from ocbench_data.store.manifest import Manifest, Part
from ocbench_data.store.parts import seal
from ocbench_data.store.reader import Reader
from ocbench_data.store.schema import CAMERAS, Feature
from ocbench_data.store.staging import STAGING, dataset_lock, install, os_errors_naming
from ocbench_data.tasks.registry import get_task
from ocbench_data.view.scene import DRAWN_FIELDS
from ocbench_data.view.sensors import checked_sensors

FRAME_STEP = "frame_index"
"""The array in every drawn group that gives each row's step within its episode."""
RELATIVE_SIZES = {"rgb": 1.0, "depth": 0.6, "segmentation": 0.1}
"""The disk space to expect of each sensor's pictures, as a multiple of that of the colour images."""
POLL_SECONDS = 0.2
"""How long to wait before looking again, while other processes are drawing all the parts that are left."""

Features = Mapping[str, Feature]
"""The feature of each sensor's arrays, by the sensor's name."""


def add_images(
    root: Path,
    config: ImageConfig,
    *,
    sensors: Iterable[str] = (),
    device: str | None = None,
    workers: int | None = None,
    episodes: Mapping[str, int] | None = None,
) -> int:
    """Draw whatever camera data a dataset's parts lack, and return how many pictures this process drew.

    Args:
        root: The dataset's folder.
        config: The resolution, and the steps between pictures.
        sensors: Sensors to store besides the colour images and those that the dataset already has.
        device: The Warp device to draw on. The default is the first GPU, or the rank's, or else the CPU.
        workers: The number of processes. The default is one per core on the CPU, and one on a GPU.
        episodes: If given, only the parts that hold the first so many episodes of each split are drawn.
    """
    manifest, sensors = Manifest.load(root), checked_sensors(sensors)
    _, device, workers = place_workers("warp", device, workers)
    features = planned_features(root, manifest, config, sensors)
    parts = _unfinished_parts(manifest, features, episodes)
    if shortage := disk_shortage(root, sum(_expected_bytes(part, features) for part in parts)):
        raise UsageError(shortage)
    features = declare_images(root, config, sensors)
    if not parts:
        return 0
    total, drawn = sum(_expected_pictures(part, features) for part in parts), 0
    with contextlib.ExitStack() as stack:
        progress = stack.enter_context(tqdm(total=total, unit=" images", unit_scale=True, leave=False, disable=None))
        renderer = Renderer(stack, get_task(manifest.task.name), features["rgb"].shape[0], device, workers)
        while parts := _unfinished_parts(Manifest.load(root), features, episodes):
            counts = [_draw_part(root, part, features, renderer, progress) for part in parts]
            drawn += sum(counts)
            if not any(counts):
                time.sleep(POLL_SECONDS)
    return drawn


def _missing_sensors(part: Part, features: Features) -> dict[str, Feature]:
    return {sensor: feature for sensor, feature in features.items() if not part.has_group(feature.group)}


def _unfinished_parts(manifest: Manifest, features: Features, episodes: Mapping[str, int] | None) -> list[Part]:
    wanted = (part for part in manifest.parts if episodes is None or part.first_episode < episodes.get(part.split, 0))
    return [part for part in wanted if _missing_sensors(part, features)]


def _expected_bytes(part: Part, features: Features) -> float:
    images = features["rgb"]
    config = ImageConfig(resolution=images.shape[0], image_interval=images.interval)
    relative_size = sum(RELATIVE_SIZES.get(sensor, 0) for sensor in _missing_sensors(part, features))
    return relative_size * config.bytes_per_step(images.interval) * part.steps


def _expected_pictures(part: Part, features: Features) -> int:
    """Estimate how many pictures a part lacks. An episode has a final frame, and half of one more from rounding up."""
    frames = part.steps // features["rgb"].interval + part.episodes * 3 // 2
    return frames * len(CAMERAS) * sum(feature.is_frame for feature in _missing_sensors(part, features).values())


def _draw_part(root: Path, part: Part, features: Features, renderer: Renderer, progress: tqdm) -> int:
    """Draw the groups that a part lacks, unless another process is doing so, and return the number of pictures."""
    lock_path = root / STAGING / f"images-{part.number}.lock"
    if not (lock := try_lock(lock_path)):
        return 0
    try:
        reader, drawn = Reader(root, part.split, images=False), 0
        missing = _missing_sensors(reader.manifest.parts[part.number], features)
        for group in dict.fromkeys(feature.group for feature in missing.values()):
            in_group = {sensor: feature for sensor, feature in missing.items() if feature.group == group}
            folder = _staging_folder(root, part, in_group)
            with os_errors_naming(folder):
                drawn += _write_group(folder / f"{group}.zarr", reader, part, in_group, renderer, progress)
                files = seal(folder)
            with dataset_lock(root):
                manifest = Manifest.load(root)
                install(root, folder, manifest, manifest.parts[part.number], files)
        lock_path.unlink(missing_ok=True)  # whoever takes the lock from now on finds nothing missing
    finally:
        lock.release()
    return drawn


def _staging_folder(root: Path, part: Part, features: Features) -> Path:
    """Return the folder in which to write one group of a part, and delete what other settings have left behind.

    Its name is a hash of all that the group depends on, so that only a run with the same settings resumes it.
    """
    content = json_digest([part.files_without_images, features])
    folder = root / STAGING / f"images-{part.number}-{content[:16]}"
    for other in set(folder.parent.glob(f"images-{part.number}-*")) - {folder}:
        shutil.rmtree(other)
    return folder


def _write_group(
    group: Path, reader: Reader, part: Part, features: Features, renderer: Renderer, progress: tqdm
) -> int:
    """Write the Zarr group of some sensors of one kind for a part, and return the number of pictures drawn."""
    timing = next(iter(features.values()))  # all sensors have the same `interval` and `final`
    episodes = part.episode_range.start, part.episode_range.stop
    keys = [key for key in DRAWN_FIELDS if key in reader.features]
    frame_steps, blocks = arrays.array_writer(group / FRAME_STEP, Feature("int32", [])), []
    for block in reader.blocks(*episodes):
        steps = np.concatenate([np.arange(length) for length in reader.lengths[slice(*block)]])
        is_recorded = steps % timing.interval == 0
        frame_steps.append(steps[is_recorded])
        blocks.append({key: reader.read(key, *block)[is_recorded] for key in keys})
    frame_steps.finish()

    states_by_folder = {group: {key: np.concatenate([block[key] for block in blocks]) for key in keys}}
    if timing.final:
        states_by_folder[group / "final"] = {key: reader.read(key, *episodes, final=True) for key in keys}
    drawn = 0
    for folder, states in states_by_folder.items():
        for sensor, feature in features.items():
            if feature.is_frame:
                drawn += _write_pictures(folder, sensor, feature, states, renderer, progress)
            else:
                _write_matrices(folder, sensor, feature, states, renderer)
        arrays.write_group(folder)
    return drawn


def _write_pictures(
    folder: Path, sensor: str, feature: Feature, states: States, renderer: Renderer, progress: tqdm
) -> int:
    """Write a sensor's array for each camera, and return the number of pictures drawn.

    An array is a row of files, called shards. Those that an interrupted run has finished are kept.
    """
    keys, count, shard_size = sensor_keys(sensor), len(states["qpos"]), arrays.frames_per_shard(feature)
    shards = range(math.ceil(count / shard_size))
    unwritten = (shard for shard in shards if not (folder / keys[-1] / arrays.shard_name(feature, shard)).exists())
    first_shard = next(unwritten, len(shards))
    frames = renderer.encoded_frames({key: rows[first_shard * shard_size :] for key, rows in states.items()}, sensor)
    for shard in shards[first_shard:]:
        encoded = []
        for views in itertools.islice(frames, shard_size):
            encoded.append(views)
            progress.update(len(views))
        for camera, key in enumerate(keys):
            arrays.write_image_shard(folder / key, feature, shard, [views[camera] for views in encoded])
    for key in keys:
        arrays.write_array_metadata(folder / key, feature, count)
    return max(0, count - first_shard * shard_size) * len(keys)


def _write_matrices(folder: Path, sensor: str, feature: Feature, states: States, renderer: Renderer) -> None:
    """Write the array of each camera's `intrinsics` or `extrinsics`."""
    writers = [arrays.array_writer(folder / key, feature) for key in sensor_keys(sensor)]
    for matrices in renderer.readings(states, sensor):
        for camera, writer in enumerate(writers):
            writer.append(matrices[:, camera])
    for writer in writers:
        writer.finish()
