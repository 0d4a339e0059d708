import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import LITE

from ocbench_data import BatchedEnv, Oracle, UsageError

FAMILIES = [LITE, "chamber-hard-task2", "switch-4x4-task2", "hanoi-double-task2", "bowling-task1"]


@pytest.mark.filterwarnings("ignore:.*infinity")
@pytest.mark.parametrize("task", [*FAMILIES, f"visual-{LITE}"])
def test_gymnasiums_checker_passes(task):
    check_env(gymnasium.make(f"ocbench_data:ocbench/{task}-v0", resolution=32).unwrapped)


def test_a_vector_environment_is_many_single_ones_and_resets_itself():
    envs = gymnasium.make_vec(f"ocbench/{LITE}-v0", num_envs=3, backend="mujoco", max_episode_steps=4)
    single = gymnasium.make(f"ocbench/{LITE}-v0")
    first, _ = envs.reset(seed=10)
    assert np.array_equal(first[2], single.reset(seed=12)[0])
    for actions in np.random.default_rng(0).uniform(-0.1, 0.1, (4, 3, 7)):
        observations, _, terminated, truncated, _ = envs.step(actions)
        assert np.array_equal(observations[2], single.step(actions[2])[0])
    assert truncated.all() and not terminated.any()
    observations, rewards, terminated, truncated, _ = envs.step(actions)
    assert not (observations[:, 6:12].any() or rewards.any() or truncated.any())  # at rest again
    assert not np.allclose(observations, first)


@pytest.mark.parametrize("backend", ["mujoco", "warp"])
def test_a_restored_state_has_the_same_future(backend):
    task = "chamber-lite-easy-task2"
    env, other = (BatchedEnv(task, 2, backend=backend, device="cpu") for _ in range(2))
    oracle = Oracle(task, backend="mujoco")
    env.reset(0)
    for action in torch.from_numpy(oracle.chunk(env.get_state(), 20)).unbind(1):
        env.step(action)
    saved = env.get_state()
    actions = torch.from_numpy(oracle.chunk(saved, 15)).unbind(1)
    future = [env.step(action).observation for action in actions]
    for restored in (env, other):
        restored.set_state(saved)
        assert all(torch.equal(restored.step(a).observation, seen) for a, seen in zip(actions, future, strict=True))


@pytest.mark.parametrize("action", [np.zeros(6), np.zeros((1, 7)), [np.nan] * 7, [np.inf] + [0] * 6])
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env = gymnasium.make(f"ocbench/{LITE}-v0").unwrapped
    env.reset(seed=0)
    with pytest.raises(UsageError, match=r"shape|finite"):
        env.step(action)
    assert env.get_state()["step"] == 0
