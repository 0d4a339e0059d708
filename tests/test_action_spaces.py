"""Actions as joint positions and as end-effector poses: in datasets, in environments, and from one to the other."""

import copy

import gymnasium
import mujoco
import numpy as np
import pytest
import torch
from helpers import FIXTURES, LITE, run, write_numbered
from replay_actions import ABSOLUTE_SPACES, replayed_returns
from test_import import import_into, write_shard

from ocbench_data import BatchedEnv, DatasetError, UsageError, load_dataset
from ocbench_data.actions import convert_actions, get_action_space
from ocbench_data.data.action_spaces import read_actions
from ocbench_data.sim.control import to_joint_deltas

PINCH_FROM_FLANGE, FINGERS_DOWN = (0, 0, -0.2558), (0, 1, 0, 0)


@pytest.mark.parametrize("task", [LITE, "block-single-task1"])
def test_converted_actions_are_the_simulators_servo_targets_and_mujocos_pose_at_them(task):
    env, rng = BatchedEnv(task, 8, backend="mujoco", autoreset=False), np.random.default_rng(0)
    env.reset(0)
    env.step(rng.uniform(-0.3, 0.3, (8, 7)))
    deltas, states, qpos = rng.uniform(-1.5, 1.5, (8, 7)), env.states(), env.get_state()["qpos"]
    env.step(deltas)
    targets = env.get_state()["ctrl"][:, :7] / (1, 1, 1, 1, 1, 1, 0.8)
    for before in ({"states": states}, {"qpos": qpos}):
        np.testing.assert_allclose(
            convert_actions(deltas, "joint_position", env.task.fps, **before), targets, atol=1e-6
        )

    data, quaternion = mujoco.MjData(env.sim.model), np.empty(4)
    for target, pose in zip(
        targets, convert_actions(deltas, "end_effector_pose", env.task.fps, qpos=qpos), strict=True
    ):
        data.qpos[:6] = target[:6]
        mujoco.mj_kinematics(env.sim.model, data)
        flange = data.body("wrist_3")
        mujoco.mju_mulQuat(quaternion, flange.xquat, np.array(FINGERS_DOWN, float))
        position = flange.xpos + flange.xmat.reshape(3, 3) @ PINCH_FROM_FLANGE
        np.testing.assert_allclose(pose, [*position, *quaternion, target[6]], atol=1e-5)


def test_quaternions_keep_their_sign_while_the_wrist_turns_twice_round():
    qpos = np.tile([-1.57, -1.57, 1.57, -1.57, -1.57, 0, 0], (500, 1))
    qpos[:, 5] = np.linspace(-6.28, 6.28, 500)
    quaternions = convert_actions(np.zeros((500, 7)), "end_effector_pose", 50, qpos=qpos)[:, 3:7]
    assert (quaternions[1:] * quaternions[:-1]).sum(axis=1).min() > 0.999


@pytest.mark.parametrize("space", ABSOLUTE_SPACES)
def test_replayed_demonstrations_keep_their_successes(space, blocks):
    demos = load_dataset(blocks)
    successes = np.flatnonzero(demos.episodes["success"])
    assert len(successes) >= 10 and replayed_returns(demos, successes, space).mean() >= 0.95


@pytest.mark.parametrize("space", ABSOLUTE_SPACES)
def test_converting_back_gives_the_stored_deltas(space, blocks):
    demos = load_dataset(blocks)
    actions, stored = read_actions(demos, space, 0, 3), demos.read("action", 0, 3)
    bounds = get_action_space(space)
    assert (actions >= np.float32(bounds.low) - 1e-6).all() and (actions <= np.float32(bounds.high) + 1e-6).all()
    deltas = to_joint_deltas(actions, space, demos.task.fps, states=demos.read("observation.state", 0, 3))
    np.testing.assert_allclose(deltas[:, :6], stored[:, :6], atol=1e-4)
    is_within_stroke = (actions[:, -1] > 0) & (actions[:, -1] < 1)  # beyond it, many deltas give the same target
    np.testing.assert_allclose(deltas[is_within_stroke, 6], stored[is_within_stroke, 6], atol=1e-5)


def test_a_distant_pose_is_approached_within_the_limits_whatever_the_quaternions_sign_or_length():
    env = BatchedEnv("block-single-task1", 3, backend="mujoco", action_space="end_effector_pose")
    env.reset([0, 0, 0])
    actions = torch.tensor([[0.4, 0.3, 0.3, 0, scale, 0, 0, 0.5] for scale in (1, -1, 1e25)])
    env.step(actions)
    assert env.applied_action().abs().max() == 1
    for _ in range(200):
        states = env.step(actions).observation
    np.testing.assert_allclose(states[:, 12:15] / 10 + torch.tensor([0.425, 0, 0]), actions[:, :3], atol=0.01)
    np.testing.assert_allclose(states[:, 15:18], [[1, 0, 1.5]] * 3, atol=0.02)  # the yaw's cosine and sine, and closure


@pytest.mark.parametrize("space", ABSOLUTE_SPACES)
def test_gymnasium_environments_and_their_copies_take_the_space(space):
    single = gymnasium.make(f"ocbench/{LITE}-v0", action_space=space)
    vector = gymnasium.make_vec(f"ocbench/{LITE}-v0", 2, backend="mujoco", action_space=space)
    assert single.action_space == vector.single_action_space
    (state, _), _ = single.reset(seed=0), vector.reset(seed=[0, 0])
    action = convert_actions(np.full(7, 0.1), space, 10, states=state)
    assert single.action_space.contains(action)
    twin = copy.deepcopy(single)
    np.testing.assert_array_equal(vector.step([action, action])[0], [single.step(action)[0], twin.step(action)[0]])
    np.testing.assert_allclose(single.unwrapped.batch.applied_action(), 0.1, atol=1e-4)


def test_a_quaternion_of_zeros_asks_for_no_turn():
    """Rollouts give such actions to the environments that have finished."""
    qpos = np.array([-1.2, -1.5, 1.4, -1.3, -1.6, 0.7, 0.4])
    pose = convert_actions(np.zeros(7), "end_effector_pose", 50, qpos=qpos)
    pose[3:7] = 0
    np.testing.assert_allclose(to_joint_deltas(pose, "end_effector_pose", 50, qpos=qpos), 0, atol=1e-4)


def test_imported_shards_that_observe_only_images_are_converted_from_their_qpos(tmp_path):
    arrays = write_shard(tmp_path / "shard.npz", interval=25, row=(3, 16, 16, 3))
    import_into(tmp_path / "data", tmp_path / "shard.npz")
    targets = read_actions(load_dataset(tmp_path / "data"), "joint_position", 0, 3)
    expected = arrays["qpos"][:, :6] + arrays["actions"][:, :6] * (0.9, 0.9, 0.9, 1.8, 1.8, 1.8)
    np.testing.assert_allclose(targets[:, :6], expected, atol=1e-6)


def test_old_datasets_are_converted_without_a_simulator():
    code = (
        "import sys, ocbench_data; from ocbench_data.data.action_spaces import read_actions\n"
        "for folder in sys.argv[1:]:\n"
        "    demos = ocbench_data.load_dataset(folder)\n"
        "    assert read_actions(demos, 'end_effector_pose', 0, 1).shape == (demos.lengths[0], 8)\n"
        "print({'warp', 'mujoco'} & set(sys.modules))"
    )
    assert run("python", "-c", code, *(FIXTURES / f"dataset-v{version}" for version in (1, 2))).stdout == "set()\n"


def test_what_cannot_be_converted_or_applied_is_refused(tmp_path):
    with pytest.raises(DatasetError, match="joint angles of the benchmark's robot"):
        read_actions(load_dataset(write_numbered(tmp_path, [4])), "joint_position", 0, 1)
    with pytest.raises(UsageError, match="choose from joint_delta, joint_position, end_effector_pose"):
        BatchedEnv(LITE, 1, action_space="cartesian")
    env = BatchedEnv(LITE, 1, backend="mujoco", action_space="end_effector_pose")
    env.reset(0)
    with pytest.raises(UsageError, match=r"end_effector_pose actions must have shape \(1, 8\)"):
        env.step(np.zeros((1, 7)))
    assert env.get_state()["step"] == 0


def test_the_how_to_page_replays_an_episode(examples):
    page = examples("how-to/action-spaces.md")
    assert page.batch["action"].shape == (256, 25, 8)
    assert page.step.success.item() == page.demos.episodes["success"][0]
    np.testing.assert_allclose(page.deltas[0, :6], page.demos[0]["action"][-1, :6], atol=0.01)
