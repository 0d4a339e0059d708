"""A stock LeRobot opens our datasets, from a folder and from the Hub stand-in, and returns our values."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from common import print_header, print_row, rate, run_command
from hub_stand_in import StandIn

from ocbench_data import ChunkDataset, load_dataset
from ocbench_data.cli.command import command

KEYS = ["observation.state", "action", "action_is_pad", "frame_index"]


@dataclass(frozen=True)
class Config:
    """Compare samples with LeRobotDataset's, and the speed of a stock DataLoader over each."""

    lerobot: Path
    """The Python of an environment that has `lerobot[dataset]`."""
    episodes: int = 100


@command(Config)
def main(config: Config) -> None:
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as scratch, StandIn() as hub:
        root, repo = Path(scratch, "data"), "me/check"
        os.environ.update(hub.environment, HF_HOME=f"{scratch}/cache")
        run_command(
            "ocb-gen", "--task", "block-single-task1", "--episodes", config.episodes, "--out", root, "--push", repo
        )
        train, val = (ChunkDataset(load_dataset(root, split), success=None) for split in ("train", "val"))
        both = torch.utils.data.ConcatDataset[dict[str, torch.Tensor]]([train, val])
        indices = [
            0,
            len(train) - 1,
            len(train),
            len(both) - 1,
            *np.random.default_rng(0).integers(len(both), size=200).tolist(),
        ]
        expected = [{key: both[index][key].tolist() for key in KEYS} for index in indices]
        loader = itertools.chain.from_iterable(
            itertools.repeat(torch.utils.data.DataLoader(train, 256, shuffle=True, drop_last=True))
        )

        print_header("Source", "Same values", "LeRobot samples/s", "Ours", "Ratio")
        passed = []
        for source, folder in (("folder", str(root)), ("Hub", None)):
            request = {"repo": repo, "root": folder, "fps": 50, "chunk_length": 25, "keys": KEYS, "indices": indices}
            script = Path(__file__).with_name("lerobot_side.py")
            answer = json.loads(
                subprocess.check_output([config.lerobot, script], input=json.dumps(request), text=True).splitlines()[-1]
            )
            passed.append(answer["length"] == len(both) and answer["samples"] == expected)
            ours = rate(lambda: next(loader), 256)
            print_row([source, passed[-1], answer["rate"], ours, ours / answer["rate"]])
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
