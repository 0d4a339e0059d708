"""Descriptions of what a dataset holds: its task, and the type and shape of each array."""

import math
import re
from dataclasses import dataclass
from typing import Any, Literal, get_args

import numpy as np

from ocbench_data.errors import UsageError, require_integer, require_within

Kind = Literal["vector", "label", "image", "depth", "segmentation", "matrix"]

MAIN_GROUP = "part"
"""The Zarr group that holds states, actions and every other array that is not a camera's."""
CAMERA_GROUPS = {"image": "images", "depth": "depth", "segmentation": "segmentation", "matrix": "matrices"}
"""The Zarr group of each kind of camera data. Such groups can be added later, and left out of a download."""
CAMERAS = ("front", "side", "wrist")
IMAGE_KEYS = tuple(f"observation.images.{camera}" for camera in CAMERAS)
"""The keys of the images of the simulated cameras."""

COLUMN_NAME = re.compile(r"\w[\w.-]*")
"""A column's name becomes that of a folder, so it has no slash and does not start with a dot."""


@dataclass(frozen=True)
class TaskInfo:
    """The task of a dataset. The dataset stores this description, so that reading it needs no simulator."""

    name: str
    """The task's id, or any name for data from elsewhere."""
    goal: str
    """A sentence that says what is to be done."""
    fps: float
    """Control steps per second."""
    step_limit: int | None = None
    """The most steps that an episode may take, or None if there is no limit."""
    chunk_length: int = 1
    """The default number of actions in a sample."""
    scored_by_return: bool = False
    """Whether episodes are judged by their return instead of by success."""
    simulated: bool = False
    """Whether `name` is the id of a task that this library can simulate."""
    robot: str | None = None
    """The robot's model, if it is known."""

    def __post_init__(self) -> None:
        require_within("fps", self.fps, 1e-6)
        require_within("chunk_length", self.chunk_length, 1)


@dataclass(frozen=True)
class Feature:
    """The description of an array that has a row per step."""

    dtype: str
    """The NumPy name of its type, such as "float32"."""
    shape: list[int]
    """The shape of one row. It is empty for a scalar."""
    names: list[str] | None = None
    """The name of each entry of a vector, or of each class of a label or a segmentation."""
    interval: int = 1
    """Steps between rows. An episode has a row for its steps 0, interval, 2 * interval and so on."""
    final: bool = False
    """Whether each episode has one more row, from after its last action."""
    kind: Kind = None  # type: ignore[assignment]
    """What the numbers mean: "vector" (real values of any shape), "label" (integers or flags), "image" (H, W, C),
    "depth" (H, W), "segmentation" (H, W), or a camera's "matrix". By default rows with three axes are images, and
    otherwise the type decides between a vector and a label."""

    def __post_init__(self) -> None:
        dtype = np.dtype(self.dtype)
        usual_kind = "image" if len(self.shape) == 3 else "vector" if dtype.kind == "f" else "label"
        plain_values = {
            "dtype": dtype.name,
            "shape": [require_integer("each size in a shape", size) for size in self.shape],
            "names": None if self.names is None else list(self.names),
            "interval": require_integer("interval", self.interval),
            "kind": self.kind or usual_kind,
        }
        for name, value in plain_values.items():
            object.__setattr__(self, name, value)
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise UsageError(f"a feature holds booleans, integers or floats of up to 64 bits, not {dtype.name}")
        if self.kind not in get_args(Kind):
            raise UsageError(f"there is no kind of feature {self.kind!r}: choose from {', '.join(get_args(Kind))}")
        if self.interval < 1 or min(self.shape, default=1) < 1:
            raise UsageError(f"a feature's interval and sizes must be at least 1, got {self.interval} and {self.shape}")

    @property
    def group(self) -> str:
        """The name of the Zarr group that holds the array."""
        return CAMERA_GROUPS.get(self.kind, MAIN_GROUP)

    @property
    def is_frame(self) -> bool:
        """Whether a row is a picture. Pictures are compressed one by one, so that each can be read alone."""
        return self.kind in ("image", "depth", "segmentation")

    @property
    def row_bytes(self) -> int:
        """The size of one row before compression."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def rows(self, lengths: Any) -> Any:
        """Return how many rows an episode has, without the final one, given its length or an array of lengths."""
        return -(-lengths // self.interval)


STEP_FEATURES = {
    "next.reward": Feature("float32", []),
    "next.done": Feature("bool", []),
    "next.truncated": Feature("bool", []),
}
"""The arrays that say what each action led to."""
