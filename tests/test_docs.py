"""The README and the tutorial run, the manual is complete, and every page with Python examples has a test."""

import re
from pathlib import Path

import av
from helpers import LITE, REPO, generate

import ocbench_data
import ocbench_policies

PAGES = [REPO / "README.md", *sorted(REPO.glob("docs/**/*.md"))]


def test_readme_examples_run(examples):
    v = examples("../README.md")
    assert v.batch["action"].shape == (1024, 25, 7) and v.batch["observation.state"].shape == (1024, 37)
    assert (len(v.demos), v.envs.num_envs) == (20, 64)


def test_every_page_with_python_examples_is_run_by_a_test():
    tests = "".join(path.read_text() for path in REPO.glob("tests/*.py"))
    assert [page.name for page in PAGES if "```python" in page.read_text() and f'{page.name}"' not in tests] == []


def test_the_tutorial_trains_a_model_and_saves_a_video(examples):
    generate(Path("data") / LITE, episodes=10)
    v = examples("tutorial.md", {"10_000": "60", "episodes=100": "episodes=2"})
    state, untrained = v.batch["observation.state"], v.MyPolicy(v.demos.stats)
    trained_error, first_error = ((model(state) - v.batch["action"]).abs() for model in (v.model, untrained))
    assert trained_error.mean() < first_error.mean() / 2
    with av.open("my-policy.mp4") as video:
        assert v.scores["episodes"] == 2 and video.streams.video[0].frames > 10


def test_the_site_has_every_page_and_every_public_name():
    menu, reference = (REPO / "mkdocs.yml").read_text(), (REPO / "docs/api.md").read_text()
    assert [page for page in PAGES[1:] if f" {page.relative_to(REPO / 'docs')}\n" not in menu] == []
    names = [f"{package.__name__}.{name}" for package in (ocbench_data, ocbench_policies) for name in package.__all__]
    assert [name for name in names if f"::: {name}\n" not in reference] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
