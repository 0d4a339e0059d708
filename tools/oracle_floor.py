"""How near `test_mse` can come to zero: the oracle's distance from the demonstrators, on their own states."""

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
    """Print the MSE between the chunks of successful validation episodes and several predictions of them.

    Errors are in the policy's normalised units, as `test_mse` is. A deterministic policy's error is an upper bound on
    the demonstrators' own spread, which is the variance of their chunks in a given state.
    """

    run: Positional[str]
    """A run of bc or l1, on states and without a history."""
    data: Positional[str]
    """A dataset of the same task, with validation episodes."""
    samples: int = 4000
    """The least number of chunks to compare, if the episodes have as many."""


def sample_steps(data: str, count: int, chunk_length: int) -> dict[str, np.ndarray]:
    """Return evenly spaced steps of successful validation episodes, each `action` a whole chunk."""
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
        "The policy: a bound on the demonstrators' spread": policy.act(steps["observation.state"]),
    }
    print_header(f"Prediction of {len(chunks):,} chunks of {task}", "MSE")
    for name, prediction in predictions.items():
        print_row([name, f"{policy.action_mse(torch.as_tensor(prediction), chunks):.3f}"])


if __name__ == "__main__":
    main()
