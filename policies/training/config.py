"""The settings of a training run, which are also the flags of `ocb-train`. Importing this module loads no torch."""

import importlib.util
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import UsageError, require_within
from ocbench_data.tasks.registry import Task, get_task
from ocbench_policies.heads import head_names, load_head
from ocbench_policies.rollout.strategies import Control
from ocbench_policies.training.presets import Preset, preset_values

Schedule = Literal["constant", "cosine"]
Features = Literal["handcrafted", "standardized", "xyz-0.1", "xyz-10", "relative"]
Outcomes = Literal["successful", "all"]
DEFAULT_TASK = "block-lite-single-task1"
CHOICES = {
    "control": get_args(Control),
    "preset": get_args(Preset),
    "schedule": get_args(Schedule),
    "features": get_args(Features),
    "outcomes": get_args(Outcomes),
}
"""The values that each named choice of a config may have."""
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
"""The lowest and the highest value that each number of a config may have."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Train a policy and evaluate it. Repeat a command to resume its run."""

    task: str | None = None
    """The task to learn. A visual- task trains on images. Default: the task of --data, or block-lite-single-task1."""
    data: str | None = None
    """A dataset's folder, a Hub repo or ocbench/TASK. Default: a dataset that is generated in data/TASK."""
    policy: str = "flow"
    """The policy's head: bc, l1, flow, fsq, subgoal, or one of your own."""
    out: Path | None = None
    """The folder for the run's checkpoints and metrics. Default: runs/TASK-POLICY."""
    preset: Preset | None = None
    """Gives a value to each size that you leave out. Default: paper on a GPU, and small on a CPU."""
    seed: int = 0
    """Seeds the initial weights, the order of the samples and the start states of evaluations."""

    steps: int | None = None
    """The number of gradient steps. Raise it to train a finished run further. Default: the preset's."""
    batch_size: int | None = None
    """The number of samples in a gradient step, summed over all ranks. Default: the preset's."""
    learning_rate: float | None = None
    """Adam's peak learning rate. Default: the preset's."""
    schedule: Schedule | None = None
    """How the learning rate changes. cosine warms up and then falls to zero. Default: the preset's."""
    width: int | None = None
    """The number of units in a hidden layer. Default: the preset's."""
    depth: int | None = None
    """The number of hidden layers in residual blocks. It must be even. Default: the preset's."""
    chunk_length: int | None = None
    """The number of consecutive actions that the policy predicts at once. Default: the task's."""
    history: int = 1
    """The number of recent observations that the policy sees."""
    control: Control | None = None
    """How predicted chunks are executed. closed-loop predicts one action at a time. Default: open-loop."""
    features: Features | None = None
    """How the state is presented. xyz-F standardises it, then multiplies positions by F. relative adds each object's
    offset from the gripper. Default: handcrafted, which is the state as it is stored."""
    encoder: str | None = None
    """The name of the timm model that encodes images. Default: the preset's."""
    crop: bool = True
    """Augment training images with small random shifts."""
    blind: bool = False
    """Replace every observation with zeros, to measure a baseline."""

    episodes: int | None = None
    """Train on this many first episodes, or with --streaming on rounds of this many. Default: all, or the preset's."""
    outcomes: Outcomes | None = None
    """Which episodes to train on. Default: the successful ones."""
    streaming: bool = False
    """Train on rounds of fresh episodes, which are generated during training and never written to disk."""
    refresh_every: int | None = None
    """With --streaming, the number of gradient steps on each round. Default: the preset's."""
    knobs: Knobs = field(default_factory=Knobs)
    """How the demonstrator behaves in the data that the trainer generates."""

    eval_every: int | None = None
    """The number of steps between evaluations. Each also writes a checkpoint. Default: the preset's."""
    eval_episodes: int | None = None
    """The number of simulated episodes in an evaluation. 0 measures only losses. Default: the preset's."""
    test_mse: bool | None = None
    """In evaluations, compare the policy with the oracle on the states that it reaches. Default: the preset's."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    """The physics engine for generation and evaluation. auto chooses warp on a GPU, and mujoco on a CPU."""
    compile: bool | None = None
    """Speed training up with torch.compile. On a CPU it needs a C++ compiler. Default: the preset's."""
    bf16: bool | None = None
    """Compute in bf16. Default: where the hardware supports it, except for the paper preset's FSQ on states."""
    wandb: str | None = None
    """A Weights & Biases project that also receives the metrics. Default: they go only to the run's folder."""

    def __post_init__(self) -> None:
        if self.task is not None:
            get_task(self.task)
        for name, (least, most) in LIMITS.items():
            if (value := getattr(self, name)) is not None:
                require_within(name, value, least, most)
        for name, choices in (CHOICES | {"policy": tuple(head_names())}).items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise UsageError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")
        if self.depth and self.depth % 2:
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
        """Return this config with a value for every field that was left out.

        Args:
            task: The task that the run learns.
            on_gpu: Whether it trains on a GPU, which decides the default preset.
        """
        if (self.encoder and not task.visual) or (task.visual and self.features not in (None, "handcrafted")):
            raise UsageError("--encoder is for visual- tasks and --features for the others: leave one out")
        preset = self.preset or ("paper" if on_gpu else "small")
        head = load_head(self.policy, visual=task.visual)
        defaults = preset_values(preset, task, self.policy)
        if hasattr(head, "defaults"):
            defaults |= head.defaults(preset, task)
        if not self.streaming:
            del defaults["episodes"], defaults["refresh_every"]
        general = {
            "preset": preset,
            "out": Path("runs", f"{task.name}-{self.policy}"),
            "chunk_length": 1 if (self.control or defaults["control"]) == "closed-loop" else task.chunk_length,
        }
        given = {name: value for name, value in vars(self).items() if value is not None}
        config = RunConfig(**general | defaults | given | {"task": task.name})
        self._require_head_fits(head, config, task)
        return config

    def _require_head_fits(self, head: type, config: "RunConfig", task: Task) -> None:
        """Refuse settings that the policy's head cannot train with."""
        if hasattr(head, "training_samples"):  # it cuts its own samples from the episodes of one stored dataset
            conflicts = {"--streaming": self.streaming, "--outcomes": self.outcomes, "a visual- task": task.visual}
            for option, is_given in conflicts.items():
                if is_given:
                    raise UsageError(f"--policy {self.policy} does not work with {option}: leave one out")
        if hasattr(head, "check"):
            head.check(task, config)


@dataclass(frozen=True, kw_only=True)
class RunConfig(TrainConfig):
    """A `TrainConfig` after its preset has been applied, so that these fields are never None."""

    task: str
    out: Path
    steps: int
    batch_size: int
    learning_rate: float
    schedule: Schedule
    width: int
    depth: int
    chunk_length: int
    control: Control
    features: Features
    eval_every: int
    eval_episodes: int
    test_mse: bool
    compile: bool

    dataset_episodes: int | None = None
    """The size of the dataset to generate if neither `data` nor `episodes` is given. None is the paper's size."""
