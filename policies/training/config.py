"""What to train, and the presets that fill in whatever is left out. Importing this loads no torch."""

import importlib.util
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, get_args

from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import UsageError, require_within
from ocbench_data.tasks.registry import Task, get_task
from ocbench_policies.heads import HEADS

Control = Literal["open-loop", "closed-loop", "replanning", "delayed", "randomly-delayed"]
Preset = Literal["paper", "small"]
Schedule = Literal["constant", "cosine"]
Features = Literal["handcrafted", "standardized", "xyz-0.1", "xyz-10"]
Outcomes = Literal["successful", "all"]
DEFAULT_TASK = "block-lite-single-task1"
CHOICES = {
    "policy": HEADS,
    "control": get_args(Control),
    "preset": get_args(Preset),
    "schedule": get_args(Schedule),
    "features": get_args(Features),
    "outcomes": get_args(Outcomes),
}
LIMITS: dict[str, tuple[float, float]] = {
    "seed": (0, 2**31),
    "steps": (1, math.inf),
    "batch_size": (1, 2**24),
    "learning_rate": (1e-12, math.inf),
    "width": (1, 2**24),
    "depth": (2, 1000),
    "chunk_length": (1, 10_000),
    "history": (1, 10_000),
    "episodes": (1, math.inf),
    "refresh_every": (1, math.inf),
    "eval_every": (1, math.inf),
    "eval_episodes": (0, 10**7),
}
"""The least and the most that each number of a config may be."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Train a policy and evaluate it. Flags without a default come from the preset. Repeat a command to resume."""

    task: str | None = None
    """Default: that of the data, or block-lite-single-task1. A visual- task trains on images."""
    data: str | None = None
    """A dataset's folder, a Hub repo or ocbench/TASK. Default: the data that the other flags describe, in data/TASK."""
    policy: str = "flow"
    """bc, l1, flow, fsq, or any other file in policies/heads."""
    out: Path | None = None
    """The run's folder. Default: runs/TASK-POLICY."""
    preset: Preset | None = None
    """paper is its Table 2, and the default on a GPU. small is the default on a CPU."""
    seed: int = 0

    steps: int | None = None
    """Gradient steps. Repeat a command with more to train its run further."""
    batch_size: int | None = None
    """Over all ranks."""
    learning_rate: float | None = None
    schedule: Schedule | None = None
    width: int | None = None
    depth: int = 8
    """Hidden layers, an even number."""
    chunk_length: int | None = None
    history: int = 1
    """How many of the latest observations the policy sees."""
    control: Control = "open-loop"
    """How chunks are executed. closed-loop trains on single actions."""
    features: Features = "handcrafted"
    """The state's scaling. The last two standardise, then multiply positions by that factor."""
    encoder: str | None = None
    """The timm model of a visual policy."""
    crop: bool = True
    """Augment images with random crops."""
    blind: bool = False
    """Blank every observation, for a baseline."""

    episodes: int | None = None
    """Train on only the first so many episodes. With --streaming: how many make a round."""
    outcomes: Outcomes | None = None
    """Which episodes of a dataset to train on. Default: the successful ones."""
    streaming: bool = False
    """Train on fresh episodes, generated meanwhile and never written to disk."""
    refresh_every: int | None = None
    """Steps between rounds of fresh episodes."""
    knobs: Knobs = field(default_factory=Knobs)
    """The demonstrator of data that the trainer generates."""

    eval_every: int | None = None
    """Steps between checkpoints, each with an evaluation."""
    eval_episodes: int | None = None
    """0 skips the simulator."""
    test_mse: bool = True
    """Compare the policy with the oracle on the states that it reaches."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    compile: bool = True
    """Use torch.compile. On a CPU it needs a C++ compiler."""
    bf16: bool | None = None
    """Default: where the hardware has it, except for the paper preset's FSQ on states."""
    wandb: str | None = None
    """A Weights & Biases project to log to as well."""

    def __post_init__(self) -> None:
        if self.task is not None:
            get_task(self.task)
        for name, (least, most) in LIMITS.items():
            if (value := getattr(self, name)) is not None:
                require_within(name, value, least, most)
        for name, choices in CHOICES.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise UsageError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
        if self.depth % 2:
            raise UsageError(f"depth must be an even number, got {self.depth}")
        if self.wandb and not importlib.util.find_spec("wandb"):
            raise UsageError("--wandb needs its package: pip install wandb")
        if self.control == "closed-loop" and self.chunk_length not in (None, 1):
            raise UsageError(
                "closed-loop control trains on single actions: leave chunk_length out, or choose replanning"
            )
        if self.streaming and self.outcomes == "all":
            raise UsageError("streaming data holds only successful episodes: leave --outcomes or --streaming out")
        if self.data and (self.streaming or self.knobs != Knobs()):
            raise UsageError(
                "--streaming and the knobs are for data that the trainer generates: leave them or --data out"
            )

    def with_preset(self, task: Task, on_gpu: bool) -> "RunConfig":
        """This config with every open field filled in."""
        if (self.encoder and not task.visual) or (task.visual and self.features != "handcrafted"):
            raise UsageError("--encoder is for visual- tasks and --features for the others: leave one out")
        preset = self.preset or ("paper" if on_gpu else "small")
        values = (_paper if preset == "paper" else _small)(task, self.policy)
        if not self.streaming:
            del values["episodes"], values["refresh_every"]
        values |= {"preset": preset, "out": Path("runs", f"{task.name}-{self.policy}")}
        values["chunk_length"] = 1 if self.control == "closed-loop" else task.chunk_length
        filled = {name: value for name, value in values.items() if getattr(self, name) is None}
        filled["task"] = task.name
        return RunConfig(**vars(self) | filled)


@dataclass(frozen=True, kw_only=True)
class RunConfig(TrainConfig):
    """A config after its preset has been applied."""

    task: str
    out: Path
    steps: int
    batch_size: int
    learning_rate: float
    schedule: Schedule
    width: int
    chunk_length: int
    eval_every: int
    eval_episodes: int


def _paper(task: Task, policy: str) -> dict[str, Any]:
    """Table 2 and Appendix D."""
    return {
        "steps": 250_000 if task.visual else 2_000_000,
        "batch_size": 256 if task.visual or policy == "fsq" else 1024,
        "learning_rate": 1e-4,
        "schedule": "constant",
        "width": (1024 if task.lite else 4096) // (2 if policy == "fsq" else 1),
        "encoder": "convnextv2_nano" if task.visual else None,
        "episodes": 25_000,
        "refresh_every": 100_000,
        "eval_every": 50_000,
        "eval_episodes": 500,
        # The authors offer lower precision for BC and flow only. On images, float32 would double the GPU memory.
        "bf16": False if policy == "fsq" and not task.visual else None,
    }


def _small(task: Task, policy: str) -> dict[str, Any]:
    """Minutes on two cores."""
    return {
        "steps": 5000 if task.visual else 60_000,
        "batch_size": 64 if task.visual else 256,
        "learning_rate": 1e-3,
        "schedule": "cosine",
        "width": 256,
        "encoder": "test_resnet" if task.visual else None,
        "episodes": 500,
        "refresh_every": 10_000,
        "eval_every": 20_000,
        "eval_episodes": 100,
    }
