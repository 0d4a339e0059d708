"""Declaring, in a dataset's manifest, the arrays that the cameras will fill: one for each sensor of each camera.

All of them share one resolution and one interval, which are fixed as soon as any has been drawn.
"""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ocbench_data.errors import DatasetError
from ocbench_data.generate.config import DEFAULT_RESOLUTION, ImageConfig
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import CAMERA_GROUPS, CAMERAS, IMAGE_KEYS, Feature, Kind
from ocbench_data.store.staging import dataset_lock
from ocbench_data.tasks.registry import get_task
from ocbench_data.view.scene import segmentation_names
from ocbench_data.view.sensors import SENSORS, checked_sensors, sensor_layout

SENSOR_KINDS: dict[str, Kind] = {
    "rgb": "image",
    "depth": "depth",
    "segmentation": "segmentation",
    "intrinsics": "matrix",
    "extrinsics": "matrix",
}
"""The kind of feature that stores each sensor. Sensors of one kind share a Zarr group, and are drawn together."""


def sensor_keys(sensor: str) -> tuple[str, ...]:
    """Return the keys of a sensor's arrays, for the front, side and wrist cameras."""
    return IMAGE_KEYS if sensor == "rgb" else tuple(f"observation.{sensor}.{camera}" for camera in CAMERAS)


def planned_features(
    root: Path, manifest: Manifest, config: ImageConfig, sensors: Iterable[str] = ()
) -> dict[str, Feature]:
    """Return, by sensor, the feature that its arrays are to have, or refuse settings that the dataset rules out.

    The sensors are `rgb`, those that are asked for, and those that the dataset has already declared.

    Args:
        root: The dataset's folder, for error messages.
        manifest: Its manifest, which is not changed.
        config: The settings. One that is left open stays as it was first declared.
        sensors: Further sensors to draw.
    """
    if not (manifest.task.simulated and "qpos" in manifest.features):
        raise DatasetError(f"{root} has no states of our simulator to draw: import or write episodes that hold qpos")
    kinds = {"image", *(SENSOR_KINDS[sensor] for sensor in checked_sensors(sensors))}
    kinds |= {kind for sensor, kind in SENSOR_KINDS.items() if _is_declared(manifest, sensor)}
    images = _image_feature(root, manifest, config)
    features = {}
    for sensor in SENSORS:
        if (kind := SENSOR_KINDS[sensor]) in kinds:
            shape, dtype = sensor_layout(sensor, images.shape[0])
            names = segmentation_names(get_task(manifest.task.name)) if sensor == "segmentation" else None
            features[sensor] = replace(images, dtype=dtype, shape=list(shape), names=names, kind=kind)
    features["rgb"] = images
    _require_no_conflict(root, manifest, features)
    return features


def declare_images(root: Path, config: ImageConfig, sensors: Iterable[str] = ()) -> dict[str, Feature]:
    """Enter `planned_features` in a dataset's manifest, and return them."""
    manifest, sensors = Manifest.load(root), checked_sensors(sensors)
    features = planned_features(root, manifest, config, sensors)
    if not _by_key(features).items() <= manifest.features.items():
        with dataset_lock(root):  # it is taken only for a change, so that a finished dataset may be read-only
            manifest = Manifest.load(root)
            features = planned_features(root, manifest, config, sensors)
            manifest.features |= _by_key(features)
            manifest.save(root)
    return features


def _by_key(features: dict[str, Feature]) -> dict[str, Feature]:
    return {key: feature for sensor, feature in features.items() for key in sensor_keys(sensor)}


def _is_declared(manifest: Manifest, sensor: str) -> bool:
    feature = manifest.features.get(sensor_keys(sensor)[0])
    return feature is not None and feature.kind == SENSOR_KINDS[sensor]


def _image_feature(root: Path, manifest: Manifest, config: ImageConfig) -> Feature:
    """Return the colour images that a config asks for, or refuse it if others have already been drawn."""
    stored = manifest.features[IMAGE_KEYS[0]] if _is_declared(manifest, "rgb") else None
    size = config.resolution or (stored.shape[0] if stored else DEFAULT_RESOLUTION)
    interval = config.image_interval or (stored.interval if stored else manifest.task.chunk_length)
    if not (stored and any(part.has_group(group) for part in manifest.parts for group in CAMERA_GROUPS.values())):
        return Feature("uint8", [size, size, 3], None, interval, manifest.features["qpos"].final)
    if (size, interval) != (stored.shape[0], stored.interval):
        raise DatasetError(
            f"{root} has images with resolution {stored.shape[0]} and image_interval {stored.interval}: "
            "repeat those, or choose another folder"
        )
    return stored


def _require_no_conflict(root: Path, manifest: Manifest, features: dict[str, Feature]) -> None:
    """Refuse a dataset in which a user's own array has a key, or a Zarr group, that the cameras are to fill."""
    planned, groups = _by_key(features), {feature.group for feature in features.values()}
    for key, stored in manifest.features.items():
        is_taken = stored.kind != planned[key].kind if key in planned else stored.group in groups
        if is_taken:
            raise DatasetError(f"{root} has an array {key!r} of its own where drawn ones go: draw a copy without it")
