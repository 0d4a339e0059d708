"""Write a tiny dataset with LeRobot itself, and store LeRobot's own samples of it, for the tests of `ocb-import`.

Run it with the Python of an environment that has LeRobot. It imports nothing of ours. LeRobot 0.3.3 writes
`tests/fixtures/lerobot-2.1`, and a current release writes `tests/fixtures/lerobot-3.0`. The samples go to a `.npz` file
of the same name. All values are made up here.
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset

IS_CURRENT = CODEBASE_VERSION == "v3.0"
FIXTURE = Path(__file__).parents[1] / "tests" / "fixtures" / f"lerobot-{CODEBASE_VERSION.removeprefix('v')}"
FPS, CHUNK_LENGTH, HISTORY = 15, 4, 2
EPISODE_TASKS = [["Push left."] * 7, ["Push right."] * 3, ["Push left."] * 4 + ["Lift."] * 5, ["Push right."] * 6]
"""The task of each step. One episode is shorter than a chunk, and one changes its task."""
IMAGE_AXES = ["height", "width", "channels"]


def features() -> dict[str, dict[str, Any]]:
    """Return features of every type, with `names` in each of the three forms that LeRobot allows."""
    common: dict[str, dict[str, Any]] = {
        "observation.state": {"dtype": "float32", "shape": (2,), "names": {"motors": ["pan", "tilt"]}},
        "observation.environment_state": {"dtype": "float32", "shape": (4,), "names": None},
        "action": {"dtype": "float32", "shape": (3,), "names": ["x", "y", "grip"]},
        "observation.images.top": {"dtype": "video", "shape": (32, 48, 3), "names": IMAGE_AXES},
        "observation.wrist": {"dtype": "image", "shape": (10, 6, 3), "names": IMAGE_AXES},
        "calibration": {"dtype": "float64", "shape": (2, 3), "names": None},
        "counter": {"dtype": "int64", "shape": (1,), "names": None},
        "operator": {"dtype": "string", "shape": (1,), "names": None},
    }
    if not IS_CURRENT:
        return common
    depth = {"dtype": "video", "shape": (32, 32, 1), "names": IMAGE_AXES, "info": {"is_depth_map": True}}
    return common | {"observation.depth.top": depth, "next.reward": {"dtype": "float32", "shape": (1,), "names": None}}


def frame(described: dict[str, dict[str, Any]], step: int, rng: np.random.Generator) -> dict[str, Any]:
    """Return the values of one step. A bright square marks the step in each image, so that no two are alike."""
    values: dict[str, Any] = {}
    for key, feature in described.items():
        if feature["dtype"] == "string":
            values[key] = f"operator {step % 3}"
        elif feature["dtype"] in ("image", "video"):
            height, width, channels = feature["shape"]
            image = np.full(feature["shape"], 30 + 5 * step, np.uint8)
            image[step % height :][:8, 3 * step % width :][:, :8] = rng.integers(150, 256, channels)
            values[key] = image if channels == 3 else image.astype(np.float32) / 100
        else:
            values[key] = rng.normal(0, 50, feature["shape"]).astype(feature["dtype"])
    return values


def write_dataset(root: Path) -> None:
    """Record the episodes. In v3.0, small size limits make some of them share their files, and others not."""
    dataset = LeRobotDataset.create("fixtures/toy", FPS, features(), root, robot_type="toy")
    if IS_CURRENT:
        dataset.meta.update_chunk_settings(chunks_size=2, data_files_size_in_mb=0.008, video_files_size_in_mb=0.003)
    rng, step = np.random.default_rng(0), 0
    for tasks in EPISODE_TASKS:
        for task in tasks:
            values, step = frame(features(), step, rng), step + 1
            if IS_CURRENT:
                dataset.add_frame(values | {"task": task})
            else:
                dataset.add_frame(values, task)
        dataset.save_episode()
    if IS_CURRENT:
        dataset.finalize()
    shutil.rmtree(root / "images", ignore_errors=True)  # the folders of frames that were waiting to be encoded


def read_samples(root: Path) -> dict[str, Any]:
    """Return every sample that LeRobot serves, stacked. Colour images become (H, W, 3) bytes, and depths are in mm."""
    windows = {
        "action": [step / FPS for step in range(CHUNK_LENGTH)],
        "observation.state": [step / FPS for step in range(1 - HISTORY, 1)],
    }
    dataset = LeRobotDataset("fixtures/toy", root, delta_timestamps=windows)
    samples = [dataset[index] for index in range(len(dataset))]
    stacked = {key: np.stack([np.asarray(sample[key]) for sample in samples]) for key in samples[0]}
    for key in ("observation.images.top", "observation.wrist"):
        stacked[key] = np.rint(255 * stacked[key]).astype(np.uint8).transpose(0, 2, 3, 1)
    return stacked


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(Path(scratch, "toy"))
        np.savez_compressed(f"{FIXTURE}.npz", **read_samples(Path(scratch, "toy")))
        shutil.rmtree(FIXTURE, ignore_errors=True)
        shutil.copytree(Path(scratch, "toy"), FIXTURE)
