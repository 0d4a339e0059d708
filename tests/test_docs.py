"""Every Python example in the README and the docs runs, on a small stand-in for the data that it names."""

import re
import shutil

import pytest
from helpers import FIXTURES, REPO, generate

PAGES = [path for path in (REPO / "README.md", *sorted(REPO.glob("docs/*.md"))) if "```python" in path.read_text()]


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
    assert len(names) > 1


def test_links_lead_somewhere():
    for page in (REPO / "README.md", *REPO.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
