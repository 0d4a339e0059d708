"""The RL agents and DAgger: their values on a problem with a known answer, and their runs."""

import math
import os
import sys

import numpy as np
import pytest
import torch
from helpers import LITE, run
from safetensors.torch import load_file
from training_helpers import CPU, TWO_RANKS, assert_same_state, dying_in_step, tiny

from ocbench_data import Knobs, Outcome, UsageError
from ocbench_policies import load_policy
from ocbench_policies.algorithms import RL_CLASSES, load_algorithm
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.algorithms.optimization import OptimizerSettings
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.critics import BINS, expected_value, hl_gauss_loss
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout import collect
from ocbench_policies.training.online import ReplayBuffer
from ocbench_policies.training.trainer import train

# A chain of three states. The action a in [-1, 1] moves on with probability (2 + a) / 3, and otherwise falls back to
# the first state. Moving on from the last state pays 1 and ends the episode. The data's actions are uniform.
STATES, DISCOUNT = 3, 0.8
ONE_HOT, ACTIONS = torch.eye(STATES), torch.tensor([-0.7, 0.0, 0.7])


@pytest.fixture(autouse=True)
def quick_flows_and_measurements(monkeypatch):
    monkeypatch.setattr("ocbench_policies.heads.flow.EULER_STEPS", 4)
    monkeypatch.setattr("ocbench_policies.training.validation.MEASURED_BATCHES", 1)


def chain_batch(size):
    state, action = torch.randint(STATES, (size,)), 2 * torch.rand(size) - 1
    next_state = torch.where(torch.rand(size) < (2 + action) / 3, state + 1, 0)
    done = next_state == STATES
    return {
        "observation.state": ONE_HOT[state],
        "action": action[:, None, None],
        "n_step.reward": done.float(),
        "n_step.discount": DISCOUNT * ~done,
        "n_step.observation.state": ONE_HOT[next_state % STATES],
        "outcome": torch.where(action > 0, Outcome.SUCCESS, Outcome.TIMEOUT),
    }


def exact_q(v, actions):
    """The (states, actions) values of acting once and then getting `v`. `actions` may differ between the states."""
    onward = (2 + actions) / 3
    return onward * torch.cat([DISCOUNT * v[1:], torch.ones(1)])[:, None] + (1 - onward) * DISCOUNT * v[0]


def value_of_mean_actions(actions):
    """Policy evaluation by dynamic programming. Q is linear in the action, so only each state's mean action counts."""
    v = torch.zeros(STATES)
    for _ in range(100):
        v = exact_q(v, actions[:, None])[:, 0]
    return v


def trained_on_chain(name, steps=600, **hyperparameters):
    torch.manual_seed(0)
    sizes = {"width": 32, "depth": 2, "chunk_length": 1, "state_size": STATES, "action_size": 1}
    architecture = Architecture(task=None, head="flow", action_space=None, head_options={"candidates": 16}, **sizes)
    algorithm = load_algorithm(name)
    agent = algorithm(Policy(architecture, algorithm.actor), target_rate=0.2, **hyperparameters)
    agent.prepare(OptimizerSettings(device=torch.device("cpu"), learning_rate=0.01, schedule="cosine", steps=steps))
    for _ in range(steps):
        agent.update(chain_batch(128))
    return agent.requires_grad_(False)


def assert_q_is_exact(critics, v):
    learned = critics.value(ONE_HOT.repeat_interleave(len(ACTIONS), 0), ACTIONS.repeat(STATES)[:, None])
    torch.testing.assert_close(learned.view(STATES, -1), exact_q(v, ACTIONS), rtol=0, atol=0.04)


def mean_actions(policy, noise_size):
    return policy.act(ONE_HOT.repeat_interleave(200, 0), torch.randn(STATES * 200, noise_size)).view(STATES, -1).mean(1)


def test_a_histogram_that_fits_a_target_has_that_mean_and_the_authors_spread():
    logits = torch.zeros(1, 3, BINS, requires_grad=True)
    hl_gauss_loss(logits, torch.tensor([0.3, 0.777, 4.0])).sum().backward()
    fitted = (1 / BINS - logits.grad[0]).clamp(min=0)  # the gradient of a cross-entropy is prediction minus target
    means, centres = expected_value(fitted.log()), (torch.arange(BINS) + 0.5) / BINS
    torch.testing.assert_close(means, torch.tensor([0.3, 0.777, 1 - 0.7 / BINS]), rtol=0, atol=0.1 / BINS)
    spread_in_bins = (fitted[0] * (centres - 0.3).square()).sum().sqrt() * BINS
    assert spread_in_bins == pytest.approx(math.hypot(0.75, 12**-0.5), abs=0.01)  # a bin's width adds its own variance


def test_ifql_learns_the_expectile_values_and_picks_better_actions_than_the_data():
    agent, v = trained_on_chain("ifql", expectile=0.9, clone_successes_only=False), torch.zeros(STATES)
    for _ in range(1000):  # V moves to where the weighted errors balance
        errors = exact_q(v, torch.linspace(-1, 1, 201)) - v[:, None]
        v = v + (torch.where(errors > 0, 0.9, 0.1) * errors).mean(1)
    assert (v > value_of_mean_actions(torch.zeros(STATES)) + 0.08).all()
    torch.testing.assert_close(agent.v.value(ONE_HOT), v, rtol=0, atol=0.04)
    assert_q_is_exact(agent.policy.head.q, v)
    assert (mean_actions(agent.policy, agent.policy.noise_size) > 0.6).all()


def test_ifql_can_clone_the_successes_alone():
    flow = trained_on_chain("ifql", steps=100, expectile=0.5, clone_successes_only=True).policy.head.flow
    assert flow.act(ONE_HOT.repeat(200, 1)).mean() == pytest.approx(0.5, abs=0.1)  # the mean of the positive actions


def test_advantage_conditioning_learns_the_datas_values_and_acts_better():
    agent = trained_on_chain("advantage", expectile=0.5, good_share=0.3)
    v = value_of_mean_actions(torch.zeros(STATES))
    torch.testing.assert_close(agent.v.value(ONE_HOT), v, rtol=0, atol=0.04)
    assert_q_is_exact(agent.q, v)
    # The good samples are those that moved on. By Bayes' rule their mean action is 1/6.
    assert mean_actions(agent.policy, 1).mean() == pytest.approx(1 / 6, abs=0.08)


def test_fql_learns_the_values_of_its_own_improved_actor():
    agent = trained_on_chain("fql", distillation_weight=0.05)
    actions = mean_actions(agent.policy, 1)
    assert (actions > 0.25).all()
    assert_q_is_exact(agent.q, value_of_mean_actions(actions))


def test_dsrl_learns_the_values_of_its_own_improved_actor_and_of_noise():
    agent = trained_on_chain("dsrl", steps=1000, initial_temperature=0.01)
    actions = mean_actions(agent.policy, 1)
    v, noise = value_of_mean_actions(actions), torch.full((STATES, 1), -0.4)
    assert (actions > 0.15).all()
    assert_q_is_exact(agent.q, v)
    decoded = agent.policy.head.decode(ONE_HOT, noise)[:, 0]
    torch.testing.assert_close(agent.noise_q.value(ONE_HOT, noise), exact_q(v, decoded)[:, 0], rtol=0, atol=0.04)

    # Its log-density is that of torch's own tanh-transformed Gaussian.
    head, draw = agent.policy.head, torch.full((STATES, 1), -1.0)
    hidden, (noise, log_density) = head.trunk(ONE_HOT), head.steer(ONE_HOT, draw)
    gaussian = torch.distributions.Normal(head.mean(hidden), head.log_deviation(hidden).exp())
    squashed = torch.distributions.TransformedDistribution(gaussian, torch.distributions.TanhTransform())
    torch.testing.assert_close(log_density, squashed.log_prob(2 * noise)[:, 0], rtol=0, atol=1e-3)


@pytest.mark.parametrize(("name", "options"), [("fql", "distillation_weight"), ("dsrl", "initial_temperature")])
def test_an_actors_loss_changes_only_the_actor(name, options):
    agent = trained_on_chain(name, steps=1, **{options: 1.0}).requires_grad_(True)
    agent.zero_grad()
    agent(chain_batch(8))["actor"].backward()
    changed = [key for key, weight in agent.named_parameters() if weight.grad is not None]
    assert changed and all(key.startswith("policy.head.") and "flow" not in key for key in changed)


def test_a_full_replay_buffer_keeps_the_latest_samples_and_is_restored_exactly():
    buffer, restored = ReplayBuffer(5), ReplayBuffer(5)
    for start, stop in ((0, 3), (3, 10), (10, 12)):
        buffer.add({"action": torch.arange(start, stop)})
    restored.load_state_tensors(buffer.state_tensors())
    for each in (buffer, restored):
        each.add({"action": torch.tensor([12])})
    first, second = (each.draw(100, np.random.default_rng(0))["action"] for each in (buffer, restored))
    assert set(first.tolist()) == {8, 9, 10, 11, 12} and first.equal(second)


@pytest.mark.parametrize("name", ["dagger", *RL_CLASSES])
def test_an_online_run_resumes_exactly_and_its_checkpoint_acts_as_it_did(name, blocks, tmp_path):
    options = {"algorithm": name, "online_from": 1, "online_every": 2, "online_episodes": 1, "eval_every": 2}
    options |= {"chunk_length": 25, "history": 2}  # long chunks make the episodes quick
    update, updates = Algorithm.update, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Algorithm, "update", lambda agent, batch: updates.append((agent, batch)) or update(agent, batch))
        train(tiny(blocks, tmp_path / "whole", **options))
    with dying_in_step(3):
        train(tiny(blocks, tmp_path / "killed", **options))
    train(tiny(blocks, tmp_path / "killed", **options))
    assert_same_state(tmp_path / "killed", tmp_path / "whole")

    agent, batch = updates[-1]
    played = load_file(tmp_path / "whole/trainer.safetensors")["replay/observation.state"]
    from_buffer = (batch["observation.state"][:, None] == played).flatten(2).all(2).any(1)
    assert from_buffer.tolist() == [False] * 8 + [True] * 8
    loaded = load_policy(tmp_path / "whole")
    noise = torch.randn(16, loaded.noise_size) if loaded.noise_size else None
    assert loaded.act(batch["observation.state"], noise).equal(agent.policy.act(batch["observation.state"], noise))


def test_dagger_keeps_the_oracles_answers_and_executes_the_share_that_is_asked(blocks, tmp_path, monkeypatch):
    rollouts, played = collect.rollouts, []
    monkeypatch.setattr(collect, "rollouts", lambda *a, **k: played.extend(rollouts(*a, **k)) or played[-2:])
    options = {"algorithm": "dagger", "online_episodes": 2, "steps": 1, "action_space": "end_effector_pose"}
    train(tiny(blocks, tmp_path / "oracle", oracle_share=1, **options))
    assert [episode["outcome"] for episode in played] == ["success"] * 2
    train(tiny(blocks, tmp_path / "policy", oracle_share=0, **options))
    assert "success" not in [episode["outcome"] for episode in played[2:]]

    # The two runs start from the same states, so their first labels are the same, whoever acts.
    led, alone = (load_file(tmp_path / name / "trainer.safetensors") for name in ("oracle", "policy"))
    assert alone["replay/action"].shape[1:] == (3, 8) and alone["replay/action"][0].equal(led["replay/action"][0])
    assert alone["replay/observation.state"].equal(torch.cat([each["observation.state"][::3] for each in played[2:]]))


def test_a_finished_offline_run_can_be_fine_tuned_online(blocks, tmp_path):
    offline = {"algorithm": "fql", "schedule": "constant", "chunk_length": 25}
    online = offline | {"steps": 3, "online_from": 2, "online_episodes": 1}
    train(tiny(blocks, tmp_path / "tuned", steps=2, **offline))
    with pytest.raises(UsageError, match="online_from"):
        train(tiny(blocks, tmp_path / "tuned", **online | {"online_from": 1}))
    for name in ("tuned", "whole"):
        train(tiny(blocks, tmp_path / name, **online))
    assert_same_state(tmp_path / "tuned", tmp_path / "whole")
    (tmp_path / "whole/trainer.safetensors").unlink()
    with pytest.raises(UsageError, match="holds the critics"):
        train(tiny(blocks, tmp_path / "whole", **online | {"steps": 4}))


def test_an_rl_agent_streams_failures_too(tmp_path, monkeypatch):
    update, outcomes = Algorithm.update, set()
    monkeypatch.setattr(Algorithm, "update", lambda *a: outcomes.update(a[1]["outcome"].tolist()) or update(*a))
    data = {"streaming": True, "episodes": 6, "knobs": Knobs(mistake_probability=0.6)}
    result = train(tiny(None, tmp_path, algorithm="ifql", clone_successes_only=True, **data))
    assert outcomes > {Outcome.SUCCESS} and result["val_q_loss"] > 0


TWO_RANKS_ONLINE = """
import sys
from pathlib import Path
import torch
from training_helpers import assert_same_state, dying_in_step, tiny
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.training import trainer, validation

data, out = map(Path, sys.argv[1:])
validation.MEASURED_BATCHES, agents, prepare = 1, [], Algorithm.prepare
Algorithm.prepare = lambda agent, settings: agents.append(agent) or prepare(agent, settings)
for name in ("dagger", "ifql", "fql", "dsrl", "advantage"):
    options = {"algorithm": name, "online_from": 1, "online_episodes": 1, "chunk_length": 25, "schedule": "constant"}
    for folder, steps in (("resumed", 2), ("resumed", 3), ("whole", 3)):
        trainer.train(tiny(data, out / name / folder, steps=steps, **options))
    assert_same_state(out / name / "resumed", out / name / "whole")
    weights = torch.nn.utils.parameters_to_vector(agents[-1].parameters()).detach()
    both = [torch.empty_like(weights) for _ in range(2)]
    torch.distributed.all_gather(both, weights)
    assert both[0].equal(both[1])
"""


def test_two_ranks_keep_the_same_networks_and_resume_exactly(blocks, tmp_path):
    (tmp_path / "script.py").write_text(TWO_RANKS_ONLINE)
    environment = CPU | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = run("torchrun", *TWO_RANKS, tmp_path / "script.py", blocks, tmp_path, env=environment).stdout
    assert output.count("steps 2 to 3 with batches of 16, on 2 x cpu") == 5


@pytest.mark.parametrize("name", RL_CLASSES)
def test_an_agents_losses_compile_into_one_graph(name):
    options = {"expectile": 0.5, "clone_successes_only": True, "good_share": 0.3}
    options |= {"distillation_weight": 1.0, "initial_temperature": 1.0}
    agent = trained_on_chain(name, 1, **{key: options[key] for key in load_algorithm(name).hyperparameters[1:]})
    batch, losses = chain_batch(8), []
    for compute in (agent, torch.compile(agent, backend="eager", fullgraph=True)):
        torch.manual_seed(0)
        losses.append(compute(batch))
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"expectile": 0.9}, "--expectile is for --algorithm ifql, advantage"),
        ({"algorithm": "fql", "policy": "l1"}, "brings its own flow"),
        ({"algorithm": "dsrl", "action_space": "joint_position"}, "does not work with --action-space"),
        ({"algorithm": "dagger", "task": f"visual-{LITE}"}, "does not work with a visual- task"),
        ({"algorithm": "ifql", "online_from": 4}, "must be below --steps"),
        ({"algorithm": "ifql", "online_from": 10**6, "steps": None}, "must be below --steps"),
        ({"algorithm": "ifql", "online_episodes": 5}, "needs --online-from"),
        ({"algorithm": "ifql", "width": 10**6}, "needs about"),
        ({"algorithm": "sac"}, "choose from cloning, dagger"),
    ],
)
def test_flags_that_an_algorithm_cannot_use_are_refused_at_once(fields, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=words):
        train(tiny(None, None, episodes=1, **fields))
    assert not list(tmp_path.iterdir())
