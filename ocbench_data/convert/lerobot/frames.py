"""Decodes the camera frames of a LeRobot dataset, which are either in videos or embedded in its Parquet files."""

import io
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np
import pyarrow as pa
from PIL import Image

from ocbench_data.convert.lerobot.source import reading

TIME_TOLERANCE = 0.25
"""How far a frame's time may be from its step's, as a fraction of the time between steps."""
LARGEST_DEPTH_CODE = 4095
"""A depth video holds 12-bit codes."""
DEPTH_DEFAULTS = {"depth_min": 0.01, "depth_max": 10.0, "shift": 3.5, "use_log": True}
"""LeRobot's settings for those codes, in metres, where a feature's `info` gives none."""


@dataclass(frozen=True)
class Camera:
    """Decodes one image or video feature into (H, W, 3) uint8 colour frames or (H, W) float32 depth frames [m]."""

    feature: Mapping[str, Any]
    """The feature's entry in `meta/info.json`."""
    resolution: int | None = None
    """Frames whose shorter side has more pixels than this are shrunk to it, keeping their proportions."""

    @property
    def _info(self) -> dict[str, Any]:
        """The feature's settings, without the `video.` that some releases of LeRobot put before their names."""
        info = {**(self.feature.get("video_info") or {}), **(self.feature.get("info") or {})}
        return {name.removeprefix("video."): value for name, value in info.items() if value is not None}

    @property
    def is_depth(self) -> bool:
        """Whether the frames are depth maps."""
        return bool(self._info.get("is_depth_map"))

    @property
    def has_audio(self) -> bool:
        """Whether the videos have a sound track."""
        return bool(self._info.get("has_audio"))

    def video_frames(self, path: Path, times: np.ndarray, fps: float) -> Iterator[np.ndarray]:
        """Yield the frames that a video shows at these increasing times [s], and refuse one that it lacks."""
        tolerance, is_depth = TIME_TOLERANCE / fps, self.is_depth
        with reading(path), path.open("rb") as file:
            try:
                with av.open(file, "r", format="mp4") as container:
                    stream = container.streams.video[0]
                    assert stream.time_base
                    container.seek(max(0, math.floor((times[0] - tolerance) / stream.time_base)), stream=stream)
                    frames, frame = container.decode(stream), None
                    for time in times.tolist():
                        while frame is None or frame.time < time - tolerance:
                            if (frame := next(frames, None)) is None:
                                raise ValueError(f"it ends before {time:.3f} s")
                        if frame.time > time + tolerance or frame.is_corrupt:
                            raise ValueError(f"it has no intact frame at {time:.3f} s")
                        pixels = frame.to_ndarray(format="gray12le" if is_depth else "rgb24")
                        yield self._shrunk(self._depth_of_codes(pixels) if is_depth else pixels)
            except av.FFmpegError as error:
                raise ValueError(error.strerror) from error

    def embedded_frames(self, path: Path, column: pa.ChunkedArray) -> Iterator[np.ndarray]:
        """Yield the frames in a column of the data file at `path`, each of whose rows holds the bytes of an image."""
        with reading(path):
            for row in column:
                image = Image.open(io.BytesIO(row["bytes"].as_py()), formats=("PNG", "JPEG", "TIFF", "WEBP"))
                if not self.is_depth:
                    yield self._shrunk(np.asarray(image.convert("RGB")))
                    continue
                # Without a recorded unit, LeRobot takes floats as metres and integers as millimetres.
                unit = self._info.get("depth_unit", "m" if image.mode == "F" else "mm")
                yield self._shrunk(np.asarray(image, np.float32) / np.float32(1000 if unit == "mm" else 1))

    def _depth_of_codes(self, codes: np.ndarray) -> np.ndarray:
        """Return the depths [m] that a video's codes stand for, which are spaced evenly or evenly in the logarithm."""
        settings = DEPTH_DEFAULTS | self._info
        near, far, shift = settings["depth_min"], settings["depth_max"], settings["shift"]
        fraction = codes / LARGEST_DEPTH_CODE
        if settings["use_log"]:
            return ((near + shift) * ((far + shift) / (near + shift)) ** fraction - shift).astype(np.float32)
        return (near + (far - near) * fraction).astype(np.float32)

    def _shrunk(self, frame: np.ndarray) -> np.ndarray:
        height, width = frame.shape[:2]
        if self.resolution is None or min(height, width) <= self.resolution:
            return frame
        scale = self.resolution / min(height, width)
        # Averaging depths across an object's edge would invent surfaces.
        method = Image.Resampling.NEAREST if frame.ndim == 2 else Image.Resampling.BILINEAR
        return np.asarray(Image.fromarray(frame).resize((round(width * scale), round(height * scale)), method))
