import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import LITE, refusal, run
from hub_stand_in import Repo

from ocbench_data import ChunkDataset, DatasetError, get_task, load_dataset
from ocbench_data.convert import official, shards
from ocbench_data.generate.recipe import task_info
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.schema import IMAGE_KEYS
from ocbench_data.tasks.simulation import column_names

TASK, NAMES = task_info(get_task(LITE)), column_names(get_task(LITE))


def import_into(root, *paths):
    shards.import_shards(paths, root, TASK, NAMES)
    return [Manifest.load(root).episodes(split) for split in ("train", "val")]


def write_shard(path, interval=1, save=np.savez, row=(28,), seed=0, **changes):
    """Three episodes in the authors' format: a success, a timeout and a failure."""
    rng, lengths = np.random.default_rng(seed), np.array([30, 50, 26])
    arrays = {name: np.zeros(106, np.float32) for name in ("rewards", "terminals", "masks")}
    arrays["terminals"][lengths.cumsum() - 1], arrays["rewards"][29] = 1, 1
    arrays["masks"][~np.isin(np.arange(106), [29, 105])] = 1
    arrays |= {name: rng.random((106, size), np.float32) for name, size in (("actions", 7), ("qpos", 21), ("qvel", 20))}
    observations = rng.uniform(0, 255, ((-(-lengths // interval) + 1).sum(), *row))
    arrays |= {"observations": observations.astype(np.float32 if len(row) == 1 else np.uint8), **changes}
    save(path, observation_interval=interval, **arrays)
    return arrays


@pytest.mark.parametrize(
    ("interval", "save", "row"),
    [(1, np.savez, (28,)), (25, np.savez_compressed, (28,)), (25, np.savez, (3, 16, 16, 3))],
)
def test_shards_import_with_identical_values(interval, save, row, tmp_path):
    shards = [tmp_path / "shard-0.npz", tmp_path / "shard-0-val.npz"]
    arrays, _ = (write_shard(path, interval, save, row, seed) for seed, path in enumerate(shards))
    for _ in range(2):  # repeating it adds nothing
        run("ocb-import", *shards, "--task", LITE, "--out", tmp_path / "data")
    demos = load_dataset(tmp_path / "data")
    assert demos.episodes["outcome"].tolist() == ["success", "timeout", "failure"]
    assert len(load_dataset(tmp_path / "data", "val")) == 3
    for key, name in (("action", "actions"), ("qvel", "qvel"), ("next.reward", "rewards")):
        assert np.array_equal(demos.read(key, 0, 3), arrays[name])
    key, observations = (
        ("observation.state", arrays["observations"])
        if len(row) == 1
        else (IMAGE_KEYS[1], arrays["observations"][:, 1])
    )
    assert np.array_equal(np.concatenate([np.r_[e[key], e[f"final.{key}"][None]] for e in demos]), observations)
    sample = ChunkDataset(demos, 3)[1]
    assert np.array_equal(sample[key], observations[1]) and np.array_equal(
        sample["action"][0], arrays["actions"][interval]
    )


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"row": (37,)}, "has 28 entries"),
        ({"qpos": np.array([None] * 106)}, "not a row-major array"),
        ({"masks": np.ones(5)}, "5 rows"),
        ({"actions": np.full((106, 7), np.nan, np.float32)}, "actions holds NaN"),
        ({"qvel": np.full((106, 20), np.inf, np.float32)}, "qvel holds NaN or infinity"),
    ],
)
def test_an_invalid_shard_is_refused(changes, words, tmp_path):
    write_shard(tmp_path / "shard.npz", **changes)
    assert words in refusal("ocb-import", "shard.npz", "--task", LITE, cwd=tmp_path)
    assert not (tmp_path / "data").exists()


def test_a_shard_with_a_flipped_bit_is_refused_before_anything_is_kept(tmp_path):
    arrays = write_shard(tmp_path / "shard.npz")
    content = bytearray((tmp_path / "shard.npz").read_bytes())
    content[content.index(arrays["qvel"].tobytes()[-40:])] ^= 1
    (tmp_path / "shard.npz").write_bytes(content)
    assert "qvel.npy" in refusal("ocb-import", "shard.npz", "--task", LITE, cwd=tmp_path)
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    "name", ["s-VAL.npz", "s-validation.npz", "s-val (1).npz", "s_Valid.NPZ", "val0.npz", "shardVal.npz", "val/s.npz"]
)
def test_a_validation_shard_is_known_however_it_is_named(name, tmp_path):
    (tmp_path / "in/val").mkdir(parents=True)
    write_shard(tmp_path / "in/interval-eval.npz")
    with (tmp_path / "in" / name).open("wb") as file:
        write_shard(file, seed=1)
    (tmp_path / "in/._s.npz").write_text("what macOS leaves on a shared disk")
    assert import_into(tmp_path / "data", tmp_path / "in") == [3, 3]


def test_a_shard_is_known_as_validation_from_inside_its_folder(tmp_path, monkeypatch):
    (tmp_path / "val/below").mkdir(parents=True)
    for folder, path in (("val", "0.npz"), ("val/below", "../0.npz")):
        monkeypatch.chdir(tmp_path / folder)
        assert shards.split_of(Path(path)) == "val"


def test_a_folder_is_imported_in_the_order_of_its_numbers_and_later_shards_are_added(tmp_path):
    folder, root = tmp_path / "in", tmp_path / "data"
    folder.mkdir()
    written = [write_shard(folder / f"shard-{number}.npz", seed=number) for number in (2, 10)]
    run("ocb-import", folder, "--task", "block-cpu-lite-single-task1-v0", "--out", root)
    written.append(write_shard(folder / "shard-1.npz", seed=1))
    assert import_into(root, folder) == [9, 0]
    written.append(write_shard(tmp_path / "alone.npz", seed=5))
    assert import_into(root, tmp_path / "alone.npz") == [12, 0]
    assert np.array_equal(load_dataset(root).read("action", 0, 12), np.concatenate([w["actions"] for w in written]))


def test_a_repeated_shard_is_skipped_and_a_corrected_one_is_refused(tmp_path):
    root, first = tmp_path / "data", tmp_path / "a.npz"
    arrays = write_shard(first)
    write_shard(tmp_path / "copy.npz", save=np.savez_compressed)
    with pytest.warns(UserWarning, match="copy.npz repeats a.npz"):
        assert import_into(root, first, tmp_path / "copy.npz") == [3, 0]
    before = Manifest.load(root)
    write_shard(tmp_path / "fixed.npz", observations=arrays["observations"] + 1)
    shutil.copy(first, tmp_path / "a-val.npz")
    write_shard(first, seed=1)
    for name, words in (("fixed", "another version of a.npz"), ("a", "another version"), ("a-val", "are in train")):
        with pytest.raises(DatasetError, match=words):
            import_into(root, tmp_path / f"{name}.npz")
    assert Manifest.load(root) == before


def test_an_interrupted_import_says_so_and_resumes(tmp_path, monkeypatch):
    root, paths = tmp_path / "data", [tmp_path / f"{number}.npz" for number in range(3)]
    written = [write_shard(path, seed=seed) for seed, path in enumerate(paths)]
    monkeypatch.setattr(shards, "PART_STEPS", 70)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        begin = shards.Writer.begin
        patch.setattr(
            shards.Writer, "begin", lambda w, split, first, **k: 1 / (first < 4) and begin(w, split, first, **k)
        )
        import_into(root, *paths[:2])
    assert "5 of 6 train" in Manifest.load(root).unfinished
    with pytest.raises(DatasetError, match=r"interrupted while importing 1\.npz"):
        import_into(root, paths[2])
    assert import_into(root, *paths[1:]) == [9, 0]
    assert np.array_equal(load_dataset(root).read("qpos", 0, 9), np.concatenate([w["qpos"] for w in written]))


def test_a_part_staged_from_other_shards_never_joins_a_dataset(tmp_path, monkeypatch):
    root, (_, wanted) = tmp_path / "data", (write_shard(tmp_path / f"{seed}.npz", seed=seed) for seed in range(2))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(shards.Writer, "commit", lambda *_: 1 / 0)
        import_into(root, tmp_path / "0.npz")
    shutil.rmtree(root / "meta")
    import_into(root, tmp_path / "1.npz")
    assert np.array_equal(load_dataset(root).read("action", 0, 3), wanted["actions"])


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_any_truncation_or_changed_byte_of_a_shard_gives_the_right_data_or_a_clear_error(save, tmp_path):
    path, rng = tmp_path / "shard.npz", np.random.default_rng(0)
    arrays = write_shard(path, 25, save)
    intact = path.read_bytes()
    # The archive's directory and the arrays' headers are where damage could go unnoticed.
    places = [*range(len(intact) - 520, len(intact)), *range(190), *rng.integers(len(intact), size=60)]
    contents = [intact[:at] + bytes([intact[at] ^ rng.integers(1, 256)]) + intact[at + 1 :] for at in places]
    accepted = []
    for content in contents + [intact[:length] for length in rng.integers(len(intact), size=30)]:
        path.write_bytes(content)
        try:
            accepted.append((shards._check_shards([path], TASK, NAMES), content))
        except DatasetError as error:
            assert str(path) in str(error)
    path.write_bytes(intact)
    expected = shards._check_shards([path], TASK, NAMES)
    assert accepted and all(found == expected for found, _ in accepted)  # such as a changed date
    for number, (_, content) in enumerate(accepted[::40]):
        path.write_bytes(content)
        import_into(tmp_path / str(number), path)
        assert np.array_equal(load_dataset(tmp_path / str(number)).read("qvel", 0, 3), arrays["qvel"])


def test_the_authors_release_is_downloaded_a_few_shards_at_a_time(hub, tmp_path):
    files, lines = {}, []
    for seed, name in enumerate(["b", "a", "a-val", "b-val", "c"]):
        write_shard(tmp_path / "shard.npz", seed=seed)
        path = f"lite/{LITE}-v0/{name}.npz"
        files |= {path: (tmp_path / "shard.npz").read_bytes(), path.replace(".npz", ".pkl"): b"never fetched"}
        split = "val" if "val" in name else "train"
        lines.append({"path": path, "bytes": len(files[path]), "kind": "data", "split": split})
        lines.append({"path": path.replace(".npz", ".pkl"), "bytes": 13, "kind": "metadata", "split": split})
    repo = hub.repos[official.REPO] = Repo(private=False)
    repo.commits[official.COMMIT] = files | {"manifest.jsonl": "\n".join(map(json.dumps, lines)).encode()}
    repo.commit({})  # the release is read at its pinned commit, whatever has come since
    root, options = tmp_path / f"data/official-{LITE}", {"env": hub.environment, "cwd": tmp_path}
    for count, expected in ((1, ["a.npz", "a-val.npz"]), (2, ["a.npz", "a-val.npz", "b.npz", "b-val.npz"])):
        run("ocb-import", "--official", LITE, "--shards", count, **options)
        assert [source["name"] for source in Manifest.load(root).sources] == expected
    assert len(load_dataset(root)) == len(load_dataset(root, "val")) == 6
    assert not any(path.endswith((".pkl", "c.npz")) for _, path in hub.requests)
    assert "no data for bowling-task1" in refusal("ocb-import", "--official", "bowling-task1", **options)
