"""A seed gives the same episode until `REVISION` is raised. After raising it, run this file to pin the new ones."""

import json
import sys

import numpy as np
import pytest
from helpers import FIXTURES, demonstrate

from ocbench_data import get_task
from ocbench_data.generate.recipe import REVISION
from ocbench_data.tasks.simulation import build_scene

PINNED = FIXTURES / "episodes.json"
SECONDS = {  # into an episode: after its first contacts, but before they have had time to amplify rounding errors
    "block-single-task1": 10,
    "block-lite-double-task2": 8,
    "chamber-lite-easy-task2": 8,
    "switch-lite-3x3-task2": 6,
    "hanoi-lite-single-task2": 8,
    "bowling-task1": 2.8,
}
EPISODES, TOLERANCE = 8, 2e-4
MODEL_FIELDS = [
    *(f"geom_{name}" for name in ("size", "pos", "friction", "solref", "solimp")),
    *("body_mass", "body_inertia", "dof_armature", "dof_damping", "dof_frictionloss", "jnt_stiffness", "jnt_range"),
    *("jnt_solref", "eq_solref", "actuator_biasprm", "actuator_forcerange"),
]
ADVICE = "episodes have changed: raise REVISION in generate/recipe.py, then run `python tests/test_revision.py`"


def summarise_episodes(task):
    """Return, at one step of each episode, the angles of the arm and one finger, and the sum of the objects' qpos."""
    step = round(SECONDS[task] * get_task(task).fps)
    states = (episode.states["qpos"][min(step, len(episode))] for episode in demonstrate(task, EPISODES))
    return np.array([[*qpos[:7], qpos[14:].sum()] for qpos in states], float)


def summarise_model(task):
    """Return sums of the model's constants, which show a change even to a shape that few episodes ever touch."""
    model = build_scene(get_task(task)).compile()
    options = {name: float(getattr(model.opt, name)) for name in ("timestep", "integrator", "impratio", "tolerance")}
    return options | {name: float(np.abs(getattr(model, name)).sum()) for name in MODEL_FIELDS}


def matching_episodes(task, pinned):
    return int((np.abs(summarise_episodes(task) - pinned["episodes"]).max(axis=1) < TOLERANCE).sum())


@pytest.fixture(scope="module")
def pins():
    pins = json.loads(PINNED.read_text())
    assert pins["revision"] == REVISION, "REVISION has changed: run `python tests/test_revision.py`"
    return pins


@pytest.mark.parametrize("task", SECONDS)
def test_a_seed_gives_the_pinned_episode(task, pins):
    assert summarise_model(task) == pytest.approx(pins[task]["model"], rel=1e-6), ADVICE
    # Another CPU rounds differently, and now and then a contact turns that into a visible difference.
    assert matching_episodes(task, pins[task]) > EPISODES / 2, ADVICE


def test_the_pin_notices_a_slightly_faster_demonstrator(pins, monkeypatch):
    monkeypatch.setattr("ocbench_data.demos.spec.DEFAULT_PACE", (0.7, 1.49))
    assert matching_episodes("block-lite-double-task2", pins["block-lite-double-task2"]) < EPISODES / 2


if __name__ == "__main__":
    if PINNED.exists() and json.loads(PINNED.read_text())["revision"] == REVISION:
        sys.exit(f"revision {REVISION} is already pinned: raise REVISION in generate/recipe.py first")
    lines = [f'"revision": {REVISION}'] + [
        f'"{task}": '
        + json.dumps({"model": summarise_model(task), "episodes": summarise_episodes(task).round(5).tolist()})
        for task in SECONDS
    ]
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
