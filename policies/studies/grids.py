"""The paper's experiments, each as a grid of training runs. Importing this module loads no torch."""

from typing import Any, Literal, NamedTuple

Name = Literal[
    "overfitting", "dataset-size", "open-loop", "control", "markovian", "history", "model-size", "features", "benchmark"
]
Scale = Literal["paper", "small", "tiny"]
Settings = dict[str, Any]
"""Fields of `TrainConfig`, and three more: `markovian` asks for data from the Markovian demonstrator, `data_factor`
multiplies the number of episodes, and `width_factor` multiplies the preset's width."""


class Study(NamedTuple):
    """An experiment: every variant is trained on every task, with several seeds."""

    title: str
    """The title of its plot."""
    tasks: tuple[str, ...]
    """The tasks that the paper uses for it."""
    variants: dict[str, Settings]
    """The settings that are compared, by their label in the tables and the plot."""
    metrics: tuple[str, ...] = ("success_rate",)
    """The metrics to summarise and plot."""
    streaming: bool = True
    """Whether the paper trains on fresh data. The smaller scales share one stored dataset instead."""


SINGLE, DOUBLE, HANOI, CHAMBER = "block-single-task1", "block-double-task1", "hanoi-single-task1", "chamber-easy-task2"
OPEN_AND_CLOSED_LOOP: dict[str, Settings] = {"closed-loop": {"control": "closed-loop"}, "open-loop": {}}
SUCCESS_AND_LOSSES = ("success_rate", "train_loss", "val_loss", "val_mse")

STUDIES: dict[str, Study] = {
    "overfitting": Study(
        "Overfitting is not necessarily bad", (DOUBLE, CHAMBER), {"flow": {}}, SUCCESS_AND_LOSSES, streaming=False
    ),
    "dataset-size": Study(
        "A larger dataset can hurt",
        (SINGLE, CHAMBER),
        {f"{factor}x episodes": {"data_factor": factor} for factor in (1, 3, 5)},
        SUCCESS_AND_LOSSES,
        streaming=False,
    ),
    "open-loop": Study("Open-loop against closed-loop control", (SINGLE, HANOI), OPEN_AND_CLOSED_LOOP),
    "control": Study(
        "Control strategies",
        (SINGLE,),
        OPEN_AND_CLOSED_LOOP
        | {control: {"control": control} for control in ("replanning", "delayed", "randomly-delayed")},
    ),
    "markovian": Study(
        "Markovianised data",
        (SINGLE,),
        OPEN_AND_CLOSED_LOOP
        | {f"{name}, Markovian": settings | {"markovian": True} for name, settings in OPEN_AND_CLOSED_LOOP.items()},
    ),
    "history": Study(
        "History conditioning",
        (SINGLE, HANOI),
        OPEN_AND_CLOSED_LOOP
        | {f"{name} with history": settings | {"history": 25} for name, settings in OPEN_AND_CLOSED_LOOP.items()},
        ("success_rate", "val_loss", "val_mse"),
    ),
    "model-size": Study(
        "Policies should be large",
        (SINGLE, DOUBLE),
        {
            f"{policy}, {factor}x width": {"policy": policy, "width_factor": factor}
            for policy in ("flow", "fsq")
            for factor in (0.0625, 0.125, 0.25, 0.5, 1, 2)
        },
    ),
    "features": Study(
        "Features matter",
        (DOUBLE, HANOI),
        {name: {"features": name} for name in ("handcrafted", "standardized", "xyz-0.1", "xyz-10")},
        ("success_rate", "val_loss", "val_mse", "test_mse"),
    ),
    "benchmark": Study(
        "Benchmark",
        (SINGLE,),
        {policy: {"policy": policy} for policy in ("bc", "flow", "fsq")},
        ("success_rate", "throughput"),
        streaming=False,
    ),
}

SCALES: dict[str, Settings] = {
    "paper": {"preset": "paper"},
    "small": {"preset": "small", "episodes": 1500, "steps": 30_000, "eval_every": 7500, "eval_episodes": 50},
    "tiny": {
        "preset": "small",
        "episodes": 2,
        "steps": 2,
        "width": 32,
        "depth": 2,
        "batch_size": 8,
        "eval_episodes": 1,
        "compile": False,
    },
}
"""The settings that all runs of a study share at each scale. A variant's own settings override them."""
