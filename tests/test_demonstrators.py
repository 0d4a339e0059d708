"""The scripted demonstrators, and what each knob does to their episodes."""

import faulthandler
import itertools
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import warp as wp
from helpers import LITE, demonstrate

from ocbench_data import BatchedEnv, Knobs, UsageError, get_task, list_tasks
from ocbench_data.demos.context import DemonstratorContext
from ocbench_data.demos.controller import Planner
from ocbench_data.demos.demonstrator import Demonstrator
from ocbench_data.demos.plan import MAX_WAYPOINTS, add_pause, begin_plan
from ocbench_data.families.bowling import demonstrator as bowling
from ocbench_data.families.switch.demonstrator import fewest_presses
from ocbench_data.outcome import Outcome
from ocbench_data.sim.program import Stage
from ocbench_data.tasks.simulation import Simulation


def success_rate(episodes):
    return np.mean([episode.outcome == Outcome.SUCCESS for episode in episodes])


def mistake_rate(episodes):
    return np.mean([segment["is_mistake"] for episode in episodes for segment in episode.segments])


@pytest.mark.parametrize("task", list_tasks())
def test_episodes_are_labelled_and_their_states_rebuild_their_observations(task):
    for episode in demonstrate(task, 2):
        assert 0 < len(episode) <= get_task(task).step_limit
        assert np.abs(episode.action).max() <= 1
        assert episode.segments[0]["start"] == 0 and episode.segments[-1]["stop"] <= len(episode)
        assert all(a["stop"] <= b["start"] < b["stop"] for a, b in itertools.pairwise(episode.segments))
        steps = np.linspace(0, len(episode), 8).astype(int)
        sim = Simulation(task, len(steps), backend="mujoco")
        sim.set_state({key: rows[steps] for key, rows in episode.states.items()})
        np.testing.assert_allclose(sim.io.observation.numpy(), episode.states["observation.state"][steps], atol=1e-6)


@pytest.mark.parametrize(
    ("task", "deviations"),
    [
        ("block-single-task1", [0.11, 0.11, 0.11, 0.04, 0.013, 0.24, 0.54]),
        (LITE, [0.063, 0.059, 0.060, 0.029, 0.001, 0.13, 0.51]),
    ],
)
def test_action_statistics_are_the_benchmarks(task, deviations):
    episodes = demonstrate(task, 64)
    actions = np.concatenate([episode.action for episode in episodes])
    np.testing.assert_allclose(actions.std(0), deviations, rtol=0.25, atol=5e-4)
    assert (np.abs(actions[:, :6]) == 1).mean() < 1e-3
    assert success_rate(episodes) > 0.75
    if task != LITE:
        before, after = (np.concatenate([e.action[cut, :6] for e in episodes]) for cut in (slice(-1), slice(1, None)))
        assert np.corrcoef(before.T, after.T).diagonal(6).min() > 0.995


@pytest.mark.parametrize(
    ("task", "knobs", "least"),
    [
        ("block-lite-triple-task2", {}, 0.6),
        ("chamber-lite-easy-task1", {}, 0.75),
        ("chamber-lite-easy-task2", {}, 0.5),
        ("switch-lite-3x3-task2", {"mistake_probability": 0}, 0.9),
        ("hanoi-lite-double-task2", {}, 0.65),
    ],
)
def test_every_familys_demonstrator_succeeds(task, knobs, least):
    assert success_rate(demonstrate(task, 16, **knobs)) >= least


def test_the_bowling_demonstrator_knocks_pins_down():
    assert 0.1 < np.mean([episode.reward.sum() for episode in demonstrate("bowling-task1", 40)]) < 0.5


def test_replaying_an_episodes_actions_from_its_seed_repeats_it():
    (episode,) = demonstrate("chamber-lite-easy-task2", 1)
    env = BatchedEnv("chamber-lite-easy-task2", 1, backend="mujoco", sleep=True)
    seen = [env.reset(episode.seed)] + [
        env.step(torch.from_numpy(action)[None]).observation for action in episode.action
    ]
    assert np.array_equal(torch.cat(seen), episode.states["observation.state"])


@wp.kernel(enable_backward=False)
def solve(side: int, present: wp.array[int], flips: wp.array[int], presses: wp.array[int]):
    presses[wp.tid()] = fewest_presses(side, present[wp.tid()], flips[wp.tid()])


@pytest.mark.parametrize("side", [3, 4])
def test_the_switch_solver_finds_a_smallest_solution(side):
    rng, cells = np.random.default_rng(0), np.array(list(itertools.product(range(side), repeat=2)))
    bits = 1 << np.arange(side**2)
    neighbours = np.abs(cells[:, None] - cells).sum(2) <= 1
    every_set = (np.arange(2 ** (side**2))[:, None] & bits) > 0
    for absent in ([], [0], [4], [1, 5]):
        present = ~np.isin(np.arange(side**2), absent)
        sets = every_set[~every_set[:, absent].any(axis=1)]
        effects = ((sets @ neighbours.astype(int) % 2) * present) @ bits
        flips = rng.choice(effects, 10)
        arrays = [wp.array(values, dtype=int, device="cpu") for values in ([present @ bits] * 10, flips, [0] * 10)]
        wp.launch(solve, 10, [side, *arrays], device="cpu")
        for wanted, presses in zip(flips, arrays[2].numpy(), strict=True):
            solutions = sets[effects == wanted]
            assert presses in solutions @ bits and int(presses).bit_count() == solutions.sum(1).min()


def test_pace_sets_the_length():
    quick, slow = (demonstrate(LITE, 12, pace=(pace, pace), mistake_probability=0) for pace in (0.4, 0.8))
    assert quick[0].pace == pytest.approx(0.4)
    assert np.median(list(map(len, slow))) / np.median(list(map(len, quick))) == pytest.approx(2, rel=0.25)


def test_mistake_probability_sets_the_share_of_mistakes():
    assert mistake_rate(demonstrate("switch-lite-3x3-task1", 4, mistake_probability=0)) == 0
    assert mistake_rate(demonstrate("switch-lite-3x3-task1", 12, mistake_probability=0.6)) == pytest.approx(
        0.6, abs=0.12
    )


def test_variety_sets_how_much_motions_differ():
    def spread_of_peak_heights(variety):
        episodes = demonstrate(LITE, 16, variety=variety, mistake_probability=0)
        return np.std([episode.states["qpos"][:, 16].max() for episode in episodes])

    assert spread_of_peak_heights(0) < 0.5 * spread_of_peak_heights(1)


@pytest.mark.parametrize("coverage", [0.25, 1])
def test_coverage_sets_the_start_area(coverage):
    starts = BatchedEnv(LITE, 200, backend="mujoco", coverage=coverage).reset(0).numpy() / 10
    np.testing.assert_allclose(
        np.ptp(starts[:, [12, 13, 19, 20]], axis=0), coverage * np.array([0.49, 1, 0.42, 1.1]), rtol=0.1
    )
    episodes = demonstrate(LITE, 8, coverage=coverage)
    assert (max(abs(episode.states["qpos"][0, 15]) for episode in episodes) < 0.14) == (coverage < 1)


@pytest.fixture
def watchdog():
    """Ends the process if a test hangs. No signal can interrupt a kernel."""
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.mark.parametrize("task", [name for name in list_tasks() if "lite" in name or "bowling" in name])
def test_no_coverage_still_gives_starts_that_are_not_solved(task, watchdog):
    sim = Simulation(task, 8, backend="mujoco", coverage=0)
    sim.reset(np.arange(8))
    sim.step()
    assert (sim.state.status.numpy() == Outcome.RUNNING).all()


def test_slip_sets_how_far_a_block_is_put_from_its_goal():
    def median_miss(slip):
        misses = []
        for episode in demonstrate("block-lite-double-task1", 12, slip=slip, mistake_probability=0):
            first = episode.segments[0]
            spot = episode.states["qpos"][first["stop"], 14 + 7 * first["target.block"] :][:2]
            misses.append(np.linalg.norm(spot - first["target.block_pos"][:2]))
        return np.median(misses)

    assert median_miss(0) < 0.005 and median_miss(2) > 0.008


@wp.func
def plan_too_much(ctx: wp.ref[DemonstratorContext]):
    begin_plan(ctx, 0.0)
    for _ in range(MAX_WAYPOINTS):
        add_pause(ctx, 1.0, 1.0)


def test_a_plan_with_too_many_waypoints_is_refused_and_spares_the_next_world(monkeypatch):
    monkeypatch.setattr(bowling, "DEMONSTRATOR", replace(bowling.DEMONSTRATOR, motion=Planner(plan=plan_too_much)))
    sim = Simulation("bowling-task1", 2, backend="mujoco")
    sim.reset([0, 1])
    sim.state.status[1:].fill_(Outcome.IDLE)
    demonstrator = Demonstrator(sim, Knobs())
    demonstrator.act()
    assert not demonstrator.batch.waypoints.numpy()["position"][1].any()
    with pytest.raises(UsageError, match="waypoints"):
        demonstrator.take_segments()


@pytest.mark.parametrize("log_size", [0, 1, 100])
def test_the_log_returns_only_segments_that_it_had_room_for(log_size):
    sim = Simulation("switch-lite-3x3-task1", 3, backend="mujoco")
    sim.reset([7, 8, 9])
    demonstrator = Demonstrator(sim, Knobs(), log_size=log_size)
    step = sim.program(before=[Stage(demonstrator.act)])
    for _ in range(60):
        step()
    segments = demonstrator.take_segments()
    assert len(segments) == log_size or set(segments["seed"]) == {7, 8, 9}
    assert len(segments) <= log_size and (segments["stop"] > segments["start"]).all()
    assert len(demonstrator.take_segments()) == 0


def test_markovian_data_loses_its_memory_but_still_succeeds():
    def autocorrelation(episodes):
        pairs = np.concatenate([np.stack([e.action[:-1, 0], e.action[1:, 0]], axis=1) for e in episodes])
        return np.corrcoef(pairs.T)[0, 1]

    planned, markovian = (demonstrate("block-single-task1", 8, markovian=flag) for flag in (False, True))
    assert autocorrelation(planned) > 0.995 and autocorrelation(markovian) < 0.95
    assert success_rate(markovian) >= 0.75


@pytest.mark.parametrize(
    "knobs",
    [
        {"pace": (2, 1)},
        {"pace": (0, 1)},
        {"mistake_probability": 1.5},
        {"variety": float("nan")},
        {"coverage": -1},
        {"slip": 3},
    ],
)
def test_a_knob_out_of_range_is_refused_by_name(knobs):
    with pytest.raises(UsageError, match=next(iter(knobs))):
        Knobs(**knobs)


@pytest.mark.parametrize("knobs", [{"pace": (1, 1)}, {"mistake_probability": 0}, {"markovian": True}, {"slip": 0}])
def test_a_knob_that_the_task_lacks_is_refused_by_name(knobs):
    with pytest.raises(UsageError, match=f"no {next(iter(knobs))} knob"):
        demonstrate("bowling-task1", 1, **knobs)
