"""The subgoal policy, the landmarks that it relies on, and the relative features."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import subgoal_results
import torch
from helpers import generate
from training_helpers import assert_same_state, dying_in_step, tiny

from ocbench_data import DatasetWriter, get_task, load_dataset
from ocbench_data.errors import UsageError
from ocbench_data.tasks.labels import task_labels
from ocbench_policies import evaluate, load_policy
from ocbench_policies.heads.subgoal import geometry
from ocbench_policies.heads.subgoal.hindsight import Segment, Steps, find_phases
from ocbench_policies.heads.subgoal.samples import SubgoalSamples
from ocbench_policies.heads.subgoal.selector import Selector
from ocbench_policies.models import scene as scene_module
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.policy import Policy
from ocbench_policies.models.relative import RelativeFeatures
from ocbench_policies.models.scene import Gripper, Scene
from ocbench_policies.training.config import TrainConfig
from ocbench_policies.training.trainer import train

TASKS = ["block-lite-triple-task2", "chamber-lite-easy-task2", "hanoi-lite-single-task2", "switch-lite-3x3-task2"]


@pytest.fixture(scope="module", params=TASKS)
def demos(request, tmp_path_factory):
    return load_dataset(generate(tmp_path_factory.mktemp("subgoal") / "data", request.param, episodes=4))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    data = generate(folder / "data", "block-lite-single-task1", episodes=60)
    train(TrainConfig(data=data, policy="subgoal", out=folder / "run", steps=500, eval_episodes=0))
    return folder / "run"


def untrained(task, **fields):
    size = len(Scene(task).state_names)
    return Policy(Architecture(task=task, head="subgoal", width=8, depth=2, chunk_length=2, state_size=size, **fields))


def test_a_few_demonstrations_teach_the_task(trained):
    assert evaluate(load_policy(trained), 12, backend="mujoco")["success_rate"] >= 0.8


def test_the_guide_shows_the_subgoal_of_a_trained_policy(trained, examples, tmp_path):
    shutil.copytree(trained, tmp_path / "runs/subgoal")
    page = examples("how-to/subgoal.md")
    assert page.objects == ["block_0"] * 2
    assert np.allclose(page.targets[:, :3], [0.425, 0, 0.03], atol=0.015)
    assert page.ball.destinations == ("ball",)


def test_landmarks_are_where_the_demonstrator_aims(demos):
    """The targets come from the simulator's state, and the landmarks from the observation."""
    scene, checked = Scene(demos.task_id), 0
    for row in demos.segments.query("success").to_dict("records"):
        states = demos[row["episode_index"]]["observation.state"]
        _, index, target = scene.labels.encode(row)
        landmark = scene.names.index(scene.labels.objects[index])
        if row["stop"] < len(states) and not (row["subtask"] == "cube" and demos.task.name.startswith("chamber")):
            poses, _ = scene(states[row["stop"]])
            tolerance = 0.005 if row["subtask"] == "button" else 0.05
            assert math.dist(poses[landmark, :3], target[:3]) < tolerance
            if scene.is_handle[landmark]:
                ends = [scene.names.index(name) for name in scene.labels.landmarks[landmark].destinations]
                assert min(math.dist(poses[end, :3], target[:3]) for end in ends) < 0.001
            checked += 1
    assert checked or demos.task.name.startswith("hanoi")  # its one move ends the episode


def test_labels_describe_what_the_demonstrator_did(demos):
    samples, scene = SubgoalSamples(demos, 2), Scene(demos.task_id)
    selector, motor = samples.tables
    gripper, carrying = Gripper.observed_in(motor["observation.state"]), motor["carrying"]
    assert (gripper.closure[carrying] > 0.2).all()
    assert ((gripper.pose - motor["pose"])[carrying, :3].norm(dim=1) < 0.1).all()
    assert carrying.any() != demos.task.name.startswith("switch")
    # Waypoints lead towards the goal.
    after = (motor["error"] - motor["waypoint.move"])[:, :3].norm(dim=1)
    assert (after < motor["error"][:, :3].norm(dim=1)).float().mean() > 0.6
    # A target lies at the destination that was chosen for it.
    destination = Selector(scene, 2, 2).destinations[selector["selector.choice"]]
    offset = selector["selector.target"] - selector["selector.poses"][torch.arange(len(destination)), destination]
    assert (geometry.horizontal(offset) < scene.radius[destination] + 0.02).float().mean() > 0.9


def test_every_weight_gets_a_gradient_as_ddp_needs(demos):
    policy, batch = untrained(demos.task.name), next(SubgoalSamples(demos, 2).peek(32))
    policy(batch["observation.state"], batch["action"], batch).backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in policy.parameters())
    assert policy.act(batch["observation.state"]).shape == (32, 2, 7)


def test_a_segment_is_cut_at_the_grasp_that_worked_and_at_the_release():
    closure = np.array([0, 0, 0.9, 0.9, 0, 0, 0.33, 0.33, 0.33, 0.33, 0.1, 0, 0, 0])  # the first grasp misses
    poses = np.zeros((14, 1, 4))
    poses[:, 0, 0] = [0] * 7 + [0.1, 0.2] + [0.3] * 5
    gripper = poses[:, 0, :3] + [[0, 0, height] for height in [0] * 11 + [0.1, 0.25, 0.3]]
    steps = Steps(poses, np.zeros((14, 1, 1)), gripper, closure, fps=10)
    aim = np.array([0.31, 0, 0, 0])
    segment = Segment(start=0, stop=13, episode_stop=14, landmark=0, target=aim, is_mistake=False, succeeded=True)
    phases = find_phases(segment, steps)
    assert phases[:5] == (4, 5, 6, 10, 12) and phases.target[0] == 0.3
    assert find_phases(replace(segment, stop=9, episode_stop=9), steps).target[0] == 0.31  # it ended in mid-air
    assert find_phases(replace(segment, succeeded=False), steps) is None


def test_a_pose_in_a_frame_composes_back():
    frame, pose = torch.tensor([[1, 2, 3, math.pi / 2]]), torch.tensor([[1.0, 3, 4, 0]])
    local = geometry.in_frame(frame, pose)
    assert torch.allclose(local, torch.tensor([[1, 0, 1, -math.pi / 2]]), atol=1e-6)
    assert torch.allclose(geometry.compose(frame, local), pose, atol=1e-6)


def test_the_symmetries_of_a_board_keep_the_rules_of_lights_out():
    selector = Selector(Scene("switch-lite-4x4-task1"), 2, 2)
    cells = torch.cartesian_prod(torch.arange(4.0), torch.arange(4.0))
    flips = torch.where(torch.cdist(cells, cells, p=1) <= 1, -1, 1)  # row i multiplies the colours when i is pressed
    board = torch.randint(2, (16,), generator=torch.Generator().manual_seed(0)) * 2 - 1
    assert len(set(selector.scene.labels.symmetries)) == 16
    for sources, images in zip(selector.sources, selector.images, strict=True):
        assert (board * flips)[:, sources].equal(board[sources] * flips[images])


def test_a_resumed_run_ends_with_the_same_weights(blocks, tmp_path):
    whole, resumed = (tiny(blocks, tmp_path / name, policy="subgoal", eval_every=2) for name in "ab")
    train(whole)
    with dying_in_step(4):
        train(resumed)
    train(resumed)
    assert_same_state(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"task": "visual-block-lite-single-task1"}, "visual"),
        ({"streaming": True}, "--streaming"),
        ({"history": 2}, "--history"),
        ({"features": "relative"}, "--features"),
        ({"action_space": "joint_position"}, "--action-space"),
        ({"blind": True}, "--blind"),
    ],
)
def test_what_it_cannot_do_is_refused_before_any_data_are_made(fields, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=cause):
        train(TrainConfig(policy="subgoal", **fields))
    assert not (tmp_path / "data").exists()


def test_data_without_segments_are_refused(blocks, tmp_path):
    demos = load_dataset(blocks)
    with DatasetWriter(tmp_path / "data", task=demos.task.name) as writer:
        writer.add_episode({key: rows for key, rows in demos[0].items() if key != "segments"})
    with pytest.raises(UsageError, match="segment labels"):
        train(tiny(tmp_path / "data", tmp_path / "run", policy="subgoal"))


def test_a_family_without_landmarks_is_refused(monkeypatch):
    bare = replace(task_labels(get_task(TASKS[0])), landmarks=())
    monkeypatch.setattr(scene_module, "task_labels", lambda _: bare)
    with pytest.raises(UsageError, match="declares no landmarks"):
        RelativeFeatures(TASKS[0])


def test_relative_features_are_the_objects_offsets_from_the_gripper():
    relative, states = RelativeFeatures("block-lite-double-task1"), torch.randn(5, 3, 37)
    offsets = torch.cat([states[..., 19:22], states[..., 28:31]], -1) - states[..., 12:15].repeat(1, 1, 2)
    assert relative.size == 12
    assert torch.allclose(relative(states), torch.cat([offsets, torch.tanh(offsets / 0.3)], -1), atol=1e-4)


def test_any_head_trains_on_relative_features(blocks, tmp_path):
    train(tiny(blocks, tmp_path, policy="l1", features="relative", history=2))
    policy = load_policy(tmp_path)
    size = policy.architecture.state_size
    assert policy.features(torch.zeros(1, 2, size)).shape == (1, 2 * (size + policy.relative.size))


def test_the_results_page_averages_only_what_was_measured(tmp_path):
    costs = {"dataset_steps": 1, "data_cpu_seconds": 1, "run_cpu_seconds": 1, "score_low": 0, "score_high": 100}
    rows = {
        "block-lite-single-task1": {"score": 90, **costs},
        "switch-lite-3x3-task1": {"score": 50, **costs},
        "hanoi-lite-single-task1": {"data_cpu_seconds": 1},
    }
    results, page = tmp_path / "results.json", tmp_path / "results.md"
    results.write_text(json.dumps(rows))
    page.write_text("Before\n<!-- lite -->\nstale\n<!-- lite -->\nAfter\n")
    subgoal_results.main(["--results", str(results), "--page", str(page)])
    text = page.read_text()
    assert "2 measured tasks, `subgoal` averages 70.0 and the paper's best 51.0. It is ahead on 1." in text
    assert text.count("unmeasured") == 25 and "stale" not in text and text.endswith("After\n")
    assert page.with_suffix(".png").exists()
