"""The robot against the benchmark's figures, and our kinematics against MuJoCo's."""

import mujoco
import numpy as np
import pytest
from helpers import demonstrate

from ocbench_data import get_task
from ocbench_data.arm import ARM, DRIVER, PINCH_AT_HOME
from ocbench_data.tasks.simulation import Simulation, build_scene

PINCH, CLOSURE, TOUCH = slice(12, 15), 17, 18
SERVO_SHARES = {"block-single-task1": (0.20, 0.34, 0.096), "block-lite-single-task1": (0.69, 0.86, 0.40)}


def at_home(task="block-single-task1", block=(0.3, -0.4, 0.03)):
    """Return a simulation with the arm at its home pose, and the block out of the way."""
    sim = Simulation(task, 1, backend="mujoco")
    qpos = np.r_[[link.home for link in ARM], np.zeros(8), block, 1, 0, 0, 0]
    sim.set_state({"qpos": qpos[None], "qvel": np.zeros((1, 20))})
    return sim


def hold(sim, steps, gripper=0.0):
    """Take some steps with a zero action for the arm, and return the last observation."""
    sim.io.action.assign(np.float32([[0, 0, 0, 0, 0, 0, gripper]]))
    for _ in range(steps):
        sim.step()
    return sim.io.observation.numpy()[0].copy()


def test_pinch_pose_agrees_with_mujoco():
    sim = Simulation("block-single-task1", 32, backend="mujoco")
    state = sim.stored_state()
    state["qpos"][:, :6] = np.random.default_rng(0).uniform(-3, 3, (32, 6))
    sim.set_state(state)
    data = mujoco.MjData(sim.model)
    for qpos, observation in zip(state["qpos"], sim.io.observation.numpy(), strict=True):
        data.qpos = qpos
        mujoco.mj_kinematics(sim.model, data)
        flange = data.body("wrist_3")
        rotation = flange.xmat.reshape(3, 3)
        np.testing.assert_allclose(
            observation[PINCH] / 10 + (0.425, 0, 0), flange.xpos + rotation @ (0, 0, -0.2558), atol=1e-5
        )
        np.testing.assert_allclose(observation[15:17], rotation[:2, 0] / np.linalg.norm(rotation[:2, 0]), atol=1e-4)


def test_start_poses_fill_the_start_box_pointing_down():
    sim = Simulation("block-single-task1", 500, backend="mujoco")
    sim.reset(np.arange(500))
    observation = sim.io.observation.numpy()
    pinch = observation[:, PINCH] / 10 + (0.425, 0, 0)
    np.testing.assert_allclose([pinch.min(0), pinch.max(0)], [(0.18, -0.5, 0.2), (0.67, 0.5, 0.35)], atol=0.015)
    np.testing.assert_allclose(observation[:, 1:4].sum(1), -np.pi / 2, atol=1e-3)
    np.testing.assert_allclose(observation[:, 4], -np.pi / 2, atol=1e-3)


@pytest.mark.parametrize(
    ("task", "steps", "sag"), [("block-single-task1", 50, 0.048), ("block-lite-single-task1", 10, 0.033)]
)
def test_the_arm_sags_under_a_zero_action(task, steps, sag):
    assert 0.3322 - hold(at_home(task), steps)[14] / 10 == pytest.approx(sag, rel=0.1)


@pytest.mark.parametrize(
    ("task", "joint", "share"),
    [
        (task, joint, share)
        for task, shares in SERVO_SHARES.items()
        for joint, share in zip((0, 3, 5), shares, strict=True)
    ],
)
def test_a_servo_covers_the_benchmarks_share_of_its_offset(task, joint, share):
    sim = at_home(task)
    action = 0.1 * np.eye(7, dtype=np.float32)[[joint]]
    sim.io.action.assign(action)
    for _ in range(6):
        before = sim.state.qpos.numpy()[0, joint]
        sim.step()
    offset = sim.state.ctrl.numpy()[0, joint] - before
    assert (sim.state.qpos.numpy()[0, joint] - before) / offset == pytest.approx(share, rel=0.04)


def test_the_jaws_shut_in_the_benchmarks_time_and_feel_each_other():
    sim = at_home()
    assert hold(sim, 45, gripper=1)[CLOSURE] / 3 == pytest.approx(0.95, abs=0.02)
    shut = hold(sim, 30, gripper=1)
    assert shut[CLOSURE] / 3 == pytest.approx(0.978, abs=0.003)
    assert shut[TOUCH] == pytest.approx(0.35, abs=0.04)


@pytest.mark.parametrize("action", [0.6, 0.8, 1.0])
def test_a_saturated_servo_does_not_chatter(action):
    model = Simulation("block-lite-single-task1", 1, backend="mujoco", sleep=False).model
    data = mujoco.MjData(model)
    data.ctrl[:6], data.ctrl[6:] = data.qpos[:6], 0.8 * 0.6 * action
    data.ctrl[5] += 1.8 * action
    speeds = []
    for _ in range(20):
        mujoco.mj_step(model, data)
        speeds.append(data.qvel[[5, DRIVER]].copy())
    late = np.array(speeds[10:])
    assert (late.min(axis=0) > 0).all() and np.abs(np.diff(late, 2, axis=0)).max() < 0.3


def test_the_palm_stops_a_held_block_where_the_benchmarks_does():
    model = build_scene(get_task("block-single-task1")).compile()
    data = mujoco.MjData(model)

    def is_touched(depth):
        """Whether a block meets the open gripper when its top is this far above the pinch point."""
        data.qpos[14:17] = np.add(PINCH_AT_HOME, (0, 0, depth - 0.03))
        mujoco.mj_forward(model, data)
        return model.body("wrist_3").id in model.body_weldid[model.geom_bodyid[data.contact.geom]]

    assert is_touched(0.057) and not is_touched(0.052)


def test_plungers_and_pins_rest_at_the_benchmarks_heights():
    for task, entry, height in (("switch-3x3-task1", 14, 0.000462), ("bowling-task1", 23, 0.075221)):
        sim = Simulation(task, 1, backend="mujoco", sleep=False)
        sim.reset([0])
        hold(sim, 20)
        assert sim.state.qpos.numpy()[0, entry] == pytest.approx(height, abs=1e-5)


@pytest.mark.parametrize("task", ["block-lite-quadruple-task3", "hanoi-lite-single-task2", "bowling-task1"])
def test_listed_pairs_give_the_episodes_that_searching_gives(task, monkeypatch):
    assert Simulation(task, 1, backend="mujoco").model.npair
    listed = demonstrate(task, 2)
    monkeypatch.setattr("ocbench_data.sim.pairs.MAX_PAIRS", 0)
    assert not Simulation(task, 1, backend="mujoco").model.npair
    for ours, searched in zip(listed, demonstrate(task, 2), strict=True):
        assert np.array_equal(ours.states["qpos"], searched.states["qpos"])
