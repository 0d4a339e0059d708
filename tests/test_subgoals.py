import itertools

import numpy as np
import pytest
import torch
from helpers import generate

from ocbench_data import Outcome, load_dataset
from ocbench_data.tasks.subgoals import subgoal_counter
from ocbench_policies import Agent
from ocbench_policies.rollout.adapters import BatchedAdapter
from ocbench_policies.rollout.loop import Observer, roll_out
from ocbench_policies.rollout.progress import SubgoalProgress


def replay(task, folder, episodes=2):
    """Replay careful demonstrations, and return them with their results, their progress and every step's counts."""
    knobs = {} if task == "bowling-task1" else {"mistake_probability": 0}
    demos = load_dataset(generate(folder / "data", task, episodes=episodes, val_episodes=0, **knobs))
    actions = torch.nn.utils.rnn.pad_sequence([episode["action"] for episode in demos], batch_first=True)
    agent = Agent(lambda _, at: actions[at.env_index, at.step, None], task, chunk_length=1, context=True)
    envs = BatchedAdapter.for_agent(agent, episodes, "mujoco")
    counter, trace, counts = subgoal_counter(envs.env.sim), Observer(), []
    progress, trace.on_step = SubgoalProgress(counter), lambda *_: counts.append(counter.count())
    results = roll_out(agent, envs, demos.episodes["seed"].tolist(), [progress, trace])
    assert results.lengths.tolist() == demos.episodes["length"].tolist()
    return demos, results, progress, np.array(counts).T


def fewest_presses(colours):
    """Solve 3x3 Lights Out by trying every set of presses. A colour of 2 is an absent button."""
    cells, present = np.array(list(itertools.product(range(3), repeat=2))), colours != 2
    flips = np.abs(cells[:, None] - cells).sum(2) <= 1
    presses = np.array(list(itertools.product((0, 1), repeat=9))) * present
    boards = ((presses @ flips + colours) % 2)[:, present]
    return presses[boards.min(1) == boards.max(1)].sum(1).min()


def window_subgoals(start, goal):
    """Unlock it if it is locked, slide it and lock it; or only lock it, if it stands at its goal."""
    locked = start["button_states"][1] == 0
    return int(not locked) if abs(start["qpos"][-1] - goal) <= 0.04 else 2 + int(locked)


NEEDED = {
    "block-lite-double-task1": lambda start: 4,
    "block-lite-triple-task2": lambda start: 4,
    "hanoi-lite-double-task2": lambda start: 6,
    "switch-lite-3x3-task2": lambda start: fewest_presses(start["button_states"]),
    "chamber-lite-easy-task1": lambda start: 3 + window_subgoals(start, 0.2),
    # The drawer is unlocked, opened, shut and locked, and the block is grasped and placed.
    "chamber-lite-easy-task2": lambda start: 6 + window_subgoals(start, 0.2),
    "chamber-lite-easy-task3": lambda start: 6 + window_subgoals(start, 0.0),
}


@pytest.mark.parametrize("task", NEEDED)
def test_a_demonstration_achieves_its_subgoals_one_by_one_and_the_last_at_success(task, tmp_path):
    demos, results, progress, counts = replay(task, tmp_path)
    assert (results.outcomes == Outcome.SUCCESS).any()
    for index, episode in enumerate(demos):
        needed = NEEDED[task]({key: rows[0].numpy() for key, rows in episode.items() if rows.ndim > 1})
        assert progress.needed[index] == needed
        assert counts[index, : results.lengths[index] - 1].all()
        if results.outcomes[index] == Outcome.SUCCESS:
            assert progress.reached[index] == needed
            assert set(range(needed + 1)) <= set(counts[index])


def test_the_subgoals_of_bowling_are_its_pins(tmp_path):
    _, results, progress, _ = replay("bowling-task1", tmp_path, episodes=3)
    assert progress.needed.tolist() == [10] * 3 and progress.reached.any()
    np.testing.assert_allclose(progress.reached, 10 * results.returns, atol=1e-4)
