"""Paired single steps: give two simulators the same state and action, and compare the states that follow.

The states and actions come from episodes of the authors' demonstrators in their simulator. Half of the episodes have
noise on their actions, which saturates the servos and knocks the fingers into things, as a learned policy does.
"""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from common import ask_reference, print_header, print_row

from ocbench_data import get_task
from ocbench_data.arm import ARM, DRIVER, DRIVER_RANGE, ROBOT_DOFS
from ocbench_data.sim.control import ACTION_RATE
from ocbench_data.sim.gripper import FINGER
from ocbench_data.tasks.observation import PROPRIOCEPTION
from ocbench_data.tasks.simulation import Simulation, build_scene

Steps = dict[str, np.ndarray]
"""A row per control step: the stored state, `action`, and `next.qpos`, `next.qvel` and `next.touch`."""

EPISODES = {
    "block-triple-task2": 8,
    "block-lite-triple-task2": 20,
    "chamber-easy-task2": 6,
    "chamber-lite-easy-task2": 10,
    "switch-3x3-task2": 4,
    "switch-lite-3x3-task2": 4,
    "hanoi-double-task2": 6,
    "hanoi-lite-double-task2": 6,
    "bowling-task1": 16,
}
"""A task of each family at each control rate, with how many episodes to record."""
FREE_LIMIT = 12
"""The most that the RMS error of the arm's joint velocities may be after a free step [mrad/s]."""
CONTACT_LIMIT = 0.25
"""The most that the median error of the pinch point, and of the objects, may be after a step with a contact [mm]."""
CREEP_LIMIT = 0.7
"""The limit for the objects where a held one creeps in the authors' simulator, and on purpose not in ours [mm]."""
FEWEST_STEPS = 30
"""A kind of which there are fewer steps is not compared."""

NOISE = (*[0.015] * 6, 0.02)
"""The deviation of the noise on the servos' targets: six joints [rad], then closure."""
MOVING = 0.01
"""An object that is slower than this is at rest [m/s]."""
TOUCHING, CLEAR = 0.0002, 0.005
"""Shapes touch if they are nearer than the first distance, and are clear of each other beyond the second [m]."""

FREE, CARRY = "free", "carry"
ROBOT_PARTS = (
    {"pad": "pad", "palm": "link"} | {link.name: "link" for link in FINGER} | {link.name: "arm" for link in ARM}
)
CONTACT_KINDS = {  # A step is of the first kind that has one of its pairs of bodies in contact.
    "stack": [("block", "block"), ("disk", "disk")],
    "thread": [("disk", "peg")],
    "finger link": [("link", "block"), ("link", "disk")],
    "grasp": [("pad", "block"), ("pad", "disk")],
    "press": [("pad", "button"), ("link", "button")],
    "slide": [(part, slider) for part in ("pad", "link") for slider in ("drawer", "window")],
    "push": [("pad", "ball"), ("link", "ball")],
    "strike": [("ball", "pin"), ("pin", "pin"), ("pin", "world")],
    "roll": [("ball", "world")],
}


class Errors(NamedTuple):
    """How far apart two simulators are after the same steps."""

    joint_velocity: float
    """RMS over the arm's six joints [mrad/s]."""
    closure: float
    """The median, in thousandths of the stroke."""
    touch: float
    """The mean, on its scale from 0 to 1."""
    pinch: float
    """The median distance between the pinch points [mm]."""
    objects: float
    """The median over steps of the largest error in an object's position [mm]."""

    def is_within_limit(self, kind: str, object_limit: float) -> bool:
        if kind == FREE:
            return self.joint_velocity <= FREE_LIMIT
        return self.pinch <= CONTACT_LIMIT and self.objects <= object_limit


def recorded_steps(python: Path, task: str, episodes: int, seed: int, folder: Path) -> Steps:
    """Return every step of some episodes in the authors' simulator. A recording that `folder` has is used again."""
    path, fps = folder / f"{task}-{episodes}-episodes-seed-{seed}.npz", get_task(task).fps
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        noise = (np.array(NOISE) * fps / np.array(ACTION_RATE)).tolist()
        seeds = [1000 * seed + episode for episode in range(episodes)]
        ask_reference(
            python, "record", task=task, seeds=seeds, noise=noise, hold=get_task(task).chunk_length, path=str(path)
        )
    with np.load(path) as arrays:
        return dict(arrays)


def take_steps(task: str, steps: Steps, backend: str = "mujoco") -> Steps:
    """Return the steps with their `next.` columns as one of our back ends computes them."""
    sim = Simulation(task, len(steps["action"]), backend=backend, sleep=False, threaded=False)
    sim.set_state(steps)
    sim.io.action.assign(steps["action"].astype(np.float32))
    sim.step()
    return steps | {f"next.{key}": sim.stored_state()[key].astype(float) for key in ("qpos", "qvel", "touch")}


def object_positions(model: mujoco.MjModel, qpos: np.ndarray) -> np.ndarray:
    """Return (steps, objects, 3): each free body's position, and each slider's in the first of its three entries."""
    positions = []
    for joint in map(model.joint, range(ROBOT_DOFS, model.njnt)):
        start, free = joint.qposadr[0], joint.type == mujoco.mjtJoint.mjJNT_FREE
        positions.append(qpos[:, start : start + 3] if free else qpos[:, [start]] * (1, 0, 0))
    return np.stack(positions, axis=1)


def pinch_points(task: str, steps: Steps) -> np.ndarray:
    """Return the (steps, 3) positions of the pinch point after each step [m]."""
    sim = Simulation(task, len(steps["action"]), backend="mujoco", sleep=False)
    sim.set_state(steps | {"qpos": steps["next.qpos"]})
    first = PROPRIOCEPTION.index("gripper.x")
    return sim.io.observation.numpy()[:, first : first + 3] / 10


def kinds_of(task: str, steps: Steps) -> np.ndarray:
    """Return each step's kind, from the contacts that our scene has in the states before and after it.

    A contact between objects counts only while one of them moves or is touched. A grasp of an object that touches
    nothing else is a carry. A step is free if the robot is clear of everything but itself. Other steps have no kind
    (""), and nor have those at bowling's foul line, which the authors' CPU back end does not enforce.
    """
    scene = build_scene(get_task(task))
    scene.compiler.fusestatic = False  # so that pads, pegs and the palm keep their names
    model, sim = scene.compile(), Simulation(task, len(steps["action"]), backend="mujoco", sleep=False)
    model.geom_margin[:] = CLEAR
    sim.set_state(steps)
    data = mujoco.MjData(model)
    names = [model.body(body).name.removeprefix("right_").removeprefix("left_") for body in range(model.nbody)]
    types = [ROBOT_PARTS.get(name, name.rstrip("_0123456789")) for name in names]
    robot = {body for body, name in enumerate(names) if name in ROBOT_PARTS}
    foul_line = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, "foul_line")
    shifts = object_positions(model, steps["next.qpos"]) - object_positions(model, steps["qpos"])
    moving = np.linalg.norm(shifts, axis=2) * sim.task.fps > MOVING

    def contacts(step: int, qpos: np.ndarray) -> np.ndarray:
        """Rows of two shapes and their distance."""
        data.qpos = qpos
        data.mocap_pos, data.mocap_quat = sim.state.mocap_pos.numpy()[step], sim.state.mocap_quat.numpy()[step]
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        return np.c_[data.contact.geom, data.contact.dist]

    def kind_of(step: int) -> str:
        rows = np.vstack([contacts(step, steps[key][step]) for key in ("qpos", "next.qpos")])
        shapes, distances = rows[:, :2].astype(int), rows[:, 2]
        if foul_line in shapes[distances < TOUCHING]:
            return ""
        near, touching = (
            set(map(frozenset, model.geom_bodyid[shapes[distances < reach]].tolist())) for reach in (CLEAR, TOUCHING)
        )
        touched = {body for pair in touching if pair & robot for body in pair - robot} - {0}
        active = touched | set(model.jnt_bodyid[ROBOT_DOFS:][moving[step]].tolist())
        present = {frozenset(types[body] for body in pair) for pair in touching if pair & active}
        for kind, pairs in CONTACT_KINDS.items():
            if present & set(map(frozenset, pairs)):
                supported = any(pair & touched and not pair & robot for pair in touching)
                return CARRY if kind in ("finger link", "grasp") and not supported else kind
        return "" if any(pair & robot and pair - robot for pair in near) else FREE

    return np.array([kind_of(step) for step in range(len(moving))])


def sample_by_kind(task: str, steps: Steps, most: int) -> dict[str, Steps]:
    """Return up to `most` evenly spaced steps of each kind that occurs often enough."""
    kinds, samples = kinds_of(task, steps), {}
    for kind in (FREE, CARRY, *CONTACT_KINDS):
        if len(rows := np.flatnonzero(kinds == kind)) >= FEWEST_STEPS:
            rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
            samples[kind] = {key: column[rows] for key, column in steps.items()}
    return samples


def errors_between(task: str, first: Steps, second: Steps) -> Errors:
    model = build_scene(get_task(task)).compile()
    qpos, qvel = (first[key] - second[key] for key in ("next.qpos", "next.qvel"))
    return Errors(
        joint_velocity=1000 * np.sqrt(np.mean(qvel[:, : len(ARM)] ** 2)),
        closure=1000 * np.median(np.abs(qpos[:, DRIVER])) / DRIVER_RANGE,
        touch=np.mean(np.abs(first["next.touch"].ravel() - second["next.touch"].ravel())),
        pinch=1000 * np.median(np.linalg.norm(pinch_points(task, first) - pinch_points(task, second), axis=1)),
        objects=1000 * np.median(np.linalg.norm(object_positions(model, qpos), axis=2).max(axis=1)),
    )


def compare_steps(task: str, steps: Steps, backend: str = "mujoco", most: int = 500, *, header: bool = True) -> bool:
    """Print a row of errors for each kind of step, and return whether all are within their limits.

    The `mujoco` back end is compared with the recorded steps, and the `warp` back end with `mujoco`.
    """
    if header:
        titles = "Joint velocity, mrad/s", "Closure, ‰", "Touch", "Pinch point, mm", "Objects, mm"
        print_header("Task", "Kind", "Steps", *titles, "Within limit")
    passed = []
    for kind, recorded in sample_by_kind(task, steps, most).items():
        other = recorded if backend == "mujoco" else take_steps(task, recorded, backend)
        errors = errors_between(task, take_steps(task, recorded), other)
        creeps = backend == "mujoco" and get_task(task).lite and kind in (CARRY, "stack")
        passed.append(errors.is_within_limit(kind, CREEP_LIMIT if creeps else CONTACT_LIMIT))
        verdict = "yes" if errors.is_within_limit(kind, CONTACT_LIMIT) else "creep" if passed[-1] else "**no**"
        figures = [f"{error:.{digits}f}" for error, digits in zip(errors, (1, 1, 3, 2, 2), strict=True)]
        print_row([task, kind, len(recorded["action"]), *figures, verdict])
    return all(passed)
