"""Each rule of the tasks, tested on a state that is set up by hand."""

import re

import numpy as np
import pytest
from helpers import REPO

from ocbench_data import get_task, list_tasks
from ocbench_data.outcome import Outcome
from ocbench_data.tasks.simulation import Simulation, column_names


class World:
    """One world whose entries are read and written by name."""

    def __init__(self, task, seed=0):
        self.sim = Simulation(task, 1, backend="mujoco")
        self.sim.reset([seed])
        self.names = column_names(get_task(task))

    def __getitem__(self, name):
        return self.sim.io.observation.numpy()[0, self.names["observation.state"].index(name)]

    def set(self, key="qpos", **values):
        """Start a new episode with some entries changed. A free body takes its x, y, z and so on, in order."""
        self.put(key, **values)
        self.sim.set_state({name: rows.copy() for name, rows in self.sim.stored_state().items()})
        return self

    def put(self, key="qpos", **values):
        """Change entries in the middle of an episode."""
        row = getattr(self.sim.state, key).numpy()[0]
        for name, value in values.items():
            first = next(i for i, entry in enumerate(self.names[key]) if entry.split(".")[0] == name)
            row[first : first + np.size(value)] = value
        self.sim.state.placed.fill_(True)
        return self

    def step(self, steps=1, action=(0,) * 7):
        """Take some steps, keep the sum of their rewards in `reward`, and return the outcome."""
        self.sim.io.action.assign(np.float32([action]))
        self.reward = 0
        for _ in range(steps):
            self.sim.step()
            self.reward += self.sim.io.reward.numpy()[0]
        return Outcome(self.sim.state.status.numpy()[0])

    @property
    def buttons(self):
        return self.sim.state.button_states.numpy()[0].tolist()


def test_the_catalogue_has_the_sizes_and_limits_of_table_3():
    sizes = {"block": (28, 37, 46, 55), "chamber": (53, 62, 71), "switch": (0, 0, 64, 99, 144), "hanoi": (39, 44, 49)}
    limits = {
        "block": ((1250, 200), (2500, 400), (3750, 600), (5000, 800)),
        "chamber": ((4000, 500), (5000, 600), (5500, 700)),
        "switch": (0, 0, (1500, 300), (1500, 300), (4000, 800)),
        "hanoi": ((1000, 300), (3000, 900), (7000, 2100)),
    }
    tasks = [task for task in map(get_task, list_tasks()) if task.paper.score]
    assert len(set(tasks)) == 55 and len(list_tasks()) == len(list_tasks(visual=True))
    for task in tasks:
        names = column_names(task)["observation.state"]
        assert len(set(names)) == len(names)
        if task.family == "bowling":
            assert (len(names), task.step_limit) == (102, 500)
        else:
            assert len(names) == sizes[task.family][task.size - 1]
            assert task.step_limit == limits[task.family][task.size - 1][task.lite]


def test_the_task_pages_give_each_tasks_rate_limit_size_and_picture():
    pages = "".join(path.read_text() for path in (REPO / "docs/tasks").glob("*.md"))
    printed = re.findall(r"^\| `(\S+)` \| (\d+) Hz \| ([\d,]+) \| (\d+) \|$", pages, re.MULTILINE)
    assert {f"{name}-v0" for name, *_ in printed} == set(list_tasks())
    for name, *figures in printed:
        task, picture = get_task(name), f"pictures/{name.replace('-lite', '')}.webp"
        assert figures == [str(task.fps), f"{task.step_limit:,}", str(len(column_names(task)["observation.state"]))]
        assert picture in pages and (REPO / "docs/tasks" / picture).exists()


@pytest.mark.parametrize(
    ("offset", "outcome"), [(0.035, Outcome.SUCCESS), (0.045, Outcome.RUNNING), (0.6, Outcome.UNHEALTHY)]
)
def test_a_block_counts_within_four_centimetres(offset, outcome):
    world = World("block-single-task1").set(block_0=(0.425 + offset, 0, 0.03))
    assert world.step() == outcome
    assert world.reward == (outcome == Outcome.SUCCESS)


def test_blocks_are_not_interchangeable_but_a_tower_may_have_any_order():
    left, right = (0.425, -0.2, 0.03), (0.425, 0.2, 0.03)
    assert World("block-double-task1").set(block_0=left, block_1=right).step() == Outcome.SUCCESS
    assert World("block-double-task1").set(block_0=right, block_1=left).step() == Outcome.RUNNING
    assert World("block-double-task2").set(block_0=(0.425, 0.21, 0.09), block_1=right).step() == Outcome.SUCCESS
    assert World("block-double-task2").set(block_0=(0.425, 0.29, 0.03), block_1=right).step() == Outcome.RUNNING


def test_the_step_limit_truncates():
    world = World("block-lite-single-task1").set(block_0=(0.2, 0.55, 0.03))
    assert world.step(199) == Outcome.RUNNING
    assert world.step() == Outcome.TIMEOUT


def test_a_diverged_world_is_broken_and_pays_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs its warning to a file
    world = World("block-single-task1").put("qvel", elbow=1e30)
    assert (world.step(), world.reward) == (Outcome.BROKEN, 0)


@pytest.mark.parametrize(("state", "moves"), [(0, False), (1, True)])
def test_a_locked_drawer_holds(state, moves):
    world = World("chamber-easy-task1").set(drawer=-0.05).set("button_states", button_0=state)
    world.step()
    world.sim.physics.batch.joint("drawer").qfrc_applied = -100
    world.step(10)
    assert (abs(world["drawer.position"] / 18 + 0.05) > 1e-4) == moves


def test_the_chamber_is_solved_only_when_both_are_locked():
    world = World("chamber-easy-task1").set(drawer=-0.16, window=0.2).set("button_states", button_0=0, button_1=1)
    assert world.step() == Outcome.RUNNING
    assert world.put(button_1=-0.024).step() == Outcome.SUCCESS


def test_a_mirrored_chamber_swaps_the_sides():
    worlds = [World("chamber-easy-task1", seed) for seed in range(6)]
    assert {world["mirrored"] for world in worlds} == {0, 1}
    for world in worlds:
        side = 1 - 2 * world["mirrored"]
        assert world["drawer.frame.y"] * side < -4.1 and world["window.frame.y"] * side > 2.9


def board(states):
    return World("switch-3x3-task2").set("button_states", button_0=states)


@pytest.mark.parametrize(
    ("before", "button", "after"),
    [
        ([0, 0, 0, 0, 0, 0, 0, 0, 1], 4, [0, 1, 0, 1, 1, 1, 0, 1, 1]),
        ([0, 0, 0, 0, 0, 0, 0, 0, 1], 2, [0, 1, 1, 0, 0, 1, 0, 0, 1]),  # no wrapping around
        ([0, 0, 0, 0, 2, 0, 0, 0, 1], 3, [1, 0, 0, 1, 2, 0, 1, 0, 1]),  # no jumping over a gap
    ],
)
def test_a_press_toggles_the_right_neighbours(before, button, after):
    world = board(before)
    world.put(**{f"button_{button}": -0.024}).step()
    assert world.buttons == after


def test_holding_a_button_down_counts_once_and_one_colour_wins():
    world = board([0, 0, 0, 0, 0, 0, 0, 0, 1])
    for _ in range(2):
        world.put(button_0=-0.024).step()
    assert world.buttons == [1, 1, 0, 1, 0, 0, 0, 0, 1]
    assert board([1, 1, 0, 1, 0, 0, 0, 0, 2]).put(button_0=-0.024).step() == Outcome.SUCCESS


def test_a_larger_disk_on_a_smaller_fails():
    low, high = (0.425, 0.3, 0.02), (0.425, 0.3, 0.06)
    assert World("hanoi-double-task1").set(disk_0=low, disk_1=high).step() == Outcome.FAILURE
    assert World("hanoi-double-task1").set(disk_0=high, disk_1=low).step() == Outcome.SUCCESS


def test_a_disk_beside_its_peg_does_not_win_and_one_further_off_is_dropped():
    assert World("hanoi-single-task1").set(disk_0=(0.425 + 0.0385, 0.3, 0.02)).step(5) == Outcome.RUNNING
    assert World("hanoi-single-task1").set(disk_0=(0.525, 0.3, 0.02)).step(5) == Outcome.FAILURE


def test_a_pin_pays_once():
    world, upright, fallen = (
        World("bowling-task1"),
        (0.8, 0.8, 0.075, 1, 0, 0, 0),
        (0.8, 0.8, 0.023, 0.707, 0.707, 0, 0),
    )
    rewards = []
    for pose in (fallen, fallen, upright, fallen):
        world.put(pin_3=pose).step(2)
        rewards.append(world.reward)
    assert rewards == pytest.approx([0.1, 0, 0, 0])


@pytest.mark.parametrize("backend", ["mujoco", "warp"])
def test_the_gripper_stops_at_the_foul_line(backend):
    world = World("bowling-task1")
    world.sim = Simulation("bowling-task1", 1, backend=backend, device="cpu")
    world.set(shoulder_pan=(-2.3, -1.57, 1.57, -1.57, -1.57, 0))
    start = world["gripper.y"]
    world.step(75, action=(0.15, -0.03, 0, 0, 0, 0, 0))  # unhindered, this sweeps on to y = 0.05
    assert start < -2 and -0.6 < world["gripper.y"] < 0
