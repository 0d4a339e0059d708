"""The oracle: its actions, its subtasks, and the states that it accepts."""

import numpy as np
import pytest
import torch
from helpers import demonstrate, generate

from ocbench_data import BatchedEnv, ChunkDataset, Oracle, UsageError, load_dataset


def follow(env, oracle, length):
    """Follow the oracle in chunks of `length` until every episode has ended, and return the mean return."""
    returns = 0
    for _ in range(0, env.task.step_limit, length):
        for action in torch.from_numpy(oracle.chunk(env.get_state(), length)).unbind(1):
            step = env.step(action)
            returns += step.reward
        if (step.terminated | step.truncated).all():
            break
    return float(returns.mean())


@pytest.mark.parametrize("length", [1, 25])
def test_the_oracle_finishes_from_states_that_a_noisy_policy_reached(length):
    task, count, rng = "block-single-task1", 40, np.random.default_rng(0)
    env, oracle = BatchedEnv(task, count, backend="mujoco", autoreset=False, sleep=True), Oracle(task, backend="mujoco")
    env.reset(0)
    stops, reached = rng.integers(20, 400, count), env.get_state()
    for t in range(stops.max()):
        if t % 10 == 0:
            noise = rng.normal(0, (0.1, 0.1, 0.1, 0.05, 0.05, 0.2, 0.5), (count, 7))
        step = env.step(torch.from_numpy(oracle.action(env.get_state()) + noise))
        live = (t < stops) & ~step.terminated.numpy()
        for name, rows in env.get_state().items():
            reached[name][live] = rows[live]
    env.set_state({name: reached[name] for name in ("qpos", "qvel", "touch")})
    assert follow(env, oracle, length) >= 0.8


@pytest.mark.parametrize(
    ("task", "least"),
    [
        ("block-lite-double-task2", 0.75),
        ("chamber-lite-easy-task2", 0.5),
        ("switch-lite-4x4-task2", 0.75),
        ("hanoi-lite-double-task2", 0.75),
        ("bowling-task1", 0.1),
    ],
)
def test_the_oracle_solves_every_family(task, least):
    env = BatchedEnv(task, 4, backend="mujoco", autoreset=False, sleep=True)
    env.reset(0)
    assert follow(env, Oracle(task, backend="mujoco"), 1) >= least


def test_asking_disturbs_nothing():
    asked, alone = (BatchedEnv("hanoi-lite-single-task2", 2, backend="mujoco") for _ in range(2))
    oracle = Oracle(asked.task, backend="mujoco")
    for env in (asked, alone):
        env.reset(0)
    for _ in range(30):
        action = torch.from_numpy(oracle.chunk(asked.get_state())[:, 0])
        assert torch.equal(asked.step(action).observation, alone.step(action).observation)


def test_rows_of_a_dataset_are_states_and_observations_are_not():
    (episode,) = demonstrate("chamber-lite-easy-task1", 1)
    oracle = Oracle("chamber-lite-easy-task1", backend="mujoco")
    assert oracle.chunk({key: rows[:5] for key, rows in episode.states.items()}).shape == (5, 3, 7)
    assert oracle.action({key: rows[0] for key, rows in episode.states.items()}).shape == (7,)
    with pytest.raises(UsageError, match="simulator states"):
        oracle.action(episode.states["observation.state"])
    with pytest.raises(UsageError, match="button_states"):
        oracle.action({key: episode.states[key] for key in ("qpos", "qvel")})


def test_each_world_gets_choices_of_its_own_that_follow_its_seed():
    env = BatchedEnv("switch-lite-3x3-task1", 16, backend="mujoco")
    env.reset([0] * 16)
    states = env.get_state() | {"seed": np.arange(16, dtype=np.uint64)}
    actions = Oracle(env.task, variety=0, backend="mujoco").action(states)
    assert actions.std(0).max() > 0.01  # they do not all aim for the same colour
    backwards = Oracle(env.task, variety=0, backend="mujoco").action(
        {name: rows[::-1] for name, rows in states.items()}
    )
    np.testing.assert_allclose(backwards[::-1], actions, atol=1e-5)


@pytest.mark.parametrize(("task", "count"), [("block-lite-single-task1", 8), ("hanoi-single-task1", 3)])
def test_the_spline_oracle_is_near_the_demonstrators_on_their_own_states(task, count):
    oracle = Oracle(task, motion="spline", variety=0, backend="mujoco")
    length = oracle.task.chunk_length
    episodes = demonstrate(task, count, mistake_probability=0)
    steps = [(episode, t) for episode in episodes for t in range(0, len(episode) - length, length)]
    states = {key: np.stack([episode.states[key][t] for episode, t in steps]) for key in episodes[0].states}
    chunks = np.stack([episode.action[t : t + length] for episode, t in steps])
    errors = (oracle.chunk(states) - chunks) ** 2 / chunks.var((0, 1))
    assert np.delete(errors, 4, axis=2).mean() < 0.35  # wrist 2 hardly moves. The mean action would give 1.


def test_the_spline_oracle_finishes_a_task_too():
    env = BatchedEnv("block-lite-double-task2", 4, backend="mujoco", autoreset=False, sleep=True)
    env.reset(0)
    assert follow(env, Oracle(env.task, motion="spline", backend="mujoco"), 3) >= 0.75


@pytest.mark.parametrize("task", ["block-lite-single-task1", "chamber-lite-easy-task2", "hanoi-lite-double-task1"])
def test_the_oracles_subtask_is_the_datasets_where_the_state_leaves_no_choice(task, tmp_path):
    demos = load_dataset(generate(tmp_path / "data", task, episodes=3, mistake_probability=0))
    names = ["subtask", "object", "target"]
    stored = [key for key in ("qpos", "qvel", "button_states", "dynamics_info") if key in demos.features]
    chunks = ChunkDataset(demos, chunk_length=1, success=None, columns=names + stored)
    oracle = Oracle(task, backend="mujoco")
    assert oracle.vocabulary == {name: chunks.vocabulary[name] for name in ("subtask", "object")}
    last_segments = demos.segments.groupby("episode_index").tail(1)
    first_steps = np.cumsum(demos.episodes["length"]) - demos.episodes["length"]
    samples = [chunks[int(i)] for i in first_steps.to_numpy() + last_segments["start"].to_numpy()]
    rows = {key: np.stack([sample[key] for sample in samples]) for key in names + stored}
    answer = oracle.subtask(rows)
    for name in names:
        assert answer[name].dtype == rows[name].dtype
        np.testing.assert_allclose(answer[name], rows[name], atol=1e-6)


def test_a_query_gives_the_chunk_and_the_subtask_and_asking_for_a_subtask_changes_no_chunk():
    env = BatchedEnv("block-lite-double-task1", 6, backend="mujoco")
    env.reset(0)
    states, (first, second) = env.get_state(), (Oracle(env.task, backend="mujoco") for _ in range(2))
    subtask, chunk, answer = first.subtask(states), first.chunk(states), second.query(states)
    assert np.array_equal(answer.actions, chunk)
    assert all(np.array_equal(answer.subtask[name], subtask[name]) for name in subtask)
    assert set(subtask["object"]) == {0, 1}
    np.testing.assert_allclose(subtask["target"][:, 1], np.where(subtask["object"] == 0, -0.2, 0.2))

    solved = {name: states[name][0].copy() for name in ("qpos", "qvel")}
    solved["qpos"][[14, 15, 21, 22]] = 0.425, -0.2, 0.425, 0.2
    actions, idle = first.query(solved)
    assert actions.shape == (3, 7) and (idle["subtask"], idle["object"], idle["target"].tolist()) == (-1, -1, [0] * 4)


@pytest.mark.parametrize("action_space", ["joint_position", "end_effector_pose"])
def test_a_chunk_in_another_action_space_makes_the_same_motion(action_space):
    ends = []
    for space in ("joint_delta", action_space):
        env = BatchedEnv("block-lite-single-task1", 3, backend="mujoco", sleep=True, action_space=space)
        start = env.reset(0).clone()
        for action in torch.from_numpy(Oracle(env.task, backend="mujoco").chunk(env.get_state(), 8, space)).unbind(1):
            end = env.step(action).observation
        ends.append(end[:, :6])
    assert (ends[0] - start[:, :6]).abs().max() > 0.1
    torch.testing.assert_close(*ends, atol=1e-3, rtol=0)


def test_the_examples_of_the_demonstrators_page_run(examples):
    v = examples("demonstrators.md")
    assert v.chunks.shape == (8, 25, 7) and v.env.get_state()["step"].tolist() == [1] * 8
    np.testing.assert_allclose(v.subtask["target"][0], [0.425, 0, 0.03, 0])
