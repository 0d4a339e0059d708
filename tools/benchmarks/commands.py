"""Seconds that each command takes on a tiny job. They run in this order from empty compiler caches, then again."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
from common import run_command
from hub_stand_in import StandIn

from benchmarks import Config, Row

ALL_CORES = True
TASK = "block-lite-single-task1"
JOBS = (
    f"ocb-gen --task {TASK} --episodes 10 --out data",
    "ocb-info data",
    "ocb-export data",
    "ocb-view data --resolution 64",
    "ocb-render data --resolution 64 --image-interval 30",
    "ocb-push data --repo me/data",
    f"ocb-import shard.npz --task {TASK} --out imported",
    f"ocb-train --task {TASK} --data data --steps 10 --eval-episodes 0 --out run",
    "ocb-eval run --episodes 10",
    f"ocb-study open-loop --tasks {TASK} --scale tiny --seeds 1",
)


def write_shard(path: Path) -> None:
    """Write a shard in the authors' format that holds one episode of two steps."""
    states, actions, last = np.zeros((3, 28), np.float32), np.zeros((2, 7), np.float32), np.arange(2, dtype=np.float32)
    np.savez(
        path, observations=states, actions=actions, rewards=last, terminals=last, masks=1 - last, observation_interval=1
    )


def run(config: Config, scratch: Path) -> Iterator[Row]:
    names = [job.split()[0] for job in JOBS]
    yield Row("the slowest `--help`", max(run_command(name, "--help").wall for name in names))
    seconds = []
    caches = {name: str(scratch / name) for name in ("WARP_CACHE_PATH", "TORCHINDUCTOR_CACHE_DIR", "HF_HOME")}
    for folder in (scratch / "cold", scratch / "warm"):
        folder.mkdir()
        write_shard(folder / "shard.npz")
        with StandIn() as hub, contextlib.chdir(folder), mock.patch.dict(os.environ, caches | hub.environment):
            seconds.append([run_command(*job.split()).wall for job in JOBS])
            hub.shutdown()
    for job, cold, warm in zip(JOBS, *seconds, strict=True):
        yield Row(f"`{job.split(' --out')[0].replace(f' --task {TASK}', '')}`", warm, "cold", cold)
