"""Measure how near `test_mse` can come to zero.

`test_mse` compares a policy's actions with the oracle's. The oracle cannot know which random plan a demonstrator drew,
so even the demonstrators' own actions differ from it. This tool measures that floor, on the demonstrators' states.
"""

from dataclasses import dataclass

import numpy as np
import torch
from common import print_header, print_row
from tyro.conf import Positional

from ocbench_data import Oracle, load_dataset
from ocbench_data.cli.command import command
from ocbench_data.errors import UsageError
from ocbench_policies import load_policy


@dataclass(frozen=True)
class Config:
    """Print the mean squared error between the chunks of successful validation episodes and predictions of them.

    Errors are in the policy's normalised units, as `test_mse` is. The error of a deterministic policy is an upper bound
    on the variance of the demonstrators' chunks in a given state.
    """

    run: Positional[str]
    """The folder of a run of bc or l1, trained on states and without a history."""
    data: Positional[str]
    """A dataset of the same task, with validation episodes."""
    samples: int = 4000
    """The least number of chunks to compare, if the episodes have as many."""


def sample_steps(data: str, count: int, chunk_length: int) -> dict[str, np.ndarray]:
    """Return about `count` evenly spaced steps of successful validation episodes, with the chunk that each begins."""
    demos = load_dataset(data, "val", images=False)
    episodes = [demos.episode(int(index)) for index in np.flatnonzero(demos.episodes["success"])]
    stride = max(1, sum(len(episode["action"]) for episode in episodes) // count)
    samples = []
    for index, episode in enumerate(episodes):
        length = len(episode["action"])
        steps = np.arange(index % stride, length, stride)
        chunks = episode["action"][np.minimum(steps[:, None] + np.arange(chunk_length), length - 1)]
        samples.append({key: rows[steps] for key, rows in episode.items() if "final." not in key} | {"action": chunks})
    return {key: np.concatenate([sample[key] for sample in samples]) for key in samples[0]}


@command(Config)
def main(config: Config) -> None:
    policy = load_policy(config.run)
    task, length = policy.architecture.task, policy.architecture.chunk_length
    if (found := load_dataset(config.data, "val", images=False).task.name) != task:
        raise UsageError(f"{config.data} holds {found}, and the policy is for {task}: give a dataset of that")
    steps = sample_steps(config.data, config.samples, length)
    chunks = torch.from_numpy(steps["action"])
    predictions = {
        "The mean action": chunks.mean(0),
        "The cruising oracle": Oracle(task).chunk(steps, length),
        "The spline oracle: the floor of test_mse": Oracle(task, motion="spline", variety=0).chunk(steps, length),
        "The policy: a bound on the demonstrators' variance": policy.act(steps["observation.state"]),
    }
    print_header(f"Prediction of {len(chunks):,} chunks of {task}", "MSE")
    for name, prediction in predictions.items():
        print_row([name, f"{policy.action_mse(torch.as_tensor(prediction), chunks):.3f}"])


if __name__ == "__main__":
    main()
