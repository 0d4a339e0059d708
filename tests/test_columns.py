"""The columns of a sample, selection by a column, and weighted sampling, against naive loops over single episodes."""

import copy
import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import LITE, config_of
from torch.utils.data import DataLoader

from ocbench_data import ChunkDataset, DatasetWriter, EpisodeList, FreshChunks, Outcome, UsageError, load_dataset
from ocbench_data.data import decoding
from ocbench_data.store.schema import TaskInfo

STATE = "observation.state"
TOY = TaskInfo("toy", "Count.", 10, 999, 3, False)
SUBTASKS = ("lift", "push", "turn")
SEGMENT_COLUMNS = ["subtask", "sentence", "segment_index", "is_mistake", "segment_success", "steps_to_segment_end"]
USERS_COLUMNS = ["count", "value", "keep", "action.oracle", "observation.force", "grade", "operator"]


def random_episode(rng, *, final=True):
    """An episode with dense rewards, gaps between its segments, and columns of a user's own."""
    length = int(rng.choice([1, 2, 3, *rng.integers(4, 40, 6)]))
    cuts = np.unique([0, length, *rng.integers(length, size=4)]).tolist()
    segments = [
        {"start": a, "stop": b, "subtask": str(rng.choice(SUBTASKS)), "is_mistake": i % 3 == 1, "success": a % 2 == 0}
        for i, (a, b) in enumerate(itertools.pairwise(cuts))
        if rng.random() < 0.8
    ]
    arrays = {STATE: (3,), "observation.force": (2,), "action": (2,), "action.oracle": (2,), "value": ()}
    episode = {key: rng.normal(size=(length, *shape)).astype(np.float32) for key, shape in arrays.items()}
    if final:
        episode |= {f"final.{key}": rng.normal(size=arrays[key]).astype(np.float32) for key in list(arrays)[:2]}
    return episode | {
        "next.reward": (rng.normal(size=length) * (rng.random(length) < 0.5)).astype(np.float32),
        "count": 2**40 + rng.integers(100, size=length),
        "keep": rng.random(length) < 0.7,
        "grade": int(rng.integers(1, 4)),
        "operator": str(rng.choice(["left", "right"])),
        "pace": float(np.float32(rng.random())),
        "outcome": Outcome(rng.choice([Outcome.SUCCESS, Outcome.FAILURE, Outcome.TIMEOUT])),
        "segments": segments,
    }


def random_episodes(seed, count=14, **options):
    rng = np.random.default_rng(seed)
    return [random_episode(rng, **options) for _ in range(count)]


def segment_at(episode, t):
    return next(((i, s) for i, s in enumerate(episode["segments"]) if s["start"] <= t < s["stop"]), (-1, None))


def naive_sample(episode, t, stop, *, chunk_length, history, delay, n_step, discount, goal):
    """Every column at step t, straight from its definition. Chunks and transitions end at `stop`."""
    length, rewards = len(episode["action"]), episode["next.reward"].tolist()
    index, segment = segment_at(episode, t)

    def at(key, step):
        return episode.get(f"final.{key}", episode[key][-1]) if step == length else episode[key][max(step, 0)]

    def observed(key, step):
        rows = np.array([at(key, step - delay - back) for back in reversed(range(history))])
        return rows if history > 1 else rows[0]

    steps = min(n_step, stop - t)
    terminated = t + steps == length and episode["outcome"] != Outcome.TIMEOUT
    last = length if f"final.{STATE}" in episode else length - 1
    wanted = {"final": length, "segment": segment["stop"] if segment else length}.get(goal) or t + goal
    return {
        **{key: observed(key, t) for key in (STATE, "observation.force")},
        **{f"n_step.{key}": observed(key, t + steps) for key in (STATE, "observation.force")},
        **{key: [at(key, min(t + i, stop - 1)) for i in range(chunk_length)] for key in ("action", "action.oracle")},
        **{key: episode[key][t] for key in ("count", "value", "keep")},
        **{key: episode[key] for key in ("grade", "operator", "pace", "outcome")},
        "action_is_pad": [t + i >= stop for i in range(chunk_length)],
        "subtask": segment and segment["subtask"],
        "sentence": segment and segment["subtask"],
        "task_sentence": "Count.",
        "segment_index": index,
        "is_mistake": bool(segment and segment["is_mistake"]),
        "segment_success": bool(segment and segment["success"]),
        "steps_to_segment_end": segment["stop"] - t if segment else 0,
        "return_to_go": sum(reward * discount**i for i, reward in enumerate(rewards[t:])),
        "n_step.reward": sum(reward * discount**i for i, reward in enumerate(rewards[t : t + steps])),
        "n_step.discount": 0.0 if terminated else discount**steps,
        "n_step.steps": steps,
        "goal": at(STATE, min(wanted, last)),
        "steps_to_goal": min(wanted, last) - t,
    }


def one_epoch(chunks, **options):
    return next(chunks.batches(len(chunks), **options))


def steps_in(batch):
    return list(zip(batch["episode_index"].tolist(), batch["frame_index"].tolist(), strict=True))


def assert_column_equals(chunks, served, expected, key):
    if key in chunks.vocabulary:
        assert [chunks.vocabulary[key][i] if i >= 0 else None for i in served.tolist()] == expected, key
        return
    expected = np.array(expected)
    assert served.dtype == {"b": torch.bool, "i": torch.int64, "f": torch.float32}[expected.dtype.kind], key
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(served.numpy(), expected, rtol=1e-6, atol=1e-9, err_msg=key, strict=False)
    assert served.shape == expected.shape and (expected.dtype.kind == "f" or (served.numpy() == expected).all()), key


@pytest.fixture(params=[None, 2000], ids=["in memory", "past memory"])
def memory(request, monkeypatch):
    monkeypatch.setattr(decoding, "BLOCK_STEPS", 30)
    return request.param


def stored(root, episodes):
    with DatasetWriter(root, TOY) as writer:
        for index, episode in enumerate(episodes):
            writer.add_episode(episode)
            if index == 5:
                writer.flush()  # a second part
    return load_dataset(root)


@pytest.fixture(params=["stored", "listed"])
def open_episodes(request, tmp_path):
    return lambda episodes: stored(tmp_path, episodes) if request.param == "stored" else EpisodeList(episodes, TOY)


@pytest.mark.parametrize("seed", range(12))
def test_every_column_equals_a_naive_computation(seed, memory, tmp_path):
    rng = np.random.default_rng(seed)
    has_final, where = seed % 3 > 0, "keep" if seed % 4 == 1 else None
    episodes = random_episodes(seed, final=has_final)
    options = {
        "chunk_length": int(rng.integers(1, 8)),
        "history": 1 + seed % 2 * int(rng.integers(1, 4)),
        "delay": int(rng.choice([0, 0, 2])),
        "n_step": int(rng.choice([1, 2, 7, 1000])),
        "discount": float(rng.choice([0, 0.5, 0.99, 1])),
        "goal": ["final", "segment", 1, 6][seed // 3],
    }
    columns = [*SEGMENT_COLUMNS, *USERS_COLUMNS, "pace", "outcome", "task_sentence", "return_to_go", "goal"]
    demos = stored(tmp_path, episodes) if seed in (0, 1, 5, 7) else EpisodeList(episodes, TOY)
    chunks = ChunkDataset(demos, columns=columns, where=where, memory=memory, **options)

    expected = {}
    for index, episode in enumerate(episodes):
        usable = [*(episode["keep"] if where else [True] * len(episode["keep"])), False]
        if not has_final and episode["outcome"] == Outcome.TIMEOUT:
            usable[-2] = False  # nothing says where its last action led
        for t in np.flatnonzero(usable).tolist():
            expected[index, t] = naive_sample(episode, t, usable.index(False, t), **options)
    for batch in (one_epoch(chunks, seed=seed), chunks.gather(torch.arange(len(chunks)))):
        assert sorted(steps_in(batch)) == list(expected)
        for key in next(iter(expected.values())):
            assert_column_equals(chunks, batch[key], [expected[step][key] for step in steps_in(batch)], key)


def test_an_n_step_reward_is_exactly_zero_until_a_sparse_reward_is_in_reach(blocks):
    demos = load_dataset(blocks)
    batch = one_epoch(ChunkDataset(demos, n_step=24, discount=0.995, columns=["success", "length"]))
    in_reach = batch["success"] & (batch["length"] - batch["frame_index"] <= 24)
    assert (batch["n_step.reward"] != 0).equal(in_reach) and (batch["n_step.discount"][in_reach] == 0).all()


def test_stored_columns_of_a_generated_dataset(blocks, memory):
    demos = load_dataset(blocks)
    batch = one_epoch(ChunkDataset(demos, history=2, columns=["qpos", "seed", "return", "next.done"], memory=memory))
    episodes = [demos[i] for i in range(len(demos))]
    for key in ("qpos", "next.done"):
        assert batch[key].equal(torch.stack([episodes[index][key][t] for index, t in steps_in(batch)]))
    for key in ("seed", "return"):
        assert batch[key].tolist() == demos.episodes[key][batch["episode_index"].numpy()].tolist()


def test_datasets_that_differ_only_in_discount_do_not_share_their_returns(blocks):
    slow, quick = (ChunkDataset(load_dataset(blocks), columns=["return_to_go"], discount=d) for d in (1, 0.5))
    assert slow[0]["return_to_go"] == 1 and quick[0]["return_to_go"] < 1e-6


def test_a_future_goal_is_uniform_changes_by_epoch_and_resumes(memory):
    episode = next(episode for episode in random_episodes(0) if len(episode["action"]) > 8)
    states = np.concatenate([episode[STATE], episode[f"final.{STATE}"][None]])
    chunks = ChunkDataset(EpisodeList([episode], TOY), columns=["goal"], success=None, memory=memory)
    epochs = 200
    batch = next(chunks.batches(epochs * len(chunks)))
    assert batch["goal"].equal(torch.from_numpy(states[batch["frame_index"] + batch["steps_to_goal"]]))
    assert batch["steps_to_goal"].min() == 1
    counts = Counter(batch["steps_to_goal"][batch["frame_index"] == len(chunks) - 4].tolist())
    assert sorted(counts) == [1, 2, 3, 4] and all(abs(count - epochs / 4) < 25 for count in counts.values())
    assert next(chunks.batches(7, start=5))["goal"].equal(batch["goal"][35:42])
    assert len({int(chunks[0]["steps_to_goal"]) for _ in range(30)}) > 3


def test_selecting_by_a_users_columns(open_episodes):
    episodes = random_episodes(1)
    demos = open_episodes(episodes)
    median = np.median(np.concatenate([episode["value"] for episode in episodes]))

    def passing(test):
        return [(i, t) for i, episode in enumerate(episodes) for t in range(len(episode["keep"])) if test(episode, t)]

    def served(**options):
        return sorted(steps_in(one_epoch(ChunkDataset(demos, success=None, **options))))

    conditions = {"value": lambda values: values > np.median(values), "grade": lambda grades: grades >= 2}
    assert served(where=conditions) == passing(lambda e, t: e["value"][t] > median and e["grade"] >= 2)
    assert served(where={"operator": lambda names: names == "left"}) == passing(lambda e, t: e["operator"] == "left")
    assert served(where="segment_success") == passing(lambda e, t: (segment_at(e, t)[1] or {}).get("success"))
    assert served(starts_where="keep") == passing(lambda e, t: e["keep"][t])
    batch = one_epoch(ChunkDataset(demos, 5, success=None, starts_where="keep", columns=["length"]))
    assert batch["action_is_pad"].equal(batch["frame_index"][:, None] + torch.arange(5) >= batch["length"][:, None])


@pytest.mark.parametrize("kind", ["episode weights", "segment weights", "episode balance", "segment balance"])
def test_samples_are_served_as_often_as_their_weights_say(kind, memory):
    episodes = random_episodes(2, 8)
    demos = EpisodeList(episodes, TOY)
    segments = [(i, segment) for i, episode in enumerate(episodes) for segment in episode["segments"]]
    whole = [(i, {"start": 0, "stop": len(episode["keep"])}) for i, episode in enumerate(episodes)]
    options, groups, weights = {
        "episode weights": ({"episode_weights": "grade"}, whole, [episode["grade"] for episode in episodes]),
        "segment weights": ({"segment_weights": np.arange(len(segments)) % 3}, segments, np.arange(len(segments)) % 3),
        "episode balance": ({"balance": "episode"}, whole, [1 / g["stop"] for _, g in whole]),
        "segment balance": ({"balance": "segment"}, segments, [1 / (g["stop"] - g["start"]) for _, g in segments]),
    }[kind]
    expected = {(i, t): w for (i, g), w in zip(groups, weights, strict=True) for t in range(g["start"], g["stop"]) if w}
    chunks = ChunkDataset(demos, success=None, memory=memory, **options)
    batch = next(chunks.batches(100 * len(chunks)))
    torch.manual_seed(0)
    for served in (batch, chunks.gather(torch.arange(len(chunks)).repeat(100)), next(chunks.peek(200 * len(chunks)))):
        counts, total = Counter(steps_in(served)), sum(expected.values())
        assert set(counts) <= set(expected)
        if memory is None or served is batch:  # past memory, `peek` sees one pool
            assert sum(abs(counts[step] / counts.total() - w / total) for step, w in expected.items()) < 0.07
    assert steps_in(next(chunks.batches(50, start=7))) == steps_in(batch)[350:400]


def test_weights_in_a_sorted_pandas_column_are_matched_by_episode(blocks):
    demos = load_dataset(blocks)
    weights = (demos.episodes.sort_values("length")["episode_index"] == 3).astype(float)
    assert set(one_epoch(ChunkDataset(demos, success=None, episode_weights=weights))["episode_index"].tolist()) == {3}


def test_episodes_without_outcomes_rewards_or_final_states_are_all_served(open_episodes):
    episodes = [{key: e[key] for key in ("observation.force", "action")} for e in random_episodes(3, final=False)]
    demos = open_episodes(episodes)
    chunks = ChunkDataset(demos, 1, transitions=True)
    assert len(chunks) == len(ChunkDataset(demos)) == demos.lengths.sum()
    assert chunks[-1]["mask"] == 0 and "next.observation.force" in chunks[0] and "next.reward" not in chunks[0]
    for options, words in [
        ({"success": True}, "success=None"),
        ({"n_step": 3}, "no rewards"),
        ({"columns": ["subtask"]}, "no segments"),
        ({"columns": ["outcome"]}, "has no outcome"),
        ({"columns": ["goal"]}, "observation.state"),
    ]:
        with pytest.raises(UsageError, match=words):
            ChunkDataset(demos, **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"columns": ["subtsak"]}, "did you mean 'subtask'"),
        ({"columns": ["target"]}, "`labels` module"),
        ({"n_step": 0}, "n_step"),
        ({"n_step": 2.5}, "integer"),
        ({"discount": 1.5}, "discount"),
        ({"goal": "last"}, '"final"'),
        ({"where": "value"}, "give a condition"),
        ({"where": "missing"}, "keep"),
        ({"where": {"value": 3}}, "mapping such as"),
        ({"where": {"value": lambda values: values > 99}}, "no step"),
        ({"episode_weights": [1, 2]}, "each of the 14 episodes"),
        ({"episode_weights": -np.ones(14)}, "at least 0"),
        ({"episode_weights": np.zeros(14)}, "weight of 0"),
        ({"balance": "task"}, "balance"),
    ],
)
def test_nonsense_is_refused(options, words):
    with pytest.raises(UsageError, match=words):
        ChunkDataset(EpisodeList(random_episodes(4), TOY), **options)


def filmed_episode(rng, length, task):
    """Two cameras of different sizes, depth, segmentation and a matrix, all once every 3 steps. No final state."""
    frames = -(-length // TOY.chunk_length)
    return {
        STATE: rng.normal(size=(frames, 2)).astype(np.float32),
        "action": rng.normal(size=(length, 14)),
        "observation.image": rng.integers(256, size=(frames, 6, 8, 3), dtype=np.uint8),
        "observation.images.top": rng.integers(256, size=(frames, 4, 4, 1), dtype=np.uint8),
        "observation.depth.top": rng.random((frames, 4, 4), dtype=np.float32),
        "observation.segmentation.top": rng.integers(9, size=(frames, 4, 4), dtype=np.uint8),
        "observation.intrinsics.top": rng.random((frames, 3, 3), dtype=np.float32),
        "task": task,
    }


@pytest.mark.parametrize("history", [1, 2])
def test_any_cameras_and_sensors_are_served_in_their_own_types(history, tmp_path):
    rng = np.random.default_rng(0)
    episodes = [filmed_episode(rng, length, task) for length, task in ((7, "Wipe."), (12, "Fold."))]
    sensors = [f"observation.{kind}.top" for kind in ("depth", "segmentation", "intrinsics")]
    options = {"history": history, "images": True, "columns": [*sensors, "task_sentence"], "goal": 4}
    chunks = ChunkDataset(stored(tmp_path, episodes), **options)
    for batch in (one_epoch(chunks), one_epoch(chunks + chunks)):
        assert sorted(set(steps_in(batch))) == [(0, 0), (0, 3), (0, 6), (1, 0), (1, 3), (1, 6), (1, 9)]
        for row, (index, t) in enumerate(steps_in(batch)):
            episode, frames = episodes[index], [max(t // 3 - 1, 0), t // 3] if history > 1 else t // 3
            for key in (STATE, "observation.image", "observation.images.top", *sensors):
                np.testing.assert_array_equal(batch[key][row].numpy(), episode[key][frames], strict=True)
            goal = min(t // 3 + 2, len(episode[STATE]) - 1)
            assert (batch["goal"][row].numpy() == episode[STATE][goal]).all()
            assert batch["steps_to_goal"][row] == 3 * goal - t
            assert chunks.vocabulary["task_sentence"][batch["task_sentence"][row]] == episode["task"]


def test_an_integer_that_only_some_episodes_have_stays_exact_and_is_never_made_up(tmp_path):
    first, second = random_episodes(6, 2)
    demos = stored(tmp_path, [first | {"seed": 2**60 + 1}, second])
    assert ChunkDataset(demos, columns=["seed"], episodes=[0], success=None)[0]["seed"].item() == 2**60 + 1
    with pytest.raises(UsageError, match=r"episode 1 of .* has no seed"):
        ChunkDataset(demos, columns=["seed"], success=None)


def test_a_column_that_is_replaced_is_not_served_from_the_old_decoded_copy(tmp_path):
    demos = stored(tmp_path, random_episodes(5, 3))
    served = []
    for value in (1.0, 2.0):
        demos.add_column("bonus", lambda episode, value=value: np.full(len(episode["action"]), value), overwrite=True)
        served.append(ChunkDataset(load_dataset(tmp_path), columns=["bonus"], success=None))
    assert [chunks[0]["bonus"] for chunks in served] == [1, 2]


def test_a_stock_dataloader_serves_the_same_columns(blocks):
    chunks = ChunkDataset(load_dataset(blocks), columns=["subtask", "target", "return_to_go"], n_step=5)
    assert pickle.dumps(chunks)  # as for a spawned worker
    batch, expected = next(iter(DataLoader(copy.deepcopy(chunks), 200))), chunks.gather(torch.arange(200))
    assert batch.keys() == expected.keys() and all(batch[key].equal(expected[key]) for key in batch)


def test_fresh_data_has_the_columns_of_stored_data(blocks):
    columns = [*SEGMENT_COLUMNS, "object", "target", "task_sentence", "pace", "outcome", "return_to_go", "qpos", "goal"]
    options = {"history": 2, "columns": columns, "n_step": 9, "goal": "final", "action_space": "end_effector_pose"}
    fresh = FreshChunks(config_of(LITE, episodes=3, mistake_probability=0.6), **options)
    stored = ChunkDataset(load_dataset(blocks), **options)
    batch, like = next(fresh.peek(5000)), next(stored.peek(5000))
    assert fresh.vocabulary == stored.vocabulary and fresh.first_actions().shape[1] == 8
    assert {k: (v.dtype, v.shape) for k, v in batch.items()} == {k: (v.dtype, v.shape) for k, v in like.items()}
    solved = batch["outcome"] == Outcome.SUCCESS
    assert solved.any() and not solved.all() and batch["is_mistake"].any()
    assert torch.allclose(batch["return_to_go"], solved * 0.9999 ** (batch["steps_to_goal"] - 1))
    ends = batch["steps_to_goal"] <= 9
    assert batch["n_step.observation.state"][ends, -1].equal(batch["goal"][ends])
    assert (batch["n_step.discount"] == 0).equal(ends & (batch["outcome"] != Outcome.TIMEOUT))
    with pytest.raises(UsageError, match="did you mean 'pace'"):
        FreshChunks(config_of(), columns=["paces"])
