"""Tasks, families and heads that are added from outside, as docs/extending.md shows."""

import importlib.metadata
import json
import os
import re
import shlex
from dataclasses import replace

import gymnasium
import pytest
from helpers import LITE, REPO, generate, run

from ocbench_data import BatchedEnv, Knobs, Oracle, UsageError, get_task, list_tasks, load_dataset, register_task
from ocbench_data.demos.spec import complete_knobs
from ocbench_data.families.block import demonstrator as block
from ocbench_data.generate.config import ImageConfig
from ocbench_data.tasks import registry

PAGE = (REPO / "docs/extending.md").read_text()
NEW_TASK = {"family": "block", "variant": "mine", "size": 1, "goal": "Move the block.", "lite_step_limit": 30}
TRY_THE_FAMILY = """
import gymnasium
from ocbench_data import BatchedEnv, Oracle

assert gymnasium.spec("ocbench/visual-reach-task1-v0").max_episode_steps == 500
env, oracle = BatchedEnv("reach-lite-task1", 4, autoreset=False, resolution=64), Oracle("reach-lite-task1")
env.reset(0)
red, _, blue = env.render()[:, 0].float().unbind(-1)
assert (blue > red + 60).flatten(1).any(1).all()
assert oracle.vocabulary["subtask"] == ("reach",) and oracle.subtask(env.get_state())["subtask"].tolist() == [0] * 4
for _ in range(100):
    step = env.step(oracle.action(env.get_state()))
assert step.success.all()
"""


@pytest.fixture(autouse=True)
def forget_registered_tasks():
    before = set(registry.TASKS)
    yield
    for name in set(registry.TASKS) - before:
        del registry.TASKS[name], gymnasium.registry[f"ocbench/{name}-v0"]


def test_an_installed_package_adds_a_family_and_a_head(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for text in re.findall(r"```(?:py|toml)\n(.*?)```", PAGE, re.DOTALL):
        path = source / text.split()[1]  # each block starts with a comment that names its file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--disable-pip-version-check", "--no-cache-dir"]
    run("python", "-m", "pip", "install", *offline, "--target", site, source)

    search_path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    there = {"cwd": tmp_path, "env": {"PYTHONPATH": search_path}}
    gen, train, evaluate = (shlex.split(line) for line in re.findall(r"^ocb-.*", PAGE, re.MULTILINE))
    run(*gen, "--episodes", 100, "--backend", "mujoco", **there)
    demos = load_dataset(tmp_path / "data/reach")
    assert demos.episodes["success"].mean() > 0.9 and set(demos.segments["subtask"]) == {"reach"}
    run(*train, "--steps", 600, "--width", 64, "--depth", 2, "--eval-episodes", 2, **there)
    scores = json.loads(run(*evaluate, "--json", **there).stdout)
    assert scores["success_rate"] >= 0.25  # a policy that has learned nothing does not reach the point
    run("python", "-c", TRY_THE_FAMILY, **there)


def test_a_task_registered_in_a_script_works_in_workers_and_in_gymnasium(examples, tmp_path):
    v = examples("extending.md")
    assert v.ids == ["bowling-three-task1", "visual-bowling-three-task1"] and "bowling-three-task1-v0" in list_tasks()
    demos = load_dataset(tmp_path / "data/bowling-three-task1")
    assert demos.episodes["length"].tolist() == [400] * 4
    assert v.env.reset(seed=0)[0].shape == demos[0]["observation.state"].shape[1:] == (19 + 13 + 3 * 7,)


def test_workers_draw_the_images_of_a_task_registered_in_a_script(tmp_path):
    register_task(**NEW_TASK)
    images = ImageConfig(resolution=16)
    root = generate(tmp_path / "data", "visual-block-lite-mine-task1", episodes=2, workers=2, images=images)
    assert load_dataset(root)[0]["observation.images.front"].float().std() > 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"variant": "single"}, "block-lite-single-task1 is already registered"),
        ({"variant": "single", "number": 1, "step_limit": 9}, "already registered"),
        ({"variant": "two-words"}, "variant must be one word"),
        ({"variant": "lite"}, "other than visual, lite"),
        ({"family": "Block"}, "family must be one word"),
        ({"family": "mine"}, "needs package="),
        ({"family": "mine", "package": "__main__"}, "not an importable package"),
        ({"family": "mine", "package": "no.such.package"}, "not an importable package"),
        ({"package": "json"}, "already belongs to ocbench_data.families.block"),
        ({"goal": " "}, "goal must be a sentence"),
        ({"lite_step_limit": None}, "needs a step limit"),
        ({"step_limit": 100, "lite_step_limit": 0}, "lite_step_limit must lie between"),
        ({"size": 1.5}, "size must be an integer"),
        ({"episodes": 0}, "episodes must lie between"),
    ],
)
def test_a_registration_that_makes_no_sense_is_refused_and_leaves_nothing(change, words):
    before = dict(registry.TASKS)
    with pytest.raises(UsageError, match=words):
        register_task(**NEW_TASK | change)
    assert before == registry.TASKS


def test_an_installed_family_that_is_broken_is_skipped_with_a_warning(monkeypatch):
    broken = importlib.metadata.EntryPoint("broken", "no_such_family", registry.ENTRY_POINT_GROUP)
    monkeypatch.setattr(importlib.metadata, "entry_points", lambda group: [broken])
    with pytest.warns(UserWarning, match="no_such_family"):
        registry.load_families.__wrapped__()


@pytest.mark.parametrize(
    ("change", "words"), [({"size": 5}, "written for 1 to 4"), ({"package": "json"}, "json.scene")]
)
def test_a_task_that_its_family_cannot_run_is_refused(change, words):
    with pytest.raises(UsageError, match=words):
        BatchedEnv(replace(get_task(LITE), **change), 1)


def test_a_family_that_cannot_resume_has_no_oracle_and_no_markovian_data(monkeypatch):
    spec = block.DEMONSTRATOR
    monkeypatch.setattr(block, "DEMONSTRATOR", replace(spec, motion=replace(spec.motion, resume=None)))
    with pytest.raises(UsageError, match="resume function"):
        Oracle(LITE)
    with pytest.raises(UsageError, match="no markovian knob"):
        complete_knobs(get_task(LITE), Knobs(markovian=True))
