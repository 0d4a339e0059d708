import dataclasses
import json
import shutil
import sys
import types
from pathlib import Path

import gymnasium
import numpy as np
import paired_policies
import pandas as pd
import pytest
import torch
from helpers import FIXTURES, LITE
from test_policies import ROBOT, tiny

from ocbench_data import BatchedEnv, Oracle, UsageError, get_task
from ocbench_data.seeds import episode_seed
from ocbench_policies import Agent, compare, evaluate_episodes
from ocbench_policies.eval import main as ocb_eval
from ocbench_policies.rollout import evaluation
from ocbench_policies.rollout.comparison import paired_interval
from ocbench_policies.rollout.control import ChunkController
from ocbench_policies.rollout.evaluation import evaluate
from ocbench_policies.rollout.reference import reference_envs
from ocbench_policies.rollout.scores import wilson_interval
from ocbench_policies.rollout.videos import VideoSelection
from ocbench_policies.training.checkpoint import read_checkpoint, write_checkpoint

BRIEF = 12
"""Steps in an episode, for tests that do not need whole ones."""


def delays_used(strategy, chunk_length, steps=40, envs=300):
    """Each action says at which step its chunk was predicted, and its place in that chunk."""
    controller, delays = ChunkController(strategy, chunk_length, np.random.default_rng(0).spawn(envs)), []
    for t in range(steps):
        chunk = torch.stack([torch.full((chunk_length,), t), torch.arange(chunk_length)], 1).expand(envs, -1, -1)
        predicted_at, place = controller.action(t, chunk if controller.needs_chunk(t) else None).unbind(1)
        assert (predicted_at + place == t).all()
        delays.append(set(place.tolist()))
    return delays


def test_each_control_strategy_uses_the_observation_and_action_that_it_should():
    torch.manual_seed(0)
    assert delays_used("closed-loop", 1) == delays_used("replanning", 25) == [{0}] * 40
    assert delays_used("open-loop", 25) == [{t % 25} for t in range(40)]
    assert delays_used("delayed", 25) == [{min(t, 24)} for t in range(40)]
    assert delays_used("randomly-delayed", 25) == [set(range(min(t, 9) + 1)) for t in range(40)]


def test_evaluation_shows_a_policy_its_latest_observations(monkeypatch):
    policy, shown, states = tiny(history=3), [], []
    monkeypatch.setattr(policy, "act", lambda history: shown.append(history[0]) or torch.zeros(1, 3, 7))
    results = evaluate(policy, 1, backend="mujoco", watch=lambda env: states.append(env.states()[0]))
    assert (results["success_rate"], results["mean_length"]) == (0, 200)
    for t, history in zip(range(0, 200, 3), shown, strict=True):
        assert history.equal(torch.stack([states[max(t - lag, 0)] for lag in (2, 1, 0)]))


def test_evaluation_draws_only_when_the_policy_looks(monkeypatch):
    policy, render, drawn = tiny(task=f"visual-{LITE}", encoder="test_resnet", resolution=32), BatchedEnv.render, []
    monkeypatch.setattr(
        BatchedEnv, "render", lambda env, envs: drawn.append(env.get_state()["step"][0]) or render(env, envs)
    )
    length = evaluate(policy, 1, backend="mujoco")["mean_length"]
    assert drawn == list(range(0, int(length), 3))


def test_any_function_is_evaluated_on_the_same_start_states():
    policy = tiny()
    ours, theirs, options = [], [], {"episodes": 2, "backend": "mujoco"}
    evaluate(policy, watch=lambda env: ours.append(env.states()), **options)
    evaluate(Agent(lambda state: policy.act(state), LITE), watch=lambda env: theirs.append(env.states()), **options)
    assert torch.stack(ours).equal(torch.stack(theirs))
    with pytest.raises(UsageError, match=r"shape \(2, 7\), not \(2, 3, 7\)"):
        evaluate(Agent(torch.nn.Linear(28, 7), LITE), **options)


def test_the_interval_is_wilsons():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)


class Countdown(gymnasium.Env):
    """An episode lasts 1 to 8 steps, by its seed, and pays its actions. It succeeds if it is short."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (28,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (7,), np.float32)

    def __init__(self, key="is_success", breaks_at=None):
        self.key, self.breaks_at = key, breaks_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length = 1 + (seed or 0) % 8
        return np.full(28, float(self.left)), {}

    def step(self, action):
        self.left -= 1
        observation = np.full(28, np.nan if self.length == self.breaks_at else float(self.left))
        return observation, float(action[0]), self.left == 0, False, {self.key: self.left == 0 and self.length <= 3}


def countdown(limit=6, name="Countdown-v0", **options):
    spec = gymnasium.envs.registration.EnvSpec(name, Countdown, max_episode_steps=limit, disable_env_checker=True)
    return gymnasium.make(spec, **options)


def lengths_of(episodes):
    return np.array([1 + episode_seed(0, "eval", index) % 8 for index in range(episodes)])


HALF = Agent(lambda observation: np.full((len(observation), 1, 7), 0.5))
LAYOUTS = {
    "single": countdown,
    "list": lambda: [countdown() for _ in range(7)],
    **{
        mode.value: lambda mode=mode: gymnasium.vector.SyncVectorEnv([countdown] * 7, autoreset_mode=mode)
        for mode in gymnasium.vector.AutoresetMode
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_gymnasium_environment_is_scored(layout):
    scores, lengths = evaluate(HALF, 30, env=LAYOUTS[layout]()), lengths_of(30)
    assert scores["success_rate"] == scores["score"] == (lengths <= 3).mean() > 0
    assert scores["mean_length"] == 2 * scores["mean_return"] == lengths.clip(max=6).mean()


def test_an_environment_that_reports_no_success_is_scored_by_its_return():
    scores = evaluate(HALF, 30, env=countdown(key="other"))
    assert "success_rate" not in scores
    assert scores["score_low"] < scores["score"] == scores["mean_return"] < scores["score_high"]


def test_bowling_is_scored_by_its_pins_and_not_as_a_failure():
    scores = evaluate(Agent(lambda state: torch.zeros(1, 25, 7), "bowling-task1"), 1, backend="mujoco")
    assert scores["score"] == scores["mean_return"] and not {"success_rate", "throughput"} & set(scores)


def test_our_gymnasium_environments_play_the_episodes_of_the_batched_one():
    policy, last, name = tiny(head="flow"), {}, f"ocbench/{LITE}-v0"

    def keep_twelfth(key):
        states = last[key] = []
        return lambda env: states.append(getattr(getattr(env, "unwrapped", env), "batch", env).states()[0])

    evaluate(policy, 2, backend="mujoco", watch=keep_twelfth("batched"))
    single = gymnasium.make(name, max_episode_steps=BRIEF)
    vector = gymnasium.make_vec(name, 3, max_episode_steps=BRIEF, backend="mujoco")
    for env in (single, vector):
        assert evaluate(policy, 2, env=env, watch=keep_twelfth("gymnasium"))["mean_length"] == BRIEF
        torch.testing.assert_close(last["gymnasium"][-1], last["batched"][BRIEF], atol=1e-3, rtol=0)


@pytest.mark.parametrize("control", ["open-loop", "randomly-delayed"])
def test_an_episode_does_not_depend_on_the_others_in_its_batch(control):
    policy = tiny(head="flow", control=control)
    alone, together = (evaluate(policy, 9, env=[countdown() for _ in range(count)]) for count in (1, 9))
    assert alone == pytest.approx(together, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"env": countdown(name="block-cpu-single-task1-v0")}, f"is for {LITE}, and the environment is block-single"),
        ({"env": gymnasium.make("CartPole-v1")}, "Box"),
        ({"env": "CartPole-v1"}, "must be a Gymnasium environment"),
        ({"env": [countdown()] * 2}, "twice"),
        ({"env": countdown(), "oracle": True}, "our own simulator"),
    ],
)
def test_an_environment_that_does_not_suit_is_refused(options, complaint):
    with pytest.raises(UsageError, match=complaint):
        evaluate(tiny(), 1, **options)


def test_an_environment_that_might_never_end_is_refused():
    with pytest.raises(UsageError, match="max_episode_steps"):
        evaluate(HALF, 1, env=Countdown())


def test_broken_episodes_are_counted_apart_from_failures():
    scores, lengths = evaluate(HALF, 30, env=countdown(breaks_at=5)), lengths_of(30)
    assert scores["broken_episodes"] == (lengths == 5).sum() > 0
    assert scores["success_rate"] == (lengths[lengths != 5] <= 3).mean()
    with pytest.raises(UsageError, match="broke in all"):
        evaluate(HALF, 1, env=countdown(breaks_at=lengths[0]))


def test_an_environment_whose_physics_breaks_is_kept_from_the_policy_and_the_oracle():
    def break_the_first(env):
        if env.sim.state.step.numpy()[0] == 4:
            state = env.get_state()
            state["qvel"][0, -1] = 1e12
            env.set_state({name: state[name] for name in ("qpos", "qvel")})

    agent = Agent(lambda state: 0 * state[:, :21].reshape(-1, 3, 7), LITE)  # a NaN in a state would be refused
    scores = evaluate(agent, 2, backend="mujoco", oracle=True, watch=break_the_first)
    assert (scores["episodes"], scores["broken_episodes"]) == (2, 1)
    assert scores["mean_length"] == 200 and scores["test_mse"] > 0


@pytest.mark.parametrize("wrap", [lambda model: model, lambda model: model.forward, lambda model: lambda x: model(x)])
def test_modules_run_in_eval_mode_and_get_their_modes_back(wrap):
    model = torch.nn.Sequential(torch.nn.Linear(28, 7).eval(), torch.nn.Dropout(), torch.nn.Unflatten(1, (1, 7)))
    modes = []
    model[1].register_forward_hook(lambda layer, *_: modes.append(layer.training))
    evaluate(Agent(wrap(model)), 2, env=countdown())
    assert set(modes) == {False}
    assert [module.training for module in model.modules()] == [True, False, True, True]


def test_scores_do_not_depend_on_torchs_global_settings_and_leave_its_generator_alone():
    def score():
        policy = tiny(head="flow", control="randomly-delayed")
        policy.load_state_dict(weights)
        generator = torch.get_rng_state()
        with torch.device("meta"), torch.inference_mode():
            scores = evaluate(policy, 3, env=countdown())
        assert torch.get_rng_state().equal(generator)
        return scores

    weights = tiny(head="flow").state_dict()
    usual = score()
    torch.set_default_dtype(torch.float64)
    try:
        assert score() == usual
    finally:
        torch.set_default_dtype(torch.float32)


def test_the_oracle_is_asked_about_each_episode_under_its_own_seed(monkeypatch):
    asked = []
    monkeypatch.setattr(
        Oracle, "chunk", lambda _, states, *options: asked.append(states["seed"]) or np.zeros((2, 3, 7))
    )
    evaluate(Agent(lambda state: torch.zeros(2, 3, 7), LITE), 2, backend="mujoco", oracle=True)
    assert asked[0].tolist() == [episode_seed(0, "eval", index) for index in range(2)]


REFERENCE_FLAGS = [str(FIXTURES / "policy-v1-flow.safetensors"), "--simulator", "reference", "--episodes", "20"]


def test_ocb_eval_scores_a_policy_in_the_authors_package(monkeypatch, capsys):
    package, made = types.ModuleType("ocbench"), []
    package.make = lambda name: made.append(name) or countdown(name=name, key="success")
    monkeypatch.setitem(sys.modules, "ocbench", package)
    ocb_eval([*REFERENCE_FLAGS, "--json"])
    scores = json.loads(capsys.readouterr().out)
    assert set(made) == {"block-cpu-lite-single-task1-v0"} and not set(made) & set(gymnasium.registry)
    assert (scores["simulator"], scores["success_rate"]) == ("reference", (lengths_of(20) <= 3).mean())


def test_ocb_eval_says_what_the_reference_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "ocbench", None)
    with pytest.raises(SystemExit, match="pip install ocbench"):
        ocb_eval(REFERENCE_FLAGS)
    with pytest.raises(SystemExit, match="for our simulator"):
        ocb_eval([*REFERENCE_FLAGS, "--test-mse"])


class WithState(gymnasium.Wrapper):
    """Our environment, reporting its state as the authors' does. `gain` scales the actions."""

    def __init__(self, gain):
        super().__init__(gymnasium.make(f"ocbench/{LITE}-v0", max_episode_steps=15))
        self.gain = gain

    def state(self):
        return {name: self.unwrapped.get_state()[name] for name in ("qpos", "qvel")}

    def reset(self, **options):
        return super().reset(**options)[0], self.state()

    def step(self, action):
        *step, info = super().step(self.gain * action)
        return *step, info | self.state()


@pytest.mark.parametrize(("gain", "holds"), [(1, True), (0.5, False)])
def test_the_paired_check_tells_our_simulator_from_one_with_weaker_servos(gain, holds, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ocbench", types.SimpleNamespace(make=lambda name: WithState(gain)))
    monkeypatch.setattr(paired_policies, "compare_steps", lambda task, steps: True)
    agent = Agent(lambda state, noise: 0.1 * noise.reshape(-1, 3, 7), LITE, noise_size=21)
    assert paired_policies.check_agent(agent, "noise", b"", sys.executable, 2, None) == holds
    assert ("between pinch points, mm | 0.0 |" in capsys.readouterr().out) == holds


def test_an_environment_that_would_misread_the_actions_is_refused():
    with pytest.raises(UsageError, match="action_space='joint_position'"):
        evaluate(tiny(action_space="joint_position"), 1, env=gymnasium.make(f"ocbench/{LITE}-v0"))


def test_absolute_actions_move_the_reference_as_they_move_our_environment(monkeypatch):
    monkeypatch.setitem(sys.modules, "ocbench", types.SimpleNamespace(make=lambda name: WithState(1)))
    pose = torch.tensor([0.4, 0.1, 0.3, 0, 1, 0, 0, 0.5]).expand(1, 3, -1)
    agent, ends = Agent(lambda state: pose, LITE, action_space="end_effector_pose"), []
    ours = gymnasium.make(f"ocbench/{LITE}-v0", max_episode_steps=15, action_space="end_effector_pose")
    with reference_envs(get_task(LITE), 1, action_space="end_effector_pose") as (converted,):
        for env in (ours, converted):
            evaluate(agent, 1, env=env)
            ends.append(env.unwrapped.batch.states()[0])
    torch.testing.assert_close(*ends, atol=1e-3, rtol=0)
    assert ends[0][12:15].tolist() == pytest.approx([-0.25, 1, 3], abs=0.2)  # in the observation's units


def test_a_policy_of_a_mixture_is_scored_on_each_of_its_tasks():
    double = "block-lite-double-task1"
    scores = evaluate(tiny(tasks=(LITE, double), state_size=37), 1, backend="mujoco")
    assert (scores["episodes"], scores["mean_length"], scores["subgoals_needed"]) == (2, (200 + 400) / 2, (2 + 4) / 2)
    assert scores[f"{LITE}/score"] == scores[f"{double}/score"] == scores["subgoals_reached"] == 0


class Planar(gymnasium.Env):
    """It observes as LeRobot's environments do, and pays its first action, which is far outside [-1, 1]."""

    action_space = gymnasium.spaces.Box(0, 512, (2,))

    def __init__(self, camera):
        box, images = gymnasium.spaces.Box, {camera: gymnasium.spaces.Box(0, 255, (24, 32, 3), np.uint8)}
        parts = {"agent_pos": box(0, 1, (2,)), "environment_state": box(0, 1, (3,))}
        self.observation_space = gymnasium.spaces.Dict(parts | {"pixels": gymnasium.spaces.Dict(images)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), float(action[0]), False, False, {}


def save_policy(policy, folder):
    folder.mkdir()
    shutil.copy(FIXTURES / "policy-v2-flow.safetensors", path := folder / "policy.safetensors")
    fields = {"architecture": vars(policy.architecture), "weights": policy.state_dict()}
    write_checkpoint(path, dataclasses.replace(read_checkpoint(path), **fields))
    return str(folder)


@pytest.mark.parametrize("images", [{}, {"cameras": {"observation.images.top": (24, 32, 3)}, "encoder": "test_resnet"}])
def test_ocb_eval_plays_a_policy_of_another_robot_in_a_named_environment(images, tmp_path, monkeypatch, capsys):
    spec = gymnasium.envs.registration.EnvSpec("Planar-v0", Planar, max_episode_steps=4, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    policy = tiny(**ROBOT, **images, history=2)
    policy.fit_actions(torch.full((9, 2), 300.0))
    run = save_policy(policy, tmp_path / "run")
    ocb_eval([run, "--env", "Planar-v0", "--env-options", '{"camera": "top"}', "--episodes", "3", "--json"])
    assert json.loads(capsys.readouterr().out)["score"] == pytest.approx(4 * 300)
    assert evaluate(policy, 3, env=gymnasium.make_vec("Planar-v0", 2, camera="top"))["score"] == pytest.approx(4 * 300)
    for flags, complaint in [([], "with --env"), (["--env", "Planar-v0"], "check --env-options")]:
        with pytest.raises(SystemExit, match=complaint):
            ocb_eval([run, *flags])


def test_a_comparison_is_of_pairs_of_episodes():
    def play(action, seed=0):
        return evaluate_episodes(Agent(lambda _: np.full((1, 1, 7), action)), 30, env=countdown(key="no"), seed=seed)

    gaps = 0.1 * lengths_of(30).clip(max=6)
    result = compare(play(0.8), play(0.9))
    assert (result["difference"], result["wins"], result["losses"]) == (pytest.approx(gaps.mean()), 30, 0)
    assert result["difference_high"] - gaps.mean() == pytest.approx(1.96 * gaps.std(ddof=1) / 30**0.5, rel=1e-3)
    with pytest.raises(UsageError, match="different start states"):
        compare(play(0.8), play(0.9, seed=1))


@pytest.mark.parametrize(("win", "loss"), [(0.02, 0.0), (0.1, 0.05), (0.3, 0.3), (0.6, 0.1)])
def test_the_paired_interval_covers_the_true_difference(win, loss):
    draws = np.random.default_rng(0).multinomial(100, [win, loss, 1 - win - loss], 4000)
    low, high = np.array([paired_interval(wins, losses, 100) for wins, losses, _ in draws]).T
    assert ((low <= win - loss) & (win - loss <= high)).mean() > 0.94
    assert (high - low).mean() < 2 * 1.96 * ((win + loss + 0.03) / 100) ** 0.5


@pytest.fixture
def drawn(monkeypatch, tmp_path):
    """Work in `tmp_path`, and note each video's states in place of drawing them."""
    videos = {}

    def note(path, task, states, ending):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("new")
        videos[str(path)] = states["qpos"]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ocbench_data.view.video.write_states_video", note)
    return videos


def test_ocb_eval_compares_runs_and_writes_their_episodes_and_failures(drawn, monkeypatch, capsys):
    monkeypatch.setattr(evaluation, "MAX_ENVS", 2)
    runs = [str(FIXTURES / f"policy-v1-{head}.safetensors") for head in ("bc", "flow")]
    ocb_eval([*runs, "--episodes", "3", "--csv", "rows.csv", "--failure-videos", "3", "--backend", "mujoco", "--json"])
    output, rows = json.loads(capsys.readouterr().out), pd.read_csv("rows.csv")
    assert rows["run"].tolist() == [runs[0]] * 3 + [runs[1]] * 3 and set(rows["task"]) == {LITE}
    assert [result["mean_length"] for result in output["results"]] == rows.groupby("run")["length"].mean().tolist()
    assert output["comparisons"][0]["pairs"] == 3 and len(drawn) == 6
    env = BatchedEnv(LITE, 1, backend="mujoco")
    env.reset(rows["seed"][5:].tolist())
    np.testing.assert_array_equal(drawn["videos/run-2/failure-2.mp4"][0], env.get_state()["qpos"][0])


def test_only_failures_are_filmed_as_failures(drawn, tmp_path):
    oracle = Oracle(LITE, backend="mujoco")

    def succeed_in_the_first(state, context):
        if context.env_index[0] != 0:
            return np.zeros((len(state), 3, 7))
        return oracle.chunk(context.simulator_state()) * (context.env_index == 0).numpy()[:, None, None]

    videos = VideoSelection([Path("first.mp4")], failures=1)
    result = evaluate_episodes(Agent(succeed_in_the_first, LITE, context=True), 3, backend="mujoco", videos=videos)
    assert result.episodes["subgoals_reached"].tolist() == [2, 0, 0]
    lengths = {name: len(qpos) for name, qpos in drawn.items()}
    assert lengths == {"first.mp4": result.episodes["length"][0] + 1, "failure-1.mp4": 201}


def test_ocb_eval_overwrites_nothing_unasked(drawn):
    flags = [str(FIXTURES / "policy-v1-bc.safetensors"), "--episodes", "1", "--backend", "mujoco", "--videos", "1"]
    Path("videos").mkdir()
    kept = [Path("videos/episode-0.mp4"), Path("rows.csv")]
    for path in kept:
        path.write_text("mine")
    for more in (["--out", "videos"], ["--csv", "rows.csv"]):
        with pytest.raises(SystemExit, match="--overwrite"):
            ocb_eval([*flags, *more])
    with pytest.raises(UsageError, match="overwrite=True"):
        evaluate(tiny(), 1, video=kept[0])
    ocb_eval(flags)
    assert list(drawn) == ["videos-2/episode-0.mp4"] and {path.read_text() for path in kept} == {"mine"}
    ocb_eval([*flags, "--csv", "rows.csv", "--overwrite"])
    assert "mine" not in {path.read_text() for path in kept}


def test_the_examples_of_the_evaluation_page_run(examples):
    v = examples("evaluation.md")
    assert (v.scores["episodes"], v.scores["success_rate"]) == (2, 0)
    assert v.batch["oracle.action"].shape == (4, 3, 7) and v.batch["oracle.action"].any()
