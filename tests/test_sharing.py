"""Publishing a run as a model repo."""

import json
import shlex
import shutil

import pytest
import torch
from helpers import FIXTURES, LITE
from hub_stand_in import Repo
from training_helpers import tiny

from ocbench_data import Knobs, get_task
from ocbench_data.cli import publish
from ocbench_data.cli.command import parse
from ocbench_data.store.card_text import Card
from ocbench_policies import load_policy
from ocbench_policies.training import runs
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.sharing import model_card, training_command
from ocbench_policies.training.trainer import train


@pytest.fixture
def connected_hub(hub, monkeypatch):
    """The stand-in, as this process's own Hub."""
    for name, value in hub.environment.items():
        monkeypatch.setenv(name, value)
    constants = {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": hub.environment["HF_HOME"],
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
    }
    for name, value in constants.items():
        monkeypatch.setattr(f"huggingface_hub.constants.{name}", value)
    return hub


def files_of(repo):
    return repo.commits[repo.refs["main"]]


def test_a_pushed_run_opens_and_a_later_push_keeps_what_people_wrote(blocks, connected_hub, tmp_path, capsys):
    folder, options = tmp_path / "run", {"algorithm": "ifql", "candidates": 2, "eval_episodes": 1, "test_mse": False}
    train(tiny(blocks, folder, steps=1, **options))
    publish.push([str(folder), "--repo", "me/policy"])
    repo = connected_hub.repos["me/policy"]
    assert repo.private and "is private" in capsys.readouterr().out
    assert sorted(files_of(repo)) == ["README.md", "config.json", "metrics.jsonl", "policy.safetensors"]
    assert not any(str(path).encode() in content for content in files_of(repo).values() for path in (blocks, tmp_path))

    repo.commit(files_of(repo) | {"README.md": files_of(repo)["README.md"] + b"\nMy own note.\n"})
    train(tiny(blocks, folder, steps=2, **options))
    publish.push([str(folder), "--repo", "me/policy"])
    card = files_of(repo)["README.md"].decode()
    assert "My own note." in card and "| 2 | 1 | 0.0% (0.0% to 79.3%) |" in card and card.count("ocb-train") == 1
    torch.testing.assert_close(load_policy("me/policy").state_dict(), load_policy(folder).state_dict(), rtol=0, atol=0)

    with pytest.raises(SystemExit, match="something other than this run"):
        publish.push([str(shutil.copytree(FIXTURES / "run-v2", tmp_path / "other")), "--repo", "me/policy"])
    assert json.loads(files_of(repo)["config.json"])["algorithm"] == "ifql"


def test_a_repo_with_other_files_is_left_alone_and_an_old_run_can_be_pushed(connected_hub, tmp_path):
    folder = shutil.copytree(FIXTURES / "run-v1", tmp_path / "run")
    connected_hub.repos["me/taken"] = Repo(private=True)
    connected_hub.repos["me/taken"].commit({"README.md": b"Mine."})
    with pytest.raises(SystemExit, match="push to a new repo"):
        publish.push([str(folder), "--repo", "me/taken"])
    assert files_of(connected_hub.repos["me/taken"]) == {"README.md": b"Mine."}
    publish.push([str(folder), "--repo", "me/old", "--public"])
    assert load_policy("me/old").architecture == load_policy(folder).architecture
    assert sorted(path.name for path in folder.iterdir()) == sorted(p.name for p in (FIXTURES / "run-v1").iterdir())


@pytest.mark.parametrize(
    "fields",
    [
        {"algorithm": "ifql", "online_from": 7, "crop": False, "knobs": Knobs(pace=(0.9, 1.1), markovian=True)},
        {"data": ("a", "b"), "weights": (3.0, 1.0), "policy": "l1", "test_mse": False, "env": "it's `mine`"},
    ],
)
def test_the_cards_command_describes_the_same_run(fields):
    def stored(config):
        return runs.stored_config(config.with_preset(get_task(LITE), on_gpu=False))

    config = stored(TrainConfig(**fields))
    _, *flags = shlex.split(training_command(config | {"data": "1 episodes + 2 episodes"}))
    assert stored(parse(TrainConfig, flags)) == config


def test_text_that_a_user_chose_stays_text_in_the_card():
    saved = runs.load_run(FIXTURES / "run-v2/policy.safetensors")
    saved.config["env"] = "<script>\n```\n# [a](b)"
    card = str(model_card(saved, "me/policy", Card()))
    assert r"played in \<script\> \`\`\` \# \[a\](b)." in card
    assert [line for line in card.splitlines() if line.startswith("```")] == ["```python", "```", "```bash", "```"]
