"""Checkpoints, and damage to any file of a run."""

import json
import shutil
from importlib.metadata import version

import numpy as np
import pytest
import torch
from helpers import FIXTURES, refusal, run
from hub_stand_in import Repo
from training_helpers import assert_same_state, header_of, tiny

from ocbench_data import UsageError
from ocbench_policies import load_policy
from ocbench_policies.training.trainer import train


@pytest.fixture(scope="module")
def finished(blocks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(tiny(blocks, folder, eval_every=2))
    return folder


def damaged_copies(content, count, seed=0):
    """Truncations and single changed bytes. Half of the changes are one bit, within the header of a checkpoint."""
    rng = np.random.default_rng(seed)
    header = min(len(content), 8 + int.from_bytes(content[:8], "little"))
    for _ in range(count):
        yield content[: rng.integers(len(content))]
        for end, flipped in ((len(content), rng.integers(1, 256)), (header, 1 << rng.integers(8))):
            changed = bytearray(content)
            changed[rng.integers(end)] ^= int(flipped)
            yield bytes(changed)


def assert_one_line_about(path, error):
    assert str(path) in str(error) and "\n" not in str(error)


def test_any_damage_to_a_policy_gives_the_same_policy_or_one_line(finished, tmp_path):
    whole, path = load_policy(finished), tmp_path / "policy.safetensors"
    for content in damaged_copies((finished / path.name).read_bytes(), 300):
        path.write_bytes(content)
        try:
            loaded = load_policy(path)
        except UsageError as error:
            assert_one_line_about(path, error)
        else:
            assert loaded.architecture == whole.architecture
            torch.testing.assert_close(loaded.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_damage_to_a_policy_of_format_version_1_never_gives_a_traceback(tmp_path):
    path, refused = tmp_path / "policy.safetensors", 0
    for content in damaged_copies((FIXTURES / "policy-v1-bc.safetensors").read_bytes(), 200):
        path.write_bytes(content)
        try:
            load_policy(path)  # it has no checksum, so a changed weight goes unnoticed
        except UsageError as error:
            assert_one_line_about(path, error)
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("name", ["config.json", "metrics.jsonl", "result.json", "policy.safetensors"])
def test_repeating_the_command_mends_any_damage_to_a_copy(name, blocks, finished, tmp_path):
    folder, whole = shutil.copytree(finished, tmp_path / "run"), (finished / name).read_bytes()
    for content in damaged_copies(whole, 5):
        (folder / name).write_bytes(content)
        assert train(tiny(blocks, folder, eval_every=2)) == json.loads((finished / "result.json").read_text())
        if name == "policy.safetensors":
            torch.testing.assert_close(load_policy(folder).state_dict(), load_policy(finished).state_dict())
        else:
            assert (folder / name).read_bytes() == whole


def test_any_damage_to_the_trainers_file_gives_the_same_run_or_one_line(blocks, finished, tmp_path):
    train(tiny(blocks, shutil.copytree(finished, tmp_path / "whole"), steps=6))
    for content in damaged_copies((finished / "trainer.safetensors").read_bytes(), 30):
        path = shutil.copytree(finished, tmp_path / "run", dirs_exist_ok=True) / "trainer.safetensors"
        path.write_bytes(content)
        try:
            train(tiny(blocks, path.parent, steps=6))
        except UsageError as error:
            assert_one_line_about(path, error)
        else:
            assert_same_state(path.parent, tmp_path / "whole")


def test_the_remedy_for_a_damaged_trainers_file_keeps_the_weights(blocks, finished, tmp_path, capsys):
    path = shutil.copytree(finished, tmp_path / "run") / "trainer.safetensors"
    path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    with pytest.raises(UsageError, match=r"delete it to go on from policy\.safetensors"):
        train(tiny(blocks, path.parent, steps=5))
    path.unlink()
    train(tiny(blocks, path.parent, steps=5))
    assert "steps 4 to 5" in capsys.readouterr().out
    before, after = (load_policy(folder).state_dict() for folder in (finished, path.parent))
    torch.testing.assert_close(after, before, rtol=0, atol=1e-4)  # one step of Adam, at a rate of 0.95e-4


@pytest.mark.parametrize(
    ("name", "words"), [("policy.safetensors", "from a copy"), ("metrics.jsonl", "delete that line")]
)
def test_damage_to_a_run_of_format_version_1_names_the_file(name, words, blocks, tmp_path):
    path = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run") / name
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UsageError, match=words) as refused:
        train(tiny(blocks, path.parent))
    assert_one_line_about(path, refused.value)


def test_a_policy_of_format_version_2_gives_the_actions_that_it_gave():
    state, noise = torch.linspace(-1, 1, 28)[None], torch.linspace(2, -2, 21)[None]
    actions = load_policy(FIXTURES / "policy-v2-flow.safetensors").act(state, noise)
    np.testing.assert_allclose(actions, json.loads((FIXTURES / "policy-v2.json").read_text())["flow"], atol=1e-5)


def test_a_checkpoint_records_the_versions_of_the_libraries(finished):
    versions = header_of(finished / "policy.safetensors")["versions"]
    assert all(versions[name] == version(name) for name in ("ocbench-data", "torch", "mujoco"))


@pytest.mark.parametrize("name", ["runs/demo", "demo/policy.safetensors"])
def test_a_missing_run_is_not_looked_up_on_the_hub(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("it asked the Hub"))
    with pytest.raises(UsageError, match=f"there is no checkpoint at {name}"):
        load_policy(name)


def test_the_command_refuses_a_folder_without_a_checkpoint_in_one_line(tmp_path):
    assert "no checkpoint" in refusal("ocb-eval", tmp_path)


def test_a_policy_loads_from_the_hub(hub):
    hub.repos["me/policy"] = Repo(private=False)
    hub.repos["me/policy"].commit({"policy.safetensors": (FIXTURES / "policy-v1-fsq.safetensors").read_bytes()})
    code = "from ocbench_policies import load_policy; print(load_policy('me/policy').architecture.head)"
    assert run("python", "-c", code, env=hub.environment).stdout == "fsq\n"
