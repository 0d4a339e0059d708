"""The two presets: values for the fields of `TrainConfig` that a user leaves out."""

from typing import Any, Literal

from ocbench_data.tasks.registry import Task

Preset = Literal["paper", "small"]
SHARED_VALUES = {"depth": 8, "control": "open-loop", "features": "handcrafted", "test_mse": True, "compile": True}


def preset_values(preset: Preset, task: Task, policy: str) -> dict[str, Any]:
    """Return a preset's values for a task and a policy head, by the names of `TrainConfig`'s fields.

    `episodes` and `refresh_every` describe rounds of fresh episodes, so they apply only to a streaming run.
    `dataset_episodes` is the size of the dataset that a run without `--data` generates.
    """
    return SHARED_VALUES | (_paper(task, policy) if preset == "paper" else _small(task))


def _paper(task: Task, policy: str) -> dict[str, Any]:
    """Return the settings of the paper's Table 2 and Appendix D."""
    is_fsq = policy == "fsq"
    width = 1024 if task.lite else 4096
    return {
        "steps": 250_000 if task.visual else 2_000_000,
        "batch_size": 256 if task.visual or is_fsq else 1024,
        "learning_rate": 1e-4,
        "schedule": "constant",
        "width": width // 2 if is_fsq else width,
        "encoder": "convnextv2_nano" if task.visual else None,
        "episodes": 25_000,
        "refresh_every": 100_000,
        "eval_every": 50_000,
        "eval_episodes": 500,
        # The authors offer lower precision for BC and flow only. On images, float32 would double the GPU memory.
        "bf16": False if is_fsq and not task.visual else None,
    }


def _small(task: Task) -> dict[str, Any]:
    """Return settings that train in minutes on two CPU cores."""
    return {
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
