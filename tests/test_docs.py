"""The README's examples run, links lead somewhere, and every page with Python examples has a test."""

import re

from helpers import REPO

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md"))]


def test_readme_examples_run(examples):
    v = examples("../README.md")
    assert v.batch["action"].shape == (1024, 25, 7) and v.batch["observation.state"].shape == (1024, 37)
    assert (len(v.demos), v.envs.num_envs) == (20, 64)


def test_every_page_with_python_examples_is_run_by_a_test():
    tests = "".join(path.read_text() for path in REPO.glob("tests/*.py"))
    assert [page.name for page in PAGES if "```python" in page.read_text() and f'{page.name}"' not in tests] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
