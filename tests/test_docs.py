"""Every Python example in the README and the docs runs, on a small stand-in for the data that it names."""

import re
import shutil
from types import SimpleNamespace

import pytest
from helpers import FIXTURES, REPO, generate

from ocbench_data import load_dataset

PAGES = [path for path in (REPO / "README.md", *sorted(REPO.glob("docs/*.md"))) if "```python" in path.read_text()]
# For each page: from the variables of its examples, what they gave and what the page says that they give.
RESULTS = {
    "README.md": lambda v: (
        (v.batch["action"].shape, v.batch["observation.state"].shape, len(v.demos), v.envs.num_envs),
        ((1024, 25, 7), (1024, 37), 20, 64),
    ),
    "demonstrators.md": lambda v: ((v.chunks.shape, v.env.get_state()["step"].tolist()), ((8, 25, 7), [1] * 8)),
    "environments.md": lambda v: tuple(env.step(v.torch.ones(16, 7)).observation.tolist() for env in (v.batch, v.twin)),
    "evaluation.md": lambda v: ((v.scores["episodes"], v.scores["success_rate"]), (2, 0)),
    "format.md": lambda v: (v.actions.tolist(), load_dataset(v.root)[2]["action"].tolist()),
    "loading.md": lambda v: (
        (len(v.transitions), len(v.some), v.batch["action"].shape),
        (v.demos.lengths.sum(), v.demos.lengths[:3].sum(), (256, 3, 7)),
    ),
    "policies.md": lambda v: ((v.chunk.shape, v.env.unwrapped.get_state()["step"]), ((1, 3, 7), 1)),
}


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    generate(folder / "data/block-double-task1", "block-double-task1", episodes=4, val_episodes=1)
    (folder / "runs/a").mkdir(parents=True)
    shutil.copy(FIXTURES / "policy-v1-flow.safetensors", folder / "runs/a/policy.safetensors")
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    names = {}
    for example in examples:
        exec(compile(example, page.name, "exec"), names)
    given, expected = RESULTS[page.name](SimpleNamespace(**names))
    assert given == expected


def test_links_lead_somewhere():
    for page in (REPO / "README.md", *REPO.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
