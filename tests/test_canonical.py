"""`ocbench/TASK`: downloaded if the Hub has it, and otherwise built into the cache."""

import json
import shutil
import subprocess
from collections import namedtuple

import pytest
from helpers import BIN, LITE, LOOPBACK_ONLY, assert_same_episodes, generate, run
from huggingface_hub import constants

from ocbench_data import DatasetError, DatasetWriter, UsageError, get_task, list_tasks, load_dataset
from ocbench_data.canonical import cache_folder, canonical_task
from ocbench_data.store.manifest import Manifest

NAME = f"ocbench/{LITE}"
LOAD = f"{LOOPBACK_ONLY}from ocbench_data import load_dataset\nd = load_dataset({NAME!r}, episodes=int(sys.argv[1]))\n"
REPORT = "print(json.dumps([d.source, d.digest, 'warp' in sys.modules]))"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("ocbench_data.generate.pool.usable_cores", lambda: 1)
    monkeypatch.setattr("ocbench_data.generate.pool.choose_backend", lambda *_: ("mujoco", "cpu"))
    return cache_folder(get_task(LITE))


def load(hub, episodes, **env):
    done = run("python", "-c", LOAD + REPORT, episodes, env=hub.environment | {"CUDA_VISIBLE_DEVICES": ""} | env)
    return json.loads(done.stdout)


def publish(hub, root):
    run("ocb-push", root, "--repo", NAME, "--public", env=hub.environment | {"HF_HOME": str(root.parent / "publisher")})


def test_offline_it_is_built_as_ocb_gen_would_and_then_reused_and_extended(cache, tmp_path, capsys):
    demos = load_dataset(NAME, episodes=3)
    (said,) = [line for line in capsys.readouterr().err.splitlines() if "building" in line]
    assert "3 train episodes" in said and " s and " in said and "GB" in said
    assert (len(demos), demos.source, Manifest.load(cache).episodes("train")) == (3, "built", 3)
    assert len(load_dataset(f"{NAME}-v0", episodes=2)) == 2 and not capsys.readouterr().err
    assert len(load_dataset(NAME, episodes=5)) == 5 and len(load_dataset(NAME, "val", episodes=2)) == 2
    plain = generate(tmp_path / "plain", episodes=5, val_episodes=2)
    for split in ("train", "val"):
        assert_same_episodes(cache, plain, split)


def test_the_cache_is_not_edited_by_accident_and_never_served_once_edited(cache):
    demos = load_dataset(NAME, episodes=1)
    with pytest.raises(DatasetError, match="shared cache"):
        demos.add_column("weight", [1.0])
    with DatasetWriter(cache) as writer:
        writer.add_episode(demos[0])
    with pytest.raises(DatasetError, match=f"has been edited, so it is no longer {NAME}"):
        load_dataset(NAME, episodes=2)


def test_a_visual_dataset_gets_its_images_only_when_they_are_asked_for(cache):
    name = f"ocbench/visual-{LITE}"
    assert "observation.images.front" not in load_dataset(name, episodes=1, images=False).features
    demos = load_dataset(name, episodes=1)
    assert demos[0]["observation.images.front"].shape[1:] == (224, 224, 3) and demos.task_id == f"visual-{LITE}"


def test_what_cannot_fit_is_refused_at_once_and_only_our_names_are_built(cache, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(10**9))
    with pytest.raises(DatasetError, match=r"GB free: ask for the first N with episodes=N"):
        load_dataset("ocbench/hanoi-triple-task1")
    with pytest.raises(UsageError, match="did you mean"):
        load_dataset("ocbench/blok-single-task1")
    with pytest.raises(DatasetError, match="cannot be reached"):
        load_dataset(f"me/{LITE}", episodes=1)
    assert not any(path.is_dir() for path in cache.parent.iterdir())
    assert all(canonical_task(f"ocbench/{name}") == get_task(name) for name in list_tasks() + list_tasks(visual=True))


def test_the_hubs_copy_is_preferred_and_a_source_is_never_switched(hub, tmp_path):
    early = {"HF_HOME": str(tmp_path / "early")}
    source, digest, _ = load(hub, 2, **early)
    assert source == "built"
    publish(hub, generate(tmp_path / "data", episodes=4))
    assert load(hub, 2)[:2] == ["hub", digest]
    hub.requests.clear()
    assert load(hub, 2) == ["hub", digest, False] and load(hub, 2, **early) == ["built", digest, False]
    assert load(hub, 3, **early)[0] == "built" and not hub.requests
    summary = json.loads(run("ocb-info", NAME, "--json", "--verify", env=hub.environment).stdout)
    assert summary["splits"]["train"]["episodes"] == 4 and summary["verified_files"]


def test_a_repo_with_other_episodes_is_not_taken_for_the_canonical_one(hub, tmp_path):
    publish(hub, generate(tmp_path / "data", episodes=1, seed=1))
    assert load(hub, 1)[0] == "built"


def test_ranks_that_ask_at_once_share_the_work(hub, tmp_path):
    code = LOAD.replace("d = ", "from ocbench_data.generate import job\nrun = job.GenerationPlan.run\n"
                        "job.GenerationPlan.run = lambda plan: print(run(plan))\nd = ")  # fmt: skip
    env = [f"{name}={value}" for name, value in hub.environment.items()] + ["CUDA_VISIBLE_DEVICES="]
    ranks = [
        subprocess.Popen(
            ["env", *env, f"RANK={rank}", "WORLD_SIZE=2", "LOCAL_WORLD_SIZE=1000", BIN / "python", "-c", code, "120"],
            stdout=subprocess.PIPE,
        )
        for rank in range(2)
    ]
    steps = [int(rank.communicate()[0]) for rank in ranks]
    built = load_dataset(tmp_path / "cache/assets/ocbench-data" / LITE)
    assert len(built) == 120 and steps == [built.lengths[:60].sum(), built.lengths[60:].sum()]
    run("ocb-view", NAME, "--episode", 2, "--speed", 50, "--resolution", 16, env=hub.environment, cwd=tmp_path)
    assert (tmp_path / f"{LITE}-train-2.mp4").exists()
