import functools
import json
import os
import sys

import pandas as pd
import pytest
import torch
from helpers import LITE, REPO, generate, run
from safetensors.torch import load_file
from training_helpers import CPU, FLAGS, TWO_RANKS, assert_same_state, during_step, evaluated_steps, tiny

from ocbench_data import BatchedEnv, ChunkDataset, UsageError, get_task, load_dataset
from ocbench_data.generate.config import ImageConfig
from ocbench_data.store.schema import IMAGE_KEYS
from ocbench_policies import load_policy, study
from ocbench_policies.algorithms.optimization import LossOptimizer, OptimizerSettings
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.studies.grids import STUDIES
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.metrics import read_metrics
from ocbench_policies.training.trainer import train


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


def test_a_trained_policy_beats_an_untrained_one(tmp_path):
    data = generate(tmp_path / "data", episodes=500, mistake_probability=0.0, variety=0.0)
    options = {"policy": "l1", "features": "xyz-10", "width": 64, "depth": 4, "batch_size": 128, "learning_rate": 5e-3}
    untrained, trained = (
        train(tiny(data, tmp_path / str(steps), steps=steps, bf16=False, eval_episodes=60, test_mse=False, **options))
        for steps in (1, 3000)
    )
    assert trained["success_low"] > untrained["success_high"]


def test_a_bare_torchrun_generates_trains_compiled_and_can_be_evaluated(tmp_path):
    flags = [*FLAGS, "--episodes", 4, "--steps", 300, "--eval-every", 50, "--learning-rate", 0.01, "--eval-episodes", 1]
    done = run("torchrun", *TWO_RANKS[:3], REPO / "policies/train.py", *flags, cwd=tmp_path)
    assert "is missing, so generating" in done.stdout and "small preset" in done.stdout
    folder = tmp_path / f"runs/{LITE}-flow"
    rows, result = read_metrics(folder), json.loads((folder / "result.json").read_text())
    assert rows[-1]["train_loss"] < 0.9 * rows[0]["train_loss"]
    assert result["averaged_val_mse"] == pytest.approx(sum(row["val_mse"] for row in rows[1:]) / 5)
    assert list(folder.glob("tensorboard/events*"))
    # The last evaluation can be repeated from the checkpoint alone: its seed is its step.
    again = run("ocb-eval", folder, "--episodes", 1, "--seed", 300, "--backend", "mujoco", "--test-mse", "--json")
    scores = json.loads(again.stdout)
    for name in ("success_rate", "mean_length", "test_mse"):
        assert scores[name] == pytest.approx(rows[-1][name], rel=1e-3)


def test_each_evaluation_has_new_start_states(blocks, tmp_path, monkeypatch):
    reset, starts = BatchedEnv.reset, []
    monkeypatch.setattr(BatchedEnv, "reset", lambda env, seeds, **how: starts.extend(seeds) or reset(env, seeds, **how))
    for seed in (0, 1):
        train(tiny(blocks, tmp_path / str(seed), seed=seed, eval_every=2, eval_episodes=1, test_mse=False))
    assert len(set(starts)) == 4


def test_two_ranks_have_the_gradients_of_one_with_the_joined_batch(blocks, tmp_path):
    flags = ["--data", blocks, *FLAGS, "--no-compile", "--no-bf16", "--policy", "bc", "--steps", 1, "--out"]
    run("torchrun", *TWO_RANKS, REPO / "policies/train.py", *flags, tmp_path / "two", env=CPU)
    train(tiny(blocks, tmp_path / "one", bf16=False, policy="bc", steps=1))
    two, one = (load_file(tmp_path / name / "trainer.safetensors") for name in ("two", "one"))
    gradients = [name for name in one if name.endswith("exp_avg")]  # after one step, a tenth of the gradient
    assert gradients
    for name in gradients:
        assert one[name].any()
        torch.testing.assert_close(two[name], one[name], rtol=1e-4, atol=1e-7)


def test_ranks_exchange_gradients_in_bf16_when_they_train_in_it(tmp_path, monkeypatch):
    class Squares(torch.nn.Linear):
        def forward(self, x):
            return {"squares": (self.weight * x).square().sum()}  # autocast leaves this in float32

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for bf16 in (False, True):
            module, x = Squares(100, 1, bias=False), torch.rand(100)
            exact = 2 * module.weight.detach() * x * x
            LossOptimizer(module, OptimizerSettings(device=torch.device("cpu"), learning_rate=1e-3, bf16=bf16)).step(x)
            torch.testing.assert_close(module.weight.grad, exact.bfloat16().float() if bf16 else exact)
    finally:
        torch.distributed.destroy_process_group()


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_checkpoint(blocks, tmp_path, monkeypatch):
    monkeypatch.setattr(OptimizerSettings, "rate_factor", lambda _, step: 1 if step < 2 else 1e38)
    with pytest.raises(UsageError, match="not finite"):
        train(tiny(blocks, tmp_path, steps=6, eval_every=2))
    assert all(parameter.isfinite().all() for parameter in load_policy(tmp_path).parameters())
    assert evaluated_steps(tmp_path) == [2]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"width": 10**6}, r"\[1000000\] x 2 needs about .* lower --width"),
        ({"batch_size": 16_000_000, "width": 4096}, "batch of 16,000,000 needs about .* lower --batch-size"),
        ({"task": f"visual-{LITE}", "batch_size": 16_000_000}, "batch of 16,000,000 needs about"),
        ({"task": f"visual-{LITE}", "encoder": "resnet-nothing"}, "timm has no encoder"),
        ({"schedule": "linear"}, "choose from constant, cosine"),
    ],
)
def test_a_run_that_cannot_work_is_refused_before_anything_is_generated(fields, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(UsageError, match=words):
        train(tiny(None, None, episodes=1, **fields))
    assert not list(tmp_path.iterdir())


def test_running_out_of_memory_gives_one_line_and_leaves_the_folder_usable(blocks, tmp_path):
    with during_step(1, lambda: torch.empty(2**60)), pytest.raises(UsageError, match="ran out of memory"):
        train(tiny(blocks, tmp_path))
    assert train(tiny(blocks, tmp_path, batch_size=8))["step"] == 4


def test_torchs_global_settings_neither_change_a_run_nor_are_changed_by_it(blocks, tmp_path):
    train(tiny(blocks, tmp_path / "plain"))
    random_state = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.inference_mode(), torch.autocast("cpu"):
            train(tiny(blocks, tmp_path / "set"))
            policy = load_policy(tmp_path / "set")
            assert torch.empty(1).is_meta and torch.is_inference_mode_enabled()
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.get_rng_state().equal(random_state)
    assert_same_state(tmp_path / "set", tmp_path / "plain")
    assert all(p.dtype == torch.float32 and p.is_cpu and not p.is_inference() for p in policy.parameters())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has affinities")
def test_training_uses_no_more_threads_than_it_has_cores(blocks, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0})
    before, threads = torch.get_num_threads(), []
    torch.set_num_threads(3)
    try:
        with during_step(1, lambda: threads.append(torch.get_num_threads())):
            train(tiny(blocks, tmp_path))
        assert (threads, torch.get_num_threads()) == ([1], 3)
    finally:
        torch.set_num_threads(before)


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("images"), f"visual-{LITE}", episodes=1, images=ImageConfig(resolution=32))


@pytest.mark.parametrize("policy", ["bc", "flow", "fsq"])
def test_every_head_learns_from_images(policy, images, tmp_path):
    options = {"encoder": "test_convnext", "history": 2, "batch_size": 4, "schedule": "constant", "bf16": False}
    first = train(tiny(images, tmp_path, policy=policy, steps=1, **options))
    before = load_policy(tmp_path)
    last = train(tiny(images, tmp_path, policy=policy, steps=40, **options))
    after = load_policy(tmp_path)
    assert last["train_loss"] < 0.97 * first["train_loss"] and after.architecture.stride == 3
    assert not next(after.encoder.parameters()).equal(next(before.encoder.parameters()))
    batch = ChunkDataset(load_dataset(images), history=2, images=True, success=None).gather(torch.arange(5))
    assert after.act(torch.stack([batch[key] for key in IMAGE_KEYS], dim=2)).shape == batch["action"].shape


def run_study(name, out, task=LITE):
    study.main([name, "--scale", "tiny", "--tasks", task, "--seeds", "1", "--out", str(out)])
    return pd.read_csv(out / "results.csv")


@pytest.mark.parametrize("name", STUDIES)
def test_every_study_runs_and_resumes_at_a_tiny_scale(name, tmp_path, capsys):
    (tmp_path / "lost+found").mkdir()
    table = run_study(name, tmp_path)
    assert list(table["variant"]) == list(STUDIES[name].variants)
    assert table[list(STUDIES[name].metrics)].notna().all(axis=None) and (tmp_path / "plot.png").stat().st_size
    next(tmp_path.glob("*/*/metrics.jsonl")).write_text('{"step": 2, "success_rate": 1}')
    assert run_study(name, tmp_path).equals(table)
    assert capsys.readouterr().out.count("is finished") == len(table)


def test_a_study_of_bowling_gives_its_return_in_place_of_success(tmp_path):
    table = run_study("overfitting", tmp_path, "bowling-task1")
    assert table["success_rate"].notna().all() and table["success_rate"].equals(table["mean_return"])


def test_a_study_warns_if_it_mixes_the_networks_of_two_releases(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr("ocbench_policies.training.networks.Architecture", functools.partial(Architecture, version=1))
        run_study("overfitting", tmp_path)
    study.main(["overfitting", "--scale", "tiny", "--tasks", LITE, "--seeds", "2", "--out", str(tmp_path)])
    assert "networks of an earlier release" in capsys.readouterr().err


def test_a_study_does_not_replace_a_users_file(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(SystemExit, match=r"results\.csv that is not a study's"):
        run_study("overfitting", tmp_path)
    assert (tmp_path / "results.csv").read_text() == "mine"
