import importlib
import json

import pytest
import torch
from helpers import FIXTURES, LITE

from ocbench_data import BatchedEnv, ChunkDataset, UsageError, load_dataset
from ocbench_policies import Agent, load_policy
from ocbench_policies.control import Controller
from ocbench_policies.evaluation import evaluate, wilson_interval
from ocbench_policies.policy import Architecture, Policy
from ocbench_policies.vision import random_crop


@pytest.mark.parametrize(
    ("name", "expected"), [("bc", [0, 1, 0]), ("l1", [0, 0, 1]), ("flow", [0.25, 0, 0.75]), ("fsq", [0, 0, 1])]
)
def test_of_two_modes_bc_takes_the_mean_flow_draws_both_and_l1_and_fsq_take_the_likelier(name, expected):
    torch.manual_seed(0)
    head = importlib.import_module(f"ocbench_policies.heads.{name}").Head(1, (2, 1), 64, 2)
    optimizer = torch.optim.Adam(head.parameters(), 3e-3)
    for step in range(400):
        optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / 400)
        optimizer.zero_grad()
        head.loss(torch.zeros(64, 1), (torch.rand(64, 1, 1) - 0.25).sign().expand(-1, 2, 1)).backward()
        optimizer.step()
    chunks = head.act(torch.zeros(1000, 1)).detach()
    shares = [((chunks - centre).abs() < 0.25).all(1).float().mean().item() for centre in (-1, 0.5, 1)]
    assert shares == pytest.approx(expected, abs=0.12)


def delays_used(strategy, chunk_length, steps=40, envs=300):
    """Each action says at which step its chunk was predicted, and its place in that chunk."""
    controller, delays = Controller(strategy, chunk_length), []
    for t in range(steps):
        chunk = torch.stack([torch.full((chunk_length,), t), torch.arange(chunk_length)], 1).expand(envs, -1, -1)
        predicted_at, place = controller.action(t, chunk if controller.needs_chunk(t) else None).unbind(1)
        assert (predicted_at + place == t).all()
        delays.append(set(place.tolist()))
    return delays


def test_each_control_strategy_uses_the_observation_and_action_that_it_should():
    torch.manual_seed(0)
    assert delays_used("closed-loop", 1) == delays_used("replanning", 25) == [{0}] * 40
    assert delays_used("open-loop", 25) == [{t % 25} for t in range(40)]
    assert delays_used("delayed", 25) == [{min(t, 24)} for t in range(40)]
    assert delays_used("randomly-delayed", 25) == [set(range(min(t, 9) + 1)) for t in range(40)]


def tiny(**fields):
    return Policy(
        Architecture(
            **{"task": LITE, "head": "bc", "width": 8, "depth": 2, "chunk_length": 3, "state_size": 28, **fields}
        )
    )


def test_evaluation_shows_a_policy_its_latest_observations(monkeypatch):
    policy, shown, states = tiny(history=3), [], []
    monkeypatch.setattr(policy, "act", lambda history: shown.append(history[0]) or torch.zeros(1, 3, 7))
    results = evaluate(policy, 1, backend="mujoco", watch=lambda env: states.append(env.states()[0]))
    assert (results["success_rate"], results["mean_length"]) == (0, 200)
    for t, history in zip(range(0, 200, 3), shown, strict=True):
        assert history.equal(torch.stack([states[max(t - lag, 0)] for lag in (2, 1, 0)]))


def test_evaluation_draws_only_when_the_policy_looks(monkeypatch):
    policy, render, drawn = tiny(task=f"visual-{LITE}", encoder="test_resnet", resolution=32), BatchedEnv.render, []
    monkeypatch.setattr(
        BatchedEnv, "render", lambda env, envs: drawn.append(env.get_state()["step"][0]) or render(env, envs)
    )
    length = evaluate(policy, 1, backend="mujoco")["mean_length"]
    assert drawn == list(range(0, int(length), 3))


def test_any_function_is_evaluated_on_the_same_start_states():
    policy = tiny()
    ours, theirs, options = [], [], {"episodes": 2, "backend": "mujoco"}
    evaluate(policy, watch=lambda env: ours.append(env.states()), **options)
    evaluate(Agent(lambda state: policy.act(state), LITE), watch=lambda env: theirs.append(env.states()), **options)
    assert torch.stack(ours).equal(torch.stack(theirs))
    with pytest.raises(UsageError, match=r"shape \(2, 7\), not \(2, 3, 7\)"):
        evaluate(Agent(torch.nn.Linear(28, 7), LITE), **options)


def test_the_interval_is_wilsons():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_actions_are_normalised_by_their_percentiles_except_the_gripper():
    policy, actions = tiny(), torch.linspace(-0.2, 0.8, 101)[:, None].repeat(1, 7)
    policy.fit_actions(actions)
    expected = torch.tensor([[-1] * 6 + [-0.19], [1] * 6 + [0.79]])
    torch.testing.assert_close(policy.normalised(actions[[1, 99]]), expected)
    assert policy.normalised(torch.full((7,), 9.0))[0] == 5


def test_feature_scaling_standardises_and_then_scales_positions():
    policy, states = tiny(state_size=3), torch.randn(500, 3) * torch.tensor([3.0, 0.1, 0]) + 2
    policy.fit_states(states, ["block_0.x", "block_0.qx", "peg_0.z"], "xyz-10")
    torch.testing.assert_close(policy.features(states).std(0), torch.tensor([10.0, 1, 0]))


def test_a_random_crop_shifts_each_image_by_its_own_whole_pixels():
    torch.manual_seed(0)
    ramp = torch.arange(2500.0).reshape(1, 1, 50, 50).expand(200, 3, 50, 50)
    shifts = (random_crop(ramp, 2) - ramp)[..., 2:-2, 2:-2].flatten(1)
    assert (shifts == shifts[:, :1]).all()
    assert set(shifts[:, 0].tolist()) == {50 * dy + dx for dy in range(-2, 3) for dx in range(-2, 3)}


@pytest.mark.parametrize("head", ["bc", "flow", "fsq"])
def test_checkpoints_of_format_version_1_load_and_give_their_loss(head):
    batch = ChunkDataset(load_dataset(FIXTURES / "dataset-v1", images=False)).gather(torch.arange(8))
    policy = load_policy(FIXTURES / f"policy-v1-{head}.safetensors")
    features, chunk = policy.features(batch["observation.state"]), policy.normalised(batch["action"])
    if head == "flow":  # its loss is random, so look at its velocity
        value = policy.head.velocity(features, chunk.flatten(1), torch.full((8, 1), 0.5)).square().mean()
    else:
        value = policy.head.loss(features, chunk)
    assert value.item() == pytest.approx(json.loads((FIXTURES / "policy-v1.json").read_text())[head], rel=1e-4)
