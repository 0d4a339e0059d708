"""Checks that a policy fares the same in our simulator as in the authors', which is called the reference.

The policy plays in the reference, from the starts of `ocb-eval --simulator reference`. It then plays in ours twice:
from those same starts with the same noise (paired), and from our own starts, as in `ocb-eval` (unpaired). The scores,
and the paths of the pinch point between the fingertips, must agree. `check_reference.py --policy` runs this.
"""

import hashlib
import site
import subprocess
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import safetensors.torch
from common import print_header, print_row
from paired_steps import compare_steps
from torch import Tensor

from ocbench_data import BatchedEnv, Outcome, get_task
from ocbench_data.errors import UsageError
from ocbench_data.seeds import episode_seed
from ocbench_data.tasks.observation import OBJECTS, PROPRIOCEPTION
from ocbench_data.tasks.registry import Task
from ocbench_policies import Agent, load_policy
from ocbench_policies.rollout.adapters import BatchedAdapter, EnvAdapter
from ocbench_policies.rollout.gymnasium_adapter import GymnasiumAdapter
from ocbench_policies.rollout.loop import Observer, Prediction, roll_out
from ocbench_policies.rollout.reference import reference_envs
from ocbench_policies.rollout.scores import mean_margin

Table = dict[str, np.ndarray]
"""Arrays by name, with a row per episode or per step."""

EPISODES = 500
SCORE_LIMIT = 5
"""The most that the two simulators' scores may differ by, beyond sampling error [points]."""

FITTED_TASK = "block-lite-single-task1"
"""The task on which the next three limits were set."""
DISTANCE_LIMIT, HEIGHT_LIMIT, LIFTED_LIMIT = 11, 3.5, 3.5
"""Limits on the median distance between pinch points [mm], their mean height gap [mm], and blocks lifted [points]."""
PINCH_TIME, LIFT_TIME = 1.2, 6.6
"""When the pinch points are compared, and by when a block must have been lifted [s]."""
LIFTED = 0.05
"""A block is lifted once its centre is this high [m]."""

STATE_KEYS = ("qpos", "qvel", "button_states", "dynamics_info")
"""The entries of the reference's `info` that make up a simulator state."""
PINCH, TOUCH = PROPRIOCEPTION.index("gripper.x"), PROPRIOCEPTION.index("gripper.touch")
"""Where an observation holds the pinch point and the touch reading."""
RECORDED_STEPS = 8000
"""How many of the reference's steps are kept for the comparison of single steps."""


class Recorder(gymnasium.Wrapper):
    """Adds the start of each of the reference's episodes to `starts`, and its steps to `steps`."""

    def __init__(self, env: gymnasium.Env, starts: dict[str, list[Any]], steps: dict[str, list[Any]]) -> None:
        super().__init__(env)
        self.starts, self.steps = starts, steps

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = super().reset(**options)
        self._remember(observation, info)
        for key, value in self.state.items():
            self.starts[key].append(value)
        self.recording = len(self.steps["action"]) < RECORDED_STEPS
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        before, step = self.state, super().step(action)
        self._remember(step[0], step[4])
        if self.recording:
            after = {f"next.{key}": self.state[key] for key in ("qpos", "qvel", "touch")}
            for key, value in (before | after | {"action": action}).items():
                self.steps[key].append(value)
        return step

    def _remember(self, observation: np.ndarray, info: dict[str, Any]) -> None:
        self.state = {key: np.array(info[key]) for key in STATE_KEYS if key in info} | {"touch": observation[TOUCH]}


class GivenStarts(BatchedAdapter):
    """Our environments, which start from given states whatever their seeds."""

    def __init__(self, env: BatchedEnv, starts: Table) -> None:
        super().__init__(env)
        self.starts = starts

    def reset(self, seeds: Sequence[int]) -> None:
        self.env.set_state(self.starts)


class EarlyMotion(Observer):
    """Notes each episode's pinch point at `PINCH_TIME` [mm], and its first object's top height by `LIFT_TIME` [m]."""

    def __init__(self, task: Task, episodes: int) -> None:
        self.fps, self.pinch, self.height = task.fps, np.full((episodes, 3), np.nan), np.zeros(episodes)

    def on_prediction(self, prediction: Prediction) -> None:
        assert isinstance(prediction.observation, Tensor)
        observation = prediction.observation.numpy() / 10  # positions are observed at ten times their size
        running = prediction.running
        if prediction.step <= round(PINCH_TIME * self.fps):
            self.pinch[running] = 1000 * observation[:, PINCH : PINCH + 3]
        if prediction.step <= round(LIFT_TIME * self.fps):
            self.height[running] = np.maximum(self.height[running], observation[:, OBJECTS + 2])


def play(agent: Agent, task: Task, envs: EnvAdapter, seeds: Sequence[int]) -> Table:
    """Return each episode's score in points, its early pinch point [mm], and whether its first object was lifted."""
    motion = EarlyMotion(task, len(seeds))
    returns, outcomes, _ = roll_out(agent, envs, seeds, [motion])
    score = 100.0 * (returns if task.scored_by_return else outcomes == Outcome.SUCCESS)
    score[outcomes == Outcome.BROKEN] = np.nan
    return {"score": score, "pinch": motion.pinch, "lifted": motion.height > LIFTED}


def play_in_reference(agent: Agent, task: Task, python: Path, seeds: Sequence[int]) -> Table:
    """Return what `play` does, with each episode's start under `start.` and some of the steps under `step.`."""
    query = [str(python), "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    site.addsitedir(subprocess.check_output(query, text=True).strip())  # after ours, so it only adds what we lack
    starts: dict[str, list[Any]] = defaultdict(list)
    steps: dict[str, list[Any]] = defaultdict(list)
    with reference_envs(task, len(seeds)) as envs:
        adapter = GymnasiumAdapter([Recorder(env, starts, steps) for env in envs], task)
        batches = [play(agent, task, adapter, seeds[i : i + len(envs)]) for i in range(0, len(seeds), len(envs))]
    recorded = {f"start.{key}": rows for key, rows in starts.items()} | {f"step.{key}": steps[key] for key in steps}
    table = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return table | {key: np.array(rows) for key, rows in recorded.items()}


def cached(path: Path | None, compute: Callable[[], Table]) -> Table:
    """Return the table stored at `path`, after computing and storing it if there is none. Without a path, compute."""
    if path is None:
        return compute()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, allow_pickle=False, **compute())
    with np.load(path) as arrays:
        return dict(arrays)


def with_prefix(prefix: str, table: Table) -> Table:
    """Return the arrays whose names start with a prefix, named without it."""
    return {key.removeprefix(prefix): rows for key, rows in table.items() if key.startswith(prefix)}


def margin_of(values: np.ndarray) -> float:
    """Return half the width of the 95% interval of a mean. Broken episodes are NaN, and are left out."""
    return mean_margin(values[np.isfinite(values)])


def report(
    name: str, value: float | np.floating, margin: float | None, limit: float | None, allowance: float = 0
) -> bool:
    """Print a row, and return whether the value is within the limit, if there is one, plus the allowance."""
    holds = limit is None or abs(float(value)) <= limit + allowance
    verdict = "" if limit is None else "yes" if holds else "**no**"
    print_row([name, f"{value:.1f}" + ("" if margin is None else f" ± {margin:.1f}"), f"{limit or ''}", verdict])
    return holds


def check_policy(run: Path, reference: Path, episodes: int | None = None, *, folder: Path | None = None) -> bool:
    """Print how a run's policy fares in the two simulators, and return whether every limit holds.

    `reference` is the Python of an environment that has the authors' package, and must be of the same version as ours.
    The reference's episodes are most of the cost. If `folder` is given they are kept there, and used again.
    """
    policy = load_policy(run)
    identity = repr(policy.architecture).encode() + safetensors.torch.save(policy.state_dict())
    return check_agent(Agent.of(policy), policy.architecture.head, identity, reference, episodes, folder)


def check_agent(
    agent: Agent, label: str, identity: bytes, reference: Path, episodes: int | None, folder: Path | None
) -> bool:
    """Do what `check_policy` does, for any agent. `identity` names its recordings, so it must change when it does."""
    assert agent.task
    task = get_task(agent.task)
    if task.visual:
        raise UsageError("the two simulators draw images differently: give a policy that sees states")
    seeds = [episode_seed(0, "eval", index) for index in range(episodes or EPISODES)]
    digest = hashlib.sha256(identity).hexdigest()[:12]
    path = folder and folder / f"{task.name}-{len(seeds)}-episodes-policy-{digest}.npz"
    theirs = cached(path, lambda: play_in_reference(agent, task, reference, seeds))
    ours = BatchedAdapter.for_agent(agent, len(seeds), "mujoco")
    paired = play(agent, task, GivenStarts(ours.env, with_prefix("start.", theirs)), seeds)
    unpaired = play(agent, task, ours, seeds)

    print_header(f"{label} on {task.name}, {len(seeds):,} episodes", "Result", "Limit", "Holds")
    for name, table in (("the reference", theirs), ("ours, from its starts", paired), ("ours", unpaired)):
        report(f"Score in {name}", np.nanmean(table["score"]), margin_of(table["score"]), None)
    gaps = paired["score"] - theirs["score"]
    gap = np.nanmean(unpaired["score"]) - np.nanmean(theirs["score"])
    margin = float(np.hypot(margin_of(unpaired["score"]), margin_of(theirs["score"])))
    offsets, fitted = paired["pinch"] - theirs["pinch"], task.name == FITTED_TASK
    distance, rise = float(np.nanmedian(np.linalg.norm(offsets, axis=1))), offsets[:, 2]
    passed = [
        report("Ours less the reference, same starts", np.nanmean(gaps), margin_of(gaps), SCORE_LIMIT, margin_of(gaps)),
        report("Ours less the reference, own starts", gap, margin, SCORE_LIMIT, margin),
        report("Early distance between pinch points, mm", distance, None, DISTANCE_LIMIT if fitted else None),
        report("Early height bias, mm", np.nanmean(rise), margin_of(rise), HEIGHT_LIMIT if fitted else None),
    ]
    if fitted:
        lifted = 100.0 * paired["lifted"] - 100.0 * theirs["lifted"]
        passed.append(
            report("Blocks lifted, points above the reference", lifted.mean(), margin_of(lifted), LIFTED_LIMIT)
        )
    print()
    passed.append(compare_steps(task.name, with_prefix("step.", theirs)))
    print()
    return all(passed)
