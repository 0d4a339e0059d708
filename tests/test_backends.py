"""The `warp` back end, graph and all, on Warp's CPU device and on a GPU if there is one."""

import numpy as np
import pytest
import torch
import warp as wp
from helpers import LITE, demonstrate, generate

from ocbench_data import BatchedEnv, GenerationConfig, Oracle, get_task, load_dataset
from ocbench_data.demos.demonstrator import demonstration_kernel
from ocbench_data.demos.knobs import Knobs
from ocbench_data.demos.strategy import strategy_of
from ocbench_data.generate import tape
from ocbench_data.generate.job import plan_team
from ocbench_data.generate.recorder import Recorder
from ocbench_data.outcome import Outcome
from ocbench_data.sim import physics_warp
from ocbench_data.tasks import simulation
from ocbench_data.tasks.family import family_of

FAMILIES = [
    "block-lite-double-task2",
    "chamber-lite-easy-task2",
    "switch-lite-3x3-task2",
    "hanoi-lite-single-task2",
    "bowling-task1",
]
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("task", FAMILIES)
def test_both_back_ends_record_the_same_beginning(task, device):
    reels = []
    for where in ({"backend": "mujoco"}, {"backend": "warp", "device": device}):
        recorder = Recorder(get_task(task), Knobs(), 2, **where)
        recorder.ahead = False
        recorder([1, 2])
        recorder([])
        reels.append(recorder.reels[np.argsort(recorder.sim.state.seed.numpy()), :60, :18])
    assert len(recorder.step.calls) == 1  # one graph holds the demonstrator, the physics, the rules and the recording
    assert np.quantile(np.abs(reels[0] - reels[1]), 0.9) < 0.01


@pytest.mark.parametrize("device", DEVICES)
def test_whole_episodes_agree_and_worlds_are_refilled(device, tmp_path):
    ours = load_dataset(generate(tmp_path, episodes=8, worlds=3, backend="warp", device=device)).episodes
    theirs = demonstrate(LITE, 8)
    assert ours["seed"].tolist() == [episode.seed for episode in theirs]
    assert np.median(np.abs(ours["length"] - list(map(len, theirs)))) <= 1
    assert ours["success"].mean() >= 0.75


def test_a_world_that_overflows_is_broken():
    sim = simulation.Simulation(LITE, 1, backend="warp", device="cpu")
    with wp.ScopedDevice("cpu"):
        sim.physics = physics_warp.WarpPhysics(sim.model, sim.state, 2, contacts=1)
    sim.reset([0])
    sim.step()
    assert sim.state.status.numpy()[0] == Outcome.BROKEN


@pytest.mark.parametrize("task", FAMILIES)
def test_our_kernels_compile_for_cuda(task, tmp_path):
    kernels = [
        simulation.family_kernels(family_of(get_task(task))).end_step,
        demonstration_kernel(strategy_of(get_task(task))),
    ]
    if task == FAMILIES[0]:
        kernels += [simulation.begin_step, tape.record, physics_warp.load_worlds]
    for kernel in kernels:
        wp.compile_aot_module(kernel.module, arch=90, module_dir=tmp_path, use_ptx=True)
        assert any(kernel.func.__name__ in path.read_text() for path in tmp_path.glob("*.ptx"))


@pytest.mark.gpu
def test_auto_takes_the_gpu_and_tensors_stay_on_it():
    assert plan_team(GenerationConfig(task=LITE), 10).device == "cuda:0"
    env, oracle = BatchedEnv(LITE, 256, autoreset=False), Oracle(LITE)
    env.reset(0)
    for _ in range(env.task.step_limit):
        step = env.step(torch.from_numpy(oracle.action(env.get_state())).cuda())
    assert step.observation.is_cuda and (step.outcome == int(Outcome.SUCCESS)).float().mean() > 0.8


@pytest.mark.gpu
def test_the_gpu_draws_what_the_cpu_draws():
    images = [
        BatchedEnv(f"visual-{LITE}", 4, backend="warp", device=device).reset(0).cpu() for device in ("cpu", "cuda:0")
    ]
    assert (images[0].float() - images[1].float()).abs().mean() < 1


@pytest.mark.gpu
def test_the_paper_preset_trains_on_the_gpu(blocks, tmp_path):
    from ocbench_policies.config import TrainConfig
    from ocbench_policies.trainer import train

    result = train(TrainConfig(data=str(blocks), out=tmp_path, steps=2000, eval_episodes=64))
    assert result["train_loss"] < 0.5 and result["episodes"] == 64
