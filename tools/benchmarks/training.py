"""Training samples per second at the paper's preset, on a lite task with a CPU and on a full one with a GPU.

Each head's cloning step is compared with eager float32 PyTorch and a stock DataLoader. Each RL agent's step, at the
small preset with a CPU, is compared with cloning a flow of the same size. DAgger's step is that of cloning.
"""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from common import rate
from torch.utils.data import DataLoader

from benchmarks import Config, Row, endless, ocb_gen
from ocbench_data import ChunkDataset, Demonstrations, get_task, load_dataset
from ocbench_policies.algorithms import RL_CLASSES
from ocbench_policies.algorithms.optimization import OptimizerSettings, supports_bf16
from ocbench_policies.models.policy import Policy
from ocbench_policies.training.config import RunConfig, TrainConfig
from ocbench_policies.training.networks import architecture_of, new_algorithm, untrained_policy
from ocbench_policies.training.ranks import rank_device
from ocbench_policies.training.sources import sample_options

STEPS_PER_WAIT = 5
"""How many steps are queued before the benchmark waits for the device."""
SECONDS = 6


def new_policy(config: RunConfig, demos: Demonstrations) -> Policy:
    """Return an untrained policy for a dataset's states."""
    return untrained_policy(config, architecture_of(config, state_size=demos.features["observation.state"].shape[0]))


def our_speed(config: RunConfig, demos: Demonstrations, device: torch.device) -> float:
    """Return the samples per second of the trainer's step: compiled, and in bf16 where the device has it."""
    torch.compiler.reset()  # or the compiler would give up after it has seen a few sizes of network
    batches = ChunkDataset(demos, **sample_options(config)).batches(config.batch_size, device)
    algorithm = new_algorithm(config, new_policy(config, demos))
    algorithm.prepare(OptimizerSettings(device=device, learning_rate=1e-4, compile=True, bf16=supports_bf16(device)))

    def take_steps() -> float:
        losses = [algorithm.update(batch) for batch in itertools.islice(batches, STEPS_PER_WAIT)]
        return float(losses[-1])

    return rate(take_steps, STEPS_PER_WAIT * config.batch_size, SECONDS)


def eager_speed(config: RunConfig, demos: Demonstrations, device: torch.device) -> float:
    """Return the samples per second of a plain PyTorch loop that clones the same policy."""
    policy = new_policy(config, demos).to(device)
    next_batch = endless(DataLoader(ChunkDataset(demos), config.batch_size, shuffle=True, drop_last=True))
    optimizer = torch.optim.Adam(policy.parameters(), 1e-4)

    def take_step() -> None:
        batch = next_batch()
        optimizer.zero_grad()
        policy(batch["observation.state"].to(device), batch["action"].to(device)).backward()
        optimizer.step()

    return rate(take_step, config.batch_size, SECONDS)


def label(name: str, config: RunConfig) -> str:
    """Return the title of a row."""
    return f"{name} [{config.width}] x {config.depth}, batches of {config.batch_size}"


def compare_heads(demos: Demonstrations, device: torch.device) -> Iterator[Row]:
    """Yield a row for each of the paper's heads, and one for the loader by itself."""
    for head in ("bc", "flow", "fsq"):
        config = TrainConfig(preset="paper", policy=head).with_preset(get_task(demos.task_id), on_gpu=False)
        speed = our_speed(config, demos, device)
        yield Row(label(head, config), speed, "eager float32", eager_speed(config, demos, device))
        if head == "flow":
            batches = ChunkDataset(demos).batches(config.batch_size, device)
            yield Row("loading alone", rate(batches.__next__, config.batch_size, 1), "training flow", speed)


def compare_agents(demos: Demonstrations, device: torch.device) -> Iterator[Row]:
    """Yield a row for each RL agent."""
    cloning_speeds: dict[int, float] = {}  # by width
    for name in RL_CLASSES:
        asked = TrainConfig(algorithm=name)  # type: ignore[arg-type]
        config = asked.with_preset(get_task(demos.task_id), on_gpu=device.type == "cuda")
        if config.width not in cloning_speeds:
            cloning = replace(asked, algorithm="cloning", **config.values_of(["width", "depth", "batch_size"]))
            same_size = cloning.with_preset(get_task(demos.task_id), on_gpu=device.type == "cuda")
            cloning_speeds[config.width] = our_speed(same_size, demos, device)
        yield Row(label(name, config), our_speed(config, demos, device), "cloning a flow", cloning_speeds[config.width])


def run(config: Config, scratch: Path) -> Iterator[Row]:
    """Generate a small dataset, and yield all the rows."""
    device = rank_device()
    torch.set_num_threads(1)
    ocb_gen(scratch, "block-single-task1" if device.type == "cuda" else "block-lite-single-task1", 100)
    demos = load_dataset(scratch)
    yield from compare_heads(demos, device)
    yield from compare_agents(demos, device)
