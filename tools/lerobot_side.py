"""Reads a dataset with a stock LeRobot. It runs in LeRobot's environment and imports nothing of ours."""

import itertools
import json
import sys
import time

import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

if __name__ == "__main__":
    request = json.load(sys.stdin)
    window = {"action": [step / request["fps"] for step in range(request["chunk_length"])]}
    dataset = LeRobotDataset(request["repo"], root=request["root"], delta_timestamps=window)
    samples = [{key: dataset[index][key].tolist() for key in request["keys"]} for index in request["indices"]]
    torch.set_num_threads(1)
    batches = iter(torch.utils.data.DataLoader(dataset, batch_size=256, shuffle=True))
    next(batches)
    began = time.perf_counter()
    count = sum(len(batch["action"]) for batch in itertools.islice(batches, 8))
    print(json.dumps({"length": len(dataset), "samples": samples, "rate": count / (time.perf_counter() - began)}))
