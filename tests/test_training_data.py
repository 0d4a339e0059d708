"""Which data a run trains on."""

import copy
import json
import shutil

import gymnasium
import numpy as np
import pytest
import torch
from helpers import FIXTURES, LITE, generate, write_numbered
from training_helpers import FLAGS, assert_same_state, dying_in_step, tiny

from ocbench_data import ChunkDataset, Knobs, UsageError, load_dataset
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.images import add_images, declare_images
from ocbench_data.store.episode_writer import EpisodeWriter
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import TaskInfo
from ocbench_data.store.writer import Writer
from ocbench_policies import load_policy
from ocbench_policies import train as command
from ocbench_policies.algorithms.base import Algorithm
from ocbench_policies.training.episodes import fingerprint
from ocbench_policies.training.trainer import train


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def described(tmp_path_factory):
    """A run on the three episodes that `--episodes 3` describes."""
    root = tmp_path_factory.mktemp("described")
    train(tiny(generate(root / "data", episodes=3, val_episodes=1), root / "run"))
    return root / "run"


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same_run(folder, described):
    assert_same_state(folder, described)
    ours, theirs = (json.loads((run / "result.json").read_text()) for run in (folder, described))
    assert ours["val_loss"] == theirs["val_loss"]


@pytest.mark.parametrize("found", [{"episodes": 1}, {"episodes": 5, "val_episodes": 3}])
def test_the_default_folder_is_extended_or_used_in_part_if_it_has_the_recipe(found, described, tmp_path):
    data = generate(tmp_path / "data" / LITE, **found)
    train(tiny(None, tmp_path / "run", episodes=3))
    assert_same_run(tmp_path / "run", described)
    assert list(data.parent.iterdir()) == [data]


@pytest.mark.parametrize("found", ["markovian", "seed", "revision", "files"])
def test_a_default_folder_that_holds_something_else_is_left_alone(found, described, tmp_path, capsys):
    data = tmp_path / "data" / LITE
    if found == "revision":
        shutil.copytree(FIXTURES / "dataset-v1", data)
    elif found == "files":
        data.mkdir(parents=True)
        (data / "notes.txt").write_text("mine")
    else:
        generate(data, episodes=3, **{found: True if found == "markovian" else 1})
    before = files_of(data)
    train(tiny(None, tmp_path / "run", episodes=3))
    assert_same_run(tmp_path / "run", described)
    assert files_of(data) == before and found in capsys.readouterr().out


def test_a_plain_run_does_not_take_the_data_of_a_run_with_knobs(described, tmp_path):
    train(tiny(None, tmp_path / "knobs", episodes=3, knobs=Knobs(variety=0.5)))
    train(tiny(None, tmp_path / "plain", episodes=3))
    assert_same_run(tmp_path / "plain", described)


def test_a_plain_command_does_not_pass_for_a_run_on_other_data_in_the_default_folder(tmp_path):
    data = generate(tmp_path / "data" / LITE, episodes=1, variety=0.5)
    train(tiny(data, tmp_path / "run", episodes=1))
    with pytest.raises(UsageError, match="other data"):
        train(tiny(None, tmp_path / "run", episodes=1))


def test_datasets_that_differ_only_after_their_first_part_are_told_apart(tmp_path):
    first, second = (load_dataset(write_numbered(tmp_path / str(last), [5, 6, 7, last])) for last in (8, 9))
    assert fingerprint(first) != fingerprint(second)


def test_the_same_episodes_with_other_images_are_told_apart(tmp_path):
    folders = [generate(tmp_path / str(interval), episodes=1) for interval in (300, 400)]
    assert len({fingerprint(load_dataset(folder)) for folder in folders}) == 1
    for folder in folders:
        add_images(folder, ImageConfig(resolution=16, image_interval=int(folder.name)), workers=1)
    assert len({fingerprint(load_dataset(folder)) for folder in folders}) == 2


def test_a_run_resumes_on_its_episodes_after_they_are_moved_and_extended(described, tmp_path):
    data = generate(tmp_path / "data", episodes=3, val_episodes=1)
    with dying_in_step(3):
        train(tiny(data, tmp_path / "run", eval_every=2))
    moved = generate(data.rename(tmp_path / "moved"), episodes=4, val_episodes=1)
    with pytest.raises(UsageError, match="pass --episodes 3"):
        train(tiny(moved, tmp_path / "run"))
    train(tiny(moved, tmp_path / "run", episodes=3))
    assert_same_run(tmp_path / "run", described)


@pytest.mark.parametrize("task", [None, LITE])
@pytest.mark.parametrize("render", [declare_images, add_images], ids=["interrupted", "whole"])
def test_adding_images_does_not_change_a_run_on_states(render, task, described, tmp_path):
    data = generate(tmp_path / "data", episodes=3, val_episodes=1)
    with dying_in_step(3):
        train(tiny(data, tmp_path / "run", task=task, eval_every=2))
    render(data, ImageConfig(resolution=16, image_interval=100))
    train(tiny(data, tmp_path / "run", task=task, eval_every=2))
    assert_same_run(tmp_path / "run", described)


@pytest.mark.parametrize("stored", [1, 2])
def test_an_unfinished_dataset_is_said_to_be_so(stored, tmp_path):
    data = generate(tmp_path / "data", episodes=stored)
    Writer(data, Manifest.load(data), {"train": 2, "val": 1})  # as a longer job does before it is killed
    with pytest.warns(UserWarning, match="unfinished"):
        train(tiny(data, tmp_path / "run"))


def test_a_canonical_name_builds_only_what_the_run_needs(described, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UsageError, match="not hanoi"):
        train(tiny(f"ocbench/{LITE}", tmp_path / "run", task="hanoi-single-task1"))
    assert not (tmp_path / "cache").exists()
    train(tiny(f"ocbench/{LITE}", tmp_path / "run", episodes=3))
    assert_same_run(tmp_path / "run", described)
    built = Manifest.load(tmp_path / "cache/ocbench-data" / LITE)
    assert (built.episodes("train"), built.episodes("val")) == (3, 1)


def test_default_images_of_another_size_are_not_used(tmp_path, monkeypatch):
    monkeypatch.setattr("ocbench_policies.training.default_data.SMALL_RESOLUTION", 32)
    images = ImageConfig(resolution=16, image_interval=100)
    generate(tmp_path / f"data/visual-{LITE}", f"visual-{LITE}", episodes=1, val_episodes=1, images=images)
    train(tiny(None, tmp_path / "run", task=f"visual-{LITE}", episodes=1, steps=1, batch_size=2, outcomes="all"))
    architecture = load_policy(tmp_path / "run").architecture
    assert (architecture.resolution, architecture.stride) == (32, 3)


@pytest.mark.parametrize(
    ("task", "words"), [("hanoi-single-task1", f"holds {LITE}, not hanoi"), (f"visual-{LITE}", "ocb-render")]
)
def test_data_that_do_not_fit_are_refused(blocks, task, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        train(tiny(blocks, tmp_path / "runs/a", task=task))
    assert not list(tmp_path.iterdir())


def test_failures_set_the_action_scale_and_are_trained_on_only_when_asked(tmp_path, capsys):
    demos = load_dataset(generate(tmp_path / "data", episodes=8, mistake_probability=0.6))
    successes = demos.episodes["success"].sum()
    assert 0 < successes < 8
    actions = torch.cat([episode["action"] for episode in demos])
    low, high = np.percentile(actions[:, :6], [1, 99], axis=0)
    for outcomes, used in ((None, successes), ("all", 8)):
        train(tiny(demos.root, tmp_path / f"run-{used}", outcomes=outcomes))
        assert f"from {used} of the 8 episodes" in capsys.readouterr().out
        policy = load_policy(tmp_path / f"run-{used}")
        np.testing.assert_allclose(policy.normalization.action_scale[:6], (high - low) / 2, rtol=1e-5)
        np.testing.assert_allclose(policy.normalization.action_centre[:6], (high + low) / 2, atol=1e-6)


def test_a_mixture_of_two_tasks_is_drawn_by_weight_scored_on_each_and_resumed(blocks, tmp_path, monkeypatch):
    other = "hanoi-lite-single-task1"
    towers = generate(tmp_path / "towers", other, episodes=2, val_episodes=1)
    flags = [*FLAGS, *f"--data {blocks} --data {towers} --no-compile --steps 4 --eval-every 2 --outcomes all".split()]
    update, counts = Algorithm.update, set()

    def counting_update(algorithm, batch):
        counts.add(tuple(batch["dataset_index"].bincount().tolist()))
        return update(algorithm, batch)

    monkeypatch.setattr(Algorithm, "update", counting_update)
    command.main([*flags, "--weights", "3", "1"])
    assert counts == {(12, 4)}
    options = {"out": tmp_path / "killed", "weights": (3, 1), "outcomes": "all", "eval_every": 2}
    with dying_in_step(3):
        train(tiny([blocks, towers], **options))
    with pytest.raises(UsageError, match="other data"):
        train(tiny([blocks, blocks], **options))
    result = train(tiny([blocks, towers], **options | {"eval_every": 4, "eval_episodes": 1, "test_mse": False}))
    assert_same_state(tmp_path / "killed", tmp_path / f"runs/{LITE}+{other}-flow")
    assert {f"{LITE}/score", f"{other}/score", "val_loss"} <= result.keys()


@pytest.mark.parametrize(
    ("other", "fields", "words"),
    [
        ("block-single-task1", {}, "choose one with --chunk-length"),
        ("visual-block-single-task1", {}, "all must have images or none"),
        ("hanoi-lite-single-task1", {"weights": (1,)}, "for each of the 2 --data"),
        ("hanoi-lite-single-task1", {"features": "xyz-10"}, "does not work with --features"),
        (LITE, {"algorithm": "dagger"}, "does not work with several --data"),
    ],
)
def test_a_mixture_that_cannot_work_is_refused_before_anything_is_built(other, fields, words, tmp_path):
    with pytest.raises(UsageError, match=words):
        train(tiny([f"ocbench/{LITE}", f"ocbench/{other}"], None, **fields))
    assert not list(tmp_path.iterdir())


def test_a_policy_in_another_action_space_predicts_actions_of_that_space(blocks, tmp_path):
    options = {"policy": "l1", "width": 64, "batch_size": 128, "steps": 600, "learning_rate": 0.01, "bf16": False}
    result = train(tiny(blocks, tmp_path, action_space="end_effector_pose", eval_episodes=1, **options))
    batch = next(ChunkDataset(load_dataset(blocks), action_space="end_effector_pose").peek(200))
    errors = load_policy(tmp_path).act(batch["observation.state"]) - batch["action"]
    assert errors[..., :3].norm(dim=-1).median() < 0.04 and result["test_mse"] > 0  # metres


def write_foreign(root, cameras, episodes):
    """Another robot's episodes, without outcomes or rewards. Its two actions lie far outside [-1, 1]."""
    rng = np.random.default_rng(0)
    with EpisodeWriter(root, TaskInfo(name="me/pusher", goal="Push.", fps=10, chunk_length=2)) as writer:
        for _ in range(episodes):
            goal = np.tile(rng.uniform(100, 500, 2), (6, 1)).astype(np.float32)
            vectors = {"observation.state": rng.normal(size=(6, 3)).astype(np.float32)}
            vectors |= {"observation.environment_state": goal, "action": goal + 50}
            writer.add_episode(vectors | {key: np.zeros((6, *shape), np.uint8) for key, shape in cameras.items()})
    return root


class ReachGoal(gymnasium.Env):
    """Succeeds if its one action is within 40 of the goal plus 50."""

    action_space = gymnasium.spaces.Box(0, 1000, (2,))
    observation_space = gymnasium.spaces.Dict(
        agent_pos=gymnasium.spaces.Box(-9, 9, (3,)), environment_state=gymnasium.spaces.Box(0, 1000, (2,))
    )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        goal = self.np_random.uniform(200, 400, 2).astype(np.float32)
        self.observation = {"agent_pos": self.np_random.normal(size=3).astype(np.float32), "environment_state": goal}
        return self.observation, {}

    def step(self, action):
        success = bool(np.abs(action - self.observation["environment_state"] - 50).max() < 40)
        return copy.deepcopy(self.observation), float(success), True, False, {"is_success": success}


def test_another_robots_data_train_and_are_scored_only_in_a_named_environment(tmp_path, monkeypatch):
    data = write_foreign(tmp_path / "pusher", cameras={}, episodes=100)
    options = {
        "policy": "l1",
        "width": 32,
        "batch_size": 64,
        "learning_rate": 0.01,
        "eval_episodes": None,
        "bf16": False,
    }
    assert "score" not in train(tiny(data, None, steps=1, **options))
    for fields, words in (({"eval_episodes": 5}, "give --env"), ({"env": "Missing-v0"}, "cannot make Missing-v0")):
        with pytest.raises(UsageError, match=words):
            train(tiny(data, None, steps=2, **options | fields))
    spec = gymnasium.envs.registration.EnvSpec("ReachGoal-v0", ReachGoal, max_episode_steps=5)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert train(tiny(data, None, steps=300, env=spec.id, **options))["success_rate"] > 0.9
    assert load_policy(tmp_path / "runs/me-pusher-l1").architecture.chunk_length == 2


def test_another_robots_cameras_may_have_any_names_and_sizes(tmp_path):
    cameras = {"observation.image": (32, 48, 3), "observation.images.top": (40, 32, 3)}
    train(tiny(write_foreign(tmp_path / "pusher", cameras, 2), tmp_path / "run", policy="bc", steps=1, batch_size=2))
    policy = load_policy(tmp_path / "run")
    batch = next(ChunkDataset(load_dataset(tmp_path / "pusher"), images=True).peek(3))
    assert policy.architecture.cameras == cameras and policy.act(policy.observation_of(batch)).shape == (3, 2, 2)
    assert (policy.normalization.state_centre[3:] > 100).all()
