import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import psutil
import pytest
from helpers import BIN, FIXTURES, LITE, assert_same_episodes, generate, refusal, run

from ocbench_data import DatasetError, load_dataset
from ocbench_data.generate import recorder
from ocbench_data.generate.seeds import episode_seed
from ocbench_data.outcome import Outcome
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.reader import verify

# `ocb-gen` with parts of two episodes, so that a short run commits many times.
SMALL_PARTS = """
from ocbench_data.cli import gen
from ocbench_data.generate import job
job.LARGEST_PART = 130_000
gen.main()
"""
LONG_RUN = [
    "--task",
    LITE,
    "--backend",
    "mujoco",
    "--episodes",
    "120",
    "--val-episodes",
    "4",
    "--worlds",
    "2",
    "--workers",
    "1",
]


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("script") / "gen.py"
    path.write_text(SMALL_PARTS)
    return path


@pytest.fixture(scope="module")
def unbroken(script):
    run("python", script, *LONG_RUN, "--out", script.parent / "data")
    return script.parent / "data"


def launch(*words):
    return subprocess.Popen(list(map(str, words)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def stored(root):
    return Manifest.load(root).episodes("train") if (root / "meta/ocbench.json").exists() else 0


def wait_for_progress(process, root):
    before = stored(root)
    while stored(root) == before:
        assert process.poll() is None
        time.sleep(0.01)


def assert_identical(root, unbroken):
    verify(root)
    assert Manifest.load(root) == Manifest.load(unbroken)


@pytest.mark.parametrize("task", [LITE, "chamber-lite-easy-task2"])
def test_an_episode_does_not_depend_on_how_it_was_made(task, tmp_path):
    generate(tmp_path / "a", task, episodes=4, worlds=1)
    generate(tmp_path / "b", task, episodes=7, workers=2, worlds=3)
    assert_same_episodes(tmp_path / "a", tmp_path / "b", count=4)


def test_seeds_and_splits_give_other_episodes(blocks, tmp_path):
    other = generate(tmp_path, episodes=2, seed=1)
    starts = [
        load_dataset(root, split)[0]["qpos"][0].tolist()
        for root, split in ((blocks, "train"), (blocks, "val"), (other, "train"))
    ]
    assert starts[0] != starts[1] != starts[2] != starts[0]


def test_a_larger_request_extends_and_a_smaller_one_removes_nothing(blocks, tmp_path):
    for episodes, val_episodes in ((5, 1), (12, 3), (2, 0)):
        generate(tmp_path, episodes=episodes, val_episodes=val_episodes, mistake_probability=0.3)
    for split in ("train", "val"):
        assert_same_episodes(blocks, tmp_path, split)


def test_another_recipe_is_refused_by_name(blocks):
    before = Manifest.load(blocks)
    with pytest.raises(DatasetError, match=r"seed 0, not 5; mistake_probability 0\.3, not 0\.1"):
        generate(blocks, episodes=20, seed=5)
    assert Manifest.load(blocks) == before


def test_a_dataset_of_an_earlier_revision_is_accepted_whole_but_not_extended(tmp_path):
    root = shutil.copytree(FIXTURES / "dataset-v1", tmp_path / "data")
    stored, count = Manifest.load(root), len(load_dataset(root))
    generate(root, seed=1, episodes=count)
    with pytest.raises(DatasetError, match=r"revision 1 .* not extended"):
        generate(root, seed=1, episodes=count + 1)
    assert Manifest.load(root) == stored


def test_invalid_episodes_are_redrawn_and_counted(tmp_path, monkeypatch):
    cut, doomed = recorder.Recorder._cut, episode_seed(0, "train", 1)
    monkeypatch.setattr(
        recorder.Recorder,
        "_cut",
        lambda self, w, seed, end: cut(self, w, seed, Outcome.BROKEN if seed == doomed else end),
    )
    episodes = load_dataset(generate(tmp_path, episodes=3)).episodes
    assert episodes["redraws"].tolist() == [0, 1, 0]
    assert episodes["seed"][1] == episode_seed(0, "train", 1, 1)


def test_twenty_kills_lose_nothing(script, unbroken, tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.1, 20):
        with launch(BIN / "python", script, *LONG_RUN, "--out", tmp_path) as process:
            wait_for_progress(process, tmp_path)
            time.sleep(delay)
            process.kill()
        assert_same_episodes(tmp_path, unbroken, count=stored(tmp_path))
    run("python", script, *LONG_RUN, "--out", tmp_path)
    assert_identical(tmp_path, unbroken)


def test_two_ranks_make_the_same_dataset_even_if_one_is_killed(script, unbroken, tmp_path):
    torchrun = [
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
        script,
        *LONG_RUN,
        "--out",
        tmp_path,
    ]
    for victim in range(2):
        with launch(BIN / "torchrun", *torchrun) as process:
            wait_for_progress(process, tmp_path)
            psutil.Process(process.pid).children()[victim].kill()
        assert process.returncode != 0
    run("torchrun", *torchrun)
    assert_identical(tmp_path, unbroken)


def test_two_writers_that_want_different_sizes_corrupt_nothing(script, unbroken, tmp_path):
    writers = [launch(BIN / "python", script, *LONG_RUN, "--episodes", count, "--out", tmp_path) for count in (17, 30)]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert verify(tmp_path) and stored(tmp_path) == 30
    assert_same_episodes(tmp_path, unbroken, count=30)


def test_workers_end_with_their_parent(script, tmp_path):
    with launch(BIN / "python", script, *LONG_RUN, "--workers", 2, "--out", tmp_path) as process:
        wait_for_progress(process, tmp_path)
        workers = psutil.Process(process.pid).children()
        os.kill(process.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert len(workers) == 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


def test_the_commands_report_what_was_made_and_load_no_torch(tmp_path):
    code = "import sys; from ocbench_data.cli.gen import main; main(); assert 'torch' not in sys.modules"
    home = {"HOME": str(tmp_path), "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", os.path.expanduser("~/.cache"))}  # noqa: PTH111
    done = run(
        "python",
        "-c",
        code,
        "--task",
        f"{LITE}-v0",
        "--episodes",
        3,
        "--out",
        "~/mes données",
        "--workers",
        1,
        env=home,
    )
    summary = json.loads(run("ocb-info", "~/mes données", "--json", "--verify", env=home).stdout)["splits"]
    lengths = load_dataset(tmp_path / "mes données").episodes["length"]
    assert (summary["train"]["steps"], summary["val"]["episodes"]) == (lengths.sum(), 1)
    assert summary["train"]["throughput"] == pytest.approx(summary["train"]["success_rate"] * 200 / lengths.mean())
    assert "steps/s" in done.stdout and "MB" in done.stdout


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--task", "blok-single-task1"], "did you mean 'block-single-task1'"),
        (["--episodes", "-3"], "episodes must"),
        (["--episodes", "many"], "--episodes"),
        (["--mistake-probability", "2"], "mistake_probability must"),
        (["--backend", "warp", "--device", "cuda:99"], "no device 'cuda:99'"),
        (["--out", "file/data"], "file/data"),
        (["--out", "."], "not a dataset"),
        (["--resolution", "64"], "records no images"),
        (["--task", "visual-hanoi-triple-task1", "--episodes", "99999999"], "GB free"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(flags, words, tmp_path):
    (tmp_path / "file").write_text("mine")
    assert words in refusal("ocb-gen", "--task", LITE, *flags, cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_full_disk_is_named_and_the_dataset_stays_whole(blocks, tmp_path):
    root = shutil.copytree(blocks, tmp_path / "data")
    code = "from resource import *; setrlimit(RLIMIT_FSIZE, (9999, 9999)); from ocbench_data.cli import gen; gen.main()"
    flags = ["--task", LITE, "--episodes", 24, "--mistake-probability", 0.3, "--workers", 1, "--backend", "mujoco"]
    done = run("python", "-c", code, *flags, "--out", root, check=False)
    assert done.returncode == 1 and f"error: File too large: {root}" in done.stderr and "Traceback" not in done.stderr
    assert verify(root) and stored(root) == 12
