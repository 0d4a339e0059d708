"""The paired single-step check, with our own episodes in place of the authors' simulator."""

import numpy as np
import pytest
from helpers import LITE, demonstrate
from paired_steps import compare_steps, kinds_of

from ocbench_data.sim.robot import SERVO_FITS
from ocbench_data.tasks.observation import PROPRIOCEPTION


@pytest.fixture(scope="module")
def steps():
    rows = []
    for episode in demonstrate(LITE, 4):
        states = episode.states | {
            "touch": episode.states["observation.state"][:, PROPRIOCEPTION.index("gripper.touch")]
        }
        before = {key: states[key][:-1] for key in ("qpos", "qvel")}
        after = {f"next.{key}": states[key][1:] for key in ("qpos", "qvel", "touch")}
        rows.append(before | after | {"action": episode.action})
    return {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}


def test_a_lifted_block_is_carried_and_a_high_empty_gripper_is_free(steps):
    kinds, height = kinds_of(LITE, steps), steps["qpos"][:, 16]
    assert kinds[0] == "free"
    assert np.mean(kinds[height > 0.1] == "carry") > 0.95 and "carry" not in kinds[height < 0.03]


def test_the_check_passes_the_same_physics_and_fails_stiffer_damping(steps, monkeypatch):
    assert compare_steps(LITE, steps)
    fit = SERVO_FITS[0.005]
    monkeypatch.setitem(SERVO_FITS, 0.005, fit._replace(kv=tuple(1.1 * kv for kv in fit.kv)))
    assert not compare_steps(LITE, steps)
