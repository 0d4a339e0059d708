"""Datasets of a user's own: writing, appending, adding columns, saving selections and merging."""

import errno
import json
import shutil
import signal
import subprocess
import time
import tracemalloc

import numpy as np
import pytest
import torch
import zarr
from helpers import BIN, FIXTURES, LITE, assert_same_episodes, generate, refusal

from ocbench_data import (
    ChunkDataset,
    DatasetError,
    DatasetWriter,
    Feature,
    TaskInfo,
    UsageError,
    load_dataset,
    merge_datasets,
)
from ocbench_data.cli import info, merge
from ocbench_data.generate.repair import repair_dataset
from ocbench_data.store import appending, arrays
from ocbench_data.store.export import export
from ocbench_data.store.frames import FrameReader
from ocbench_data.store.integrity import verify
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.parts import PartWriter

ARM = TaskInfo("my-arm", "Wave.", fps=12.5)


@pytest.fixture
def generated(blocks, tmp_path):
    return shutil.copytree(blocks, tmp_path / "generated")


def toy(number, length=5, **columns):
    """Return an episode whose every value says which one it is."""
    steps = np.arange(length, dtype=np.float32)[:, None]
    return {"observation.state": 100 * number + steps, "action": np.tile(-steps, 2), "number": number, **columns}


def write(root, episodes, task=ARM, **options):
    with DatasetWriter(root, task, **options) as writer:
        for episode in episodes:
            writer.add_episode(episode)
    return load_dataset(root)


def assert_identical(read, written):
    for key, value in written.items():
        got, expected = np.asarray(read[key]), np.asarray(value)
        assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes()), key


def spoil(path):
    path.write_bytes(bytes(path.stat().st_size))


@pytest.mark.parametrize("seed", range(6))
def test_any_episode_is_read_back_identical(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_ROWS", 16)
    monkeypatch.setattr(arrays, "SHARD_FRAMES", 7)
    monkeypatch.setattr(appending, "PART_STEPS", 60)
    rng = np.random.default_rng(seed)
    dtypes = ["bool", "int8", "uint8", "int16", "int32", "int64", "float16", "float32", "float64"]
    layout = {f"c{i}": (rng.choice(dtypes), tuple(rng.integers(1, 4, rng.integers(4)))) for i in range(5)}
    layout |= {"action": ("float32", (rng.integers(1, 9),)), "observation.images.top": ("uint8", (6, 9, 3))}
    layout |= {"observation.depth.top": ("float32", (6, 9)), "observation.segmentation.top": ("int16", (6, 9))}
    finals = [key for key in layout if rng.random() < 0.5 and key != "action"]

    def draw(dtype, shape):
        bits = np.frombuffer(rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize), dtype).reshape(shape)
        return np.asarray(
            rng.random(shape) < 0.5 if dtype == "bool" else np.where(np.isfinite(bits), bits, bits.dtype.type(0))
        )

    episodes = [
        {key: draw(dtype, (length, *shape)) for key, (dtype, shape) in layout.items()}
        | {f"final.{key}": draw(*layout[key]) for key in finals}
        | {"score": draw("float32", ()), "count": int(length), "kept": bool(length % 2), "who": f"Zoë {length}"}
        for length in (1, 16, 32, *rng.integers(1, 50, 3))
    ]
    write(tmp_path, episodes[:4])
    demos = write(tmp_path, episodes[4:], None)
    assert len(demos) == 6 and len(demos.parts) > 1 and verify(tmp_path)
    for read, written in zip(demos, episodes, strict=True):
        assert read.keys() == written.keys() | {"next.done", "next.truncated"}
        assert_identical(read, written)
    assert [demos.features[key].kind for key in list(layout)[-3:]] == ["image", "depth", "segmentation"]
    depth = FrameReader(demos).read("observation.depth.top", np.array(2), np.array(20))
    assert np.array_equal(depth, episodes[2]["observation.depth.top"][20])
    for copy, written in zip(demos.save(tmp_path / ".copy"), episodes, strict=True):
        assert_identical(copy, written)


def test_generated_episodes_keep_their_outcomes_and_with_their_labels_everything(tmp_path):
    demos = load_dataset(generate(tmp_path / "source", episodes=8, mistake_probability=0.7))
    assert demos.episodes["outcome"].nunique() > 1
    plain = write(tmp_path / "plain", demos, LITE)
    assert plain.episodes["outcome"].equals(demos.episodes["outcome"]) and plain.features == demos.features
    write(tmp_path / "whole", [{**demos[i], **demos.labels(i)} for i in range(len(demos))], LITE)
    assert_same_episodes(tmp_path / "whole", tmp_path / "source")
    assert plain.stats == demos.stats
    with pytest.raises(UsageError, match="does not show how the episode ended"):
        write(tmp_path / "shaped", [{**demos[0], "next.reward": demos[0]["next.reward"] - 1}], LITE)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_version_can_be_appended_to(version, tmp_path):
    root = shutil.copytree(FIXTURES / f"dataset-v{version}", tmp_path / "data")
    old = load_dataset(FIXTURES / f"dataset-v{version}")
    new = write(root, [{**old[0], **old.labels(0)}], None)
    assert len(new) == len(old) + 1 and verify(root) and load_dataset(root, episodes=len(old)).digest == old.digest
    assert_identical(new[0], old[0])
    assert_identical(new[-1], old[0])
    assert new.labels(-1) == old.labels(0) and len(ChunkDataset(new)) > len(ChunkDataset(old))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"weight": None}, "lacks 'weight'"),
        ({"number": None}, "lacks 'number'"),
        ({"action": None}, "needs 'action'"),
        ({"action": np.zeros((0, 2))}, "needs 'action'"),
        ({"wieght": np.ones(5)}, "has 'wieght'"),
        ({"final.weight": 1.0}, "has 'final.weight'"),
        ({"weight": np.ones(4)}, r"'weight' must have shape \(5,\)"),
        ({"observation.state": np.ones((5, 2))}, r"'observation.state' must have shape \(5, 1\)"),
        ({"weight": 1.0}, "'weight' has a row per step"),
        ({"number": np.ones(5)}, "'number' has one value"),
        ({"weight": [1, 2, np.nan, 4, 5]}, "'weight' is NaN or infinite in row 2"),
        ({"action": np.full((5, 2), 1e300)}, "'action' is NaN or infinite"),
        ({"number": 0.5}, "'number' holds int64"),
        ({"number": "two"}, "'number' holds int64"),
        ({"weight": [[1], [1, 2]]}, "'weight' is not one array"),
        ({"weight": list("abcde")}, "'weight' must be numbers"),
        ({"outcome": "success"}, "has 'outcome'"),
        ({"outcome": "running"}, "'outcome' must be one of"),
        ({"seed": 0.5}, "seed must be an integer"),
        ({"segments": [{"start": 0, "stop": 9, "subtask": "a"}]}, "'segments' must be in order"),
        ({"segments": [{"start": 0, "stop": 2, "subtask": 7}]}, "'subtask' must be of type string"),
        ({"segments": [{"start": 0, "stop": 2, "subtask": "a", "colour": 1}]}, "has 'colour'"),
    ],
)
def test_a_bad_episode_is_refused_by_name_and_the_others_are_kept(change, words, tmp_path):
    good = [toy(number, weight=np.ones(5)) for number in range(2)]
    with DatasetWriter(tmp_path, ARM) as writer:
        writer.add_episode(good[0])
        with pytest.raises(UsageError, match=words):
            writer.add_episode({key: value for key, value in (good[1] | change).items() if value is not None})
        writer.add_episode(good[1])
    for read, written in zip(load_dataset(tmp_path), good, strict=True):
        assert_identical(read, written)


def test_a_bad_first_episode_settles_nothing_and_a_wrong_folder_is_refused(blocks, tmp_path):
    root, episode = tmp_path / "data", load_dataset(blocks)[0]
    with DatasetWriter(root, LITE) as writer:
        for change, words in [
            ({"../up": 1}, "cannot name a column"),
            ({"length": 1}, "'length' is taken"),
            ({"action": episode["action"][:, :6]}, "'action' must have shape"),
            ({"observation.images.top": torch.rand(len(episode["action"]), 3, 8, 8)}, "must be uint8 images"),
        ]:
            with pytest.raises(UsageError, match=words):
                writer.add_episode(episode | change)
    assert not root.exists()
    with pytest.raises(UsageError, match="is closed"):
        writer.add_episode(episode)
    with pytest.raises(UsageError, match="give the task"):
        DatasetWriter(root)
    with pytest.raises(DatasetError, match=f"holds {LITE} at 10 Hz, not bowling-task1"):
        DatasetWriter(blocks, "bowling-task1")
    with pytest.raises(DatasetError, match="not a dataset"):
        DatasetWriter(blocks / "zarr", LITE)


def test_an_exception_or_a_ctrl_c_in_the_middle_of_an_episode_loses_nothing(tmp_path, monkeypatch):
    with pytest.raises(ZeroDivisionError), DatasetWriter(tmp_path, ARM) as writer:
        writer.add_episode(toy(0))
        writer.add_episode(toy(1), split="val")
        raise ZeroDivisionError
    append = arrays.NumberArrayWriter.append
    with pytest.raises(KeyboardInterrupt), DatasetWriter(tmp_path) as writer:
        writer.add_episode(toy(2))

        def interrupted(array, rows):
            monkeypatch.undo()
            signal.raise_signal(signal.SIGINT)
            append(array, rows)

        monkeypatch.setattr(arrays.NumberArrayWriter, "append", interrupted)
        writer.add_episode(toy(3))
    assert [int(episode["observation.state"][0]) for episode in load_dataset(tmp_path)] == [0, 200, 300]
    assert len(load_dataset(tmp_path, "val")) == 1 and verify(tmp_path)


def test_a_buffer_that_the_caller_reuses_changes_nothing(tmp_path):
    episode = toy(1)
    with DatasetWriter(tmp_path, ARM) as writer:
        writer.add_episode(episode)
        episode["observation.state"][:] = 0
    assert load_dataset(tmp_path).stats["observation.state"]["mean"] == [102]


KILLED_WRITER = """
import itertools, sys
import numpy as np
from ocbench_data import DatasetWriter, TaskInfo
from ocbench_data.store import appending
appending.PART_EPISODES = 3
writer = DatasetWriter(sys.argv[1], TaskInfo("my-arm", "Wave.", 12.5))
for number in range(writer.count(), writer.count() + int(sys.argv[2])):
    rows = np.full((50, 2), number, np.float32)
    writer.add_episode({"observation.state": rows, "action": -rows, "number": number})
    print(writer.count() // 3 * 3, flush=True)
"""


def test_a_kill_loses_only_the_open_part_and_a_forgotten_close_loses_nothing(tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.1, 4):
        with subprocess.Popen([BIN / "python", "-c", KILLED_WRITER, tmp_path, "9999"], stdout=subprocess.PIPE) as child:
            reported = [child.stdout.readline() for _ in range(4)]
            time.sleep(delay)
            child.kill()
            committed = int((reported + child.stdout.readlines())[-1])
        demos = load_dataset(tmp_path)
        assert verify(tmp_path) and len(demos) >= committed > 0
    subprocess.run([BIN / "python", "-c", KILLED_WRITER, tmp_path, "2"], check=True)
    expected, demos = np.arange(len(demos) + 2), load_dataset(tmp_path)
    assert np.array_equal(demos.read("action", 0, len(demos))[::50, 0], -expected)
    assert np.array_equal(demos.episodes["number"], expected) and (tmp_path / "README.md").exists()
    assert [path.name for path in (tmp_path / ".staging").iterdir()] == ["dataset.lock"]


def test_two_writers_can_append_at_once_and_an_old_part_is_committed(tmp_path, monkeypatch):
    with DatasetWriter(tmp_path, ARM) as first, DatasetWriter(tmp_path, ARM) as second:
        first.add_episode(toy(0), segments=[{"start": 0, "stop": 5, "subtask": "wave"}])
        monkeypatch.setattr(appending, "PART_SECONDS", 0)
        second.add_episode(toy(1))
        with pytest.raises(DatasetError, match="being written to"):
            load_dataset(tmp_path).add_column("x", [1])
    demos = load_dataset(tmp_path)
    assert demos.episodes[["episode_index", "number"]].to_numpy().tolist() == [[0, 1], [1, 0]]
    assert demos.segments["episode_index"].tolist() == [1]


def test_a_commit_that_cannot_be_made_loses_no_episode(tmp_path):
    root = tmp_path / "data"
    first, second = DatasetWriter(root, ARM), DatasetWriter(root, ARM)
    first.add_episode(toy(0))
    second.add_episode(toy(1, weight=1.0))
    first.flush()
    with pytest.raises(DatasetError, match="other columns"):
        second.close()
    second.close()
    assert load_dataset(next(tmp_path.glob("data-*")))[0]["weight"] == 1

    first.add_episode(toy(2))
    manifest = (root / "meta/ocbench.json").read_bytes()
    spoil(root / "meta/ocbench.json")
    with pytest.raises(DatasetError, match="is damaged"):
        first.close()
    (root / "meta/ocbench.json").write_bytes(manifest)
    first.close()
    assert load_dataset(root).episodes["number"].tolist() == [0, 2]


def test_a_full_disk_says_what_was_lost_and_keeps_what_was_committed(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with DatasetWriter(tmp_path, ARM) as writer:
        writer.add_episode(toy(0))
        writer.flush()
        writer.add_episode(toy(1))
        with monkeypatch.context() as patch, pytest.raises(OSError, match="The 1 train episodes since the last commit"):
            patch.setattr(arrays.ShardWriter, "append", no_space)
            writer.flush()
        writer.add_episode(toy(2))
    assert load_dataset(tmp_path).episodes["number"].tolist() == [0, 2] and verify(tmp_path)


def test_memory_does_not_grow_with_the_episodes(tmp_path, monkeypatch):
    monkeypatch.setattr(appending, "PART_STEPS", 50_000)
    episode, peaks = toy(0, 5000, embedding=np.ones((5000, 4))), []
    for count in (20, 200):
        with DatasetWriter(tmp_path / str(count), ARM) as writer:
            tracemalloc.start()
            for _ in range(count):
                writer.add_episode(episode)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_data_of_another_robot_has_a_summary_and_a_card_without_outcomes(tmp_path, capsys):
    frames = np.random.default_rng(0).integers(0, 256, (5, 4, 6, 3), np.uint8)
    features = {"observation.image": Feature("uint8", [4, 6, 3])}
    demos = write(tmp_path, [toy(0, task="Wave back.") | {"observation.image": iter(frames)}], features=features)
    assert np.array_equal(demos[0]["observation.image"], frames) and demos.wants_images and not demos.has_outcomes
    info.main([str(tmp_path), "--json", "--verify"])
    figures = json.loads(capsys.readouterr().out)["splits"]["train"]
    assert (figures["steps"], figures["success_rate"], figures["mean_return"]) == (5, None, None)
    card = (tmp_path / "README.md").read_text()
    assert "12.5 Hz" in card and "UR5e" not in card and "task (string)" in card and export(tmp_path).mirror
    spoil(next(tmp_path.glob("zarr/images-*/observation.image/c.*")))
    with pytest.raises(DatasetError, match="holds written data"):
        repair_dataset(tmp_path)


@pytest.mark.parametrize(
    "edit", [lambda demos: write(demos.root, [demos[0]], None), lambda demos: demos.add_column("x", len)]
)
def test_an_edited_dataset_no_longer_passes_for_its_recipe_but_can_be_repaired(edit, generated):
    before = load_dataset(generated)
    digest = before.digest
    export(generated)
    edit(before)
    manifest = Manifest.load(generated)
    assert load_dataset(generated).digest != digest and len(manifest.mirror) == len(manifest.parts)
    assert "ocb-gen --task" not in (generated / "README.md").read_text()
    for episodes in (12, 20):
        with pytest.raises(DatasetError, match="that a user wrote"):
            generate(generated, episodes=episodes, mistake_probability=0.3)
    spoil(generated / "zarr/part-00000.zarr/action/c.0.0")
    assert repair_dataset(generated) and Manifest.load(generated) == manifest


def test_an_unfinished_dataset_is_not_edited(generated):
    manifest = Manifest.load(generated)
    manifest.planned["train"] = 20
    manifest.save(generated)
    with pytest.raises(DatasetError, match="cannot be resumed"):
        DatasetWriter(generated)


def test_added_columns_are_read_back_overwritten_and_survive_a_repair(generated):
    demos = load_dataset(generated, episodes=5)
    demos.add_column("speed", lambda episode: episode["action"].norm(dim=1))
    by_length = load_dataset(generated).episodes.sort_values("length")["length"]
    demos.add_column("size", {"train": by_length, "val": [0, 0.5, 1]})
    assert demos.episodes["size"].tolist() == demos.lengths.tolist() and len(demos) == 5
    val = load_dataset(generated, "val")
    assert val[2]["speed"].equal(val[2]["action"].norm(dim=1)) and val[1]["size"] == 0.5
    assert np.array_equal(
        zarr.open_group(generated / val.parts[0].group("part"), mode="r")["speed"], val.read("speed", 0, 3)
    )

    before, digest = Manifest.load(generated), demos.digest
    for name, values, words in [
        ("speed", len, "overwrite=True"),
        ("action", len, "part of the recorded"),
        ("x", [1] * 12, "3 val episodes"),
        ("x", lambda episode: episode["speed"][1:], "x of train episode 0' must have shape"),
        ("x", {"train": [1] * 12, "val": [1, np.inf, 1]}, "x of val episode 1' is NaN or infinite"),
        ("x", {"train": by_length.reset_index(drop=True)}, "lost the index"),
    ]:
        with pytest.raises(UsageError, match=words):
            demos.add_column(name, values)
    spoil(generated / "zarr/part-00000.zarr/qpos/c.0.0")
    assert repair_dataset(generated) and Manifest.load(generated) == before

    spoil(generated / "zarr/part-00000.zarr/speed/c.0")
    with pytest.raises(DatasetError, match="added column 'speed'"):
        repair_dataset(generated)
    demos.add_column("speed", {"train": ["fast"] * 12, "val": ["slow"] * 3}, overwrite=True)
    assert demos[0]["speed"] == "fast" and demos.digest != digest and verify(generated)


def test_a_crash_while_a_column_is_moved_in_leaves_the_dataset_without_it(generated, monkeypatch):
    demos = load_dataset(generated)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Manifest, "save", lambda *_: 1 / 0)
        demos.add_column("x", lambda episode: episode["next.reward"])
    assert "x" not in load_dataset(generated)[0]
    demos.add_column("x", lambda episode: episode["next.done"])
    assert demos[3]["x"].equal(demos[3]["next.done"]) and verify(generated)


def test_a_selection_of_each_split_is_saved_with_its_labels_and_origins(blocks, tmp_path):
    demos = load_dataset(blocks)
    is_long = demos.episodes["length"] > demos.episodes["length"].median()
    saved, chosen = demos.save(tmp_path, is_long), np.flatnonzero(is_long).tolist()
    assert saved.episodes["origin.episode"].tolist() == chosen and set(saved.episodes["origin.dataset"]) == {"data"}
    for new, old in enumerate(chosen):
        assert_identical(saved[new], demos[old])
        assert saved.labels(new) == demos.labels(old)
    assert saved.stats["action"]["count"] == [demos.lengths[chosen].sum()]
    assert len(load_dataset(blocks, "val").save(tmp_path, [2])) == 1 and len(load_dataset(tmp_path)) == len(chosen)
    with pytest.raises(DatasetError, match="already holds another dataset"):
        demos.save(tmp_path, [0])
    assert write(tmp_path, [demos[0]], None).episodes["origin.dataset"].isna().tolist() == [False] * len(chosen) + [
        True
    ]


def test_a_merge_keeps_splits_apart_records_origins_and_resumes(blocks, tmp_path, monkeypatch, capsys):
    other, out = generate(tmp_path / "other/data", episodes=2, val_episodes=1, seed=1), tmp_path / "both"
    monkeypatch.setattr(appending, "PART_EPISODES", 5)
    finish = PartWriter.finish
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(PartWriter, "finish", lambda part: finish(part) if part.first_episode < 10 else 1 / 0)
        merge_datasets([blocks, other], out)
    assert "10 of 14" in Manifest.load(out).unfinished
    merge.main([str(blocks), str(other), "--out", str(out)])
    assert "unfinished" not in capsys.readouterr().out and verify(out)
    for split in ("train", "val"):
        merged, sources = (
            load_dataset(out, split),
            {"data": load_dataset(blocks, split), "data (2)": load_dataset(other, split)},
        )
        origins = list(zip(merged.episodes["origin.dataset"], merged.episodes["origin.episode"], strict=True))
        assert origins == [(name, index) for name, demos in sources.items() for index in range(len(demos))]
        for new, (name, old) in enumerate(origins):
            assert_identical(merged[new], sources[name][old])
            assert merged.labels(new) == sources[name].labels(old)
    card = (out / "README.md").read_text()
    assert "12 train episodes of data" in card and str(tmp_path) not in card + (out / "meta/ocbench.json").read_text()


def test_datasets_that_do_not_fit_together_are_refused(blocks, generated, tmp_path):
    out = tmp_path / "out"
    a = write(tmp_path / "a", [toy(0)]).root
    for name, episode, words in [
        ("b", toy(1, weight=1.0), "only b has 'weight'.*--drop weight"),
        ("c", toy(1) | {"action": np.ones((5, 3), "f4")}, r"'action' differs, for its shape is \[2\] in one and \[3\]"),
        ("d", toy(1, success=True), "only d has outcomes"),
    ]:
        with pytest.raises(DatasetError, match=words):
            merge_datasets([a, write(tmp_path / name, [episode])], out)
    with pytest.raises(DatasetError, match="another --seed"):
        merge_datasets([blocks, load_dataset(generated, episodes=3)], out)
    with pytest.raises(DatasetError, match="already holds"):
        merge_datasets([a, tmp_path / "b"], a, drop=["weight"])
    assert "their tasks are my-arm" in refusal(
        "python", "-c", "from ocbench_data.cli.merge import main; main()", a, blocks, "--out", out
    )
    assert not out.exists()
    merge_datasets([a, tmp_path / "b"], out, drop=["weight"])
    assert load_dataset(out).episodes["number"].tolist() == [0, 1]


def test_to_datasets_gives_a_row_per_step_and_follows_a_new_column(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    demos = load_dataset(shutil.copytree(FIXTURES / "dataset-v2", tmp_path / "data"))
    steps, episode, key = demos.to_datasets(), demos[0], "observation.images.wrist"
    assert len(steps) == demos.lengths.sum() and steps[30]["frame_index"] == 30 and steps[1][key] is None
    assert np.array_equal(steps[25][key], episode[key][1])
    demos.add_column("who", lambda _: "Ann")
    rows = demos.to_datasets(images=False).with_format("numpy")[:]
    assert np.array_equal(rows["action"], episode["action"]) and set(rows["who"]) == {"Ann"} and key not in rows


def test_the_page_on_writing_runs(examples, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    page = examples("how-to/write-a-dataset.md")
    assert page.mine.segments.to_json() == page.demos.segments.query("episode_index < 3").to_json()
    assert page.merged.episodes["origin.dataset"].tolist() == ["shortest"] * 2 + ["mine"] * 3
    assert len(page.steps) == page.mine.lengths.sum() and page.steps[0]["top_speed"] == page.mine[0]["speed"].max()
    assert ChunkDataset(load_dataset("data/my-arm"))[0]["observation.images.top"].shape == (48, 64, 3)


def test_the_page_on_filtered_cloning_trains_on_the_smooth_episodes_alone(examples):
    page = examples("how-to/filtered-cloning.md", {"STEPS = 2000": "STEPS = 30"})
    smooth = [
        e for i, e in enumerate(page.demos) if page.demos.episodes["success"][i] and page.jerkiness(e) <= page.limit
    ]
    assert 0 < len(smooth) < page.demos.episodes["success"].sum()
    assert len(page.chunks) == sum(len(episode["action"]) for episode in smooth)
    assert page.batch["jerkiness"].max() <= page.limit and page.losses[-1] < page.losses[0]
