import os

import pytest
from helpers import generate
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
