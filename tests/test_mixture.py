"""Mixing datasets by weight."""

import itertools
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import config_of
from torch.utils.data import DataLoader

from ocbench_data import ChunkDataset, EpisodeList, FreshChunks, MixedChunks, Outcome, UsageError, load_dataset
from ocbench_data.store.schema import TaskInfo

STATE = "observation.state"


def numbered(steps, state_size, action_size=2, subtask="push", **options):
    """One episode, whose states and actions all hold their step plus 1. Its first step is in no segment."""
    numbers = np.arange(1, steps + 1, dtype=np.float32)[:, None]
    episode = {
        STATE: np.tile(numbers, state_size),
        "action": np.tile(numbers, action_size),
        "outcome": Outcome.SUCCESS,
        "segments": [{"start": 1, "stop": steps, "subtask": subtask}],
    }
    return ChunkDataset(EpisodeList([episode], TaskInfo("toy", f"Just {subtask}.", 10, 999, 3, False)), **options)


def samples(batches, count):
    pairs = (zip(b["dataset_index"].tolist(), b["frame_index"].tolist(), strict=True) for b in batches)
    return list(itertools.chain.from_iterable(itertools.islice(pairs, count)))


@pytest.mark.parametrize("weights", [[3, 1, 4], [0.01, 0.7, 0.29]])
@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_datasets_get_their_shares_go_through_epochs_and_resume(weights, batch_size):
    sizes, count = [5, 20, 33], 700 // batch_size
    mixed = MixedChunks([numbered(size, 2) for size in sizes], weights)
    served = samples(mixed.batches(batch_size, seed=3), count)
    assert len(served) == count * batch_size
    for index, size in enumerate(sizes):
        steps = [step for dataset, step in served if dataset == index]
        assert abs(len(steps) - len(served) * weights[index] / sum(weights)) <= 1
        assert all(sorted(steps[i : i + size]) == list(range(size)) for i in range(0, len(steps) - size + 1, size))
    assert samples(mixed.batches(batch_size, seed=3, start=6), 4) == served[6 * batch_size : 10 * batch_size]
    assert samples(mixed.batches(batch_size, seed=4), count) != served


def test_ranks_share_each_datasets_epoch():
    mixed = MixedChunks([numbered(30, 2), numbered(10, 2)], [3, 1])
    shares = [samples(mixed.batches(4, rank=rank, world_size=2), 5) for rank in range(2)]
    assert sorted(shares[0] + shares[1]) == [(0, t) for t in range(30)] + [(1, t) for t in range(10)]


def test_smaller_observations_and_actions_are_padded_and_masked_and_labels_keep_their_meaning():
    options = {"history": 2, "columns": ["subtask", "task_sentence", "goal"]}
    mixed = MixedChunks([numbered(9, 2, 3, "push", **options), numbered(6, 5, 1, "lift", **options)], [1, 2])
    for batch in (next(mixed.batches(40)), next(mixed.peek(40)), next(iter(DataLoader(mixed, 40, shuffle=True)))):
        index, number = batch["dataset_index"], batch["frame_index"][:, None] + 1
        assert batch[f"{STATE}.mask"].equal(torch.arange(5) < torch.tensor([2, 5])[index, None])
        assert batch["action.mask"].equal(torch.arange(3) < torch.tensor([3, 1])[index, None])
        assert batch[STATE][:, -1].equal(number.float() * batch[f"{STATE}.mask"])
        assert batch["action"][:, 0].equal(number.float() * batch["action.mask"])
        assert (batch["goal"] != 0).equal(batch["goal.mask"])
        assert batch["subtask"].equal(torch.where(batch["frame_index"] > 0, index, -1))
        assert batch["task_sentence"].equal(index)
    assert mixed.vocabulary == {"subtask": ("push", "lift"), "task_sentence": ("Just push.", "Just lift.")}


def test_an_observation_that_one_dataset_lacks_is_all_padding_there():
    episode = {"observation.force": np.ones((4, 3), np.float32), "action": np.ones((4, 2), np.float32)}
    other = ChunkDataset(EpisodeList([episode], TaskInfo("other", "Feel.", 10)), 3, history=2)
    batch = next((numbered(4, 5, history=2) + other).batches(8))
    for key, index in ((STATE, 0), ("observation.force", 1)):
        assert batch[f"{key}.mask"].all(1).equal(batch["dataset_index"] == index)
        assert (batch[key] != 0).equal(batch[f"{key}.mask"][:, None].expand_as(batch[key]))


def test_a_sum_is_a_mixture_with_every_sample_once_in_order():
    total = numbered(3, 2) + numbered(4, 2) + numbered(2, 3)
    expected = [(index, t) for index, size in enumerate((3, 4, 2)) for t in range(size)]
    assert samples(DataLoader(total, 4), None) == sorted(samples(total.batches(9), 1)) == expected
    assert samples([total.gather(torch.tensor([-1, 0, 5, 1]))], 1) == [(2, 1), (0, 0), (1, 2), (0, 1)]


def test_a_stock_dataloader_follows_the_weights_and_reaches_every_sample():
    served = samples(DataLoader(MixedChunks([numbered(7, 2), numbered(10, 2)], [3, 1]), 8), None)
    assert Counter(dataset for dataset, _ in served) == {0: 30, 1: 10} and len(set(served)) == 17


def test_stored_and_fresh_data_mix(blocks):
    stored = ChunkDataset(load_dataset(blocks), columns=["sentence"])
    fresh = FreshChunks(config_of(episodes=2), columns=["sentence"], refresh_every=10)
    assert next(MixedChunks([stored, fresh], [1, 3]).peek(8))["dataset_index"].tolist() == [0] * 2 + [1] * 6
    with pytest.raises(UsageError, match="give the mixture weights"):
        MixedChunks([stored, fresh])


def test_nonsense_is_refused():
    a, b = numbered(5, 2), numbered(5, 2)
    for mix, words in [
        (lambda: MixedChunks([]), "at least one"),
        (lambda: MixedChunks(a), "a list"),
        (lambda: MixedChunks([a, b], [1]), "each of the 2"),
        (lambda: MixedChunks([a, b], [1, 0]), "above 0"),
        (lambda: MixedChunks([a, b], [1, float("nan")]), "above 0"),
        (lambda: a + numbered(5, 2, chunk_length=4), "same chunk_length"),
        (lambda: a + numbered(5, 2, columns=["subtask"]), "same columns"),
        (lambda: MixedChunks([a, b], [1, 2]) + a, "lose its weights"),
        (lambda: (a + b).batches(0), "batch_size"),
    ]:
        with pytest.raises(UsageError, match=words):
            mix()


def test_the_how_to_page_mixes_two_tasks_three_to_one(examples):
    v = examples("how-to/mixing.md", {"episodes=100": "episodes=2", "range(200)": "range(60)"})
    assert v.batch["dataset_index"].bincount().tolist() == [192, 64] and v.losses[-1] < v.losses[0] / 1.5
    assert v.batch["observation.state.mask"].sum(1).unique().tolist() == [28, 37]
