"""Refusing combinations of training flags that cannot work, before any data are generated. This loads no torch."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ocbench_data.demos.knobs import Knobs
from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import Task
from ocbench_policies.algorithms import RL_CLASSES
from ocbench_policies.training.presets import ForeignTask

if TYPE_CHECKING:
    from ocbench_policies.training.config import TrainConfig

ONLINE_FIELDS = ("online_from", "online_every", "online_episodes", "buffer_size")
ALGORITHMS_BY_FIELD = {
    **dict.fromkeys(("discount", "n_step", "target_rate"), tuple(RL_CLASSES)),
    **dict.fromkeys(ONLINE_FIELDS, ("dagger", *RL_CLASSES)),
    "expectile": ("ifql", "advantage"),
    "candidates": ("ifql",),
    "clone_successes_only": ("ifql",),
    "distillation_weight": ("fql",),
    "initial_temperature": ("dsrl",),
    "good_share": ("advantage",),
    "oracle_share": ("dagger",),
}
"""The fields of a config that only some algorithms use, each with those algorithms."""


def require_compatible(config: "TrainConfig") -> None:
    """Refuse flags that contradict each other, or that would have no effect."""
    if config.control == "closed-loop" and config.chunk_length not in (None, 1):
        raise UsageError("closed-loop control trains on single actions: leave chunk_length out, or choose replanning")
    if config.data and (config.streaming or config.knobs != Knobs()):
        raise UsageError("--streaming and the knobs are for data that the trainer generates: leave them or --data out")
    weights = config.weights
    if weights is not None and (len(weights) != len(config.data) or not all(0 < w < math.inf for w in weights)):
        raise UsageError(f"--weights needs a number above 0 for each of the {len(config.data)} --data")

    for name, algorithms in ALGORITHMS_BY_FIELD.items():
        if getattr(config, name) is not None and config.algorithm not in algorithms:
            flag = f"--{name.replace('_', '-')}"
            raise UsageError(f"{flag} is for --algorithm {', '.join(algorithms)}: choose one of those, or leave it out")
    if config.online_from is not None and config.steps is not None and config.online_from >= config.steps:
        raise UsageError(f"--online-from must be below --steps, which is {config.steps:,}: change one of them")
    if config.algorithm in RL_CLASSES:
        if config.online_from is None and any(config.values_of(ONLINE_FIELDS).values()):
            raise UsageError("an RL agent needs --online-from to play episodes: give it, or leave the other flags out")
        _refuse(
            f"--algorithm {config.algorithm}",
            {
                f"--policy {config.policy}, because it brings its own flow": config.policy != "flow",
                f"--action-space {config.action_space}": config.action_space != "joint_delta",
            },
        )
    if config.algorithm == "dagger" or config.online_from is not None:
        _refuse("learning from the policy's own episodes", {"several --data": len(config.data) > 1})


def require_fit_for_tasks(config: "TrainConfig", tasks: Sequence[Task | ForeignTask], head: type) -> None:
    """Refuse flags that do not suit the run's tasks, one for each dataset, or the class of the policy's head."""
    task, is_foreign = tasks[0], isinstance(tasks[0], ForeignTask)
    if len({(type(each), each.visual) for each in tasks}) > 1:
        raise UsageError(
            f"cannot mix {' and '.join(each.name for each in tasks)}: all must have images or none, "
            "and all must be tasks of the benchmark or none"
        )
    if len({each.chunk_length for each in tasks}) > 1 and not config.chunk_length and config.control != "closed-loop":
        raise UsageError("the datasets' tasks have chunks of different lengths: choose one with --chunk-length")
    if config.encoder and not task.visual:
        raise UsageError("--encoder is for visual- tasks and other data with images: leave it out")
    if task.visual and not is_foreign and config.features not in (None, "handcrafted"):
        raise UsageError("--features is for states, and a visual- task trains on images alone: leave it out")
    if len({each.name for each in tasks}) > 1:
        _refuse(
            "a mixture of tasks",
            {
                f"--features {config.features}": config.features in ("relative", "xyz-0.1", "xyz-10"),
                "--env": config.env and not is_foreign,
            },
        )
    if is_foreign:
        if config.eval_episodes and not config.env:
            raise UsageError(f"our simulator cannot run {task.name}: give --env, or leave --eval-episodes out")
        _refuse(
            f"{task.name}, which is not a task of the benchmark,",
            {
                f"--algorithm {config.algorithm}": config.algorithm != "cloning",
                f"--action-space {config.action_space}": config.action_space != "joint_delta",
                "--features relative": config.features == "relative",
                f"--policy {config.policy}": hasattr(head, "training_samples"),
            },
        )
    if config.algorithm != "cloning":
        _refuse(
            f"--algorithm {config.algorithm}",
            {
                "a visual- task": task.visual,
                f"--policy {config.policy}, which trains on labels": getattr(head, "columns", ()),
            },
        )
    if hasattr(head, "training_samples"):  # it cuts its own samples from the states of one stored dataset
        _refuse(
            f"--policy {config.policy}",
            {
                "--streaming": config.streaming,
                "--outcomes": config.outcomes,
                "several --data": len(config.data) > 1,
                "a visual- task": task.visual,
            },
        )


def _refuse(subject: str, conflicts: dict[str, object]) -> None:
    """Raise an error that names the first conflict whose condition is true, if there is one."""
    for conflict, is_present in conflicts.items():
        if is_present:
            raise UsageError(f"{subject} does not work with {conflict}: change one of the two")
