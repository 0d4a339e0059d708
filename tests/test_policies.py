import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import FIXTURES, LITE
from safetensors.torch import load_file

from ocbench_data import ChunkDataset, UsageError, load_dataset
from ocbench_policies import heads, load_policy, register_head
from ocbench_policies.heads import flow, fsq
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.inputs import blank_batch
from ocbench_policies.models.networks import ResMLP
from ocbench_policies.models.normalization import Normalization
from ocbench_policies.models.policy import Policy
from ocbench_policies.models.vision import random_crop

VISUAL = {"task": f"visual-{LITE}", "encoder": "test_resnet", "resolution": 32, "state_size": 0}


@pytest.mark.parametrize(
    ("name", "expected"), [("bc", [0, 1, 0]), ("l1", [0, 0, 1]), ("flow", [0.25, 0, 0.75]), ("fsq", [0, 0, 1])]
)
def test_of_two_modes_bc_takes_the_mean_flow_draws_both_and_l1_and_fsq_take_the_likelier(name, expected):
    torch.manual_seed(0)
    head = heads.load_head(name)(1, (2, 1), 64, 2)
    optimizer = torch.optim.Adam(head.parameters(), 3e-3)
    steps = 2500 if name == "flow" else 300
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
        optimizer.zero_grad()
        head.loss(torch.zeros(64, 1), (torch.rand(64, 1, 1) - 0.25).sign().expand(-1, 2, 1)).backward()
        optimizer.step()
    chunks = head.act(torch.zeros(1000, 1)).detach()
    shares = [((chunks - centre).abs() < 0.25).all(1).float().mean().item() for centre in (-1, 0.5, 1)]
    assert shares == pytest.approx(expected, abs=0.12)


def tiny(**fields):
    return Policy(
        Architecture(
            **{"task": LITE, "head": "bc", "width": 8, "depth": 2, "chunk_length": 3, "state_size": 28, **fields}
        )
    )


def test_actions_are_normalised_by_their_percentiles_except_the_gripper():
    policy, actions = tiny(), torch.linspace(-0.2, 0.8, 101)[:, None].repeat(1, 7)
    policy.fit_actions(actions)
    expected = torch.tensor([[-1] * 6 + [-0.19], [1] * 6 + [0.79]])
    torch.testing.assert_close(policy.normalization.normalize_actions(actions[[1, 99]]), expected)
    assert policy.normalization.normalize_actions(torch.full((7,), 9.0))[0] == 5


def test_feature_scaling_standardises_and_then_scales_positions():
    policy, states = tiny(state_size=3), torch.randn(500, 3) * torch.tensor([3.0, 0.1, 0]) + 2
    policy.normalization.fit_states(states, ["block_0.x", "block_0.qx", "peg_0.z"], "xyz-10")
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
    features, chunk = (
        policy.features(batch["observation.state"]),
        policy.normalization.normalize_actions(batch["action"]),
    )
    if head == "flow":  # its loss is random, so look at its velocity
        value = policy.head.velocity(features, chunk.flatten(1), torch.full((8, 1), 0.5)).square().mean()
    else:
        value = policy.head.loss(features, chunk)
    assert value.item() == pytest.approx(json.loads((FIXTURES / "policy-v1.json").read_text())[head], rel=1e-4)


def test_the_network_is_the_authors():
    torch.manual_seed(0)
    network, x = ResMLP(5, 3, 64, 4), torch.randn(7, 5)
    entry, *hidden, last = layers = [module for module in network.modules() if isinstance(module, torch.nn.Linear)]

    def activate(h):
        h = h / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3)))
        return (h - h.mean(1, keepdim=True)) / (h.var(1, correction=0, keepdim=True) + 1e-6).sqrt()

    h = activate(entry(x))
    for first, second in zip(hidden[::2], hidden[1::2], strict=True):
        h = activate(h + second(activate(first(h))))
    assert len(hidden) == 4
    torch.testing.assert_close(network(x), last(h))
    for layer in layers:
        assert layer.weight.abs().max().item() == pytest.approx(math.sqrt(6 / sum(layer.weight.shape)), rel=0.03)
        assert not layer.bias.any()


def test_mixed_precision_does_not_round_the_state():
    network = ResMLP(1, 1, 8, 2)
    inputs = inputs_of(network.entry[1])
    with torch.autocast("cpu", torch.bfloat16):
        network(torch.tensor([[3.0], [3.001]]))
    assert (inputs[0][0] != inputs[0][1]).all()


@pytest.mark.parametrize(("shape", "dtype"), [((10, 6), torch.float32), ((32, 32), torch.bfloat16)])
def test_tiny_images_are_kept_from_mixed_precision_so_that_their_gradients_are_finite(shape, dtype):
    encoder = tiny(**VISUAL).encoder
    inputs = inputs_of(encoder.network.layer4)
    with torch.autocast("cpu", torch.bfloat16):
        features = encoder(torch.randint(256, (4, 1, *shape, 3), dtype=torch.uint8))
    features.square().mean().backward()
    assert inputs[0].dtype == dtype and all(weight.grad.isfinite().all() for weight in encoder.parameters())


def inputs_of(module):
    """A list to which each input of the module is appended."""
    inputs = []
    module.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0]))
    return inputs


def test_flow_sees_time_as_65_numbers():
    head = flow.Head(2, (1, 1), 8, 2)
    inputs = inputs_of(head.network)
    head.velocity(torch.zeros(1, 2), torch.zeros(1, 1), torch.tensor([[0.3]]))
    waves = [wave(math.tau * k * 0.3) for wave in (math.cos, math.sin) for k in range(1, 33)]
    assert inputs[0][0, 3:].tolist() == pytest.approx([0.3, *waves], abs=1e-4)


def test_the_quantiser_has_1000_codes_and_keeps_zero_at_zero():
    head = fsq.Head(1, (1, 1), 8, 2)
    codes = head.quantise(torch.linspace(-9, 9, 1001)[:, None].expand(-1, 4)).round()
    assert [column.unique().tolist() for column in codes.T] == [list(range(-4, 4))] + [list(range(-2, 3))] * 3
    assert not head.quantise(torch.zeros(4)).any()
    assert head.tokens_of(head.codes_of(torch.arange(1000))).equal(torch.arange(1000))
    inputs = inputs_of(head.decoder)
    head.decode(torch.zeros(1, 1), torch.tensor([[[3, 2, -2, 1]] * 4]))
    assert inputs[0][0, 1:5].tolist() == [0.75, 1, -1, 0.5]


def test_the_prior_sees_the_start_token_and_earlier_tokens_only():
    head = fsq.Head(1, (1, 1), 8, 2)
    inputs = inputs_of(head.prior)
    head.logits(torch.ones(1, 1), torch.tensor([[5, 6, 7, 8]]))
    third = [torch.ones(1), *head.token_embeddings[[1000, 5, 6]], torch.zeros(256), head.position_embeddings[2]]
    assert inputs[0][0, 2].equal(torch.cat(third))


def test_only_the_prior_of_a_visual_fsq_policy_sees_the_images():
    policy = tiny(head="fsq", **VISUAL)
    features, chunk = torch.randn(2, 3 * policy.encoder.features), torch.rand(1, 3, 7).expand(2, -1, -1)
    codes = policy.head.encode(features, chunk)
    torch.testing.assert_close(*policy.head.decode(features, codes))
    assert not torch.allclose(*policy.head.logits(features, policy.head.tokens_of(codes)))


@pytest.mark.parametrize(("version", "black", "shift"), [(2, 0, 3), (1, -1, 9)])
def test_the_encoder_scales_and_shifts_pixels(version, black, shift):
    torch.manual_seed(0)
    encoder = tiny(**VISUAL | {"resolution": 224, "version": version}).encoder
    encoder.network = torch.nn.Flatten()
    images = torch.zeros(200, 1, 40, 40, 3, dtype=torch.uint8)
    images[:, :, 20:] = 255
    pixels = encoder(images)
    assert (pixels.min(), pixels.max()) == (black, 1)
    assert set(((pixels == 1).sum(1) / 120 - 20).tolist()) == set(range(-shift, shift + 1))


@pytest.mark.parametrize(("version", "expected"), [(2, 0.05), (1, 0.2)])
def test_the_output_is_clipped_in_normalised_units(version, expected):
    policy = tiny(version=version)
    policy.normalization.action_scale[:] = 0.01
    policy.head.act = lambda features: torch.full((1, 3, 7), 20.0)
    assert policy.act(torch.zeros(1, 28)).unique().item() == pytest.approx(expected)


@pytest.mark.parametrize("head", ["bc", "flow", "fsq"])
def test_checkpoints_of_format_version_1_give_the_actions_that_they_gave(head):
    stored = load_file(FIXTURES / "policy-actions-0.2.0.safetensors")
    policy = load_policy(FIXTURES / f"policy-v1-{head}.safetensors")
    torch.manual_seed(0)
    torch.testing.assert_close(policy.act(stored["state"]), stored[head])


def test_a_head_of_ones_own_trains_and_keeps_the_layers_of_its_old_checkpoints(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(Path(heads.__path__[0], "bc.py").read_text())
    monkeypatch.setattr(heads, "__path__", [*heads.__path__, str(tmp_path)])
    old = load_policy(FIXTURES / "policy-v1-bc.safetensors")
    mine, state = Policy(Architecture(**vars(old.architecture) | {"head": "mine"})), torch.randn(2, 28)
    mine.load_state_dict(old.state_dict())
    assert mine.act(state).equal(old.act(state))
    new, chunk = tiny(head="mine"), torch.zeros(2, 3, 7)
    assert new(state, chunk).item() == pytest.approx(F.mse_loss(new.head.act(state), chunk).item())
    del sys.modules["ocbench_policies.heads.mine"]


@pytest.mark.parametrize(
    ("fields", "observation", "complaint"),
    [
        ({}, torch.zeros(28, 1), r"shape \(N, 28\), got \(28, 1\)"),
        ({}, torch.zeros(28), "add the batch axis"),
        ({}, torch.zeros(1, 37), f"observations of {LITE}"),
        ({}, torch.zeros(1, 2, 28), r"shape \(N, 28\)"),
        ({}, torch.zeros(1, 28, dtype=torch.int64), "floating point"),
        ({}, torch.full((1, 28), math.nan), "finite"),
        ({}, {"observation.state": torch.zeros(1, 28)}, "got a dict"),
        ({"history": 2}, torch.zeros(4, 28), r"history, state\) of shape \(N, 2, 28\)"),
        (VISUAL, torch.zeros(1, 3, 64, 64, 3, dtype=torch.uint8), "resolution=32"),
        (VISUAL, torch.zeros(1, 3, 3, 32, 32, dtype=torch.uint8), "height, width, colour"),
        (VISUAL, torch.zeros(1, 3, 32, 32, 3), "uint8"),
        (VISUAL, torch.zeros(1, 28), "visual-"),
    ],
)
def test_a_policy_refuses_input_unlike_its_training_data(fields, observation, complaint):
    with pytest.raises(UsageError, match=complaint):
        tiny(**fields).act(observation)


def test_a_policy_takes_numpy_arrays():
    policy, states = tiny(), np.random.default_rng(0).normal(size=(4, 28))
    assert policy.act(states[::-1]).equal(policy.act(torch.from_numpy(states).float().flip(0)))


def test_a_policy_in_training_acts_without_crops_or_batch_statistics():
    policy, images = tiny(**VISUAL), torch.randint(256, (4, 3, 32, 32, 3), dtype=torch.uint8)
    torch.testing.assert_close(policy.act(images)[:1], policy.act(images[:1]))
    assert all(module.training for module in policy.modules())


def test_percentiles_can_be_fitted_on_more_rows_than_torch_allows():
    normalization = Normalization(0, 2)  # one joint, to save time
    normalization.fit_actions(torch.linspace(0, 1, 2**24 + 1)[:, None].expand(-1, 2))
    assert normalization.action_scale[0].item() == pytest.approx(0.49)


def install_head(folder, monkeypatch, name):
    """Install, as pip would, a package whose entry point gives its head a name."""
    (folder / "outside_head.py").write_text("from ocbench_policies.heads import l1\nclass Mine(l1.Head): pass")
    (info := folder / "outside_head-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: outside-head\nVersion: 1")
    (info / "entry_points.txt").write_text(f"[ocbench_policies.heads]\n{name} = outside_head:Mine")
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delitem(sys.modules, "outside_head", raising=False)


def test_a_head_of_another_package_is_listed_without_being_imported(tmp_path, monkeypatch):
    install_head(tmp_path, monkeypatch, "mine")
    assert "mine" in heads.head_names() and "outside_head" not in sys.modules
    assert type(tiny(head="mine").head).__name__ == "Mine"


@pytest.mark.parametrize("name", ["outside_head", "outside_head:Mine", "..models.networks"])
def test_a_module_is_not_imported_just_because_a_checkpoint_names_it(name, tmp_path, monkeypatch):
    install_head(tmp_path, monkeypatch, "mine")
    with pytest.raises(UsageError, match="unknown head"):
        tiny(head=name)
    assert "outside_head" not in sys.modules


def test_two_heads_cannot_share_a_name(tmp_path, monkeypatch):
    install_head(tmp_path, monkeypatch, "bc")
    with pytest.raises(UsageError, match="each provide"):
        tiny(head="bc")
    with pytest.raises(UsageError, match="already"):
        register_head("flow", flow.Head)


def test_a_registered_head_gets_its_options_and_its_label_columns(monkeypatch):
    class Weighted(torch.nn.Module):
        columns = ("weight",)

        @classmethod
        def from_architecture(cls, architecture, features):
            head = cls()
            head.factor = architecture.head_options["factor"] * features
            return head

        def loss(self, features, chunk, labels):
            return self.factor * labels["weight"].sum()

    monkeypatch.setattr(heads, "_registered", {})
    register_head("weighted", Weighted)
    policy = tiny(head="weighted", head_options={"factor": 2})
    assert policy(torch.zeros(3, 28), torch.zeros(3, 3, 7), {"weight": torch.ones(3)}) == 2 * 28 * 3


def test_actions_of_another_robot_are_neither_clipped_nor_lost_when_rare():
    policy = tiny(task=None, action_space=None, action_size=2, state_keys={"observation.state": 28})
    actions = torch.stack([torch.linspace(100, 500, 1000), torch.zeros(1000)], dim=1)
    actions[7, 1] = 30  # a gripper that closes once
    policy.fit_actions(actions)
    torch.testing.assert_close(policy.to_actions(policy.normalization.normalize_actions(actions)), actions)


def test_absolute_actions_are_clipped_to_their_own_space():
    policy = tiny(action_space="joint_position")
    policy.head.act = lambda features: torch.full((1, 3, 7), -2.0)
    assert policy.act(torch.zeros(1, 28))[0, 0].tolist() == [-2] * 6 + [0]


ROBOT = {"task": None, "action_space": None, "action_size": 2, "state_size": 5}
ROBOT["state_keys"] = {"observation.state": 2, "observation.environment_state": 3}


@pytest.mark.parametrize("history", [1, 2])
def test_a_policy_of_another_robot_uses_each_of_its_vectors_and_cameras(history):
    cameras = {"observation.images.top": (24, 40, 3), "observation.image": (32, 32, 1)}
    policy, rows = tiny(**ROBOT, cameras=cameras, encoder="test_resnet", history=history), (2, history)[:history]
    batch = {key: torch.rand(*rows, size) for key, size in ROBOT["state_keys"].items()}
    batch |= {key: torch.randint(256, (*rows, *shape), dtype=torch.uint8) for key, shape in cameras.items()}
    assert policy(policy.observation_of(batch), torch.zeros(2, 3, 2)).isfinite()
    assert policy(policy.observation_of(blank_batch(policy.architecture, 2)), torch.zeros(2, 3, 2)).isfinite()
    for key in batch:
        assert not policy.act(batch | {key: torch.zeros_like(batch[key])}).equal(policy.act(batch))
    with pytest.raises(UsageError, match=r"takes a dict with .*images\.top"):
        policy.act({"observation.state": batch["observation.state"]})


def test_a_policy_of_a_mixture_acts_on_a_task_as_it_was_trained_on_it():
    double = "block-lite-double-task1"
    policy, state = tiny(tasks=(LITE, LITE, double), state_size=37), torch.randn(1, 28)
    batch = {"observation.state": F.pad(state, (0, 9)).expand(3, -1), "dataset_index": torch.arange(3)}
    trained = policy.act(policy.observation_of(batch))
    torch.testing.assert_close(trained[:2], policy.act(state, task=LITE).expand(2, -1, -1))
    torch.testing.assert_close(trained[2:], policy.act(F.pad(state, (0, 9)), task=double))
    assert not trained[2].equal(trained[0])
    for task, complaint in [(None, "knows several tasks"), (double, "N, 37"), ("bowling-task1", "not trained on")]:
        with pytest.raises(UsageError, match=complaint):
            policy.act(state, task=task)


def test_an_architecture_survives_json():
    architecture = tiny(**ROBOT, cameras={"observation.image": (32, 32, 3)}, encoder="test_resnet").architecture
    assert Architecture.from_stored(json.loads(json.dumps(vars(architecture)))) == architecture


def test_the_examples_of_the_policies_page_run(examples, monkeypatch):
    monkeypatch.setattr(heads, "_registered", {})
    v = examples("policies.md")
    assert v.chunk.shape == (1, 3, 7) and v.env.unwrapped.get_state()["step"] == 1
    assert tiny(head="linear").act(torch.zeros(2, 28)).shape == (2, 3, 7)
