import json
import subprocess
import time

import pandas as pd
import pytest
import torch
from helpers import BIN, FIXTURES, LITE, REPO, generate, refusal, run
from hub_stand_in import Repo
from safetensors.torch import load_file

from ocbench_data import UsageError, get_task, load_dataset
from ocbench_data.generate.config import ImageConfig
from ocbench_policies import load_policy, study
from ocbench_policies.config import TrainConfig
from ocbench_policies.metrics import read_metrics
from ocbench_policies.studies import STUDIES
from ocbench_policies.trainer import train

TINY = {"preset": "small", "width": 16, "depth": 2, "batch_size": 16, "eval_episodes": 0, "backend": "mujoco"}
FLAGS = [word for name, value in TINY.items() for word in (f"--{name.replace('_', '-')}", str(value))]
TWO_RANKS = ["--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"]
CPU = {"CUDA_VISIBLE_DEVICES": ""}


def tiny(data, out, **fields):
    return TrainConfig(**{"data": data and str(data), "out": out, "steps": 4, "compile": False, **TINY, **fields})


@pytest.mark.parametrize(
    ("task", "policy", "expected"),
    [
        ("block-single-task1", "flow", (2_000_000, 1024, 4096, 25)),
        ("block-single-task1", "fsq", (2_000_000, 256, 2048, 25)),
        (LITE, "bc", (2_000_000, 1024, 1024, 3)),
        (LITE, "fsq", (2_000_000, 256, 512, 3)),
        ("visual-hanoi-single-task1", "flow", (250_000, 256, 4096, 25)),
    ],
)
def test_the_paper_preset_is_table_2(task, policy, expected):
    c = TrainConfig(policy=policy).with_preset(get_task(task), on_gpu=True)
    assert (c.steps, c.batch_size, c.width, c.chunk_length, c.depth, c.learning_rate) == (*expected, 8, 1e-4)


def test_a_bare_torchrun_generates_trains_compiled_and_can_be_evaluated(tmp_path):
    flags = [*FLAGS, "--episodes", 4, "--steps", 300, "--eval-every", 50, "--learning-rate", 0.01, "--eval-episodes", 1]
    done = run("torchrun", *TWO_RANKS[:3], REPO / "policies/train.py", *flags, cwd=tmp_path)
    assert "is missing, so generating" in done.stdout and "small preset" in done.stdout
    folder = tmp_path / f"runs/{LITE}-flow"
    rows, result = read_metrics(folder), json.loads((folder / "result.json").read_text())
    assert rows[-1]["train_loss"] < 0.9 * rows[0]["train_loss"] and rows[-1]["test_mse"] > 0
    assert result["averaged_val_mse"] == pytest.approx(sum(row["val_mse"] for row in rows[1:]) / 5)
    assert list(folder.glob("tensorboard/events*"))
    scores = json.loads(run("ocb-eval", folder, "--episodes", 2, "--json", cwd=tmp_path).stdout)
    assert scores["episodes"] == 2 and scores["throughput"] == scores["success_rate"] * 200 / scores["mean_length"]


def test_a_killed_run_resumes_to_the_same_weights(blocks, tmp_path):
    flags = ["--data", blocks, *FLAGS, "--no-compile", "--steps", 1500, "--eval-every", 100, "--out"]
    with subprocess.Popen(
        ["env", "CUDA_VISIBLE_DEVICES=", BIN / "ocb-train", *map(str, flags), tmp_path / "killed"]
    ) as process:
        while not (tmp_path / "killed/trainer.safetensors").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    assert "steps 0 to" not in run("ocb-train", *flags, tmp_path / "killed", env=CPU).stdout
    run("ocb-train", *flags, tmp_path / "whole", env=CPU)
    killed, whole = (load_file(tmp_path / name / "trainer.safetensors") for name in ("killed", "whole"))
    assert all(killed[name].equal(tensor) for name, tensor in whole.items())
    assert [row["step"] for row in read_metrics(tmp_path / "killed")] == list(range(100, 1501, 100))


def test_two_ranks_have_the_gradients_of_one_with_the_joined_batch(blocks, tmp_path):
    flags = ["--data", blocks, *FLAGS, "--no-compile", "--no-bf16", "--policy", "bc", "--steps", 1, "--out"]
    run("torchrun", *TWO_RANKS, REPO / "policies/train.py", *flags, tmp_path / "two", env=CPU)
    run("ocb-train", *flags, tmp_path / "one", env=CPU)
    two, one = (load_file(tmp_path / name / "trainer.safetensors") for name in ("two", "one"))
    gradients = [name for name in one if name.endswith("exp_avg")]  # after one step, a tenth of the gradient
    assert gradients
    for name in gradients:
        assert one[name].any()
        torch.testing.assert_close(two[name], one[name], rtol=1e-4, atol=1e-7)


def test_a_finished_run_is_never_overwritten(blocks, tmp_path):
    result = train(tiny(blocks, tmp_path))
    written = (tmp_path / "policy.safetensors").stat().st_mtime_ns
    assert train(tiny(blocks, tmp_path)) == result
    with pytest.raises(UsageError, match="steps 4, not 9"):
        train(tiny(blocks, tmp_path, steps=9))
    assert (tmp_path / "policy.safetensors").stat().st_mtime_ns == written


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint(blocks, tmp_path, monkeypatch):
    monkeypatch.setattr("ocbench_policies.trainer.rate_at", lambda step, *_: 1 if step < 2 else 1e38)
    with pytest.raises(UsageError, match="not finite"):
        train(tiny(blocks, tmp_path, steps=6, eval_every=2))
    assert all(parameter.isfinite().all() for parameter in load_policy(tmp_path).parameters())
    assert len(read_metrics(tmp_path)) == 1


@pytest.mark.parametrize(
    ("task", "words"), [("hanoi-single-task1", f"holds {LITE}, not hanoi"), (f"visual-{LITE}", "ocb-render")]
)
def test_data_that_does_not_fit_is_refused(blocks, task, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        train(tiny(blocks, tmp_path, task=task))


def test_failed_episodes_are_trained_on_only_when_asked(tmp_path, capsys):
    data = generate(tmp_path / "data", episodes=8, mistake_probability=0.6)
    successes = load_dataset(data).episodes["success"].sum()
    assert 0 < successes < 8
    for outcomes, used in ((None, successes), ("all", 8)):
        train(tiny(data, tmp_path / f"run-{used}", outcomes=outcomes))
        assert f"from {used} of the 8 episodes" in capsys.readouterr().out


def test_a_missing_or_damaged_checkpoint_is_refused(tmp_path):
    assert "no checkpoint" in refusal("ocb-eval", tmp_path)
    (tmp_path / "policy.safetensors").write_bytes((FIXTURES / "policy-v1-bc.safetensors").read_bytes()[:-9])
    with pytest.raises(UsageError, match="damaged"):
        load_policy(tmp_path)


def test_a_policy_loads_from_the_hub(hub):
    hub.repos["me/policy"] = Repo(private=False)
    hub.repos["me/policy"].commit({"policy.safetensors": (FIXTURES / "policy-v1-fsq.safetensors").read_bytes()})
    code = "from ocbench_policies import load_policy; print(load_policy('me/policy').architecture.head)"
    assert run("python", "-c", code, env=hub.environment).stdout == "fsq\n"


def test_streaming_writes_no_dataset(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = train(
        tiny(None, tmp_path / "run", streaming=True, episodes=2, refresh_every=2, history=2, features="xyz-10")
    )
    assert result["val_mse"] > 0 and [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("policy", ["bc", "flow", "fsq"])
def test_every_head_trains_on_images(policy, tmp_path):
    data = generate(tmp_path / "data", f"visual-{LITE}", episodes=1, images=ImageConfig(resolution=32))
    result = train(
        tiny(data, tmp_path / "run", policy=policy, encoder="test_convnext", history=2, steps=30, batch_size=4)
    )
    loaded = load_policy(tmp_path / "run")
    assert result["train_loss"] > 0 and loaded.architecture.stride == 3
    assert loaded.act(torch.zeros(5, 2, 3, 32, 32, 3, dtype=torch.uint8)).shape == (5, 3, 7)


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_runs_and_resumes_at_a_tiny_scale(name, tmp_path, capsys):
    arguments = [name, "--scale", "tiny", "--tasks", LITE, "--seeds", "1", "--out", str(tmp_path)]
    study.main(arguments)
    table = pd.read_csv(tmp_path / "results.csv")
    assert list(table["variant"]) == list(STUDIES[name].variants)
    assert table[list(STUDIES[name].metrics)].notna().all(axis=None) and (tmp_path / "plot.png").stat().st_size
    study.main(arguments)
    assert capsys.readouterr().out.count("is finished") == len(table)
