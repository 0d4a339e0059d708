"""The half of `check_lerobot.py` and of the LeRobot benchmark that runs in LeRobot's environment.

It calls the function that its argument names, with keyword arguments read as JSON from standard input, and prints the
result as JSON on the last line. Only `replay` and `evaluate_policy` import our packages.
"""

import itertools
import json
import sys
import time
from typing import Any

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset, LeRobotDatasetMetadata


def open_chunks(repo: str, root: str | None, chunk_length: int) -> LeRobotDataset:
    """Return a dataset that serves action chunks, with images as bytes, as `lerobot-train` asks for them."""
    fps = LeRobotDatasetMetadata(repo, root).fps
    window = {"action": [step / fps for step in range(chunk_length)]}
    return LeRobotDataset(repo, root, delta_timestamps=window, return_uint8=True)


def samples(repo: str, root: str | None, chunk_length: int, keys: list[str], indices: list[int]) -> dict[str, Any]:
    """Return a dataset's `length`, and some keys of the `samples` at these indices."""
    dataset = open_chunks(repo, root, chunk_length)
    return {"length": len(dataset), "samples": [{key: dataset[i][key].tolist() for key in keys} for i in indices]}


def subtasks(root: str, indices: list[int]) -> list[str]:
    """Return the subtask sentence that LeRobot finds for each of these steps."""
    from lerobot.datasets.language_render import active_at

    dataset = LeRobotDataset("me/check", root)
    steps = [dataset[index] for index in indices]
    return [
        active_at(float(step["timestamp"]), persistent=step["language_persistent"], style="subtask")["content"]
        for step in steps
    ]


def loader_rate(root: str, chunk_length: int, batch_size: int, seconds: float) -> dict[str, Any]:
    """Return the samples per CPU-second of a shuffling DataLoader without workers, and the video decoder's name."""
    dataset = open_chunks("me/benchmark", root, chunk_length)
    loader = torch.utils.data.DataLoader(dataset, batch_size, shuffle=True, drop_last=True)
    batches = itertools.chain.from_iterable(itertools.repeat(loader))
    next(batches)
    began, count = time.process_time(), 0
    while time.process_time() - began < seconds:
        count += len(next(batches)["action"])
    return {"rate": count / (time.process_time() - began), "decoder": dataset._video_backend}


def replay(root: str, task: str, action_space: str) -> list[bool]:
    """Play the actions of an export of a whole training split through the plugin. Return each episode's success."""
    from lerobot.envs import make_env

    from ocbench_data.envs.lerobot.config import OCBenchEnvConfig

    dataset = LeRobotDataset("me/check", root)
    actions = np.stack(dataset.hf_dataset.data["action"].to_numpy())
    starts, stops = (np.array(dataset.meta.episodes[f"dataset_{end}_index"]) for end in ("from", "to"))
    config = OCBenchEnvConfig(task=task, action_space=action_space, split="train", video_episodes=0)
    env = make_env(config, n_envs=len(starts))[task][0]
    env.reset(seed=1000)
    for step in range((stops - starts).max()):
        *_, info = env.step(actions[np.minimum(starts + step, stops - 1)])
    return info["is_success"].tolist()


def evaluate_policy(path: str, task: str, episodes: int) -> dict[str, float]:
    """Score a state-based ACT checkpoint with our own `evaluate`, with no use of the plugin."""
    from lerobot.policies import make_pre_post_processors
    from lerobot.policies.act.modeling_act import ACTPolicy

    from ocbench_policies import Agent, evaluate

    policy = ACTPolicy.from_pretrained(path)
    preprocess, postprocess = make_pre_post_processors(policy.config, pretrained_path=path)
    robot_entries = policy.config.robot_state_feature.shape[0]

    def act(states: torch.Tensor) -> torch.Tensor:
        robot, objects = states.tensor_split([robot_entries], dim=1)
        batch = preprocess({"observation.state": robot, "observation.environment_state": objects})
        return postprocess(policy.predict_action_chunk(batch))

    return evaluate(Agent(act, task, chunk_length=policy.config.chunk_size), episodes)


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
