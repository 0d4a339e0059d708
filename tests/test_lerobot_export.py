"""Exports, the mirror and the evaluation plugin, without LeRobot. tools/check_lerobot.py runs LeRobot on them."""

import json
import shutil

import av
import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import FIXTURES, LITE, refusal, run, write_numbered

from ocbench_data import BatchedEnv, DatasetError, UsageError, load_dataset
from ocbench_data.cli import export as export_command
from ocbench_data.convert.lerobot import export_plan
from ocbench_data.convert.lerobot.converter import ImportOptions
from ocbench_data.convert.lerobot.export import export_lerobot
from ocbench_data.convert.lerobot.export_files import FileWriter
from ocbench_data.convert.lerobot.export_plan import ExportOptions
from ocbench_data.convert.lerobot.importer import import_lerobot
from ocbench_data.convert.lerobot.language import language_column, subtask_segments, timeline
from ocbench_data.convert.lerobot.source import LeRobotSource
from ocbench_data.data.labels import segment_sentences
from ocbench_data.envs.lerobot.env import LeRobotVectorEnv, sim_settings, vector_env_fns
from ocbench_data.seeds import episode_seed
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.export import export
from ocbench_data.store.integrity import verify
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import IMAGE_KEYS


def read_table(root, folder):
    return pq.read_table(root / folder).to_pandas()


def read_json(root, name):
    return json.loads((root / f"meta/{name}.json").read_text())


def contents(root):
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in root.rglob("*") if path.is_file()}


def assert_right_episode_statistics(root, keys):
    steps = read_table(root, "data")
    for episode in read_table(root, "meta/episodes").to_dict("records"):
        rows = steps[episode["dataset_from_index"] : episode["dataset_to_index"]]
        assert set(rows["episode_index"]) == {episode["episode_index"]}
        for key in keys:
            values = np.stack(rows[key]).astype(float).reshape(len(rows), -1)
            for name in ("min", "max", "mean", "std"):
                np.testing.assert_allclose(episode[f"stats/{key}/{name}"], getattr(values, name)(0), atol=1e-9)
            assert np.array_equal(episode[f"stats/{key}/q10"], np.quantile(values, 0.1, axis=0, method="nearest"))
            assert list(episode[f"stats/{key}/count"]) == [len(rows)]


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(export_plan, "STATE_GROUP_STEPS", (12, 12))


@pytest.fixture
def numbered(tmp_path):
    return write_numbered(tmp_path / "numbered", [5, 9, 4, 7, 6, 8, 10])


def test_an_export_splits_the_state_and_holds_the_successful_training_episodes(blocks, tmp_path):
    export_command.main([str(blocks), "--lerobot", str(tmp_path)])
    demos, steps, stats = load_dataset(blocks), read_table(tmp_path, "data"), read_json(tmp_path, "stats")
    chosen = np.flatnonzero(demos.episodes["success"])
    states = np.concatenate([demos[i]["observation.state"] for i in chosen])
    assert np.array_equal(np.stack(steps["observation.state"]), states[:, :19])
    assert np.array_equal(np.stack(steps["observation.environment_state"]), states[:, 19:])
    np.testing.assert_allclose(stats["observation.environment_state"]["std"], states[:, 19:].std(0, float), atol=1e-6)
    assert set(steps) == set(read_json(tmp_path, "info")["features"]) and steps["next.success"].sum() == len(chosen)
    assert {path.name for path in tmp_path.iterdir()} == {"README.md", "data", "meta"}
    assert_right_episode_statistics(tmp_path, ["observation.state", "observation.environment_state", "action"])


@pytest.mark.usefixtures("small_groups")
@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, [0, 1, 3, 4, 6]), ({"outcomes": "failure"}, [2, 5]), ({"outcomes": "all", "episodes": 3}, [0, 1, 2])],
)
def test_the_chosen_episodes_are_numbered_anew_across_files(options, expected, numbered, tmp_path):
    export_lerobot(numbered, tmp_path / "out", ExportOptions(**options), workers=1)
    steps, episodes = (read_table(tmp_path / "out", folder) for folder in ("data", "meta/episodes"))
    assert episodes["source_episode_index"].tolist() == expected and steps["index"].tolist() == list(range(len(steps)))
    numbers = 1000 * np.array(expected)[steps["episode_index"]] + steps["frame_index"]
    assert np.array_equal(np.stack(steps["observation.state"])[:, 0], numbers)
    assert_right_episode_statistics(tmp_path / "out", ["action", "next.reward"])


def test_sentences_cover_every_step_and_come_back_as_segments(blocks, tmp_path):
    entries = timeline([(2, 4, "Lift."), (4, 5, "Lift."), (7, 9, "Drop.")], 10)
    assert entries == [(0, "Wait."), (2, "Lift."), (4, "Lift."), (5, "Wait."), (7, "Drop."), (9, "Wait.")]
    column = language_column([entries], np.array([10]), 30).to_pylist()
    found = subtask_segments(column[9], (np.arange(10) / 30).astype(np.float32))
    assert [tuple(segment.values()) for segment in found] == [(2, 4, "Lift."), (4, 5, "Lift."), (7, 9, "Drop.")]

    export_lerobot(blocks, tmp_path / "out", ExportOptions(outcomes="all"), workers=1)
    import_lerobot(LeRobotSource(tmp_path / "out"), "blocks", tmp_path / "back", ImportOptions())
    demos, back = load_dataset(blocks), load_dataset(tmp_path / "back")
    assert back.segments["subtask"].tolist() == segment_sentences(demos)
    assert back.segments[["episode_index", "start", "stop"]].equals(demos.segments[["episode_index", "start", "stop"]])


def test_a_visual_export_has_the_frame_of_every_step_and_no_object_state(blocks, tmp_path):
    flags = "--observations images --resolution 32 --episodes 2 --outcomes all --workers 1"
    export_command.main([str(blocks), "--lerobot", str(tmp_path), *flags.split()])
    demos, features = load_dataset(blocks), read_json(tmp_path, "info")["features"]
    assert {key for key in features if key.startswith("observation")} == {"observation.state", *IMAGE_KEYS}
    second = read_table(tmp_path, "meta/episodes").iloc[1]
    env = BatchedEnv(f"visual-{LITE}", 5, resolution=32)
    nearby = {key: demos[1][key][10:31:5] for key in ("qpos", "qvel")}
    drawn = env.set_state(nearby).numpy().astype(float)
    for camera, key in enumerate(IMAGE_KEYS):
        with av.open(tmp_path / f"videos/{key}/chunk-000/file-000.mp4") as video:
            frames = {round(frame.time, 4): frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)}
        assert list(frames) == [step / 10 for step in range(demos.lengths[:2].sum())]
        errors = np.abs(drawn[:, camera] - frames[round(second[f"videos/{key}/from_timestamp"] + 2.0, 4)])
        assert errors.mean((1, 2, 3)).argmin() == 2 and errors[2].mean() < 10
        mean = np.reshape(read_json(tmp_path, "stats")[key]["mean"], 3)
        np.testing.assert_allclose(mean, np.mean([*frames.values()], (0, 1, 2)) / 255, atol=0.03)


@pytest.mark.usefixtures("small_groups")
def test_an_interrupted_export_resumes_and_equals_one_made_by_two_workers(numbered, tmp_path, monkeypatch):
    out, written, write = tmp_path / "out", [], FileWriter.__call__

    def write_unless_second(writer, group):
        written.append(group.number)
        if len(written) == 2:
            raise KeyboardInterrupt
        write(writer, group)

    with monkeypatch.context() as patch:
        patch.setattr(FileWriter, "__call__", write_unless_second)
        with pytest.raises(KeyboardInterrupt):
            export_lerobot(numbered, out, ExportOptions(), workers=1)
        assert not (out / "meta/info.json").exists()
        for _ in range(2):
            export_lerobot(numbered, out, ExportOptions(), workers=1)
    assert written == [0, 1, 1, 2]
    export_lerobot(numbered, tmp_path / "parallel", ExportOptions(), workers=2)
    assert contents(out) == contents(tmp_path / "parallel")


def test_an_export_overwrites_nothing(numbered, tmp_path):
    out = tmp_path / "out"
    export_lerobot(numbered, out, ExportOptions(), workers=1)
    before, other = contents(out), write_numbered(tmp_path / "other", [9, 5, 4, 7, 6, 8, 10])
    for source, folder, options, words in [
        (numbered, out, {"outcomes": "all"}, "outcomes success, not all"),
        (other, out, {}, "other episodes"),
        (numbered, other, {}, "holds other files"),
        (numbered, numbered / "inside", {}, "inside the dataset"),
        (numbered, tmp_path / "new", {"episodes": 6}, "has 5 train episodes"),
        (numbered, tmp_path / "new", {"observations": "images"}, "--observations states"),
        (numbered, tmp_path / "new", {"action_space": "joint_position"}, "cannot be converted"),
    ]:
        with pytest.raises(UsageError, match=words):
            export_lerobot(source, folder, ExportOptions(**options), workers=1)
    assert contents(out) == before and not (tmp_path / "new").exists()


def test_an_export_is_pushed_with_lerobots_tag_and_only_to_its_own_repo(numbered, hub, tmp_path):
    for name in ("success", "all"):
        export_lerobot(numbered, tmp_path / name, ExportOptions(outcomes=name), workers=1)
    expected = contents(tmp_path / "success")
    (tmp_path / "success/notes.txt").write_text("private")
    for _ in range(2):
        run("ocb-push", tmp_path / "success", "--repo", "me/toy", env=hub.environment)
    repo = hub.repos["me/toy"]
    assert repo.private and repo.commits[repo.refs["v3.0"]] == expected and len(hub.uploaded) == len(expected)
    assert "could be lost" in refusal("ocb-push", tmp_path / "all", "--repo", "me/toy", env=hub.environment)


def test_the_mirror_has_each_episodes_success_and_statistics(numbered):
    export(numbered)
    steps, episodes = read_table(numbered, "data"), read_table(numbered, "meta/episodes")
    assert episodes["success"].tolist() == [True, True, False, True, True, False, True]
    assert steps.index[steps["next.success"]].tolist() == [4, 13, 24, 30, 48]
    assert_right_episode_statistics(numbered, ["observation.state", "action", "next.reward"])


@pytest.mark.parametrize("version", [1, 2])
def test_the_mirror_of_an_earlier_release_opens_and_is_upgraded(version, tmp_path):
    root = shutil.copytree(FIXTURES / f"dataset-v{version}", tmp_path / "data")
    manifest = export(root)
    current = contents(root / "data")
    for name in manifest.mirror:
        pq.write_table(pq.read_table(root / name).drop_columns("next.success"), root / name)
        manifest.mirror[name] = Checksum.of(root / name)
    manifest.save(root)
    assert verify(root) and len(load_dataset(root))
    export(root)
    assert contents(root / "data") == current and verify(root) and Manifest.load(root).mirror != manifest.mirror
    assert_right_episode_statistics(root, ["action"])


@pytest.mark.parametrize("lerobot_seed", [1000, 7])
def test_the_plugin_takes_the_starts_of_our_own_evaluation(lerobot_seed):
    env = vector_env_fns(LITE, 3, seed=5, video_episodes=0)[LITE][0]()
    expected = BatchedEnv(LITE, 6).reset([episode_seed(5, "eval", index) for index in range(6)]).numpy()
    for first in (0, 3, 0):
        observation, _ = env.reset(seed=[lerobot_seed + first + i for i in range(3)])
        assert observation in env.observation_space
        assert np.array_equal(np.c_[observation["agent_pos"], observation["environment_state"]], expected[first:][:3])
    assert np.array_equal(env.reset(seed=[None] * 3)[0]["agent_pos"], expected[3:, :19])


@pytest.mark.parametrize("action_space", ["joint_delta", "joint_position"])
def test_exported_demonstrations_succeed_through_the_plugin(action_space, blocks, tmp_path):
    export_lerobot(blocks, tmp_path, ExportOptions(outcomes="all", episodes=3, action_space=action_space), workers=1)
    actions, episodes = np.stack(read_table(tmp_path, "data")["action"]), read_table(tmp_path, "meta/episodes")
    assert (
        read_json(tmp_path, "info")["features"]["action"]["names"] == sim_settings(LITE, action_space)["action_names"]
    )
    env = LeRobotVectorEnv(LITE, 3, action_space=action_space, split="train", video_episodes=0)
    env.reset()
    for step in range(episodes["length"].max()):
        *_, info = env.step(
            actions[np.minimum(episodes["dataset_from_index"] + step, episodes["dataset_to_index"] - 1)]
        )
    assert info["is_success"].tolist() == episodes["success"].tolist() and info["is_success"].any()


def test_the_plugin_shows_a_visual_task_its_cameras_and_no_object_state():
    observation, _ = LeRobotVectorEnv(f"visual-{LITE}", 2, resolution=32).reset(seed=[1000, 1001])
    expected = BatchedEnv(f"visual-{LITE}", 2, resolution=32).reset([episode_seed(0, "eval", i) for i in range(2)])
    assert set(observation) == {"agent_pos", "pixels"}
    assert np.array_equal(np.stack([observation["pixels"][name] for name in ("front", "side", "wrist")], 1), expected)
    preview = LeRobotVectorEnv(LITE, 2, video_episodes=1).reset()[0]["pixels"]["preview"]
    assert preview[0].std() > 10 and not preview[1].any()


def test_flags_of_the_lerobot_export_are_not_ignored_by_the_mirror(numbered):
    with pytest.raises(SystemExit, match="add --lerobot"):
        export_command.main([str(numbered), "--episodes", "2"])
    with pytest.raises(DatasetError, match="no val episodes"):
        export_lerobot(numbered, numbered.parent / "out", ExportOptions(split="val"))
