"""The settings of a training run, which are also the flags of `ocb-train`. Importing this module loads no torch."""

import importlib.util
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import tyro

from ocbench_data.actions import ActionSpaceName
from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import UsageError, require_within
from ocbench_data.tasks.registry import Task, get_task
from ocbench_policies.algorithms import RL_CLASSES, AlgorithmName
from ocbench_policies.heads import head_names, load_head
from ocbench_policies.rollout.strategies import Control
from ocbench_policies.training.conflicts import ONLINE_FIELDS, require_compatible, require_fit_for_tasks
from ocbench_policies.training.presets import ForeignTask, Preset, algorithm_values, preset_values

Schedule = Literal["constant", "cosine"]
Features = Literal["handcrafted", "standardized", "xyz-0.1", "xyz-10", "relative"]
Outcomes = Literal["successful", "all"]
RepeatedFlag = Annotated[tuple[str, ...], tyro.conf.UseAppendAction, tyro.conf.arg(help_behavior_hint="(repeatable)")]
DEFAULT_TASK = "block-lite-single-task1"
CHOICES = {
    "algorithm": get_args(AlgorithmName),
    "action_space": get_args(ActionSpaceName),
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
    "discount": (0, 1),
    "n_step": (1, 10**9),
    "target_rate": (1e-9, 1),
    "expectile": (0.001, 0.999),
    "candidates": (1, 1024),
    "distillation_weight": (0, math.inf),
    "initial_temperature": (1e-12, math.inf),
    "good_share": (0.001, 1),
    "oracle_share": (0, 1),
    "online_from": (0, math.inf),
    "online_every": (1, math.inf),
    "online_episodes": (1, 10**6),
    "buffer_size": (1, 10**10),
}
"""The lowest and the highest value that each number of a config may have."""


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Train a policy and evaluate it. Repeat a command to resume its run."""

    task: str | None = None
    """The task to learn. A visual- task trains on images. Default: the task of --data, or block-lite-single-task1."""
    data: RepeatedFlag = ()
    """A dataset's folder, a Hub repo or ocbench/TASK. Repeat the flag to train on a mixture.
    Default: a dataset that is generated in data/TASK."""
    weights: tuple[float, ...] | None = None
    """For a mixture, each dataset's share of a batch, as in --weights 3 1. Default: its number of samples."""
    algorithm: AlgorithmName = "cloning"
    """How to learn. cloning imitates the data, and dagger also asks the oracle. The others are RL agents."""
    policy: str = "flow"
    """The policy's head: bc, l1, flow, fsq, subgoal, or one of your own."""
    out: Path | None = None
    """The folder for the run's checkpoints and metrics. Default: runs/TASK-POLICY, or runs/TASK-ALGORITHM."""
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
    action_space: ActionSpaceName = "joint_delta"
    """What the policy predicts: changes of the joint angles, absolute joint targets, or poses of the gripper."""
    history: int = 1
    """The number of recent observations that the policy sees."""
    control: Control | None = None
    """How predicted chunks are executed. closed-loop predicts one action at a time. Default: open-loop."""
    features: Features | None = None
    """How the state is presented. xyz-F standardises it, then multiplies positions by F.
    relative adds each object's offset from the gripper.
    Default: handcrafted, which is the state as stored. Another robot's is standardized."""
    encoder: str | None = None
    """The name of the timm model that encodes images. Default: the preset's."""
    crop: bool = True
    """Augment training images with small random shifts."""
    blind: bool = False
    """Replace every observation with zeros, to measure a baseline."""

    episodes: int | None = None
    """Train on this many first episodes, or with --streaming on rounds of this many. Default: all, or the preset's."""
    outcomes: Outcomes | None = None
    """Which episodes to train on. Default: the successful ones, but all for an RL agent or if outcomes are unknown."""
    streaming: bool = False
    """Train on rounds of fresh episodes, which are generated during training and never written to disk."""
    refresh_every: int | None = None
    """With --streaming, the number of gradient steps on each round. Default: the preset's."""
    knobs: Knobs = field(default_factory=Knobs)
    """How the demonstrator behaves in the data that the trainer generates."""

    discount: float | None = None
    """RL agents: the discount per environment step. Default: 0.9999, or 0.995 to 0.999 on lite tasks."""
    n_step: int | None = None
    """RL agents: how many steps of reward a value target sums before it bootstraps. Default: eight chunks."""
    target_rate: float | None = None
    """RL agents: how far target networks move towards the live ones at each step. Default: the preset's."""
    expectile: float | None = None
    """ifql and advantage: V fits this expectile of Q. Above 0.5 it is optimistic. Default: 0.5."""
    candidates: int | None = None
    """ifql: the number of chunks from which the critic picks one. Default: 32."""
    clone_successes_only: bool | None = None
    """ifql: train the flow on successful episodes alone. Default: on all."""
    distillation_weight: float | None = None
    """fql: how strongly the actor is held to the cloned flow (alpha). Default: the preset's."""
    initial_temperature: float | None = None
    """dsrl: the first weight of the entropy bonus, which is then learned. Default: the preset's."""
    good_share: float | None = None
    """advantage: the share of each batch that is labelled as good. Default: 0.3."""
    oracle_share: float | None = None
    """dagger: the share of the chunks in its own episodes that the oracle executes. Default: 0.5."""

    online_from: int | None = None
    """From this gradient step on, the policy's own episodes fill half of each batch.
    Default: never for an RL agent, and after a third of --steps for dagger."""
    online_every: int | None = None
    """The number of gradient steps between rounds of the policy's own episodes. Default: the preset's."""
    online_episodes: int | None = None
    """The number of the policy's own episodes in a round. Default: 50."""
    buffer_size: int | None = None
    """How many of the latest samples from the policy's own episodes are kept. Default: 2,000,000."""

    eval_every: int | None = None
    """The number of steps between evaluations. Each also writes a checkpoint. Default: the preset's."""
    eval_episodes: int | None = None
    """The number of simulated episodes in an evaluation. 0 measures only losses. Default: the preset's."""
    test_mse: bool | None = None
    """In evaluations, compare the policy with the oracle on the states that it reaches. Default: the preset's."""
    env: str | None = None
    """The id of a Gymnasium environment to evaluate in. Default: our simulator, or none for another robot's data."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    """The physics engine for generation and evaluation. auto chooses warp on a GPU, and mujoco on a CPU."""
    compile: bool | None = None
    """Speed training up with torch.compile. On a CPU it needs a C++ compiler. Default: the preset's."""
    bf16: bool | None = None
    """Compute in bf16. Default: where the hardware supports it, except for the paper preset's FSQ and RL."""
    wandb: str | None = None
    """A Weights & Biases project that also receives the metrics. Default: they go only to the run's folder."""

    def __post_init__(self) -> None:
        sources: Any = self.data or ()
        sources = [sources] if isinstance(sources, str | os.PathLike) else sources  # a program may name just one
        object.__setattr__(self, "data", tuple(map(os.fspath, sources)))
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
        require_compatible(self)

    def with_preset(self, *tasks: Task | ForeignTask, on_gpu: bool) -> "RunConfig":
        """Return this config with a value for every field that was left out and that the run uses.

        A given value comes first, then one from the `defaults` of the policy's head, and then the preset's.

        Args:
            tasks: The task of each dataset. The first decides the values that depend on the task.
            on_gpu: Whether the run trains on a GPU, which decides the default preset.
        """
        task, preset = tasks[0], self.preset or ("paper" if on_gpu else "small")
        head = load_head(self.policy, visual=task.visual)
        require_fit_for_tasks(self, tasks, head)
        defaults = preset_values(preset, task, self.policy, self.algorithm)
        if isinstance(task, Task):
            defaults |= algorithm_values(preset, task, self.algorithm)
            if hasattr(head, "defaults"):
                defaults |= head.defaults(preset, task)
        elif not self.env:
            defaults["eval_episodes"] = 0
        if not self.streaming:
            del defaults["episodes"], defaults["refresh_every"]
        if self.algorithm in RL_CLASSES and self.online_from is None:
            for name in ONLINE_FIELDS:
                del defaults[name]

        values = defaults | {name: value for name, value in vars(self).items() if value is not None}
        values.setdefault("out", self._default_folder(tasks))
        values.setdefault("chunk_length", 1 if values["control"] == "closed-loop" else task.chunk_length)
        if self.algorithm == "dagger" and self.online_from is None:
            values["online_from"] = values["steps"] // 3
        names = tuple(task.name for task in tasks if isinstance(task, Task))
        values.update(preset=preset, task=names[0] if names else None, tasks=names)
        config = RunConfig(**values)
        if hasattr(head, "check") and isinstance(task, Task):
            head.check(task, config)
        return config

    def values_of(self, names: Sequence[str]) -> dict[str, Any]:
        """Return some fields by name, to pass on as keyword arguments."""
        return {name: getattr(self, name) for name in names}

    def _default_folder(self, tasks: Sequence[Task | ForeignTask]) -> Path:
        """Return a folder such as `runs/TASK-flow`, `runs/TASK-ifql`, `runs/TASK-l1-dagger` or `runs/A+B-flow`."""
        if self.algorithm in RL_CLASSES:
            method: str = self.algorithm
        else:
            method = self.policy if self.algorithm == "cloning" else f"{self.policy}-{self.algorithm}"
        return Path("runs", f"{'+'.join(dict.fromkeys(task.name for task in tasks))}-{method}")


@dataclass(frozen=True, kw_only=True)
class RunConfig(TrainConfig):
    """A `TrainConfig` after its preset has been applied, so that these fields are never None."""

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

    tasks: tuple[str, ...] = ()
    """The task of each dataset. For another robot's data it is empty, and `task` is None."""
    dataset_episodes: int | None = None
    """The size of the dataset to generate if neither `data` nor `episodes` is given. None is the paper's size."""

    @property
    def visual(self) -> bool:
        """Whether the policy sees images."""
        return self.encoder is not None
