"""Every path that a GPU takes, on small inputs. Without a real GPU, test_simulated_cuda.py runs these on its own."""

import contextlib
import copy
import gc
import itertools
import json
from unittest import mock

import numpy as np
import pytest
import simulated_cuda
import torch
import warp as wp
from helpers import REPO, demonstrate, generate, run
from simulated_cuda.driver import DRIVER

from ocbench_data import BatchedEnv, ChunkDataset, FreshChunks, GenerationConfig, Oracle, Outcome, load_dataset
from ocbench_data.generate import recorder
from ocbench_data.generate.config import ImageConfig
from ocbench_data.sim.program import Program, Stage
from ocbench_data.view.sensors import SENSORS
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.trainer import train

pytestmark = pytest.mark.gpu
TASK = "block-lite-single-task1"
TINY = {"width": 16, "depth": 2, "batch_size": 8, "steps": 4, "compile": not simulated_cuda.is_active()}


@pytest.fixture
def last_gpu():
    """With two GPUs or more, a device that is nobody's default."""
    return torch.device("cuda", torch.cuda.device_count() - 1)


@pytest.fixture(scope="module")
def visual_blocks(tmp_path_factory):
    sizes = {"episodes": 3, "val_episodes": 1, "worlds": 2, "images": ImageConfig(resolution=32)}
    return generate(tmp_path_factory.mktemp("visual"), f"visual-{TASK}", backend="auto", **sizes)


@pytest.mark.parametrize("own_stream", [False, True])
def test_an_environment_steps_as_on_the_cpu_whichever_stream_torch_is_on(own_stream, last_gpu):
    (episode,) = demonstrate(TASK, 1)
    with (
        torch.cuda.device(last_gpu),
        torch.cuda.stream(torch.cuda.Stream()) if own_stream else contextlib.nullcontext(),
    ):
        env = BatchedEnv(TASK, 2, max_episode_steps=6)
        seen = [env.reset([episode.seed, 0])]
        for action in torch.tensor(episode.action[:6], device=last_gpu):
            seen.append(env.step(action.expand(2, 7)).observation)
        assert env.sim.backend == "warp" and seen[-1].device == last_gpu
        assert env.outcomes().tolist() == [Outcome.TIMEOUT] * 2
        np.testing.assert_allclose(torch.stack(seen)[:, 0].cpu(), episode.states["observation.state"][:7], atol=0.02)

        mask = torch.tensor([False, True], device=last_gpu)
        assert torch.equal(env.reset([0, episode.seed], mask=mask), torch.stack([seen[-1][0], seen[0][0]]))
        twin, rows = copy.deepcopy(env), {name: torch.tensor(episode.states[name][:2]) for name in ("qpos", "qvel")}
        torch.testing.assert_close(*(one.step(torch.ones(2, 7)).observation for one in (env, twin)), atol=1e-3, rtol=0)
        restored = env.set_state({name: values.to(last_gpu) for name, values in rows.items()})
        np.testing.assert_allclose(restored[:, :18].cpu(), episode.states["observation.state"][:2, :18], atol=1e-4)


@pytest.mark.parametrize("task", ["visual-switch-lite-3x3-task2", "visual-bowling-task1"])  # colours, and meshes
def test_images_are_those_of_the_cpu_and_never_leave_the_gpu(task, last_gpu):
    expected = BatchedEnv(task, 3, backend="mujoco", resolution=32).reset(0)
    env = BatchedEnv(task, 3, device=last_gpu, resolution=32)
    with torch.cuda.stream(torch.cuda.Stream(last_gpu)):
        env.reset(5)
        before = DRIVER.bytes_to_host
        images, some = env.reset(0), env.render([2, 0])
        assert DRIVER.bytes_to_host == before  # only the simulated GPUs count
        assert images.device == last_gpu and torch.equal(some, images[[2, 0]])
        assert (images.cpu().float() - expected.float()).abs().mean() < 1


def test_poses_sensors_and_videos_on_the_gpu_are_those_of_the_cpu(last_gpu):
    results = []
    for place in ({"backend": "mujoco"}, {"device": last_gpu}):
        env = BatchedEnv(TASK, 2, resolution=32, action_space="end_effector_pose", **place)
        env.reset(0)
        seen = env.sense(SENSORS) | {"video": env.render(for_video=True)}
        env.step(torch.tensor([[0.4, 0, 0.3, 0, 1, 0, 0, 0]] * 2, device=env.device))
        results.append(seen | {"deltas": env.applied_action()})
    for name, tensor in results[1].items():
        error = (tensor.cpu().float() - results[0][name].float()).abs().mean()
        assert tensor.device == last_gpu and error < (1 if name in ("rgb", "video") else 0.01)


def test_the_mujoco_back_end_stays_on_the_cpu_whatever_the_default_devices():
    with torch.device("cuda"), wp.ScopedDevice("cuda:0"):
        env = BatchedEnv(f"visual-{TASK}", 2, backend="mujoco", resolution=16)
        env.reset(0)
        action = Oracle(TASK, backend="mujoco").action(env.get_state())
        assert all(tensor.is_cpu for tensor in env.step(torch.tensor(action)))


def test_garbage_that_touches_the_gpu_is_not_collected_within_a_capture():
    class Garbage:
        def __del__(self):
            collected.append(wp.get_stream("cuda:0").is_capturing)

    def make_garbage():
        garbage = Garbage()
        garbage.itself = garbage
        del garbage
        return [[] for _ in range(10 * gc.get_threshold()[0])]

    collected = []
    Program([Stage(make_garbage)], "cuda:0")
    gc.collect()
    assert collected == [False]


def test_the_oracle_advises_as_on_the_cpu(last_gpu):
    env = BatchedEnv(TASK, 2, backend="mujoco")
    env.reset(0)
    places = {"device": str(last_gpu)}, {"backend": "mujoco"}
    np.testing.assert_allclose(*(Oracle(TASK, **where).chunk(env.get_state(), 5) for where in places), atol=0.02)


def test_generation_makes_the_episodes_of_the_cpu_and_draws_them(visual_blocks):
    demos, expected = load_dataset(visual_blocks), demonstrate(TASK, 3)
    assert json.loads((visual_blocks / "meta/ocbench.json").read_text())["recipe"]["backend"] == "warp"
    assert demos.episodes["seed"].tolist() == [episode.seed for episode in expected]
    for index, episode in enumerate(expected):
        np.testing.assert_allclose(demos[index]["action"][:10], episode.action[:10], atol=0.02)
    assert np.median(np.abs(demos.episodes["length"] - list(map(len, expected)))) <= 1
    start = BatchedEnv(f"visual-{TASK}", 1, backend="mujoco", resolution=32).reset([expected[0].seed])
    assert (demos[0]["observation.images.side"][0].float() - start[0, 1].float()).abs().mean() < 1


def test_a_canonical_dataset_is_built_on_the_gpu_whose_batch_shrinks_near_the_end(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(recorder, "FEW_GPU_WORLDS", 1)
    with mock.patch.object(
        recorder.Recorder, "_shrink", autospec=True, side_effect=recorder.Recorder._shrink
    ) as shrink:
        demos = load_dataset(f"ocbench/{TASK}", episodes=12)
    assert shrink.call_args.args[0].sim.device == "cuda:0"
    expected = demonstrate(TASK, 12)
    assert demos.episodes["seed"].tolist() == [episode.seed for episode in expected]
    assert np.median(np.abs(demos.episodes["length"] - list(map(len, expected)))) <= 1
    for index in range(12):  # no episode jumps where it moved to the smaller batch
        assert demos[index]["qpos"][:, :6].diff(dim=0).abs().max() < 0.5


@pytest.mark.parametrize("images", [False, True])
def test_batches_on_the_gpu_equal_those_on_the_cpu(images, visual_blocks, last_gpu):
    chunks = ChunkDataset(load_dataset(visual_blocks, images=images), success=None)
    on_gpu = list(itertools.islice(chunks.batches(8, last_gpu), 12))
    for ours, expected in zip(on_gpu, chunks.batches(8), strict=False):
        assert all(rows.device == last_gpu and torch.equal(rows.cpu(), expected[key]) for key, rows in ours.items())


def test_streaming_generates_on_the_gpu_and_serves_on_it():
    with contextlib.closing(FreshChunks(GenerationConfig(task=TASK, episodes=2)).batches(8, "cuda")) as batches:
        batch = next(batches)
    assert batch["action"].is_cuda and 0 < batch["action"].abs().max() <= 1


@pytest.mark.parametrize("policy", ["flow", "fsq"])
def test_training_on_images_gets_through_an_evaluation_and_resumes(policy, visual_blocks, tmp_path):
    options = TINY | {"data": str(visual_blocks), "task": f"visual-{TASK}", "policy": policy, "out": tmp_path}
    options |= {"preset": "small", "eval_episodes": int(policy == "flow"), "outcomes": "all"}
    assert np.isfinite(train(TrainConfig(**options))["val_loss"])
    if policy == "fsq":
        train(TrainConfig(**options | {"steps": 6}))
    rows = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert [row["step"] for row in rows] == [4, 6] if policy == "fsq" else rows[0]["test_mse"] > 0


def test_ranks_share_generation_and_training_each_on_its_own_gpu(tmp_path):
    ranks = min(2, torch.cuda.device_count())
    flags = [f"--task={TASK}", "--episodes=4", "--width=16", "--depth=2", "--batch-size=8", "--steps=4"]
    flags += ["--eval-episodes=1", "--no-test-mse", "--out=run", "--compile" if TINY["compile"] else "--no-compile"]
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--standalone", "--local-addr=127.0.0.1"]
    done = run("python", *launcher, REPO / "policies/train.py", *flags, cwd=tmp_path)
    assert f"{ranks} x cuda" in done.stdout and "paper preset" in done.stdout
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["episodes"] == 1


def test_columns_weights_and_mixtures_on_the_gpu_equal_those_on_the_cpu(blocks, last_gpu):
    columns = ["sentence", "target", "steps_to_segment_end", "return_to_go", "goal", "qpos", "outcome"]
    options = {"history": 2, "columns": columns, "n_step": 5, "transitions": True}
    demos = load_dataset(blocks)
    mixed = ChunkDataset(demos, balance="segment", **options) + ChunkDataset(demos, memory=10_000, **options)
    for ours, expected in zip(itertools.islice(mixed.batches(700, last_gpu), 4), mixed.batches(700), strict=False):
        assert all(rows.device == last_gpu for rows in ours.values())
        torch.testing.assert_close(ours, expected, check_device=False)
