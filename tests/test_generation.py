import errno
import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import psutil
import pytest
from helpers import BIN, FIXTURES, LITE, assert_same_episodes, config_of, generate, refusal, run

from ocbench_data import DatasetError, Knobs, UsageError, get_task, load_dataset
from ocbench_data.cli import gen
from ocbench_data.generate import recorder
from ocbench_data.generate.parts import make_part
from ocbench_data.generate.pool import plan_pool
from ocbench_data.generate.progress import Progress
from ocbench_data.generate.recipe import blank_manifest
from ocbench_data.outcome import Outcome
from ocbench_data.runtime import machine
from ocbench_data.seeds import episode_seed
from ocbench_data.store.export import export
from ocbench_data.store.integrity import verify
from ocbench_data.store.manifest import Manifest
from ocbench_data.store.writer import Writer

# `ocb-gen` with parts of two episodes, so that a short run commits many times.
SMALL_PARTS = """
from ocbench_data.cli import gen
from ocbench_data.generate import sizes
sizes.LONGEST_PART = 16
gen.main()
"""
UNGUARDED = """
import contextlib, functools, multiprocessing
from ocbench_data.runtime.workers import start_workers
def work():
    with contextlib.ExitStack() as stack:
        print(start_workers(stack, functools.partial(functools.partial, abs), 1, apart=True)[0](-3), flush=True)
print("started", flush=True)
work()
daemon = multiprocessing.get_context("fork").Process(target=work, daemon=True)
daemon.start()
daemon.join()
"""
LONG_RUN = f"--task {LITE} --backend mujoco --episodes 120 --val-episodes 4 --worlds 2 --workers 1".split()


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("script") / "gen.py"
    path.write_text(SMALL_PARTS)
    return path


@pytest.fixture(scope="module")
def uninterrupted(script):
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


def assert_identical(root, uninterrupted):
    verify(root)
    assert Manifest.load(root) == Manifest.load(uninterrupted)


@pytest.mark.parametrize("task", [LITE, "chamber-lite-easy-task2"])
def test_an_episode_does_not_depend_on_how_it_was_made(task, tmp_path):
    generate(tmp_path / "a", task, episodes=4, worlds=1)
    generate(tmp_path / "b", task, episodes=7, workers=2, worlds=3)
    assert_same_episodes(tmp_path / "a", tmp_path / "b", count=4)


def test_parts_made_one_by_one_from_the_recipe_give_the_same_dataset(blocks, tmp_path):
    stored = Manifest.load(blocks)
    writer = Writer(tmp_path, replace(stored, parts=[], planned={}), {"train": 5, "val": 0})
    for episodes in (range(3, 5), range(3)):
        folder = writer.part_folder("train", episodes.start)
        writer.write_receipt(folder, make_part(stored, "train", episodes, folder, workers=1))
    assert writer.commit()
    assert_same_episodes(tmp_path, blocks, count=5)


def test_a_script_needs_no_main_guard_and_a_daemon_can_have_workers(tmp_path):
    (tmp_path / "script.py").write_text(UNGUARDED)
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/numpy.py").write_text("raise SystemExit('imported from the current folder')")
    done = run("python", tmp_path / "script.py", cwd=tmp_path / "elsewhere")
    assert done.stdout.split() == ["started", "3", "3"] and not done.stderr


def test_help_explains_each_default_and_a_mistyped_flag_is_named(capsys):
    for arguments in (["--help"], ["--task", LITE, "--episodes", "many"]):
        with pytest.raises(SystemExit):
            gen.main(arguments)
    printed = capsys.readouterr()
    assert "(default: 0)" in printed.out and "None" not in printed.out and "--episodes" in printed.err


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
    cut, invalid_seed = recorder.Recorder._finish_episode, episode_seed(0, "train", 1)
    monkeypatch.setattr(
        recorder.Recorder,
        "_finish_episode",
        lambda self, w, seed, end: cut(self, w, seed, Outcome.BROKEN if seed == invalid_seed else end),
    )
    episodes = load_dataset(generate(tmp_path, episodes=3)).episodes
    assert episodes["redraws"].tolist() == [0, 1, 0]
    assert episodes["seed"][1] == episode_seed(0, "train", 1, 1)


def test_twenty_kills_lose_nothing(script, uninterrupted, tmp_path):
    for delay in np.random.default_rng(0).uniform(0, 0.1, 20):
        with launch(BIN / "python", script, *LONG_RUN, "--out", tmp_path) as process:
            wait_for_progress(process, tmp_path)
            time.sleep(delay)
            process.kill()
        assert_same_episodes(tmp_path, uninterrupted, count=stored(tmp_path))
    run("python", script, *LONG_RUN, "--out", tmp_path)
    assert_identical(tmp_path, uninterrupted)


def test_two_ranks_make_the_same_dataset_even_if_one_is_killed(script, uninterrupted, tmp_path):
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
    assert verify(tmp_path)
    for split in ("train", "val"):  # the parts may differ: torchrun stops the other rank, which saves a short one
        assert_same_episodes(tmp_path, uninterrupted, split)


def test_two_writers_that_want_different_sizes_corrupt_nothing(script, uninterrupted, tmp_path):
    writers = [launch(BIN / "python", script, *LONG_RUN, "--episodes", count, "--out", tmp_path) for count in (17, 30)]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert verify(tmp_path) and stored(tmp_path) == 30
    assert_same_episodes(tmp_path, uninterrupted, count=30)


def test_workers_end_with_their_parent(script, tmp_path):
    with launch(BIN / "python", script, *LONG_RUN, "--workers", 2, "--out", tmp_path) as process:
        wait_for_progress(process, tmp_path)
        workers = psutil.Process(process.pid).children()
        os.kill(process.pid, signal.SIGKILL)
    _, alive = psutil.wait_procs(workers, timeout=10)
    assert len(workers) >= 2 and all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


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
        (["--mistake-probability", "2"], "mistake_probability must"),
        (["--backend", "warp", "--device", "cuda:99"], "no usable device 'cuda:99'"),
        (["--out", "file/data"], "file/data"),
        (["--out", "."], "not a dataset"),
        (["--out", "file"], "file"),
        (["--task", "hanoi-triple-task1", "--worlds", "65536", "--workers", "64", "--episodes", "9999999"], "--worlds"),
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


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_loses_no_finished_episode(number, blocks, tmp_path, monkeypatch):
    options, finished, count = {"episodes": 12, "mistake_probability": 0.3, "worlds": 6}, [], Progress.finished

    def note(progress, episode):
        count(progress, episode)
        finished.append(episode.seed)
        if len(finished) == 4:
            signal.raise_signal(number)

    monkeypatch.setattr(Progress, "finished", note)
    previous = signal.signal(number, signal.default_int_handler)  # as the commands have it
    with pytest.raises(KeyboardInterrupt):
        generate(tmp_path, **options)
    signal.signal(number, previous)
    assert stored(tmp_path) < len(finished) < 12  # some finished before an earlier one, and are not in a part yet
    generate(tmp_path, **options)
    assert len(finished) == len(set(finished)) == 12
    assert_same_episodes(tmp_path, blocks)
    assert [path.name for path in (tmp_path / ".staging").iterdir()] == ["dataset.lock"]


def test_a_scheduler_that_signals_every_process_leaves_a_dataset_that_says_it_is_unfinished(tmp_path):
    with launch(BIN / "ocb-gen", *LONG_RUN, "--episodes", 3000, "--workers", 2, "--out", tmp_path) as process:
        while not any(tmp_path.glob(".staging/parts-*/train-0/part.zarr")):
            assert process.poll() is None
            time.sleep(0.01)
        for target in (*psutil.Process(process.pid).children(), process):
            target.terminate()
    assert process.returncode == 130 and verify(tmp_path)
    said = f"unfinished: it has {stored(tmp_path)} of 3,000 train episodes"
    assert said in run("ocb-info", tmp_path).stdout
    with pytest.warns(UserWarning, match=said):
        load_dataset(tmp_path)


def test_parts_staged_for_another_recipe_never_join_a_dataset(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Writer, "commit", lambda _: 1 / 0)
        generate(tmp_path, episodes=2, pace=(0.3, 0.3))
    assert any(tmp_path.glob(".staging/*/train-0.json"))
    shutil.rmtree(tmp_path / "meta")  # as `rm -rf out/*` does, which spares hidden folders
    assert load_dataset(generate(tmp_path, episodes=2, pace=(0.5, 0.5))).episodes["pace"].tolist() == [0.5, 0.5]


def test_a_writer_stops_if_its_folder_is_given_to_another_recipe(tmp_path):
    writer = Writer(tmp_path, blank_manifest(get_task(LITE), Knobs(), 7, "mujoco"), {"train": 1, "val": 0})
    shutil.rmtree(tmp_path / "meta")
    generate(tmp_path, episodes=1)
    with pytest.raises(DatasetError, match="seed 0, not 7"):
        writer.commit()


@pytest.mark.parametrize("name", ["volume", "a [b] *?", "-x #1 %20::y", "link"])
def test_any_folder_will_do_and_records_the_versions(name, tmp_path):
    (tmp_path / "volume/lost+found").mkdir(parents=True)
    (tmp_path / "volume/.DS_Store").touch()
    (tmp_path / "link").symlink_to(tmp_path / "volume")
    manifest = export(generate(tmp_path / name, episodes=np.int64(1), seed=np.int32(0)))
    assert len(load_dataset(tmp_path / name)[0]["action"]) == manifest.parts[0].steps
    assert manifest.versions[0]["mujoco"] == version("mujoco") in (tmp_path / name / "README.md").read_text()


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))

    monkeypatch.setattr("fcntl.flock", no_locks)
    with pytest.raises(UsageError, match=f"file system of {tmp_path}.* has no locks"):
        generate(tmp_path, episodes=1)


@pytest.mark.parametrize(
    ("settings", "cores"),
    [
        ({"cpu.max": ["max 100000", "250000 100000"]}, 3),
        ({"cpu.cfs_quota_us": ["-1", "50000"], "cpu.cfs_period_us": ["100000", "100000"]}, 1),
        ({}, 16),
    ],
)
def test_workers_keep_to_a_containers_cpu_quota(settings, cores, monkeypatch):
    monkeypatch.setattr(machine, "_cgroup_settings", lambda name: settings.get(name, []))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    assert plan_pool(config_of(workers=None), 100).workers == cores


def test_the_warp_back_end_drops_idle_worlds_without_changing_an_episode(monkeypatch):
    def play():
        warp = recorder.Recorder(get_task(LITE), Knobs(pace=(0.2, 1.5)), 4, backend="warp", device="cpu")
        results = [warp([1, 2, 3, 4])]
        while results[-1].pending:
            results.append(warp([]))
        return warp.sim.worlds, {episode.seed: episode for result in results for episode in result.episodes}

    monkeypatch.setattr(recorder, "SHRINK_FACTOR", 1.3)
    worlds, shrunk = play()
    monkeypatch.setattr(recorder, "SHRINK_FACTOR", 99)
    assert worlds < 4
    for seed, episode in play()[1].items():
        assert episode.segments == shrunk[seed].segments
        np.testing.assert_allclose(episode.states["qpos"], shrunk[seed].states["qpos"], atol=1e-4)
