"""The two presets: values for the fields of `TrainConfig` that a user leaves out."""

from dataclasses import dataclass
from typing import Any, Literal

from ocbench_data.tasks.registry import Task
from ocbench_policies.algorithms import RL_CLASSES

Preset = Literal["paper", "small"]
SHARED_VALUES = {"depth": 8, "control": "open-loop", "features": "handcrafted", "test_mse": True, "compile": True}
CHUNKS_PER_TRANSITION = 8
"""By default, the n steps of an RL agent's transition span this many of the task's chunks."""
SHORT_STEP_LIMIT = 500
"""A lite task with at most this many steps gets a lower discount, or its values would span only a few bins."""


@dataclass(frozen=True)
class ForeignTask:
    """Stands in for the `Task` of a dataset that our simulator cannot run, such as one of another robot."""

    name: str
    """A name for the run's default folder."""
    visual: bool
    """Whether the dataset has camera images."""
    chunk_length: int
    """The default number of actions in a chunk."""
    lite: bool = False


def preset_values(preset: Preset, task: Task | ForeignTask, policy: str, algorithm: str) -> dict[str, Any]:
    """Return a preset's values for a task, a policy head and an algorithm, by the names of `TrainConfig`'s fields.

    `episodes` and `refresh_every` describe rounds of fresh episodes, so they apply only to a streaming run.
    `dataset_episodes` is the size of the dataset that a run without `--data` generates.
    """
    values = SHARED_VALUES | (_paper(task, policy, algorithm) if preset == "paper" else _small(task, policy, algorithm))
    if isinstance(task, ForeignTask):
        values["features"] = "standardized"  # nobody has scaled its states by hand
    if algorithm in RL_CLASSES:
        values["outcomes"] = "all"
    return values


def algorithm_values(preset: Preset, task: Task, algorithm: str) -> dict[str, Any]:
    """Return a preset's value for each setting that an algorithm has. The paper preset's are the authors' defaults."""
    is_paper = preset == "paper"
    online = {
        "online_from": None,
        "online_every": 100 if is_paper else 1000,
        "online_episodes": 50,
        "buffer_size": 2_000_000,
    }
    lite_discount = 0.995 if task.step_limit <= SHORT_STEP_LIMIT else 0.999
    rl = online | {
        "discount": lite_discount if task.lite else 0.9999,
        "n_step": CHUNKS_PER_TRANSITION * task.chunk_length,
        "target_rate": 0.001 if is_paper else 0.005,
    }
    return {
        "cloning": {},
        "dagger": online | {"oracle_share": 0.5},
        "ifql": rl | {"expectile": 0.5, "candidates": 32, "clone_successes_only": False},
        "fql": rl | {"distillation_weight": 10.0},
        "dsrl": rl | {"initial_temperature": 1.0 if is_paper else 0.001},
        "advantage": rl | {"expectile": 0.5, "good_share": 0.3},
    }[algorithm]


def _paper(task: Task | ForeignTask, policy: str, algorithm: str) -> dict[str, Any]:
    """Return the settings of the paper's Table 2 and Appendix D, and the sizes of the authors' RL agents."""
    is_fsq = policy == "fsq"
    width = 1024 if task.lite else 4096
    # The authors offer lower precision for BC and flow only. On images, float32 would double the GPU memory.
    needs_float32 = (is_fsq and not task.visual) or algorithm in RL_CLASSES
    return {
        "steps": 250_000 if task.visual else 2_000_000,
        "batch_size": 256 if task.visual or is_fsq else 1024,
        "learning_rate": 1e-4,
        "schedule": "constant",
        "width": width // 2 if is_fsq or algorithm in ("fql", "dsrl") else width,
        "encoder": "convnextv2_nano" if task.visual else None,
        "episodes": 25_000,
        "refresh_every": 100_000,
        "eval_every": 50_000,
        "eval_episodes": 500,
        "bf16": False if needs_float32 else None,
    }


def _small(task: Task | ForeignTask, policy: str, algorithm: str) -> dict[str, Any]:
    """Return settings that train in minutes on two CPU cores."""
    values = {
        "steps": 5000 if task.visual else 60_000,
        "batch_size": 64 if task.visual else 256,
        "learning_rate": 1e-3,
        "schedule": "cosine",
        "width": 256,
        "encoder": "test_resnet" if task.visual else None,
        "dataset_episodes": 4000,
        "episodes": 500,
        "refresh_every": 10_000,
        "eval_every": 20_000,
        "eval_episodes": 100,
    }
    if algorithm in RL_CLASSES:  # a step takes several times the work of cloning
        values |= {"steps": 20_000, "eval_every": 10_000, "width": 128, "depth": 2, "learning_rate": 5e-3}
    return values
