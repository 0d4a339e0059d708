"""The paper's findings, each as a grid of runs. Importing this loads no torch."""

from typing import Any, Literal, NamedTuple

Name = Literal[
    "overfitting", "dataset-size", "open-loop", "control", "markovian", "history", "model-size", "features", "benchmark"
]
Scale = Literal["paper", "small", "tiny"]
Settings = dict[str, Any]
"""Fields of `TrainConfig`, and: `markovian`; `growth`, a factor on the dataset's size; `widen`, one on the width."""


class Study(NamedTuple):
    title: str
    tasks: tuple[str, ...]
    variants: dict[str, Settings]
    metrics: tuple[str, ...] = ("success_rate",)
    streaming: bool = True
    """Whether the paper trains on fresh data. The smaller scales share one stored dataset instead."""


SINGLE, DOUBLE, HANOI, CHAMBER = "block-single-task1", "block-double-task1", "hanoi-single-task1", "chamber-easy-task2"
LOOPS: dict[str, Settings] = {"closed-loop": {"control": "closed-loop"}, "open-loop": {}}
LOSSES = ("success_rate", "train_loss", "val_loss", "val_mse")

STUDIES: dict[str, Study] = {
    "overfitting": Study(
        "Overfitting is not necessarily bad", (DOUBLE, CHAMBER), {"flow": {}}, LOSSES, streaming=False
    ),
    "dataset-size": Study(
        "A larger dataset can hurt",
        (SINGLE, CHAMBER),
        {f"{growth}x episodes": {"growth": growth} for growth in (1, 3, 5)},
        LOSSES,
        streaming=False,
    ),
    "open-loop": Study("Open-loop against closed-loop control", (SINGLE, HANOI), LOOPS),
    "control": Study(
        "Control strategies",
        (SINGLE,),
        LOOPS | {control: {"control": control} for control in ("replanning", "delayed", "randomly-delayed")},
    ),
    "markovian": Study(
        "Markovianised data",
        (SINGLE,),
        LOOPS | {f"{name}, Markovian": settings | {"markovian": True} for name, settings in LOOPS.items()},
    ),
    "history": Study(
        "History conditioning",
        (SINGLE, HANOI),
        LOOPS | {f"{name} with history": settings | {"history": 25} for name, settings in LOOPS.items()},
        ("success_rate", "val_loss", "val_mse"),
    ),
    "model-size": Study(
        "Policies should be large",
        (SINGLE, DOUBLE),
        {
            f"{policy}, {growth}x width": {"policy": policy, "widen": growth}
            for policy in ("flow", "fsq")
            for growth in (0.0625, 0.125, 0.25, 0.5, 1, 2)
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
