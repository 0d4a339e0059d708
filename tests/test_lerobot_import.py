"""The fixtures were written by LeRobot itself, with its own samples beside them: see tools/make_lerobot_fixtures.py."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from helpers import FIXTURES, run
from hub_stand_in import Repo

from ocbench_data import ChunkDataset, DatasetError, MixedChunks, UsageError, load_dataset
from ocbench_data.cli import import_, info
from ocbench_data.convert.lerobot.converter import ImportOptions
from ocbench_data.convert.lerobot.export import export_lerobot
from ocbench_data.convert.lerobot.export_plan import ExportOptions
from ocbench_data.convert.lerobot.importer import import_lerobot
from ocbench_data.convert.lerobot.source import LeRobotSource
from ocbench_data.store.export import export
from ocbench_data.store.manifest import Manifest

CAMERAS = ("observation.images.top", "observation.wrist")
FIRST_DATA_FILE = "data/chunk-000/file-000.parquet"
LAST_VIDEO = "videos/observation.images.top/chunk-000/file-001.mp4"


def imported(source, root, **options):
    import_lerobot(LeRobotSource(source), "toy", root, ImportOptions(**options))
    return load_dataset(root)


def edit_info(source, edit):
    description = json.loads((source / "meta/info.json").read_text())
    edit(description)
    (source / "meta/info.json").write_text(json.dumps(description))


def edit_steps(source, edit):
    for path in source.glob("data/*/*.parquet"):
        pq.write_table(edit(pq.read_table(path)), path)


def with_column(name, values_of):
    def edit(table):
        values = pa.array(values_of(len(table)))
        return table.drop_columns([name] if name in table.column_names else []).append_column(name, values)

    return edit


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(FIXTURES / "lerobot-3.0", tmp_path / "source")


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return imported(FIXTURES / "lerobot-3.0", tmp_path_factory.mktemp("toy") / "data")


@pytest.mark.parametrize("version", ["3.0", "2.1"])
@pytest.mark.filterwarnings("error::UserWarning")
def test_chunks_padding_and_frames_equal_lerobots(version, tmp_path):
    demos, theirs = imported(FIXTURES / f"lerobot-{version}", tmp_path), np.load(FIXTURES / f"lerobot-{version}.npz")
    columns = ["task_index", "timestamp", "counter", "operator"]
    ours = ChunkDataset(demos, 4, columns=columns).gather(torch.arange(25))
    same = ["action", "action_is_pad", "observation.environment_state", "episode_index", "frame_index", *CAMERAS]
    for key in (*same, "task_index", "timestamp", "counter"):
        assert np.array_equal(ours[key], theirs[key]), key
    assert [demos.features["task_index"].names[i] for i in ours["task_index"]] == theirs["task"].tolist()
    assert [demos.features["operator"].names[i] for i in ours["operator"]] == theirs["operator"].tolist()
    assert np.allclose(demos.read("calibration", 0, 4), theirs["calibration"])  # LeRobot serves it as float32
    assert demos.features["observation.state"].names == ["pan", "tilt"]
    assert demos.episodes["task"].tolist() == ["Push left.", "Push right.", "Push left.", "Push right."]

    with_history = ChunkDataset(demos, 4, history=2).gather(torch.arange(25))
    assert np.array_equal(with_history["observation.state"], theirs["observation.state"])
    assert np.array_equal(with_history["observation_is_pad"], theirs["observation.state_is_pad"])


def test_depth_equals_lerobots_to_its_rounding_in_millimetres(toy):
    theirs = np.load(FIXTURES / "lerobot-3.0.npz")["observation.depth.top"][:, 0]
    assert np.abs(1000 * toy.read("observation.depth.top", 0, 4) - theirs).max() < 0.51 < theirs.std()


def test_an_import_can_be_mixed_described_mirrored_and_exported_again(toy, blocks, tmp_path, capsys):
    plain = imported(
        FIXTURES / "lerobot-2.1", tmp_path / "plain", images=False, exclude=("observation.environment_state",)
    )
    batch = next(
        MixedChunks([ChunkDataset(demos, 4) for demos in (plain, load_dataset(blocks))], weights=[1, 1]).batches(32)
    )
    assert batch["action.mask"].sum(1).tolist() == [(3, 7)[index] for index in batch["dataset_index"]]
    info.main([str(toy.root)])
    assert "toy" in capsys.readouterr().out

    root = shutil.copytree(toy.root, tmp_path / "copy")
    export(root)
    with pytest.warns(UserWarning, match="observation.depth.top will not be exported"):
        export_lerobot(root, tmp_path / "export", ExportOptions(), workers=1)
    described = json.loads((tmp_path / "export/meta/info.json").read_text())["features"]
    assert described["operator"]["classes"] == ["operator 0", "operator 1", "operator 2"]
    for source in (root, tmp_path / "export"):
        again = imported(source, tmp_path / f"{source.name}-again")
        for key in ("action", "observation.state", "calibration", "task_index", "next.reward"):
            assert np.array_equal(again.read(key, 0, 4), toy.read(key, 0, 4))
    assert np.abs(again.read(CAMERAS[0], 0, 4).astype(int) - toy.read(CAMERAS[0], 0, 4)).mean() < 3


def test_a_policy_trains_on_an_import_without_evaluation(source, tmp_path):
    from ocbench_policies import load_policy, train

    imported(source, tmp_path / "data", images=False)
    flags = "--policy l1 --steps 4 --batch-size 8 --width 16 --depth 2 --no-compile"
    train.main(["--data", str(tmp_path / "data"), "--out", str(tmp_path / "run"), *flags.split()])
    assert load_policy(tmp_path / "run").act(torch.zeros(1, 6)).shape == (1, 8, 3)


def test_without_images_the_videos_need_not_exist(source, tmp_path):
    shutil.rmtree(source / "videos")
    with pytest.raises(DatasetError, match=r"file-000\.mp4 is missing: .*--no-images"):
        imported(source, tmp_path / "data")
    import_.main([str(source), "--no-images", "--out", str(tmp_path / "data")])
    demos = load_dataset(tmp_path / "data")
    assert len(ChunkDataset(demos)) == 25 and not demos.image_keys


def test_options_choose_rename_and_shrink(source, tmp_path):
    edit_info(source, lambda info: info.update(splits={"train": "0:1", "test": "1:2", "more": "2:4"}))
    options = {"rename": {"counter": "step"}, "exclude": ("operator",), "resolution": 16, "episodes": 3}
    demos = imported(source, tmp_path / "data", **options)
    assert demos.episodes["lerobot.episode_index"].tolist() == [0, 2]
    assert load_dataset(tmp_path / "data", "val").lengths.tolist() == [3]
    assert "step" in demos.features and not {"counter", "operator"} & demos.features.keys()
    assert [demos.features[key].shape for key in CAMERAS] == [[16, 24, 3], [10, 6, 3]]


def test_no_column_is_dropped_in_silence(source, tmp_path):
    edit_steps(source, with_column("unlisted", lambda rows: [1] * rows))
    edit_steps(source, with_column("success", lambda rows: [True] * rows))
    added = {"success": {"dtype": "bool", "shape": [1]}, "sound": {"dtype": "audio", "shape": [2]}}
    edit_info(source, lambda info: info["features"].update(added))
    with pytest.warns(UserWarning) as warned:
        demos = imported(source, tmp_path / "data", images=False)
    text = " ".join(str(warning.message) for warning in warned)
    assert all(words in text for words in ("unlisted will not be", "sound will not be", "as lerobot.success"))
    assert demos.read("lerobot.success", 0, 4).all()


def truncate(name):
    return lambda source: (source / name).write_bytes((source / name).read_bytes()[:-400])


def set_info(**changes):
    return lambda source: edit_info(source, lambda info: info.update(changes))


def set_column(name, row):
    return lambda source: edit_steps(source, with_column(name, lambda rows: [row] * rows))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (truncate("meta/info.json"), r"cannot read .*info\.json"),
        (truncate("meta/tasks.parquet"), r"cannot read .*tasks\.parquet"),
        (truncate(FIRST_DATA_FILE), f"cannot read .*{FIRST_DATA_FILE}"),
        (lambda source: (source / FIRST_DATA_FILE).unlink(), f"{FIRST_DATA_FILE} is missing"),
        (lambda source: edit_steps(source, lambda table: table[1:]), "6 steps of episode 0, but its length is 7"),
        (set_info(codebase_version="v1.6"), r"info\.json gives LeRobot's format v1\.6"),
        (set_info(storage_format="lance"), "storage format lance"),
        (set_info(total_episodes=5), "counts 5 episodes"),
        (set_info(data_path="../{file_index}.parquet"), "points outside the dataset"),
        (set_info(data_path="{unknown}"), r"info\.json \(its data_path is"),
        (set_info(fps=0), "its fps is 0"),
        (lambda source: edit_info(source, lambda info: info["features"].pop("action")), "--rename KEY action"),
        (set_column("action", [0.0, 1.0]), r"file-000\.parquet \(the rows of action do not have the shape \[3\]"),
        (set_column("action", [0.0, None, 1.0]), "action has missing values"),
        (set_column("action", [0.0, np.nan, 1.0]), r"action is NaN or infinite in episode 0 of .*file-000\.parquet"),
        (set_column("counter", 1.5), r"cannot read .*file-000\.parquet .*truncated"),
        (set_column("task_index", 3), "task_index that is not among the 3 tasks"),
        (set_column("observation.wrist", {"bytes": b"no image", "path": None}), f"cannot read .*{FIRST_DATA_FILE}"),
    ],
)
def test_a_damaged_or_unsupported_dataset_is_refused_before_anything_is_written(damage, message, source, tmp_path):
    damage(source)
    with pytest.raises(DatasetError, match=message):
        imported(source, tmp_path / "data")
    assert not (tmp_path / "data").exists()


def test_a_damaged_video_stops_the_import_which_resumes_once_it_is_restored(source, toy, tmp_path):
    truncate(LAST_VIDEO)(source)
    with pytest.raises(DatasetError, match=f"cannot read .*{LAST_VIDEO}"):
        imported(source, tmp_path / "data")
    assert "of 4 train" in Manifest.load(tmp_path / "data").unfinished
    shutil.copy(FIXTURES / "lerobot-3.0" / LAST_VIDEO, source / LAST_VIDEO)
    for _ in range(2):  # the second time there is nothing to add
        demos = imported(source, tmp_path / "data")
    assert len(demos) == 4 and all(np.array_equal(demos.read(k, 0, 4), toy.read(k, 0, 4)) for k in toy.features)


def test_a_folder_that_holds_another_import_is_left_alone(source, tmp_path):
    before = imported(source, tmp_path / "data", images=False).manifest
    with pytest.raises(UsageError):
        imported(source, tmp_path / "data")
    set_column("counter", 5)(source)
    with pytest.raises(DatasetError, match="holds another dataset"):
        imported(source, tmp_path / "data", images=False)
    assert Manifest.load(tmp_path / "data") == before


def test_a_hub_dataset_is_imported_and_only_the_needed_files_are_downloaded(hub, tmp_path):
    folder = FIXTURES / "lerobot-2.1"
    hub.repos["someone/toy"] = Repo(private=False)
    files = [path for path in folder.rglob("*") if path.is_file()]
    hub.repos["someone/toy"].commit({path.relative_to(folder).as_posix(): path.read_bytes() for path in files})
    run("ocb-import", "someone/toy", "--episodes", 2, env=hub.environment, cwd=tmp_path)
    theirs = np.load(FIXTURES / "lerobot-2.1.npz")[CAMERAS[0]]
    assert np.array_equal(load_dataset(tmp_path / "data/toy").read(CAMERAS[0], 0, 2), theirs[:10])
    assert not any("episode_000002" in path for _, path in hub.requests)


def test_the_example_of_the_how_to_page_runs(examples, toy, tmp_path):
    shutil.copytree(toy.root, tmp_path / "data/imported")
    page = examples("how-to/lerobot.md")
    episode, step = page.batch["episode_index"][0], page.batch["frame_index"][0]
    assert page.first_task == np.load(FIXTURES / "lerobot-3.0.npz")["task"][toy.offsets("action")[episode] + step]
