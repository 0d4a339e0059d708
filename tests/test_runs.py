"""Stopping, resuming and extending runs, and what may be in their folders."""

import json
import os
import shutil
import signal
import sys
from dataclasses import dataclass, field

import pytest
import torch
from helpers import FIXTURES, LITE, run
from safetensors.torch import load_file
from training_helpers import (
    CPU,
    FLAGS,
    TWO_RANKS,
    assert_same_state,
    during_step,
    dying_in_step,
    evaluated_steps,
    header_of,
    tiny,
)

from ocbench_data import BatchedEnv, FreshChunks, Knobs, UsageError
from ocbench_policies import load_policy
from ocbench_policies import train as command
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.training.trainer import train

RUN_FILES = ["config.json", "metrics.jsonl", "policy.safetensors", "result.json", "tensorboard", "trainer.safetensors"]


@pytest.fixture(scope="module")
def unbroken(blocks, tmp_path_factory):
    """Eight steps of a flow policy, which draws random numbers at each. Tests must not change it."""
    folder = tmp_path_factory.mktemp("unbroken")
    train(tiny(blocks, folder, steps=8, eval_every=4))
    return folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_current_step_and_the_run_ends_as_an_unbroken_one(number, blocks, unbroken, tmp_path):
    flags = [*FLAGS, *f"--data {blocks} --out {tmp_path} --no-compile --steps 8 --eval-every 4".split()]
    with during_step(6, lambda: signal.raise_signal(number)), pytest.raises(SystemExit, match="130"):
        command.main(flags)
    assert (
        header_of(tmp_path / "trainer.safetensors")["step"] == header_of(tmp_path / "policy.safetensors")["step"] == 6
    )
    command.main(flags)
    assert_same_state(tmp_path, unbroken)
    assert evaluated_steps(tmp_path) == [4, 8]


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_evaluation_that_is_cut_short_loses_no_training_and_is_made_up(error, blocks, unbroken, tmp_path):
    def fail(*_, **__):
        raise error

    with pytest.MonkeyPatch.context() as patch, pytest.raises(error):
        patch.setattr(BatchedEnv, "__init__", fail)
        train(tiny(blocks, tmp_path, steps=8, eval_every=4, eval_episodes=1))
    assert header_of(tmp_path / "trainer.safetensors")["step"] == 4
    train(tiny(blocks, tmp_path, steps=8, eval_every=4))
    assert_same_state(tmp_path, unbroken)
    assert evaluated_steps(tmp_path) == [4, 8]


ONE_RANK_HAS_A_SIGNAL = """
import os, signal, sys
from pathlib import Path
import pytest
from training_helpers import during_step, header_of, tiny
from ocbench_policies.training.trainer import train

data, out = map(Path, sys.argv[1:])
signal.signal(signal.SIGTERM, signal.default_int_handler)
with during_step(3, lambda: os.environ["RANK"] == "1" and signal.raise_signal(signal.SIGTERM)):
    with pytest.raises(KeyboardInterrupt):
        train(tiny(data, out / "stopped", steps=8, bf16=True))
assert header_of(out / "stopped/trainer.safetensors")["step"] == 4  # the ranks agree during the next step
results = [train(tiny(data, out / name, steps=8, bf16=True)) for name in ("stopped", "whole")]
assert results[0]["val_loss"] == results[1]["val_loss"]
"""


def test_two_ranks_stop_at_one_step_when_one_has_a_signal_and_resume_exactly(blocks, tmp_path):
    (tmp_path / "script.py").write_text(ONE_RANK_HAS_A_SIGNAL)
    environment = CPU | {"PYTHONPATH": os.pathsep.join(sys.path)}
    assert (
        "steps 4 to 8" in run("torchrun", *TWO_RANKS, tmp_path / "script.py", blocks, tmp_path, env=environment).stdout
    )
    assert_same_state(tmp_path / "stopped", tmp_path / "whole")


def test_a_killed_run_resumes_with_other_evaluation_settings(blocks, unbroken, tmp_path):
    with dying_in_step(5):
        train(tiny(blocks, tmp_path, steps=8, eval_every=2))
    result = train(tiny(blocks, tmp_path, steps=8, eval_every=7, eval_episodes=1, test_mse=False))
    assert_same_state(tmp_path, unbroken)
    assert evaluated_steps(tmp_path) == [2, 7, 8] and result["averaged_evaluations"] == 2


def test_a_run_with_knobs_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    config = tiny(None, tmp_path / "run", episodes=1, eval_every=2, knobs=Knobs(variety=0.5))
    with dying_in_step(3):
        train(config)
    train(config)
    assert "steps 2 to 4" in capsys.readouterr().out


def test_any_config_may_take_the_folder_of_a_run_that_died_before_its_first_checkpoint(blocks, tmp_path):
    with dying_in_step(1):
        train(tiny(blocks, tmp_path))
    train(tiny(blocks, tmp_path, policy="bc"))
    assert (
        load_policy(tmp_path).architecture.head == json.loads((tmp_path / "config.json").read_text())["policy"] == "bc"
    )


def test_more_steps_at_a_constant_rate_give_the_longer_run(blocks, tmp_path):
    for name, steps in (("extended", 3), ("extended", 6), ("whole", 6)):
        result = train(tiny(blocks, tmp_path / name, steps=steps, schedule="constant"))
        assert json.loads((tmp_path / name / "result.json").read_text()) == result and result["step"] == steps
    assert_same_state(tmp_path / "extended", tmp_path / "whole")


def test_more_steps_on_a_cosine_go_on_at_the_rates_of_the_longer_run(blocks, tmp_path, monkeypatch, capsys):
    train(tiny(blocks, tmp_path, steps=3, learning_rate=1.0e-3))
    update, rates = Algorithm.update, []

    def recording_update(algorithm, batch):
        rates.append(algorithm.optimizer.adam.param_groups[0]["lr"])
        return update(algorithm, batch)

    monkeypatch.setattr(Algorithm, "update", recording_update)
    train(tiny(blocks, tmp_path, steps=6, learning_rate=1.0e-3))
    assert rates == pytest.approx([0.5e-3, 0.25e-3, 0.067e-3], rel=1e-3)
    assert "followed a cosine over 3 steps" in capsys.readouterr().out


def test_a_finished_run_is_left_as_it_is_and_another_config_is_refused(blocks, unbroken, tmp_path):
    folder = shutil.copytree(unbroken, tmp_path / "run")
    written = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    assert train(tiny(blocks, folder, steps=8)) == json.loads((unbroken / "result.json").read_text())
    for change, words in (
        ({"width": 8}, "width 16, not 8"),
        ({"steps": 7}, "8 steps"),
        ({"episodes": 5}, "other data"),
    ):
        with pytest.raises(UsageError, match=words):
            train(tiny(blocks, folder, **{"steps": 8, **change}))
    assert {path: path.stat().st_mtime_ns for path in folder.rglob("*")} == written


def test_streaming_resumes_exactly_and_when_finished_generates_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"streaming": True, "episodes": 2, "refresh_every": 3, "history": 2, "features": "xyz-10"}
    with dying_in_step(4):  # the step that waits for the second round
        train(tiny(None, tmp_path / "killed", **options))
    assert header_of(tmp_path / "killed/trainer.safetensors")["step"] == 3
    results = [train(tiny(None, tmp_path / name, **options)) for name in ("killed", "whole")]
    assert_same_state(tmp_path / "killed", tmp_path / "whole")
    assert results[0]["train_loss"] == results[1]["train_loss"] != results[1]["val_loss"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["killed", "whole"]
    monkeypatch.delattr(FreshChunks, "__init__")
    assert train(tiny(None, tmp_path / "whole", **options)) == results[1]


def test_a_field_or_knob_that_a_run_did_not_store_had_its_default(blocks, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class LaterKnobs(Knobs):
        tremor: float = 0.0

    from ocbench_policies.training import runs

    @dataclass(frozen=True, kw_only=True)
    class LaterConfig(runs.RunConfig):
        dropout: float = 0.0
        knobs: LaterKnobs = field(default_factory=LaterKnobs)

    train(tiny(blocks, tmp_path))
    saved = runs.load_run(tmp_path / "trainer.safetensors")
    fields = {name: value for name, value in saved.config.items() if name not in ("data", "default_data", "knobs")}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runs, "TrainConfig", lambda: LaterConfig(**fields))
        runs.require_same_run(tmp_path, saved, LaterConfig(**fields))
        for change in ({"dropout": 0.1}, {"knobs": LaterKnobs(tremor=0.1)}):
            with pytest.raises(UsageError, match=r"(dropout|tremor) 0.0, not 0.1"):
                runs.require_same_run(tmp_path, saved, LaterConfig(**fields, **change))


@pytest.mark.parametrize(("stored", "default_data"), [("run-v1", False), ("run-v1", True), ("run-v2", False)])
def test_an_unfinished_run_of_any_format_ends_where_it_would_have(stored, default_data, blocks, tmp_path, monkeypatch):
    """Release 0.2.0 wrote run-v1. Each fixture's twin is where the same run ended when nothing stopped it."""
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(FIXTURES / stored, tmp_path / "run")
    data = shutil.copytree(FIXTURES / "dataset-v1", tmp_path / "data" / LITE)  # of an older revision
    options = {"task": LITE, "policy": "bc", "width": 8, "batch_size": 8, "steps": 6, "eval_every": 2, "bf16": False}
    with pytest.raises(UsageError, match="other data"):
        train(tiny(blocks, folder, episodes=1, **options))
    with dying_in_step(3):  # after it has been saved in today's format
        train(tiny(None if default_data else data, folder, **options))
    train(tiny(None if default_data else data, folder, **options))
    torch.testing.assert_close(
        load_file(folder / "policy.safetensors"), load_file(FIXTURES / f"{stored}-finished.safetensors")
    )
    assert evaluated_steps(folder) == [2, 4, 6] and list(data.parent.iterdir()) == [data]


FORMAT_3_RUN = {"algorithm": "ifql", "online_from": 1, "online_episodes": 1, "buffer_size": 8, "candidates": 2}
FORMAT_3_RUN |= {"task": LITE, "width": 8, "batch_size": 8, "steps": 6, "eval_every": 2, "bf16": False}


def test_an_unfinished_online_run_of_format_3_ends_where_it_would_have(tmp_path):
    folder = shutil.copytree(FIXTURES / "run-v3", tmp_path / "run")
    assert load_policy(folder).act(torch.zeros(1, 28)).shape == (1, 3, 7)
    train(tiny(FIXTURES / "dataset-v1", folder, **FORMAT_3_RUN))
    torch.testing.assert_close(
        load_file(folder / "policy.safetensors"), load_file(FIXTURES / "run-v3-finished.safetensors"), rtol=0, atol=1e-4
    )
    assert evaluated_steps(folder) == [2, 4, 6]


def test_a_folder_in_use_is_refused_before_it_is_read(blocks, tmp_path):
    def intrude():
        with pytest.raises(UsageError, match="another process is training"):
            train(tiny(blocks, tmp_path, width=8))

    with during_step(2, intrude):
        train(tiny(blocks, tmp_path))
    assert load_policy(tmp_path).architecture.width == 16


def test_a_fresh_volume_with_hidden_files_takes_a_run_and_no_stray_file(blocks, tmp_path):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / ".gitkeep").touch()
    train(tiny(blocks, tmp_path))
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([".gitkeep", "lost+found", *RUN_FILES])


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "notes.txt"])
def test_a_folder_with_a_users_files_is_refused_and_left_alone(name, blocks, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UsageError, match=f"not a run, such as {name}"):
        train(tiny(blocks, tmp_path))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: '{"mine": 1}'}
