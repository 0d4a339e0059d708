"""Encodes the MP4 files in which a LeRobot export stores its camera images, a frame for each step."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import numpy as np

from ocbench_data.store.files import atomic_file

KEYFRAME_INTERVAL = 2
"""Training reads single frames at random, and has to decode from the keyframe before each. LeRobot uses the same."""
QUALITY = 18
"""H.264's constant rate factor. Lower is closer to the images that a policy sees when it is evaluated, and larger."""


def _pixel_format(size: tuple[int, int]) -> str:
    """Return the usual format, which halves the colour's resolution, unless the height or the width is odd."""
    return "yuv444p" if size[0] % 2 or size[1] % 2 else "yuv420p"


def video_feature(size: tuple[int, int], fps: float) -> dict[str, Any]:
    """Return the entry of `meta/info.json` for the videos that `video_encoder` writes at this (height, width)."""
    info = {
        "height": size[0],
        "width": size[1],
        "codec": "h264",
        "pix_fmt": _pixel_format(size),
        "fps": fps,
        "channels": 3,
        "g": KEYFRAME_INTERVAL,
        "crf": QUALITY,
    }
    return {
        "dtype": "video",
        "shape": [*size, 3],
        "names": ["height", "width", "channels"],
        "info": {f"video.{name}": value for name, value in info.items()} | {"has_audio": False, "is_depth_map": False},
    }


@contextlib.contextmanager
def video_encoder(path: Path, size: tuple[int, int], fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Give a function that appends an (H, W, 3) uint8 frame to an H.264 video, which appears at `path` once whole.

    Frame i is shown at exactly i / fps seconds. The encoder uses one thread, since each worker has its own videos.
    """
    with atomic_file(path) as draft, draft.open("wb") as file, av.open(file, "w", format="mp4") as container:
        options = {"g": str(KEYFRAME_INTERVAL), "crf": str(QUALITY), "preset": "veryfast", "bf": "0", "threads": "1"}
        rate, (height, width) = Fraction(fps).limit_denominator(1001), size  # 29.97 is 30000 / 1001
        stream = container.add_stream("libx264", rate, options, height=height, width=width, pix_fmt=_pixel_format(size))
        frame_numbers = itertools.count()

        def append(image: np.ndarray) -> None:
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts = next(frame_numbers)
            container.mux(stream.encode(frame))

        yield append
        container.mux(stream.encode())
