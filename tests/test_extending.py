"""The recipes of docs/extending.md, followed in a copy of the package."""

import re
import shutil
from dataclasses import replace

import pytest
from helpers import LITE, REPO, run

from ocbench_data import BatchedEnv, UsageError, get_task, load_dataset

TRY_THE_FAMILY = """
from ocbench_data import BatchedEnv, Oracle

env, oracle = BatchedEnv("reach-lite-point-task1", 4, autoreset=False, resolution=64), Oracle("reach-lite-point-task1")
env.reset(0)
red, _, blue = env.render()[:, 0].float().unbind(-1)
assert (blue > red + 60).flatten(1).any(1).all()
for _ in range(100):
    step = env.step(oracle.action(env.get_state()))
assert step.success.all()
"""


def test_the_example_task_and_family_work(tmp_path):
    package = shutil.copytree(REPO / "ocbench_data", tmp_path / "ocbench_data")
    catalogue = package / "tasks/registry.py"
    for block in re.findall(r"```(?:py|text)\n(.*?)```", (REPO / "docs/extending.md").read_text(), re.DOTALL):
        if block.startswith("# "):
            (tmp_path / block.split()[1]).parent.mkdir(exist_ok=True)
            (tmp_path / block.split()[1]).write_text(block)
        else:
            catalogue.write_text(catalogue.read_text().replace('    ("bowling",', f'    {block}    ("bowling",'))
    there = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path)}}
    for task in ("block-lite-double-task3", "reach-lite-point-task1"):
        run("ocb-gen", "--task", task, "--episodes", 6, "--workers", 1, "--backend", "mujoco", **there)
        assert load_dataset(tmp_path / "data" / task).episodes["success"].mean() > 0.5
    run("python", "-c", TRY_THE_FAMILY, **there)


@pytest.mark.parametrize(("change", "words"), [({"size": 5}, "written for 1 to 4"), ({"family": "x"}, "x/scene.py")])
def test_a_task_that_no_family_can_run_is_refused(change, words):
    with pytest.raises(UsageError, match=words):
        BatchedEnv(replace(get_task(LITE), **change), 1)
