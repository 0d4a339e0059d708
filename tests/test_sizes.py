"""The paper's largest datasets must fit the Hub's limits, and be shared evenly among ranks."""

import itertools

import numpy as np
import pytest
from helpers import LITE, generate

from ocbench_data import GenerationConfig, Knobs, get_task, list_tasks, load_dataset
from ocbench_data.generate import sizes
from ocbench_data.generate.config import ImageConfig
from ocbench_data.generate.recipe import blank_manifest
from ocbench_data.store import arrays
from ocbench_data.store.export import export
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.push import FILES_PER_COMMIT
from ocbench_data.store.schema import IMAGE_KEYS, Feature

IMAGE = Feature("uint8", [224, 224, 3])


def part_sizes(task, wanted, ranks=1):
    return np.concatenate([np.diff([0, *sizes.part_ends(task, range(count), ranks)]) for count in wanted.values()])


def count_files(task, parts, frames):
    """The files of an exported dataset whose parts have so many episodes, and so many frames if it is visual."""
    features = blank_manifest(task, Knobs(), 0, "mujoco").features.values()
    per_part = 2 + 2 * sum(1 + feature.final for feature in features) + 3 + 1  # groups, arrays, tables and the mirror
    if not task.visual:
        return per_part * len(parts)
    shards = -(-np.r_[frames, parts] // arrays.frames_per_shard(IMAGE))  # the recorded frames, then the final ones
    return (per_part + 4) * len(parts) + len(IMAGE_KEYS) * int((1 + shards).sum())


@pytest.mark.parametrize("name", ["chamber-lite-easy-task1", f"visual-{LITE}"])
def test_the_count_of_files_is_that_of_a_real_dataset(name, tmp_path, monkeypatch):
    monkeypatch.setattr(sizes, "LONGEST_PART", 45)
    monkeypatch.setattr(arrays, "frames_per_shard", lambda feature: 40)
    task, wanted = get_task(name), {"train": 7, "val": 1}
    images = ImageConfig(resolution=16 if task.visual else None)
    manifest = export(generate(tmp_path, name, episodes=7, val_episodes=1, images=images))
    parts = part_sizes(task, wanted)
    assert parts.tolist() == [part.episodes for part in manifest.parts] and len(parts) > 2
    lengths = np.concatenate([load_dataset(tmp_path, split).lengths for split in wanted])
    frames = np.add.reduceat(-(-lengths // task.chunk_length), parts.cumsum() - parts)
    on_disk = [path for folder in ("zarr", "data", "meta") for path in (tmp_path / folder).rglob("*") if path.is_file()]
    assert count_files(task, parts, frames) == len(manifest.files) == len(on_disk) - 5  # the manifest, and LeRobot's


@pytest.mark.parametrize("visual", [False, True])
def test_every_dataset_of_the_paper_fits_the_hub(visual):
    for task, ranks in itertools.product(map(get_task, list_tasks(visual=visual)), (1, 8)):
        parts = part_sizes(task, GenerationConfig(task=task.name).wanted, ranks)
        frames = parts * (task.usual_length * 21 // (20 * task.chunk_length) + 1)  # if ours are 5% longer
        files = count_files(task, parts, frames) + 7
        assert files <= (50_000 if visual else 10_000), task.name
        assert visual or -(-files // FILES_PER_COMMIT) + 1 <= 100
        assert parts.max() * task.usual_length / task.fps <= sizes.LONGEST_PART


def test_ranks_that_take_parts_in_turn_get_equal_shares():
    for task, ranks in itertools.product(map(get_task, list_tasks()), (2, 3, 8, 24, 64)):
        for episodes in (None, 1000):
            parts = part_sizes(task, GenerationConfig(task=task.name, episodes=episodes).wanted, ranks)
            shares = [parts[rank::ranks].sum() for rank in range(ranks)]
            assert max(shares) <= 1.1 * np.mean(shares)


def test_the_estimate_of_disk_space_is_near_the_truth(tmp_path):
    config = GenerationConfig(task="hanoi-single-task1", episodes=20, val_episodes=0)
    stored = Manifest.load(generate(tmp_path, config.task, episodes=20))
    estimate = sizes.estimated_bytes(config, blank_manifest(get_task(config.task), Knobs(), 0, "mujoco"))
    assert estimate == pytest.approx(sum(file.size for file in stored.files.values()), rel=0.25)
