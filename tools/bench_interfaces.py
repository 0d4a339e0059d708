"""Every other interface that users call, each beside its peer or a limit."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import psutil
import torch
from common import ask_reference, print_header, print_row, rate, run_command
from torch.utils.data import DataLoader
from tyro.conf import Positional

from ocbench_data import BatchedEnv, ChunkDataset, Oracle, get_task, load_dataset
from ocbench_data.cli.command import command

FAMILIES = ("block-single-task1", "chamber-hard-task2", "switch-5x5-task2", "hanoi-triple-task2", "bowling-task1")
COMMANDS = ("gen", "info", "view", "render", "export", "push", "import", "train", "eval", "study")
Row = tuple[str, float, str, float]
"""What was timed and its rate; then its peer and that one's rate, or 0."""


@dataclass(frozen=True)
class Config:
    """Print rates per second on one core. Peers that are the authors' package need --reference."""

    groups: Positional[tuple[str, ...]] = ("envs", "loader", "pixels", "training", "startup")
    reference: Path | None = None
    """The Python of an environment that has the authors' `ocbench`, with OSMesa for the images."""

    def ask(self, function: str, **arguments: Any) -> float:
        return ask_reference(self.reference, function, seconds=2, **arguments) if self.reference else 0


def stepper(env: Any, *shape: int) -> Callable[[], None]:
    rng = np.random.default_rng(0)
    env.reset(seed=0)

    def step() -> None:
        _, _, terminated, truncated, _ = env.step(rng.uniform(-0.1, 0.1, (*shape, 7)))
        if not shape and (terminated or truncated):
            env.reset()

    return step


def endless(loader: DataLoader) -> Callable[[], Any]:
    return itertools.chain.from_iterable(itertools.repeat(loader)).__next__


def envs(config: Config, scratch: Path) -> Iterator[Row]:
    for task in FAMILIES:
        name, theirs = f"ocbench/{task}-v0", config.ask("generate", task=task, demonstrate=False)
        yield f"Gymnasium step, {task}", rate(stepper(gymnasium.make(name)), 1, 2), "reference", theirs
        yield f"vector step of 64, {task}", rate(stepper(gymnasium.make_vec(name, 64), 64), 64, 2), "reference", theirs
    env, oracle = BatchedEnv(FAMILIES[0], 256), Oracle(FAMILIES[0])
    env.reset(0)
    states = env.get_state()
    yield "oracle actions, 256 at once", rate(lambda: oracle.action(states), 256, 1), "", 0
    yield "oracle chunks of 25, 256 at once", rate(lambda: oracle.chunk(states), 256, 1), "", 0


def dataset(scratch: Path, task: str, episodes: int) -> ChunkDataset:
    run_command("ocb-gen", "--task", task, "--episodes", episodes, "--val-episodes", 0, "--out", scratch / task)
    return ChunkDataset(load_dataset(scratch / task))


def loader(config: Config, scratch: Path) -> Iterator[Row]:
    chunks = dataset(scratch, "block-double-task1", 100)
    source, target = np.ones((2, 2**26), np.uint8)
    limit = rate(lambda: np.copyto(target, source), len(source), 1) / sum(rows.nbytes for rows in chunks[0].values())
    for size in (256, 1024, 8192):
        yield f"`batches({size})`, chunks of 25", rate(chunks.batches(size).__next__, size, 2), "copying memory", limit
    yield (
        "stock DataLoader, chunks of 25",
        rate(endless(DataLoader(chunks, 256, shuffle=True, drop_last=True)), 256),
        "",
        0,
    )


def pixels(config: Config, scratch: Path) -> Iterator[Row]:
    for task in FAMILIES:
        env = BatchedEnv(f"visual-{task}", 4)
        env.reset(0)
        yield f"images, {task}", rate(env.render, 12, 2), "reference", config.ask("draw", task=task)
    chunks = dataset(scratch, "visual-block-single-task1", 8)
    yield "`batches(64)`, three cameras", rate(chunks.batches(64).__next__, 64), "", 0
    workers, memory = DataLoader(chunks, 16, shuffle=True, num_workers=2, persistent_workers=True), []
    for _ in range(30):
        for _ in workers:
            pass
        memory.append(sum(p.memory_full_info().uss for p in (psutil.Process(), *psutil.Process().children())) / 1e6)
    yield "MB with two workers, after epoch 30", memory[-1], "after epoch 3", memory[2]


def training(config: Config, scratch: Path) -> Iterator[Row]:
    from ocbench_policies.config import TrainConfig
    from ocbench_policies.learner import Learner, has_bf16, join_ranks
    from ocbench_policies.policy import Architecture, Policy

    device = join_ranks()
    task = get_task("block-single-task1" if device.type == "cuda" else "block-lite-single-task1")
    preset: Any = TrainConfig(preset="paper").with_preset(task, on_gpu=False)
    chunks, size = dataset(scratch, task.name, 100), preset.batch_size
    architecture = Architecture(
        task=task.name, head="flow", width=preset.width, depth=8, chunk_length=task.chunk_length, state_size=28
    )
    learner, batches = (
        Learner(Policy(architecture).to(device), device, compile=True, bf16=has_bf16(device)),
        chunks.batches(size, device),
    )
    plain, pull = Policy(architecture).to(device), endless(DataLoader(chunks, size, shuffle=True, drop_last=True))
    optimizer = torch.optim.Adam(plain.parameters(), 1e-4)

    def ours() -> float:
        for batch in itertools.islice(batches, 5):
            loss = learner.step(1e-4, batch["observation.state"], batch["action"])
        return float(loss)

    def eager() -> None:
        batch = pull()
        optimizer.zero_grad()
        plain(batch["observation.state"].to(device), batch["action"].to(device)).backward()
        optimizer.step()

    steps = rate(ours, 5 * size, 8)
    yield f"training samples, flow [{preset.width}] x 8", steps, "eager float32", rate(eager, size, 8)
    yield "loading alone", rate(batches.__next__, size, 1), "training", steps


def startup(config: Config, scratch: Path) -> Iterator[Row]:
    yield (
        "ms for the slowest `--help`",
        1e3 * max(run_command(f"ocb-{name}", "--help").wall for name in COMMANDS),
        "",
        0,
    )
    os.environ["WARP_CACHE_PATH"] = str(scratch / "kernels")
    for cache in ("cold", "warm"):
        cost = run_command("ocb-gen", "--task", "block-lite-single-task1", "--episodes", 10, "--out", scratch / cache)
        yield f"ms for 10 lite episodes, {cache}", 1e3 * cost.wall, "", 0
    del os.environ["WARP_CACHE_PATH"]


@command(Config)
def main(config: Config) -> None:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    print_header("Interface", "Per second", "Peer", "Per second", "Ratio")
    groups = {group.__name__: group for group in (envs, loader, pixels, training, startup)}
    with tempfile.TemporaryDirectory() as scratch:
        for group in config.groups:
            for name, ours, peer, theirs in groups[group](config, Path(scratch)):
                compared = (
                    [peer, f"{theirs:,.{int(theirs < 100)}f}", f"{ours / theirs:.2f}"] if theirs else ["", "", ""]
                )
                print_row([name, ours, *compared])


if __name__ == "__main__":
    main()
