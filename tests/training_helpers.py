import contextlib
import json

import pytest
from safetensors import safe_open
from safetensors.torch import load_file

from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.metrics import read_metrics

TINY = {"preset": "small", "width": 16, "depth": 2, "batch_size": 16, "eval_episodes": 0, "backend": "mujoco"}
FLAGS = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", str(value))]
TWO_RANKS = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
CPU = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}


def tiny(data, out, **fields):
    return TrainConfig(**{"data": data, "out": out, "steps": 4, "compile": False, **TINY, **fields})


def header_of(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["ocbench"])


def evaluated_steps(folder):
    return [row["step"] for row in read_metrics(folder)]


def assert_same_state(first, second):
    """Two runs have the same weights and the same state of Adam, bit for bit."""
    a, b = (load_file(folder / "trainer.safetensors") for folder in (first, second))
    assert a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


@contextlib.contextmanager
def during_step(number, action):
    """Call `action` within a training step. The next step that this process takes is number 1."""
    step, taken = Algorithm.update, []

    def counted(*arguments):
        taken.append(None)
        if len(taken) == number:
            action()
        return step(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Algorithm, "update", counted)
        yield


@contextlib.contextmanager
def dying_in_step(number):
    """The run ends without a chance to save, as if it were killed."""
    with during_step(number, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        yield
