"""The real clients against a loopback stand-in. They run in subprocesses, which may connect to nothing else."""

import json
import shutil

import pytest
from helpers import LITE, LOOPBACK_ONLY, REPO, generate, run
from hub_stand_in import Repo

from ocbench_data import load_dataset
from ocbench_data.store.checksums import Checksum
from ocbench_data.store.manifest import MANIFEST, Manifest

NAME = "me/blocks"
NO_WAITING = "import time; time.sleep = lambda seconds: print(f'slept {seconds:g}')\n"


@pytest.fixture
def root(blocks, tmp_path):
    return shutil.copytree(blocks, tmp_path / "data")


def client(hub, code, check=True, **env):
    return run("python", "-c", LOOPBACK_ONLY + code, env=hub.environment | env, check=check)


def push(hub, root, *flags, **options):
    arguments = [str(root), "--repo", NAME, *flags]
    code = NO_WAITING + "from ocbench_data.store import push; push.FILES_PER_COMMIT = 20\n"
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
    described = [files for files in hub.repos[NAME].commits.values() if MANIFEST in files]
    assert len(described) >= 3
    for number, files in enumerate(described):
        folder = tmp_path / str(number)
        (folder / "meta").mkdir(parents=True)
        (folder / MANIFEST).write_bytes(files[MANIFEST])
        assert all(Checksum.of_bytes(files[name]) == checksum for name, checksum in Manifest.load(folder).files.items())


def test_a_limit_fetches_only_its_parts_and_revisions_and_the_cache_work(hub, root, tmp_path):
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

    cached = next((tmp_path / "cache").glob(f"hub/*/snapshots/{first}/zarr/part-00000.zarr/action/c.0.0")).resolve()
    cached.write_bytes(bytes(cached.stat().st_size))
    assert f"delete {cached} and repeat" in load(hub, "episodes=5", check=False).stderr
    cached.unlink()
    assert load(hub, "episodes=5").stdout == limited


def test_added_columns_are_pushed_and_can_be_replaced_but_not_lost(hub, root, blocks, tmp_path):
    for value in (1, 2):
        load_dataset(root).add_column("quality", lambda _, value=value: value, overwrite=True)
        load_dataset(root).add_column("weight", lambda e, value=value: value + e["next.reward"], overwrite=True)
        push(hub, root)
    code = f"from ocbench_data import load_dataset; d = load_dataset({NAME!r}, 'val')\n"
    code += "print(d.episodes['quality'][0], d.read('weight', 0, 1)[0]); d.add_column('x', len)"
    done = client(hub, code, check=False)
    assert done.stdout.split() == ["2", "2.0"] and "shared cache" in done.stderr
    assert "would be lost" in push(hub, shutil.copytree(blocks, tmp_path / "plain"), check=False).stderr


def test_other_episodes_on_the_hub_are_never_replaced(hub, root, tmp_path):
    push(hub, root)
    before = dict(hub.repos[NAME].refs)
    assert "holds other episodes" in push(hub, generate(tmp_path / "other", episodes=1, seed=1), check=False).stderr
    assert hub.repos[NAME].refs == before


def test_failures_name_their_cause_in_the_servers_words(hub, root):
    assert f"{NAME} is neither a folder nor a Hub dataset" in load(hub, check=False).stderr.splitlines()[-1]
    assert "refused the token" in push(hub, root, check=False, HF_TOKEN="hf_wrong").stderr
    assert not hub.repos
    for status, code, reason, ours in (
        (403, "", "Private repository storage limit reached", "refused the request"),
        (403, "GatedRepo", "Access to this dataset is restricted", "it is gated"),
        (403, "EgressLimitReached", "Egress limit reached for this account", "refused the request"),
        (429, "", "Slow down", "limiting the rate"),
        (503, "", "Down for maintenance", "error 503"),
    ):
        hub.fault = lambda method, path, s=status, c=code, r=reason: (s, {}, {"X-Error-Code": c, "X-Error-Message": r})
        call = f"import ocbench_data; ocbench_data.load_dataset({NAME!r})"
        line = client(hub, NO_WAITING + call, check=False).stderr.splitlines()[-1]
        assert reason in line and ours in line and "token" not in line


def test_a_push_waits_as_the_server_asks_and_sends_nothing_twice(hub, root):
    before = [(429, {}, {"Retry-After": "3000"}), None, (429, {}, {"RateLimit": '"api";r=0;t=70'}), 503, 504]
    after = [None, 504, None, 504]  # the commit is made, and its answer is lost
    hub.fault = lambda method, path: before.pop(0) if "/commit/" in path and before else None
    hub.late_fault = lambda method, path: after.pop(0) if "/commit/" in path and after else None
    said = push(hub, root).stdout
    assert "slept 3000" in said and "slept 71" in said and f"{NAME} is private" in said and not before + after
    repo = hub.repos[NAME]
    assert len(hub.uploaded) == len(set(hub.uploaded)) and repo.refs["v3.0"] == repo.refs["main"]
    assert all(
        repo.commits[repo.refs["main"]][name] == (root / name).read_bytes() for name in Manifest.load(root).files
    )


def test_a_smaller_copy_never_rolls_a_repo_back(hub, root, tmp_path):
    small = shutil.copytree(root, tmp_path / "small")
    for _ in range(2):  # the second leaves the small manifest in this user's cache
        push(hub, small)
    small_commit = hub.repos[NAME].refs["main"]
    extend(root)
    push(hub, root, HF_HOME=str(tmp_path / "colleague"))
    repo, large = hub.repos[NAME], dict(hub.repos[NAME].refs)
    hub.fault = lambda method, path: 503 if path.endswith(MANIFEST) else None
    assert "503" in push(hub, small, check=False).stderr and repo.refs == large

    def colleague_pushes_first(method, path):
        if "/commit/" in path:
            repo.refs["main"] = large["main"]

    repo.refs["main"], hub.fault = small_commit, colleague_pushes_first
    (small / "README.md").write_text((small / "README.md").read_text() + "\nA change to push.\n")
    assert "holds other episodes" in push(hub, small, check=False).stderr and repo.refs == large


@pytest.mark.parametrize("name", ["README.md", "train.csv", "data/chunk-000/file-000.parquet"])
def test_a_repo_that_holds_something_else_is_refused(name, hub, root):
    repo = hub.repos[NAME] = Repo(private=False)
    before = repo.commit({".gitattributes": b"", name: b"# My thesis\n"})
    assert f"holds something else ({name})" in push(hub, root, check=False).stderr and repo.refs["main"] == before


def test_a_push_says_that_a_repo_is_public_and_keeps_what_was_written_on_the_hub(hub, root):
    repo = hub.repos[NAME] = Repo(private=False)
    repo.commit({"README.md": b"---\nlicense: mit\n---\n"})
    assert f"{NAME} is public" in push(hub, root).stdout
    files = repo.commits[repo.refs["main"]]
    repo.commit(files | {"README.md": files["README.md"] + b"\nWritten in the browser.\n"})
    extend(root)
    push(hub, root)
    card = repo.commits[repo.refs["main"]]["README.md"].decode()
    assert "license: mit" in card and card.count("Written in the browser.") == card.count("| train |") == 1


def test_the_tool_states_its_total_before_it_starts(tmp_path):
    done = run("python", REPO / "tools/publish_all.py", "--owner", "us", cwd=tmp_path, check=False)
    assert 1000 < float(done.stdout.split("about ")[1].split()[0].replace(",", "")) < 3000
    assert "pass --yes" in done.stderr and not list(tmp_path.iterdir())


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
