import json
import sys
import types

import gymnasium
import numpy as np
import paired_policies
import pytest
import torch
from helpers import FIXTURES, LITE
from test_policies import tiny

from ocbench_data import BatchedEnv, Oracle, UsageError
from ocbench_policies import Agent
from ocbench_policies.eval import main as ocb_eval
from ocbench_policies.rollout import evaluation
from ocbench_policies.rollout.control import ChunkController
from ocbench_policies.rollout.evaluation import evaluate
from ocbench_policies.rollout.scores import wilson_interval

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
    return np.array([1 + evaluation.episode_seed(0, "eval", index) % 8 for index in range(episodes)])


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
    monkeypatch.setattr(Oracle, "chunk", lambda _, states, length: asked.append(states["seed"]) or np.zeros((2, 3, 7)))
    evaluate(Agent(lambda state: torch.zeros(2, 3, 7), LITE), 2, backend="mujoco", oracle=True)
    assert asked[0].tolist() == [evaluation.episode_seed(0, "eval", index) for index in range(2)]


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


def test_the_examples_of_the_evaluation_page_run(examples):
    v = examples("evaluation.md")
    assert (v.scores["episodes"], v.scores["success_rate"]) == (2, 0)
