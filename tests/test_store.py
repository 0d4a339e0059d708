import json
import re
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from helpers import FIXTURES, LITE, refusal, run, write_numbered

from ocbench_data import ChunkDataset, DatasetError, load_dataset
from ocbench_data.store.export import export
from ocbench_data.store.manifest import IMAGE_KEYS, MANIFEST, Manifest
from ocbench_data.store.reader import verify

VERSION_1 = FIXTURES / "dataset-v1"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "data")


def read_everything(root):
    for split in ("train", "val"):
        demos = load_dataset(root, split)
        _ = demos.episodes, demos.segments, demos.stats, [demos.episode(index) for index in range(len(demos))]


def test_format_version_1_opens_whole():
    assert verify(VERSION_1)
    demos = load_dataset(VERSION_1)
    episode, expected = demos[0], json.loads((FIXTURES / "dataset-v1.json").read_text())
    assert {key: pytest.approx(float(rows.double().sum())) for key, rows in episode.items()} == expected["sums"]
    assert demos.segments["subtask"].tolist() == expected["subtasks"]
    assert len(load_dataset(VERSION_1, "val")) == 1
    assert ChunkDataset(demos)[1][IMAGE_KEYS[2]].equal(episode[IMAGE_KEYS[2]][1])


def test_bare_zarr_reads_what_we_read(blocks):
    demos, group = load_dataset(blocks), zarr.open_group(blocks / "zarr/part-00000.zarr", mode="r")
    start, stop = demos.episodes["length"].cumsum()[[2, 3]]
    assert np.array_equal(group["qpos"][start:stop], demos[3]["qpos"])
    assert np.array_equal(group["final/qvel"][3], demos[3]["final.qvel"])
    assert np.flatnonzero(group["next.done"][:]).tolist() == (demos.episodes["length"].cumsum() - 1).tolist()


def test_a_flipped_bit_in_any_file_is_reported(copy):
    rng = np.random.default_rng(0)
    files = Manifest.load(copy).files
    for name in files:
        sound = (copy / name).read_bytes()
        flipped = bytearray(sound)
        flipped[rng.integers(len(sound))] ^= 1 << rng.integers(8)
        (copy / name).write_bytes(flipped)
        with pytest.raises(DatasetError, match=re.escape(name)):
            verify(copy)
        is_group = name.endswith((".zarr/zarr.json", "final/zarr.json"))
        if "00000" in name and not is_group and "frame_index" not in name:  # reading needs neither
            with pytest.raises(DatasetError, match=re.escape(name.rpartition("/")[0])):
                read_everything(copy)
        (copy / name).write_bytes(sound)


def test_a_flipped_bit_in_a_served_frame_is_reported(copy):
    path = copy / f"zarr/images-00000.zarr/{IMAGE_KEYS[0]}/c.0.0.0.0"
    content = bytearray(path.read_bytes())
    content[20] ^= 1
    path.write_bytes(content)
    with pytest.raises(DatasetError, match="checksum"):
        ChunkDataset(load_dataset(copy))[0]


@pytest.mark.parametrize(
    ("harm", "words"), [(lambda p: p.unlink(), "is missing"), (lambda p: p.write_bytes(b"x"), "has 1 bytes")]
)
def test_a_missing_or_truncated_file_is_named_whenever_it_goes(copy, harm, words):
    opened = load_dataset(copy)
    harm(copy / "zarr/part-00000.zarr/action/c.0.0")
    for read in (lambda: load_dataset(copy), lambda: opened[0]):
        with pytest.raises(DatasetError, match=f"action/c.0.0 {words}"):
            read()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format_version": 1', '"format_version": 2', "upgrade"),
        ("zarr/part-00000.zarr/action/c.0.0", "zarr/../../secret", "outside"),
        ("zarr/part-00000.zarr/action/c.0.0", "/etc/passwd", "outside"),
        ('"qvel": {', '"../../qvel": {', "outside"),
        ('"parts"', '"parts', "damaged"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(copy, old, new, words):
    (copy / MANIFEST).write_text((copy / MANIFEST).read_text().replace(old, new))
    with pytest.raises(DatasetError, match=words):
        load_dataset(copy)


def test_a_folder_that_is_no_dataset_is_refused(tmp_path):
    assert "is not a dataset" in refusal("ocb-info", tmp_path)


def test_statistics_are_global(tmp_path):
    demos = load_dataset(write_numbered(tmp_path, np.random.default_rng(0).integers(5, 900, 20)))
    states = demos.read("observation.state", 0, 20).astype(float)
    stats = json.loads((tmp_path / "meta/stats.json").read_text())["observation.state"]
    assert stats == demos.stats["observation.state"] and stats["count"] == [len(states)]
    for name in ("mean", "std", "min", "max"):
        np.testing.assert_allclose(stats[name], getattr(states, name)(0), rtol=1e-9)
    for name in ("q01", "q50", "q99"):
        np.testing.assert_allclose((states <= stats[name]).mean(0), int(name[1:]) / 100, atol=0.002)


def test_the_mirror_numbers_every_step_once_with_training_first(blocks, tmp_path):
    root = shutil.copytree(blocks, tmp_path / "data")
    table = pq.read_table([root / name for name in export(root).mirror]).to_pandas()
    info, val = json.loads((root / "meta/info.json").read_text()), load_dataset(root, "val")
    assert table["index"].tolist() == list(range(info["total_frames"]))
    assert list(table) == list(info["features"]) and info["splits"] == {"train": "0:12", "val": "12:15"}
    assert np.array_equal(np.stack(table[table["episode_index"] == 13]["action"]), val[1]["action"])


def test_reading_imports_no_simulator(blocks):
    code = "import sys, ocbench_data as o; o.ChunkDataset(o.load_dataset(sys.argv[1]))[0]; print(*sys.modules)"
    assert not {"mujoco", "warp"} & set(run("python", "-c", code, blocks).stdout.split())


def write_shard(path, interval=1, save=np.savez, row=(28,), **changes):
    """Three episodes in the authors' format: a success, a timeout and a failure."""
    rng, lengths = np.random.default_rng(0), np.array([30, 50, 26])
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
    arrays, _ = (write_shard(path, interval, save, row) for path in shards)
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
    ],
)
def test_an_unsound_shard_is_refused(changes, words, tmp_path):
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
