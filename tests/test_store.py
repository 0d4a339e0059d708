import json
import re
import shutil
import tracemalloc
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import zarr
from helpers import FIXTURES, generate, numbered_episode, refusal, run, write_numbered

from ocbench_data import ChunkDataset, DatasetError, load_dataset
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.repair import repair_dataset
from ocbench_data.outcome import Outcome
from ocbench_data.store import statistics
from ocbench_data.store.export import export
from ocbench_data.store.integrity import verify
from ocbench_data.store.manifest import MANIFEST, Manifest
from ocbench_data.store.parts import PartWriter
from ocbench_data.store.schema import IMAGE_KEYS

VERSION_1 = FIXTURES / "dataset-v1"


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(VERSION_1, tmp_path / "data")


@pytest.fixture
def generated(blocks, tmp_path):
    return shutil.copytree(blocks, tmp_path / "generated")


def read_everything(root):
    for split in ("train", "val"):
        demos = load_dataset(root, split)
        _ = demos.episodes, demos.segments, demos.stats, [demos.episode(index) for index in range(len(demos))]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_every_format_version_opens_whole(version):
    root = FIXTURES / f"dataset-v{version}"
    assert verify(root)
    demos = load_dataset(root)
    episode, expected = demos[0], json.loads((FIXTURES / f"dataset-v{version}.json").read_text())
    texts = {key: episode.pop(key) for key in list(episode) if isinstance(episode[key], str)}
    assert {key: pytest.approx(float(rows.double().sum())) for key, rows in episode.items()} == expected["sums"]
    assert texts == expected.get("texts", {})
    assert demos.segments["subtask"].tolist() == expected["subtasks"]
    assert len(load_dataset(root, "val")) == 1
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
    ("damage", "words"), [(lambda p: p.unlink(), "is missing"), (lambda p: p.write_bytes(b"x"), "has 1 bytes")]
)
def test_a_missing_or_truncated_file_is_named_whenever_it_goes(copy, damage, words):
    opened = load_dataset(copy)
    damage(copy / "zarr/part-00000.zarr/action/c.0.0")
    for read in (lambda: load_dataset(copy), lambda: opened[0]):
        with pytest.raises(DatasetError, match=f"action/c.0.0 {words}"):
            read()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"format_version": 1', '"format_version": 4', "upgrade"),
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


def test_arrays_of_many_chunks_read_back_through_zarr_and_a_lost_shard_reads_as_nan(tmp_path):
    lengths = [900] * 9 + [92, 700]  # the tenth episode ends exactly where a chunk does
    write_numbered(tmp_path, lengths, part_size=len(lengths))
    states = zarr.open_array(tmp_path / "zarr/part-00000.zarr/observation.state", mode="r")
    expected = np.concatenate([1000 * index + np.arange(length) for index, length in enumerate(lengths)])
    assert np.array_equal(states[:], np.stack([expected, -expected], axis=1))
    (tmp_path / "zarr/part-00000.zarr/observation.state/c.0.0").unlink()
    assert np.isnan(states[:]).all()


def test_an_episode_that_lacks_an_array_is_refused(tmp_path):
    manifest = Manifest.load(write_numbered(tmp_path / "data", [5]))
    part, episode = PartWriter(tmp_path / "part", manifest, 0), numbered_episode(0, 5, Outcome.SUCCESS)
    for states in ({}, {"observation.state": episode.states["observation.state"][:-1]}):
        with pytest.raises(DatasetError, match=r"needs observation.state of shape \(6, 2\)"):
            part.add(replace(episode, states=states))
    assert part.episodes == 0


def test_statistics_cover_exactly_the_opened_episodes(blocks):
    demos = load_dataset(blocks, episodes=5)
    actions, stats = demos.read("action", 0, 5).astype(float), demos.stats["action"]
    assert stats["count"] == [len(actions)]
    np.testing.assert_allclose([stats["mean"], stats["max"]], [actions.mean(0), actions.max(0)], rtol=1e-9)


def test_merging_many_sketches_is_accurate_in_flat_memory():
    rng = np.random.default_rng(0)
    pieces = [rng.normal(number / 300, 1, (rng.integers(500, 3000), 2)).astype(np.float32) for number in range(1000)]
    peaks = []
    for count in (100, 1000):
        tracemalloc.start()
        merged = statistics.merge(statistics.Sketch.of({"x": [piece]}) for piece in pieces[:count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    values, stats = np.concatenate(pieces), merged.statistics()["x"]
    assert (
        peaks[1] < 1.2 * peaks[0] and stats["min"] == values.min(0).tolist() and stats["max"] == values.max(0).tolist()
    )
    for name in ("q01", "q10", "q50", "q99"):
        np.testing.assert_allclose((values <= stats[name]).mean(0), int(name[1:]) / 100, atol=0.001)


def test_any_truncation_or_changed_byte_of_a_manifest_gives_the_same_manifest_or_a_clear_error(tmp_path):
    sound, rng = (FIXTURES / "dataset-v2" / MANIFEST).read_bytes(), np.random.default_rng(0)
    expected = Manifest.load(FIXTURES / "dataset-v2")
    (tmp_path / "meta").mkdir()
    places = [*range(40), *range(len(sound) - 90, len(sound)), *rng.integers(len(sound), size=500)]
    changes = [(at, rng.choice([rng.integers(256), rng.integers(48, 58)])) for at in places]  # any byte, or a digit
    changes += [(sound.index(b"2"), digit) for digit in b"01349"]
    contents = [sound[:at] + bytes([byte]) + sound[at + 1 :] for at, byte in changes]
    for content in contents + [sound[:length] for length in (0, *rng.integers(len(sound), size=50))]:
        (tmp_path / MANIFEST).write_bytes(content)
        try:
            assert Manifest.load(tmp_path) == expected
        except DatasetError as error:
            assert f"{tmp_path / MANIFEST} is damaged" in str(error) and "restore" in str(error)


def test_a_changed_count_in_a_version_1_manifest_is_noticed_although_it_has_no_checksum(copy):
    sound = (copy / MANIFEST).read_text()
    counts = list(re.finditer(r'"(number|first_episode|episodes|steps|shape|interval)": \[?(\d)', sound))
    assert len(counts) > 20
    for count in counts:
        (copy / MANIFEST).write_text(f"{sound[: count.start(2)]}{int(count[2]) % 9 + 1}{sound[count.end(2) :]}")
        with pytest.raises(DatasetError, match=MANIFEST):
            read_everything(copy)


def test_the_remedy_for_damage_makes_only_the_damaged_files_again(tmp_path):
    root = generate(
        tmp_path, "visual-block-lite-single-task1", episodes=2, val_episodes=1, images=ImageConfig(resolution=16)
    )
    before = export(root)
    names = [
        "zarr/part-00001.zarr/qpos/c.0.0",
        f"zarr/images-00000.zarr/{IMAGE_KEYS[0]}/c.0.0.0.0",
        "data/chunk-000/file-000.parquet",
        "meta/stats.json",
    ]
    untouched = root / "zarr/part-00000.zarr/qpos/c.0.0"
    written = untouched.stat().st_mtime_ns
    for name in names:
        content = (root / name).read_bytes()
        (root / name).write_bytes(content[:30] + bytes(9) + content[39:])
        with pytest.raises(DatasetError, match=f"{name} has been altered: run `ocb-info .* --repair`"):
            verify(root)
        assert repair_dataset(root) == [name]
        assert (root / name).read_bytes() == content
    assert Manifest.load(root) == before and untouched.stat().st_mtime_ns == written


@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_sorting_the_tables_changes_no_read(blocks):
    demos, fresh = load_dataset(blocks), load_dataset(blocks)
    demos.episodes.sort_values("length", inplace=True)
    demos.segments.drop(demos.segments.index[::2], inplace=True)
    assert all(demos[index]["action"].equal(fresh[index]["action"]) for index in range(12))
    assert len(ChunkDataset(demos, mistake=False)) == len(ChunkDataset(fresh, mistake=False))


def test_the_digest_follows_the_episodes_and_nothing_else(blocks, generated, tmp_path):
    generate(generated, episodes=14, val_episodes=3, mistake_probability=0.3)
    assert load_dataset(generated, episodes=12).digest == load_dataset(blocks).digest != load_dataset(generated).digest
    first, second = (write_numbered(tmp_path / str(last), [4, 5, 6, last]) for last in (7, 8))  # the same first part
    assert load_dataset(first).digest != load_dataset(second).digest


def test_datasets_gives_the_steps_after_an_extension_and_never_another_table(generated, tmp_path):
    import datasets

    def load(*name):
        return datasets.load_dataset(str(generated), *name, cache_dir=str(tmp_path / "cache"))

    assert len(load("episodes")["train"]) == 12
    with pytest.raises(FileNotFoundError, match="ocb-export"):
        load()
    export(generated)
    generate(generated, episodes=14, val_episodes=3, mistake_probability=0.3)
    steps, train, val = load(), load_dataset(generated), load_dataset(generated, "val")
    assert np.array_equal(steps["train"].with_format("numpy")[:]["action"], train.read("action", 0, 14))
    assert steps["val"][0]["episode_index"] == 14 and len(steps["val"]) == val.lengths.sum() and verify(generated)


def test_the_examples_of_the_format_page_run(examples):
    v = examples("format.md")
    assert v.actions.tolist() == load_dataset(v.root)[2]["action"].tolist()
