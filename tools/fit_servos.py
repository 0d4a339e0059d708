"""Derive `SERVO_FITS` in `ocbench_data/sim/robot.py` from the simulator of the benchmark's authors, "the reference".

Our physics step is longer than the reference's, so the same servo constants would move the arm differently. This takes
single control steps from recorded states of the reference, in which the robot touches nothing, and fits our constants
until our joints move as theirs did.
"""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from unittest import mock

import mujoco
import numpy as np
from common import print_header, print_row
from paired_steps import EPISODES, FREE, Steps, errors_between, recorded_steps, sample_by_kind, take_steps

from ocbench_data import get_task
from ocbench_data.arm import ARM, DRIVER
from ocbench_data.cli.command import command
from ocbench_data.families.block import scene as block
from ocbench_data.sim.robot import SERVO_FITS, ServoFit, nearest_servo_fit
from ocbench_data.tasks.cubes import add_cubes
from ocbench_data.tasks.registry import Task
from ocbench_data.tasks.simulation import build_scene

TASKS = ("block-triple-task2", "block-lite-triple-task2")
"""Free motion is the same in every scene, so one scene serves, at both control rates."""
OUTLIER = 0.03
"""Larger errors count in proportion, not squared, so that a few steps of a flailing arm do not decide [rad/s]."""
REGULARISATION = 0.02
"""How strongly the constants are drawn to the benchmark's own. It settles those that the steps hardly depend on."""
BENCHMARK = ServoFit((*[0.1] * 6, 0.005), (400, 400, 400, 100, 100, 100, 5), 28)
DIFFERENCE_WIDTH, MAX_STEP = 0.02, 0.4
"""The width of finite differences, and the longest step of an iteration, in logarithms. The first is wide, because
the servos' torque limits make the errors a rough function of the constants."""


@dataclass(frozen=True)
class Config:
    """Fit the servos' armature and damping to free steps of the authors' simulator, and test them on other steps."""

    reference: Path
    """The Python of an environment that has the authors' `ocbench`."""
    task: str = "block-single-task1"
    """A task whose physics step and integrator to fit for. Only bowling-task1's are different."""
    steps: int = 1200
    """How many steps of each control rate to fit to."""
    iterations: int = 4
    """How many Gauss-Newton iterations to take."""
    recordings: Path | None = None
    """A folder in which to keep the reference's episodes, for the next run. Default: they are not kept."""


def as_vector(fit: ServoFit) -> np.ndarray:
    """Return the logarithms of the constants. Fitting those keeps them all positive, and on one scale."""
    return np.log(np.hstack(fit))


def as_fit(vector: np.ndarray) -> ServoFit:
    """Return the constants whose logarithms `as_vector` gave."""
    values = np.exp(vector).tolist()
    return ServoFit(tuple(values[:7]), tuple(values[7:14]), values[14])


def take_steps_with(fit: ServoFit, option: mujoco.MjOption, task: str, steps: Steps) -> Steps:
    """Return a block task's `steps` as we take them with `fit`, and with `option`'s timestep and integrator."""

    def build(spec: mujoco.MjSpec, task: Task) -> None:
        spec.option.integrator = option.integrator
        add_cubes(spec, task.size)

    with (
        mock.patch.dict(SERVO_FITS, {option.timestep: fit}, clear=True),
        mock.patch.object(block, "FAMILY", replace(block.FAMILY, timestep=option.timestep, build=build)),
    ):
        return take_steps(task, steps)


def residuals(fit: ServoFit, option: mujoco.MjOption, samples: dict[str, Steps]) -> np.ndarray:
    """Return the terms whose squares the fit minimises, given the reference's steps of each task.

    They are the errors of the joints' velocities, at the end of each step and on average over it, and then the
    regularisation.
    """
    errors = []
    for task, theirs in samples.items():
        ours = take_steps_with(fit, option, task, theirs)
        errors.append((ours["next.qvel"] - theirs["next.qvel"])[:, : len(ARM)].ravel())
        errors.append((ours["next.qpos"] - theirs["next.qpos"])[:, : DRIVER + 1].ravel() * get_task(task).fps)
    error = np.concatenate(errors)
    return np.r_[error / (1 + (error / OUTLIER) ** 2) ** 0.25, REGULARISATION * (as_vector(fit) - as_vector(BENCHMARK))]


def least_squares(function: Callable[[np.ndarray], np.ndarray], start: np.ndarray, iterations: int) -> np.ndarray:
    """Return the vector that minimises the sum of the squares of `function`, by Gauss-Newton with a line search."""
    best, width = start, DIFFERENCE_WIDTH
    for _ in range(iterations):
        errors = function(best)
        jacobian = np.stack([function(best + width * unit) - errors for unit in np.eye(len(best))], axis=1) / width
        step = np.linalg.lstsq(jacobian, -errors)[0].clip(-MAX_STEP, MAX_STEP)
        best = min((best + share * step for share in (0, 0.25, 0.5, 1)), key=lambda x: np.square(function(x)).sum())
    return best


@command(Config)
def main(config: Config) -> None:
    """Fit on the reference's episodes of one seed, and print the errors on those of another."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = config.recordings or Path(scratch)
        fitting, testing = (
            {
                task: sample_by_kind(
                    task, recorded_steps(config.reference, task, EPISODES[task], seed, folder), config.steps
                )[FREE]
                for task in TASKS
            }
            for seed in (1, 0)
        )
    option = build_scene(get_task(config.task)).compile().opt
    present = nearest_servo_fit(option.timestep)
    fitted = as_fit(
        least_squares(lambda x: residuals(as_fit(x), option, fitting), as_vector(present), config.iterations)
    )
    print_header("Constants", "Armature", "kv", "Flange torque", *(f"{task}, mrad/s" for task in TASKS))
    for name, fit in {"the benchmark's": BENCHMARK, "present": present, "fitted": fitted}.items():
        constants = [", ".join(f"{value:.3g}" for value in np.ravel(values)) for values in fit]
        errors = [
            errors_between(task, take_steps_with(fit, option, task, steps), steps).joint_velocity
            for task, steps in testing.items()
        ]
        print_row([name, *constants, *(f"{error:.1f}" for error in errors)])


if __name__ == "__main__":
    main()
