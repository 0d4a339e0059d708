"""What a camera can give besides a colour image, with the shape and type of each. Importing this loads no simulator.

| Sensor | For one camera | Meaning |
| --- | --- | --- |
| `rgb` | (H, W, 3) uint8 | The colour image |
| `depth` | (H, W) float32 | The distance along the camera's axis [m], or 0 where it sees the sky |
| `segmentation` | (H, W) uint8 | The id of the object that each pixel shows |
| `intrinsics` | (3, 3) float32 | From the camera's frame to (column, row), with pixel centres at whole numbers |
| `extrinsics` | (4, 4) float32 | From the world's frame to the camera's, whose x is right, y down and z forward |

The matrices follow OpenCV's conventions.
"""

from collections.abc import Iterable
from typing import Literal, get_args

from ocbench_data.errors import UsageError

Sensor = Literal["rgb", "depth", "segmentation", "intrinsics", "extrinsics"]
SENSORS: tuple[str, ...] = get_args(Sensor)


def checked_sensors(sensors: str | Iterable[str]) -> tuple[str, ...]:
    """Return one sensor's name, or several, as a tuple without repeats. An unknown name is refused."""
    names = (sensors,) if isinstance(sensors, str) else tuple(dict.fromkeys(sensors))
    for name in names:
        if name not in SENSORS:
            raise UsageError(f"unknown sensor {name!r}: choose from {', '.join(SENSORS)}")
    return names


def sensor_layout(sensor: str, resolution: int) -> tuple[tuple[int, ...], str]:
    """Return the shape and the name of the data type of what a sensor gives for one camera."""
    return {
        "rgb": ((resolution, resolution, 3), "uint8"),
        "depth": ((resolution, resolution), "float32"),
        "segmentation": ((resolution, resolution), "uint8"),
        "intrinsics": ((3, 3), "float32"),
        "extrinsics": ((4, 4), "float32"),
    }[sensor]
