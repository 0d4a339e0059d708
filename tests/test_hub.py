"""The real clients against a loopback stand-in. They run in subprocesses, which may connect to nothing else."""

import json
import shutil

import pytest
from helpers import LITE, REPO, generate, run

from ocbench_data import load_dataset
from ocbench_data.store.manifest import MANIFEST, Manifest

NAME = "me/blocks"
LOOPBACK_ONLY = """
import json, os, sys
def guard(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        os._exit(99)
sys.addaudithook(guard)
"""


@pytest.fixture
def root(blocks, tmp_path):
    return shutil.copytree(blocks, tmp_path / "data")


def client(hub, code, check=True, **env):
    return run("python", "-c", LOOPBACK_ONLY + code, env=hub.environment | env, check=check)


def push(hub, root, *flags, **options):
    arguments = [str(root), "--repo", NAME, *flags]
    code = "from ocbench_data.store import hub; hub.FILES_PER_COMMIT = 20\n"
    return client(hub, f"{code}from ocbench_data.cli.publish import push; push({arguments})", **options)


def load(hub, arguments="", **options):
    code = f"from ocbench_data import load_dataset; d = load_dataset({NAME!r}, {arguments})\n"
    return client(hub, code + "print(json.dumps([len(d), d.episode(len(d) - 1)['action'].tolist()]))", **options)


def extend(root):
    generate(root, episodes=15, val_episodes=3, mistake_probability=0.3)


def test_a_push_is_private_sends_only_the_dataset_and_opens_in_every_client(hub, root):
    (root / "notes.txt").write_text("secret")
    (root / "meta" / "token").write_text("secret")
    push(hub, root)
    repo = hub.repos[NAME]
    files = repo.commits[repo.refs["v3.0"]]
    assert repo.private and repo.refs["v3.0"] == repo.refs["main"]
    assert not any(b"secret" in content or str(root).encode() in content for content in files.values())
    assert "meta/preview.png" in files and f"ocb-gen --task {LITE} --episodes 12" in files["README.md"].decode()

    train, val = load_dataset(root), load_dataset(root, "val")
    assert json.loads(load(hub).stdout) == [12, train[11]["action"].tolist()]
    code = f"""
import datasets
datasets.config.USE_PARQUET_EXPORT = False
steps, streamed = datasets.load_dataset({NAME!r}), datasets.load_dataset({NAME!r}, split="val", streaming=True)
tables = [datasets.load_dataset({NAME!r}, name, split="train") for name in ("episodes", "segments")]
print(json.dumps([len(steps["train"]), list(streamed)[0]["action"], *map(len, tables)]))
"""
    expected = [train.episodes["length"].sum(), val[0]["action"][0].tolist(), 12, len(train.segments)]
    assert json.loads(client(hub, code).stdout) == expected


def test_an_interrupted_push_resumes_and_no_commit_points_at_missing_data(hub, root, tmp_path):
    hub.fault = lambda method, path: 400 if "/commit/" in path and hub.uploaded else None
    assert "error 400" in push(hub, root, "--public", check=False).stderr
    assert "push is unfinished" in load(hub, check=False).stderr
    hub.fault = lambda method, path: None
    push(hub, root)
    assert len(hub.uploaded) == len(set(hub.uploaded)) and not hub.repos[NAME].private
    extend(root)
    push(hub, root)
    for number, files in enumerate(hub.repos[NAME].commits.values()):
        if MANIFEST in files:
            folder = tmp_path / str(number)
            (folder / "meta").mkdir(parents=True)
            (folder / MANIFEST).write_bytes(files[MANIFEST])
            assert all(len(files[name]) == checksum.size for name, checksum in Manifest.load(folder).files.items())


def test_a_limit_fetches_only_its_parts_and_revisions_and_the_cache_work(hub, root):
    push(hub, root)
    first = hub.repos[NAME].refs["main"]
    extend(root)
    push(hub, root)
    hub.requests.clear()
    limited = load(hub, "episodes=5").stdout
    fetched = [path for _, path in hub.requests if "/zarr/" in path or "/data/" in path]
    assert fetched and all("part-00000" in path for path in fetched)
    assert [json.loads(load(hub, arguments).stdout)[0] for arguments in ("", f"revision={first!r}")] == [15, 12]
    hub.requests.clear()
    assert load(hub, "episodes=5", HF_HUB_OFFLINE="1").stdout == limited and not hub.requests
    assert "cache lacks" in load(hub, "'val'", check=False, HF_HUB_OFFLINE="1").stderr


def test_other_episodes_on_the_hub_are_never_replaced(hub, root, tmp_path):
    push(hub, root)
    before = dict(hub.repos[NAME].refs)
    assert "holds other episodes" in push(hub, generate(tmp_path / "other", episodes=1, seed=1), check=False).stderr
    assert hub.repos[NAME].refs == before


def test_failures_name_their_cause(hub, root):
    assert "ocb-gen --task blocks" in load(hub, check=False).stderr
    assert "refused the token" in push(hub, root, check=False, HF_TOKEN="hf_wrong").stderr
    for status, words in ((429, "limiting the rate"), (503, "error 503")):
        hub.fault = lambda method, path, status=status: status
        code = f"import time; time.sleep = lambda _: None; import ocbench_data; ocbench_data.load_dataset({NAME!r})"
        assert words in client(hub, code, check=False).stderr.splitlines()[-1]


def test_the_tool_generates_and_pushes_and_resumes(hub, tmp_path):
    arguments = [
        REPO / "tools/publish_all.py",
        "block-lite-[sd]*-task1",
        "--owner",
        "us",
        "--episodes",
        1,
        "--out",
        tmp_path,
    ]
    run("python", *arguments, env=hub.environment)
    uploads = len(hub.uploaded)
    assert run("python", *arguments, env=hub.environment).stdout.count("no episode was missing") == 2
    assert sorted(hub.repos) == ["us/block-lite-double-task1", f"us/{LITE}"] and len(hub.uploaded) == uploads
