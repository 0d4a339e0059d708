import os
import re
import shutil
from types import SimpleNamespace

import pytest
from helpers import FIXTURES, REPO, generate
from hub_stand_in import StandIn

os.environ["OMP_NUM_THREADS"] = "1"  # the tests run in parallel
os.environ["HF_HUB_OFFLINE"] = "1"  # only the subprocesses that are given a stand-in may talk to a Hub


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def scratch(tmp_path_factory):
    from huggingface_hub import constants

    os.environ["OCBENCH_SCRATCH"] = str(tmp_path_factory.mktemp("scratch"))
    constants.HF_ASSETS_CACHE = str(tmp_path_factory.mktemp("cache"))  # where canonical datasets are built


@pytest.fixture(scope="session")
def blocks(tmp_path_factory):
    """A small real dataset, with mistakes in it. Tests must not change it."""
    return generate(tmp_path_factory.mktemp("blocks") / "data", episodes=12, val_episodes=3, mistake_probability=0.3)


@pytest.fixture
def hub(tmp_path):
    with StandIn() as server:
        server.environment |= {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0"}
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def example_data(tmp_path_factory):
    return generate(tmp_path_factory.mktemp("examples") / "data", "block-double-task1", episodes=4, val_episodes=1)


@pytest.fixture
def examples(example_data, tmp_path, monkeypatch):
    """Return a function that runs the Python blocks of a page under docs/, in order, and returns their variables.

    They run in `tmp_path`, which holds small stand-ins for `data/block-double-task1` and `runs/a`. `replace` maps text
    in the examples to what is run in its place, such as a smaller number of steps.
    """
    shutil.copytree(example_data, tmp_path / "data/block-double-task1")
    (tmp_path / "runs/a").mkdir(parents=True)
    shutil.copy(FIXTURES / "policy-v1-flow.safetensors", tmp_path / "runs/a/policy.safetensors")
    monkeypatch.chdir(tmp_path)

    def run_page(page, replace=None):
        code = "\n".join(re.findall(r"```python\n(.*?)```", (REPO / "docs" / page).read_text(), re.DOTALL))
        for printed, smaller in (replace or {}).items():
            assert printed in code
            code = code.replace(printed, smaller)
        names = {}
        exec(compile(code, page, "exec"), names)
        return SimpleNamespace(**names)

    return run_page
