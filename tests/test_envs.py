"""The batched and the Gymnasium environments: stepping, resetting, seeding, saving and copying."""

import copy
import pickle

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from helpers import LITE, demonstrate

from ocbench_data import BatchedEnv, Oracle, Outcome, UsageError

ENV = f"ocbench/{LITE}-v0"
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


@pytest.mark.parametrize(
    "task",
    [
        "block-lite-double-task2",
        "chamber-lite-easy-task2",
        "switch-lite-3x3-task2",
        "hanoi-lite-single-task2",
        "bowling-task1",
    ],
)
def test_stored_actions_replay_exactly_even_when_restored_at_every_step(task):
    (episode,) = demonstrate(task, 1)
    plain, *relay = (BatchedEnv(task, 1, backend="mujoco") for _ in range(3))
    plain.reset([episode.seed])
    state, slept = plain.get_state(), 0
    for t, action in enumerate(episode.action[:300]):
        env = relay[t % 2]
        env.set_state(state)
        for observation in (env.step(action[None]).observation, plain.step(action[None]).observation):
            assert np.array_equal(observation[0], episode.states["observation.state"][t + 1])
        state = env.get_state()
        assert np.array_equal(state["engine"], plain.get_state()["engine"])  # in float64
        slept += (env.sim.physics.batch.get_data(0).tree_asleep >= 0).any()
    assert slept > 10


@pytest.mark.parametrize("damage", ["other back end", "broken island", "missing field"])
def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(damage):
    env = BatchedEnv("block-lite-double-task1", 1, backend="mujoco")
    env.reset(0)
    state = env.get_state()
    if damage == "other back end":
        state["engine"] = np.zeros_like(state["qvel"])
    elif damage == "broken island":
        state["engine"][0, -1] = 1
    else:
        del state["marks"]
    env.reset(1)
    before = env.get_state()
    with pytest.raises(UsageError, match=r"engine|marks"):
        env.set_state(state)
    assert all(np.array_equal(rows, before[name]) for name, rows in env.get_state().items())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("make", [gymnasium.make, lambda *a, **k: gymnasium.make_vec(*a, 2, backend="mujoco", **k)])
def test_a_copy_goes_on_as_the_original_does(make, clone):
    env = make(ENV, max_episode_steps=9, coverage=0.5)
    action = np.full(env.action_space.shape, 0.1, np.float32)
    assert clone(env).reset(seed=0)[0].tolist() == env.reset(seed=0)[0].tolist()
    for _ in range(6):  # the block falls asleep
        env.step(action)
    twin = clone(env)
    futures = [[*(one.step(action)[:4] for _ in range(3)), one.reset()[0]] for one in (env, twin)]
    np.testing.assert_equal(*futures)
    assert np.all(futures[1][2][3])  # truncated at the ninth step


def steps_to_the_end(env, most=300):
    """Return how many more steps the episode lasts, and whether it is then truncated."""
    for count in range(1, most):
        _, _, terminated, truncated, _ = env.step(np.zeros(env.action_space.shape, np.float32))
        if np.any(terminated | truncated):
            return count, bool(np.all(truncated & np.logical_not(terminated)))
    return None


@pytest.mark.parametrize(("asked", "ending"), [(None, (200, True)), (7, (7, True)), (230, (230, True)), (-1, None)])
@pytest.mark.parametrize("mode", [None, "sync", "vector_entry_point"])
def test_max_episode_steps_sets_the_length(mode, asked, ending):
    options = {"max_episode_steps": asked, "backend": "mujoco"}
    env = gymnasium.make_vec(ENV, 1, mode, **options) if mode else gymnasium.make(ENV, **options)
    env.reset(seed=0)
    assert steps_to_the_end(env) == ending


def test_a_rewind_sets_the_step_count_back_for_the_wrapper_too():
    env = gymnasium.make(ENV, max_episode_steps=10)
    env.reset(seed=0)
    for _ in range(4):
        env.step(np.zeros(7, np.float32))
    saved = env.unwrapped.get_state()
    for stepped in (env, env, env.unwrapped):
        assert steps_to_the_end(stepped) == (6, True)
        env.unwrapped.set_state(saved)
    env.unwrapped.set_state({"qpos": saved["qpos"], "qvel": saved["qvel"]})
    assert steps_to_the_end(env) == (10, True)


def test_cutting_bowling_short_truncates_it_rather_than_completing_it():
    envs = gymnasium.make_vec("ocbench/bowling-task1-v0", 1, backend="mujoco", max_episode_steps=5)
    envs.reset(seed=0)
    assert steps_to_the_end(envs) == (5, True)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_autoreset_mode_is_declared_and_does_what_gymnasiums_own_vector_does(mode):
    ours = gymnasium.make_vec(ENV, 2, backend="mujoco", max_episode_steps=3, autoreset_mode=mode)
    theirs = gymnasium.make_vec(ENV, 2, "sync", {"autoreset_mode": mode}, max_episode_steps=3)
    assert ours.metadata["autoreset_mode"] == mode
    results = []
    for envs in (ours, theirs):
        action = np.full((2, 7), 0.2, np.float32)
        seen = [envs.reset(seed=4), envs.step(action)]
        seen.append(envs.reset(seed=[None, 9], options={"reset_mask": np.array([False, True])}))
        seen.append(envs.step(action))
        observation, *rest = envs.step(action)  # the first episode ends, and what follows it is random
        seen.append([observation[1], observation[0, 6:12].any(), *rest])
        if mode != AutoresetMode.DISABLED:
            observation, *rest = envs.step(action)
            seen.append([observation[0, 6:12].any(), *rest[:3]])
        results.append(seen)
    for seen in results:
        if "final_obs" in (info := seen[4][-1]):
            info["final_obs"] = list(info["final_obs"])
    np.testing.assert_equal(*results)


def test_a_vector_that_does_not_reset_itself_says_so():
    envs = gymnasium.make_vec(ENV, 1, backend="mujoco", autoreset=False)
    assert envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED


def test_seeds_may_be_of_any_integer_type_or_none():
    envs, single = gymnasium.make_vec(ENV, 2, backend="mujoco"), gymnasium.make(ENV)
    expected = envs.reset(seed=5)[0]
    for seed in (np.int64(5), np.uint8(5), torch.tensor(5), np.arange(5, 7), torch.arange(5, 7), (5, np.int32(6))):
        assert np.array_equal(envs.reset(seed=seed)[0], expected)
        assert np.array_equal(envs.unwrapped.batch.reset(seed), expected)
    partly = envs.reset(seed=[None, 6])[0]
    assert np.array_equal(partly[1], expected[1]) and not np.array_equal(partly[0], expected[0])
    largest = np.array([2**64 - 1, 0], np.uint64)
    assert np.array_equal(envs.reset(seed=largest)[0][0], single.reset(seed=largest[0])[0])
    for seed in (1.5, -1, [1, 2, 3], [1, 2.0], "12", 2**64 - 1):
        with pytest.raises(UsageError, match="seed"):
            envs.reset(seed=seed)


def test_resets_without_a_seed_follow_from_the_last_seed():
    env = BatchedEnv(LITE, 2, backend="mujoco")
    first, second = (torch.stack([env.reset(3), env.reset(), env.reset()]) for _ in range(2))
    assert torch.equal(first, second) and len(first.flatten(0, 1).unique(dim=0)) == 6


def test_info_is_filled_on_reset_and_reports_success():
    episode = next(episode for episode in demonstrate(LITE, 3) if episode.outcome == Outcome.SUCCESS)
    env = gymnasium.make(ENV)
    _, info = env.reset(seed=episode.seed)
    assert info == {"success": False, "is_success": False, "failure": False, "healthy": True, "broken": False}
    infos = [env.step(action)[4] for action in episode.action]
    assert [info["is_success"] for info in infos] == [False] * (len(infos) - 1) + [True]


@pytest.mark.parametrize("backend", ["mujoco", "warp"])
def test_a_broken_world_ends_in_its_last_sound_state_and_leaves_no_file(backend, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env = BatchedEnv(LITE, 2, backend=backend, device="cpu", resolution=16)
    env.reset(0)
    state = env.get_state()
    state["qvel"][0, :6] = 1e5
    before = env.set_state({"qpos": state["qpos"], "qvel": state["qvel"]})
    step = env.step(torch.zeros(2, 7))
    assert step.outcome.tolist() == [Outcome.BROKEN, Outcome.RUNNING] and step.terminated[0]
    assert torch.equal(step.observation[0], before[0]) and env.render().any()
    for one in (copy.deepcopy(env), env):
        for _ in range(2):
            step = one.step(torch.zeros(2, 7))
        assert step.outcome.tolist() == [Outcome.RUNNING] * 2 and step.observation.isfinite().all()
    assert not list(tmp_path.iterdir())


@pytest.fixture
def default_float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("setting", [torch.inference_mode, lambda: torch.device("meta")])
@pytest.mark.usefixtures("default_float64")
def test_torchs_global_settings_change_nothing(setting):
    def begin():
        env = BatchedEnv(LITE, 1, backend="mujoco", resolution=16)
        return env, [env.reset(0), env.step(np.ones((1, 7))).observation, env.render()]

    with setting():
        inside = begin()
    results = [[*seen, env.step(torch.ones(1, 7)).observation] for env, seen in (inside, begin())]
    assert all(map(torch.equal, *results)) and results[0][-1].dtype == torch.float32


@pytest.mark.parametrize(
    ("task", "options"),
    [(LITE, {"backend": "mujoco"}), (LITE, {"backend": "warp"}), (f"visual-{LITE}", {"sleep": False})],
)
def test_too_many_environments_for_memory_are_refused(task, options, monkeypatch):
    monkeypatch.setattr("ocbench_data.sim.physics.usable_memory", lambda: 2**28)
    with pytest.raises(UsageError, match=r"20,000 worlds need about .* GB.*fewer than"):
        BatchedEnv(task, 20_000, device="cpu", **options)


def test_the_examples_of_the_environments_page_run(examples):
    v = examples("environments.md")
    assert v.batch.step(torch.ones(16, 7)).observation.equal(v.twin.step(torch.ones(16, 7)).observation)
