"""The `warp` back end, graph and all, on Warp's CPU device and on a GPU if there is one."""

import functools
import os
import types

import mujoco_warp as mjw
import numpy as np
import pytest
import warp as wp
from helpers import LITE, demonstrate, generate, run

from ocbench_data import BatchedEnv, UsageError, get_task, load_dataset
from ocbench_data.arm import ROBOT_DOFS
from ocbench_data.demos.demonstrator import choose_controller, demonstration_kernel
from ocbench_data.demos.spec import demonstrator_spec
from ocbench_data.generate import step_buffer
from ocbench_data.outcome import Outcome
from ocbench_data.sim import control, devices, fused_step, physics, physics_warp
from ocbench_data.tasks import simulation
from ocbench_data.tasks.family import family_of
from ocbench_data.view import cameras, culling, goals, sensor_kernels, tracer

FAMILIES = [
    "block-lite-double-task2",
    "chamber-lite-easy-task2",
    "switch-lite-3x3-task2",
    "hanoi-lite-single-task2",
    "bowling-task1",
]
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


def busy_steps(task, count):
    """Return the states and actions of those steps of a demonstration in which the objects move the most."""
    (episode,) = demonstrate(task, 1)
    travel = np.abs(np.diff(episode.states["qpos"][:, ROBOT_DOFS:], axis=0)).max(axis=1)
    steps = np.argsort(-travel)[:count]
    return {name: rows[steps] for name, rows in episode.states.items()}, episode.action[steps]


def after_a_step(sim, states, actions):
    sim.set_state(states)
    sim.io.action.assign(actions)
    sim.step()
    return sim.get_state()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("task", FAMILIES)
def test_both_back_ends_move_the_arm_and_the_objects_alike(task, device):
    states, actions = busy_steps(task, 16)
    sims = [simulation.Simulation(task, 16, backend=b, device=d) for b, d in (("mujoco", None), ("warp", device))]
    expected, ours = (after_a_step(sim, states, actions) for sim in sims)
    assert len(sims[1].step.calls) == 1  # one graph holds the whole step
    for columns in (slice(ROBOT_DOFS), slice(ROBOT_DOFS, None)):
        travel = np.abs(expected["qpos"] - states["qpos"])[:, columns].max(axis=1)
        error = np.abs(ours["qpos"] - expected["qpos"])[:, columns].max(axis=1)
        assert np.median(travel) > 1e-3 and np.quantile(error / travel, 0.75) < 0.01
    assert np.median(np.abs(ours["touch"] - expected["touch"])) < 0.01
    assert all(np.array_equal(ours[name], expected[name]) for name in ("button_states", "status"))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("task", ["block-lite-double-task2", "switch-lite-5x5-task2"])  # dense and sparse Jacobians
def test_the_fused_solver_does_what_mujoco_warps_own_step_does(task, device):
    """Random velocities make the pads slip, which is where the two solvers' friction cones would differ."""
    states, actions = busy_steps(task, 16)
    fused, own = (simulation.Simulation(task, 16, backend="warp", device=device) for _ in range(2))
    assert isinstance(fused.physics.substep, fused_step.FusedStep)
    own.physics.substep = functools.partial(mjw.step, own.physics.model, own.physics.data)
    states["qvel"] += np.random.default_rng(0).normal(0, 2, states["qvel"].shape).astype(np.float32)
    for sim in (fused, own):
        sim.physics.substeps, sim.physics.model.opt.iterations = 1, 50
    ours, expected = (after_a_step(sim, states, actions) for sim in (fused, own))
    np.testing.assert_allclose(ours["qvel"], expected["qvel"], atol=2e-3)
    np.testing.assert_allclose(ours["sensordata"], expected["sensordata"], atol=0.05, rtol=0.01)

    # A solver stops when its progress is under its tolerance times the trace of its matrix. Ours is no looser.
    physics, diagonal = fused.physics, fused.model.M_rowadr + fused.model.M_rownnz - 1
    inertia, with_servos = (m.numpy().reshape(16, -1)[:, diagonal].sum() for m in (physics.data.M, physics.data.qH))
    assert physics.substep.tolerance.numpy() * with_servos <= fused.model.opt.tolerance * inertia


@pytest.mark.parametrize("task", ["hanoi-lite-single-task2", "bowling-task1"])  # fused, and MuJoCo Warp's own step
def test_objects_sleep_and_a_restored_world_goes_on_to_the_last_bit(task):
    """Two simulations take turns, so each is restored over another state. The third has a second, unrelated world."""
    (episode,) = demonstrate(task, 1)
    plain, *relay = (simulation.Simulation(task, worlds, backend="warp", device="cpu") for worlds in (2, 1, 1))
    plain.reset([episode.seed, 1])
    state, slept = {name: rows[:1] for name, rows in plain.get_state().items()}, 0
    for t, action in enumerate(episode.action[:150]):
        state = after_a_step(relay[t % 2], state, action[None])
        plain.io.action.assign(np.stack([action, action]))
        plain.step()
        np.testing.assert_equal(state, {name: rows[:1] for name, rows in plain.get_state().items()})
        slept += (plain.physics.data.tree_asleep.numpy()[0] >= 0).any()
    assert slept > 10
    assert np.abs(state["qpos"] - episode.states["qpos"][0])[0, ROBOT_DOFS:].max() > 1e-3  # and something woke again


def test_a_scene_with_a_tendon_keeps_mujoco_warps_own_step():
    scene = simulation.build_scene(get_task(LITE))
    assert fused_step.can_fuse(scene.compile())
    scene.add_tendon().wrap_joint("right_driver", 1)
    assert not fused_step.can_fuse(scene.compile())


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
        sim.physics = physics_warp.WarpPhysics(sim.model, sim.state, 2, contacts=1, sleep=True)
    sim.reset([0])
    sim.step()
    assert sim.state.status.numpy()[0] == Outcome.BROKEN


@pytest.mark.parametrize("task", FAMILIES)
def test_our_kernels_compile_for_cuda(task, tmp_path):
    kernels = [
        simulation.family_kernels(family_of(get_task(task))).end_step,
        demonstration_kernel(spec := demonstrator_spec(get_task(task)), choose_controller(spec)),
    ]
    if task == FAMILIES[0]:
        kernels += [simulation.begin_step, step_buffer.record, physics_warp.load_worlds]
        kernels += [fused_step.add_forces, cameras.pose_scene, tracer.trace_colours, culling.place_shapes]
        kernels += [control._write_joint_deltas, sensor_kernels.write_extrinsics, goals.overlay_markers]
    for kernel in kernels:
        wp.compile_aot_module(kernel.module, arch=90, module_dir=tmp_path, use_ptx=True)
        assert any(kernel.func.__name__ in path.read_text() for path in tmp_path.glob("*.ptx"))


@pytest.fixture
def machine_with_a_card(tmp_path, monkeypatch):
    """An NVIDIA card is fitted and its driver is loaded, but Warp has found no device."""
    (tmp_path / "card").mkdir()
    for name, text in {"card/vendor": "0x10de", "card/class": "0x030200", "driver": ""}.items():
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(devices, "PCI_DEVICES", tmp_path)
    monkeypatch.setattr(devices, "DRIVER_FILE", tmp_path / "driver")
    monkeypatch.setattr(wp, "get_cuda_devices", list)
    monkeypatch.setattr(wp, "is_conditional_graph_supported", lambda: wp.get_cuda_driver_version() >= (12, 4))
    monkeypatch.setattr(wp, "get_cuda_driver_version", lambda: (13, 0))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    physics.warn_of_unused_gpu.cache_clear()
    return tmp_path


@pytest.mark.parametrize(
    ("driver", "memory_pools", "reason"),
    [
        (None, None, "driver is not loaded"),
        ((11, 8), None, "supports CUDA 11.8, and the physics needs 12.4"),
        ((12, 2), True, "supports CUDA 12.2, and the physics needs 12.4"),
        ((13, 0), None, "CUDA finds no device"),
        ((13, 0), False, "no CUDA memory pools"),
    ],
)
def test_auto_says_why_it_leaves_a_gpu_unused(driver, memory_pools, reason, machine_with_a_card, monkeypatch, caplog):
    monkeypatch.setattr(wp, "get_cuda_driver_version", lambda: driver)
    if driver is None:
        devices.DRIVER_FILE.unlink()
    if memory_pools is not None:
        monkeypatch.setattr(wp, "get_cuda_devices", lambda: [types.SimpleNamespace(is_mempool_supported=memory_pools)])
    assert physics.choose_backend("auto") == physics.choose_backend("auto") == ("mujoco", "cpu")
    assert len(caplog.messages) == 1 and reason in caplog.text
    with pytest.raises(UsageError, match=reason):
        physics.choose_backend("auto", "cuda")


def test_auto_says_nothing_if_there_is_no_gpu_or_it_is_not_wanted(machine_with_a_card, monkeypatch, caplog):
    physics.choose_backend("mujoco"), physics.choose_backend("auto", "cpu")
    with monkeypatch.context() as hidden:
        hidden.setenv("CUDA_VISIBLE_DEVICES", "")
        physics.choose_backend("auto")
    devices.DRIVER_FILE.unlink()
    (machine_with_a_card / "card/vendor").write_text("0x8086")
    physics.choose_backend("auto")
    assert not caplog.messages


def test_an_environment_says_so_if_torch_cannot_use_the_gpu(machine_with_a_card, monkeypatch, caplog):
    monkeypatch.setattr("ocbench_data.envs.torch_bridge.usable_gpus", lambda: ["cuda:0"])
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    assert BatchedEnv(LITE, 1).sim.backend == "mujoco" and "build of torch" in caplog.text


@pytest.mark.parametrize("usual_folder_is_open_to_others", [False, True])
def test_without_a_home_kernels_go_to_a_private_temporary_folder(usual_folder_is_open_to_others, tmp_path):
    (tmp_path / "home").touch()  # a file stops even root
    usual = tmp_path / f"ocbench-kernels-{os.getuid()}"
    if usual_folder_is_open_to_others:
        usual.mkdir()
        usual.chmod(0o777)
    code = (
        "import os, warp; os.environ.pop('XDG_CACHE_HOME', 0); os.environ.pop('WARP_CACHE_PATH', 0)\n"
        "from ocbench_data.sim.devices import start_warp; start_warp(); folder = warp.config.kernel_cache_dir\n"
        "print(folder, os.access(folder, os.W_OK))"
    )
    done = run("python", "-c", code, env={"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path)})
    folder, writable = done.stdout.split()
    assert writable == "True" and folder.startswith(str(tmp_path))
    assert folder.startswith(f"{usual}/") != usual_folder_is_open_to_others
