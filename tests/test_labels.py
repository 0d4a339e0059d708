"""What the families declare about their segments, checked against what happened in real episodes."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import FIXTURES, generate, run

from ocbench_data import ChunkDataset, EpisodeList, UsageError, get_task, list_tasks, load_dataset, segment_sentences
from ocbench_data.tasks.labels import OBSERVATION_ORIGIN, task_labels, world_position
from ocbench_data.tasks.observation import TABLE_CENTRE
from ocbench_data.tasks.simulation import column_names

STATE = "observation.state"
BLOCKS = {"blue": "block_0", "red": "block_1", "orange": "block_2"}
TASKS = {
    "block-lite-triple-task1": {"episodes": 3, "mistake_probability": 0.4},
    "block-lite-double-task2": {"episodes": 2},
    "chamber-lite-easy-task2": {"episodes": 2},
    "switch-lite-3x3-task1": {"episodes": 1},
    "hanoi-lite-double-task2": {"episodes": 1},
    "bowling-task1": {"episodes": 1},
}


def came_true(sentence, before, after):
    """Whether the observations around a segment show what its sentence says. It knows nothing of the targets."""

    def place(name):
        return np.array(world_position(after, name))

    if match := re.fullmatch(r"Put the (\w+) block on the (\w+) block\.", sentence):
        # The task's own tolerance: an episode ends while its last block is still being lowered.
        return math.dist(place(BLOCKS[match[1]]) - place(BLOCKS[match[2]]), (0, 0, 0.06)) < 0.04
    if match := re.fullmatch(r"Put the (\w+) block (on the table|on its goal|in the drawer)\.", sentence):
        x, y, z = place(BLOCKS[match[1]])
        goal = {"blue": 0.0, "red": 0.2, "orange": -0.2}[match[1]]
        return {
            "on the table": abs(z - 0.03) < 0.01,
            "on its goal": math.dist((x, y, z), (0.425, goal, 0.03)) < 0.041,
            "in the drawer": "drawer.frame.x" in after and abs(z - 0.076) < 0.03 and abs(y) > 0.15,
        }[match[2]]
    if match := re.fullmatch(r"(Lock|Unlock) the (drawer|window)\.", sentence):
        entry = f"button_{int(match[2] == 'window')}.{match[1].lower()}ed"
        return (before[entry], after[entry]) == (0, 1)
    if match := re.fullmatch(r"(Open|Shut) the (drawer|window)\.", sentence):
        return (abs(after[f"{match[2]}.position"]) > 1.5) == (match[1] == "Open")
    if match := re.fullmatch(r"Press the button in row (\d), column (\d)\.", sentence):
        row, column = int(match[1]) - 1, int(match[2]) - 1
        flipped = {i for i in range(9) if before[f"button_{i}.blue"] != after[f"button_{i}.blue"]}
        return flipped == {i for i in range(9) if abs(i // 3 - row) + abs(i % 3 - column) <= 1}
    if match := re.fullmatch(r"Put the (red|blue) disk on the (\w+) peg\.", sentence):
        y = place({"red": "disk_0", "blue": "disk_1"}[match[1]])[1]
        return abs(y - {"left": -0.3, "middle": 0, "right": 0.3}[match[2]]) < 0.07
    return sentence == "Push the ball towards the pins." and after["ball.y"] > before["ball.y"]


@pytest.mark.parametrize("task", TASKS)
def test_sentences_objects_and_targets_say_what_happened(task, tmp_path):
    demos = load_dataset(generate(tmp_path, task, **TASKS[task]))
    chunks = ChunkDataset(demos, success=None, columns=["sentence", "object", "target", "subtask", "task_sentence"])
    batch, names = chunks.gather(torch.arange(len(chunks))), demos.features[STATE].names
    assert (batch["target"].shape, chunks.vocabulary["task_sentence"]) == ((len(chunks), 4), (get_task(task).goal,))
    checked = 0
    for segment, sentence in zip(demos.segments.itertuples(), segment_sentences(demos), strict=True):
        row = demos.offsets("action")[segment.episode_index] + segment.start
        served = {name: texts[batch[name][row]] for name, texts in chunks.vocabulary.items()}
        assert (served["sentence"], served["subtask"]) == (sentence, segment.subtask)
        if not segment.success and segment.subtask != "bowling":
            continue
        episode = demos[segment.episode_index]
        states = torch.cat([episode[STATE], episode[f"final.{STATE}"][None]])
        before, after = (dict(zip(names, states[t].tolist(), strict=True)) for t in (segment.start, segment.stop))
        assert came_true(sentence, before, after), sentence
        target, thing = batch["target"][row, :3].numpy(), served["object"]
        if thing.startswith(("block", "disk")) and "drawer" not in sentence:
            assert math.dist(world_position(after, thing), target) < 0.051
        elif thing != "ball":  # the gripper goes to the button, the handle, or above the spot in the drawer
            path = states[segment.start : segment.stop + 1].T.numpy()
            gripper = np.stack(world_position(dict(zip(names, path, strict=True)), "gripper"), axis=1)
            assert np.linalg.norm((gripper - target)[:, :2], axis=1).min() < 0.05, sentence
        checked += 1
    assert checked


def test_the_objects_of_every_task_share_out_the_observations_entries():
    assert tuple(TABLE_CENTRE) == pytest.approx(OBSERVATION_ORIGIN)
    for task in map(get_task, list_tasks()):
        labels, names = task_labels(task), column_names(task)[STATE]
        entries = labels.entries(names)
        others = set(names[19:]) - {names[entry] for of_object in entries for entry in of_object}
        assert all(entries) and others <= {"mirrored"}, task.name


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_datasets_of_earlier_releases_have_sentences(version):
    demos = load_dataset(FIXTURES / f"dataset-{version}", images=False)
    sentences = segment_sentences(demos)
    assert len(sentences) == len(demos.segments) > 0 and all(text.endswith(".") for text in sentences)


def test_sentences_need_neither_torch_nor_a_simulator(blocks):
    code = """
import sys
from ocbench_data import load_dataset, segment_sentences
print(sorted(set(segment_sentences(load_dataset(sys.argv[1])))), {"torch", "warp", "mujoco"} & set(sys.modules))
"""
    expected = ["Put the blue block on its goal.", "Put the blue block on the table."]
    assert run("python", "-c", code, blocks).stdout == f"{expected} set()\n"


def episode_with(*segments):
    return {STATE: np.zeros((4, 2), np.float32), "action": np.zeros((4, 7), np.float32), "segments": list(segments)}


def test_a_users_own_subtasks_follow_the_declared_ones():
    demos = EpisodeList([episode_with({"start": 1, "stop": 3, "subtask": "Wave."})], "block-lite-single-task1")
    chunks = ChunkDataset(demos, columns=["subtask", "sentence", "object", "target"])
    batch = chunks.gather(torch.arange(4))
    assert chunks.vocabulary["subtask"] == ("cube", "Wave.") and batch["subtask"].tolist() == [-1, 1, 1, -1]
    assert chunks.vocabulary["sentence"][batch["sentence"][1]] == "Wave."
    assert batch["object"].tolist() == [-1] * 4 and not batch["target"].any()


def test_a_declared_subtask_without_its_target_is_refused():
    demos = EpisodeList([episode_with({"start": 0, "stop": 3, "subtask": "cube"})], "block-lite-single-task1")
    with pytest.raises(UsageError, match=r"lacks 'target\.block'"):
        ChunkDataset(demos, columns=["object"])
    with pytest.raises(UsageError, match="do not have 'success'"):
        ChunkDataset(demos, columns=["segment_success"])


def test_an_outside_family_declares_its_labels_as_the_how_to_page_shows(examples, tmp_path, monkeypatch):
    page = (FIXTURES.parents[1] / "docs/how-to/labels.md").read_text()
    (tmp_path / "reaching").mkdir()
    (tmp_path / "reaching/__init__.py").touch()
    (tmp_path / "reaching/labels.py").write_text(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1])
    monkeypatch.syspath_prepend(tmp_path)
    task = replace(get_task("block-lite-single-task1"), family="reach", package="reaching")
    touch = {"start": 0, "stop": 4, "subtask": "touch", "target.position": [0.5, 0.25, 0.125]}
    chunks = ChunkDataset(EpisodeList([episode_with(touch)], task), columns=["object", "target", "sentence"])
    assert chunks[2]["target"].tolist() == [0.5, 0.25, 0.125, 0] and chunks[2]["object"] == 0
    assert chunks.vocabulary["sentence"] == ("Touch the ball.",)

    v = examples("how-to/labels.md")
    assert v.batch["target"].shape == (256, 4) and not v.batch["is_mistake"].any()
    assert v.sentence.startswith("Put the") and len(v.table) == len(v.demos.segments)
    assert v.td_target.shape == (256,) and 0 < v.td_target.max() <= 1
