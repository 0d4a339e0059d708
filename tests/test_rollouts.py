import numpy as np
import pytest
import torch
from helpers import LITE
from test_evaluation import countdown, lengths_of

from ocbench_data import BatchedEnv, Oracle, UsageError, load_dataset
from ocbench_data.actions import convert_actions
from ocbench_data.seeds import episode_seed
from ocbench_policies import Agent, evaluate, evaluate_episodes, rollouts, save_rollouts
from ocbench_policies.rollout import collect, loop

WIGGLE = Agent(lambda state, noise: 0.05 * noise.reshape(-1, 3, 7), LITE, noise_size=21)


@pytest.mark.parametrize("num_envs", [1, 4, 30])
def test_a_memory_follows_its_episode_while_others_end_and_new_ones_start(num_envs):
    memory = torch.full((30,), torch.nan)

    def act(observation, context):
        memory[context.env_index[context.reset]] = observation[context.reset, 0]  # only the first shows the length
        assert (memory[context.env_index] - context.step).equal(observation[:, 0])
        assert context.env_index.max() < context.num_envs <= num_envs
        return memory[context.env_index, None, None].expand(-1, 1, 7) / 8

    result = evaluate_episodes(Agent(act, context=True), 30, env=[countdown(limit=8) for _ in range(num_envs)])
    assert result.episodes["return"].tolist() == (lengths_of(30) ** 2 / 8).tolist()


def test_a_visual_agent_can_ask_for_the_state_of_exactly_its_rows(monkeypatch):
    monkeypatch.setattr(loop, "IMAGES_PER_PASS", 2)
    calls, states = [], []

    def act(images, context):
        calls.append((context.env_index.tolist(), context.proprioception(), context.simulator_state()))
        return torch.zeros(len(images), 200, 7)

    agent = Agent(act, f"visual-{LITE}", chunk_length=200, resolution=16, context=True)
    evaluate(agent, 3, backend="mujoco", watch=lambda env: states or states.append((env.states(), env.get_state())))
    assert [indices for indices, *_ in calls] == [[0, 1], [2]]
    for indices, robot, state in calls:
        assert robot.equal(states[0][0][indices, :19])
        np.testing.assert_array_equal(state["qpos"], states[0][1]["qpos"][indices])


def test_a_gymnasium_environment_says_that_it_has_no_simulator_state():
    with pytest.raises(UsageError, match="leave env out"):
        evaluate(Agent(lambda _, context: context.proprioception(), context=True), 1, env=countdown())


def test_a_model_that_returns_its_hidden_state_is_told_what_to_do():
    with pytest.raises(UsageError, match="context=True"):
        evaluate(Agent(lambda state: (torch.zeros(1, 1, 7), torch.zeros(1, 4))), 1, env=countdown())


def test_stored_rollouts_replay_exactly_and_avoid_the_starts_of_evaluation(tmp_path, monkeypatch):
    monkeypatch.setattr(collect, "MAX_ENVS", 2)
    for episodes in (3, 1):
        save_rollouts(WIGGLE, episodes, tmp_path / "data", backend="mujoco")
    demos = load_dataset(tmp_path / "data")
    seeds = demos.episodes["seed"].tolist()
    others = {episode_seed(0, split, index) for split in ("eval", "train", "val") for index in range(100)}
    assert len(set(seeds) - others) == 4 and set(demos.episodes["outcome"]) == {"timeout"}
    env, episode = BatchedEnv(LITE, 1, backend="mujoco", autoreset=False), demos[2]
    states = [env.reset(seeds[2:3])] + [env.step(action[None]).observation for action in episode["action"]]
    assert torch.cat(states).equal(torch.vstack([episode["observation.state"], episode["final.observation.state"]]))
    assert episode["next.truncated"].nonzero().tolist() == [[199]]


def test_the_rollouts_of_a_visual_agent_hold_the_images_that_it_saw(tmp_path):
    seen = []
    act = lambda images: seen.append(images[0]) or torch.full((1, 100, 7), 0.01)  # noqa: E731
    agent = Agent(act, f"visual-{LITE}", chunk_length=100, resolution=16)
    (episode,) = rollouts(agent, 1, backend="mujoco")
    assert episode["observation.images.side"][[0, 100]].equal(torch.stack(seen)[:, 1])
    save_rollouts(agent, 1, tmp_path / "data", backend="mujoco")
    assert load_dataset(tmp_path / "data")[0]["observation.images.side"].equal(episode["observation.images.side"][::3])


def test_extra_outputs_are_recorded_for_the_steps_of_their_chunk():
    agent = Agent(lambda _, at: (torch.zeros(1, 3, 7), {"value": at.step / 2}), LITE, context=True)
    (episode,) = rollouts(agent, 1, backend="mujoco")
    assert episode["value"].tolist() == [step // 3 * 1.5 for step in range(200)]
    assert episode["chunk_start"].nonzero()[:, 0].tolist() == list(range(0, 200, 3))
    with pytest.raises(UsageError, match="rename"):
        next(rollouts(Agent(lambda _: (torch.zeros(1, 3, 7), {"qpos": torch.zeros(1)}), LITE), 1, backend="mujoco"))


@pytest.mark.parametrize("action_space", ["joint_delta", "joint_position"])
def test_an_agent_that_is_the_oracle_succeeds_and_is_labelled_with_its_own_actions(action_space):
    oracle = Oracle(LITE, variety=0, backend="mujoco")
    act = lambda _, context: oracle.chunk(context.simulator_state(), 3, action_space)  # noqa: E731
    agent = Agent(act, LITE, context=True, action_space=action_space)
    (episode,) = rollouts(agent, 1, oracle="chunks", backend="mujoco")
    assert episode["outcome"] == "success" and episode["next.reward"][-1] == 1
    starts = episode["chunk_start"]
    applied = convert_actions(episode["action"], action_space, 10, qpos=episode["qpos"])
    errors = np.abs(episode["oracle.action"][starts, 0].numpy() - applied[starts]).max(1)
    assert errors[0] < 1e-4 and np.median(errors) < 0.005  # later on, some directions are drawn anew for each query
    np.testing.assert_allclose(episode["oracle.target"][starts][-1, :2], [0.425, 0], atol=0.02)
    assert not episode["oracle.action"][~starts].any()


def test_the_dagger_page_runs(examples):
    v = examples("how-to/dagger.md", {"2, 100, 4000": "1, 2, 5"})
    assert len(v.states) == 3 and v.chunks[-1].shape == (len(v.states[-1]), 3, 7) and v.chunks[-1].any()


def test_the_recurrent_policy_page_gives_each_episode_its_own_hidden_state(examples):
    v = examples("how-to/recurrent-policy.md", {"200, 300, 64": "2, 2, 8", "episodes=20": "episodes=2"})
    assert v.scores["episodes"] == 2
    for episode in rollouts(Agent(v.act, LITE, chunk_length=1, context=True), 2, backend="mujoco"):
        expected = v.output(v.gru(episode["observation.state"])[0]).clamp(-1, 1)
        torch.testing.assert_close(episode["action"], expected, atol=1e-4, rtol=0)
