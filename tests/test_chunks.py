"""Serving, on a dataset whose every number says which episode and step it belongs to."""

import gc
import itertools
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import config_of, generate, run, write_numbered
from torch.utils.data import DataLoader

from ocbench_data import ChunkDataset, DatasetError, FreshChunks, UsageError, load_dataset
from ocbench_data.data import decoding
from ocbench_data.data.shared import scratch_folder

LENGTHS = [2, 9, 4, 30, 17, 6, 12, 25, 3, 40, 8]


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return load_dataset(write_numbered(tmp_path_factory.mktemp("numbered"), LENGTHS))


def names(batches, count):
    return torch.cat([batch["observation.state"][:, 0] for batch in itertools.islice(batches, count)]).int().tolist()


def steps_of(episodes):
    return [1000 * episode + step for episode in episodes for step in range(LENGTHS[episode])]


@pytest.mark.parametrize(("chunk", "history", "delay"), [(1, 1, 0), (5, 1, 2), (25, 3, 0), (4, 4, 3)])
def test_no_window_crosses_an_episodes_end(demos, chunk, history, delay):
    samples = list(ChunkDataset(demos, chunk, history, delay=delay, success=None, transitions=True))
    assert len(samples) == sum(LENGTHS)
    for sample, name in zip(samples, steps_of(range(len(LENGTHS))), strict=True):
        episode, t = divmod(name, 1000)
        base, length = 1000 * episode, LENGTHS[episode]
        ahead, seen = np.arange(t, t + chunk), np.arange(t - delay - history + 1, t - delay + 1)
        assert (sample["episode_index"], sample["frame_index"]) == (episode, t)
        assert sample["action"][:, 0].tolist() == (base + np.minimum(ahead, length - 1) + 0.5).tolist()
        assert sample["action_is_pad"].tolist() == (ahead >= length).tolist()
        assert sample["observation.state"][..., 0].flatten().tolist() == (base + seen.clip(0)).tolist()
        assert (
            sample["next.observation.state"][..., 0].flatten().tolist()
            == (base + (seen + min(chunk, length - t)).clip(0)).tolist()
        )
        assert sample["next.reward"].tolist() == ((base + ahead + 0.25) * (ahead < length)).tolist()
        assert sample["mask"] == (t + chunk < length or episode % 3 == 2)
        if history > 1:
            assert sample["observation_is_pad"].tolist() == (seen < 0).tolist()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, steps_of([0, 1, 3, 4, 6, 7, 9, 10])),
        ({"success": False}, steps_of([2, 5, 8])),
        ({"episodes": range(1, 4)}, steps_of([1, 3])),
        ({"episodes": np.arange(11) < 2}, steps_of([0, 1])),
        ({"episodes": [1, 4], "subtask": "cube"}, [*range(1004, 1009), *range(4008, 4017)]),
        ({"episodes": [1, 4], "mistake": True}, list(range(1000, 1004))),
    ],
)
def test_selection(demos, selection, expected):
    assert [int(sample["observation.state"][0]) for sample in ChunkDataset(demos, **selection)] == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"chunk_length": 0}, "chunk_length"),
        ({"episodes": [2]}, "no successful episode"),
        ({"episodes": [11]}, "0 to 10"),
        ({"subtask": "cub"}, "'button', 'cube'"),
        ({"images": True}, "ocb-render"),
        ({"episodes": pd.Series(np.arange(11) < 2)}, "any order"),
    ],
)
def test_nonsense_is_refused(demos, options, words):
    with pytest.raises((UsageError, DatasetError), match=words):
        ChunkDataset(demos, **options)


@pytest.mark.parametrize("memory", [None, 3000], ids=["resident", "past memory"])
def test_ranks_share_each_epoch_in_a_seeded_order_that_resumes(demos, memory, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_STEPS", 10)
    chunks, everything = ChunkDataset(demos, success=None, memory=memory), steps_of(range(len(LENGTHS)))
    order = names(chunks.batches(4), len(everything) // 2)
    first, second = order[: len(everything)], order[len(everything) :]
    assert sorted(first) == sorted(second) == everything and first != second
    assert np.mean(np.diff(first) == 1) < 0.1
    assert names(chunks.batches(4, start=31), 20) == order[124:204]
    assert names(chunks.batches(4, seed=1), 5) != order[:20]
    shares = [names(chunks.batches(1, rank=rank, world_size=2), len(everything)) for rank in range(2)]
    assert any(sorted(shares[0][:n] + shares[1][: len(everything) - n]) == everything for n in range(40, 120))


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_a_stock_dataloader_with_workers(demos, context):
    loader = DataLoader(
        ChunkDataset(demos, success=None), 16, shuffle=True, num_workers=1, multiprocessing_context=context
    )
    assert sorted(names(loader, None)) == steps_of(range(len(LENGTHS)))


def test_one_decoded_copy_is_shared_and_then_removed(demos, tmp_path, monkeypatch):
    monkeypatch.setenv("OCBENCH_SCRATCH", str(tmp_path))
    first, second = ChunkDataset(demos, 3), ChunkDataset(demos, 7, history=2)
    assert len(list(scratch_folder().glob("*/action"))) == 1
    del first
    gc.collect()
    assert not list(scratch_folder().glob("*/action"))
    assert second[0]["action"][0, 0] == 0.5


def test_fresh_data_differs_by_round_and_by_rank_and_resumes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fresh = FreshChunks(config_of(episodes=4), refresh_every=1)

    def batches(count, **options):
        return list(itertools.islice(fresh.batches(100, **options), count))

    served = batches(2, rank=0, world_size=2) + batches(1, rank=1, world_size=2)
    assert [set(batch["episode_index"].tolist()) for batch in served] == [{0, 2}, {4, 6}, {1, 3}]
    assert batches(1, rank=0, world_size=2, start=1)[0]["action"].equal(served[1]["action"])
    assert not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="batch_size"):
        fresh.batches(0)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")
def test_serving_works_under_a_memory_limit_and_notices_it(demos):
    code = """
import resource, sys, psutil, torch
from ocbench_data import ChunkDataset, load_dataset
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 2**29, -1))
chunks = ChunkDataset(load_dataset(sys.argv[1]))
print(len(next(chunks.batches(5))["action"]), chunks.memory <= 2**28)
"""
    assert run("python", "-c", code, demos.root).stdout == "5 True\n"


def test_a_pandas_mask_selects_by_episode_in_whatever_order_it_is(demos):
    table = demos.episodes.sort_values("length")
    for mask in (table["length"] > 20, table[table["length"] > 8]["length"] > 20):
        assert sorted(set(ChunkDataset(demos, episodes=mask, success=None).spans.episode)) == [3, 7, 9]


def test_transitions_include_failures_by_default(demos):
    assert len(ChunkDataset(demos, transitions=True)) == sum(LENGTHS)


def test_a_chunk_never_runs_on_into_steps_that_were_not_selected(demos):
    options = {"chunk_length": 4, "episodes": [1, 4], "transitions": True}
    last = ChunkDataset(demos, mistake=True, **options)[2]  # episode 1 makes a mistake in its steps 0 to 3
    assert last["action"][:, 0].tolist() == [1002.5, 1003.5, 1003.5, 1003.5]
    assert last["action_is_pad"].tolist() == [False, False, True, True]
    assert (last["next.observation.state"][0], last["mask"], last["next.reward"][2]) == (1004, 1, 0)
    sound = next(s for s in ChunkDataset(demos, mistake=False, **options) if s["observation.state"][0] == 4006)
    assert sound["action"][:, 0].tolist() == [4006.5, 4007.5, 4008.5, 4009.5]  # from one sound segment into the next


def test_no_action_of_a_mistake_is_served_with_mistake_false(tmp_path):
    real = load_dataset(generate(tmp_path, "block-lite-triple-task1", episodes=4, mistake_probability=0.35))
    assert (
        real.segments.groupby("episode_index")["is_mistake"].shift(fill_value=True) < real.segments["is_mistake"]
    ).any()
    chunks = ChunkDataset(real, 25, mistake=False, success=None)
    batch = chunks.gather(torch.arange(len(chunks)))
    mistakes = real.segments[real.segments["is_mistake"]]
    wrong = [real[m.episode_index]["action"][m.start : m.stop] for m in mistakes.itertuples()]
    served = set(map(tuple, batch["action"].flatten(0, 1).tolist()))
    assert wrong and not any(tuple(action) in served for action in torch.cat(wrong).tolist() if any(action))


def test_torchs_global_settings_change_no_sample(demos):
    expected = ChunkDataset(demos, history=2, transitions=True)[7]
    with torch.inference_mode():
        chunks = ChunkDataset(demos, history=2, transitions=True)
    with torch.device("meta"):
        sample, batch = chunks[7], next(chunks.batches(3))
    assert all(sample[key].equal(rows) for key, rows in expected.items())
    assert not any(rows.is_inference() or rows.is_meta for rows in batch.values())


def test_a_batch_too_large_for_memory_is_refused(demos):
    with pytest.raises(UsageError, match="choose a batch size below"):
        ChunkDataset(demos, 10_000).batches(2**24)


def test_a_user_without_a_name_can_decode(demos, monkeypatch):
    monkeypatch.setattr("getpass.getuser", lambda: {}["no entry in /etc/passwd"])
    assert ChunkDataset(demos, 2, episodes=[3])[0]["action"][0, 0] == 3000.5


@pytest.mark.parametrize("workers", [0, 1])
def test_each_pass_over_fresh_data_has_new_episodes(workers):
    loader = DataLoader(FreshChunks(config_of(episodes=2), refresh_every=50), 256, num_workers=workers)
    first, second = (next(iter(loader))["action"].flatten(1).tolist() for _ in range(2))
    assert not {*map(tuple, first)} & {*map(tuple, second)}


def test_the_examples_of_the_loading_page_run(examples):
    v = examples("loading.md")
    assert (len(v.transitions), len(v.some)) == (v.demos.lengths.sum(), v.demos.lengths[:3].sum())
    assert v.batch["action"].shape == (256, 3, 7) and v.batch["target"].shape == (256, 4)
    assert (v.closing.gather(torch.arange(len(v.closing)))["action"][:, 0, 6] > 0).all()
    assert len(v.replay) == v.demos.lengths[:2].sum()
