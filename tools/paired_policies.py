"""Paired episodes: a policy plays from the same starts, with the same noise, in the authors' simulator and in ours.

The starts are those of `ocb-eval --simulator reference`. The policy also plays from our own starts, as in `ocb-eval`.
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

from ocbench_data import BatchedEnv, Outcome, get_task
from ocbench_data.errors import UsageError
from ocbench_data.generate.seeds import episode_seed
from ocbench_data.tasks.observation import OBJECTS, PROPRIOCEPTION
from ocbench_data.tasks.registry import Task
from ocbench_policies import Agent, load_policy
from ocbench_policies.rollout.evaluation import Z, simulated_worlds
from ocbench_policies.rollout.loop import Prediction, roll_out
from ocbench_policies.rollout.reference import reference_envs
from ocbench_policies.rollout.worlds import BatchedWorlds, GymnasiumWorlds, Worlds

Table = dict[str, np.ndarray]
"""Arrays by name, with a row per episode or per step."""

EPISODES = 500
SCORE_LIMIT = 5
"""The most that the two simulators' scores may differ by, beyond sampling error [points]."""

FITTED_TASK = "block-lite-single-task1"
"""The task on which the next three limits were set."""
DISTANCE_LIMIT, HEIGHT_LIMIT, LIFTED_LIMIT = 11, 3.5, 3.5
"""On the median distance between pinch points [mm], their mean height difference [mm], and blocks lifted [points]."""
PINCH_TIME, LIFT_TIME = 1.2, 6.6
"""When the pinch points are compared, and by when a block must have been lifted [s]."""
LIFTED = 0.05
"""A block is lifted once its centre is this high [m]."""

STATE_KEYS = ("qpos", "qvel", "button_states", "dynamics_info")
PINCH, TOUCH = PROPRIOCEPTION.index("gripper.x"), PROPRIOCEPTION.index("gripper.touch")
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


class GivenStarts(BatchedWorlds):
    """Our worlds, which start from given states whatever their seeds."""

    def __init__(self, env: BatchedEnv, starts: Table) -> None:
        super().__init__(env)
        self.starts = starts

    def reset(self, seeds: Sequence[int]) -> None:
        self.env.set_state(self.starts)


def play(agent: Agent, task: Task, worlds: Worlds, seeds: Sequence[int]) -> Table:
    """Return each episode's score in points, its early pinch point [mm], and whether its first object was lifted."""
    pinch, height = np.full((len(seeds), 3), np.nan), np.zeros(len(seeds))

    def note(prediction: Prediction) -> None:
        observation = prediction.observation.numpy() / 10  # positions are observed at ten times their size
        if prediction.step <= round(PINCH_TIME * task.fps):
            pinch[prediction.running] = 1000 * observation[:, PINCH : PINCH + 3]
        if prediction.step <= round(LIFT_TIME * task.fps):
            height[prediction.running] = np.maximum(height[prediction.running], observation[:, OBJECTS + 2])

    returns, outcomes, _ = roll_out(agent, worlds, seeds, on_prediction=note)
    score = 100.0 * (returns if task.scored_by_return else outcomes == Outcome.SUCCESS)
    return {"score": np.where(outcomes == Outcome.BROKEN, np.nan, score), "pinch": pinch, "lifted": height > LIFTED}


def play_in_reference(agent: Agent, task: Task, python: Path, seeds: Sequence[int]) -> Table:
    """Return what `play` does, with each episode's start under `start.` and some of the steps under `step.`."""
    query = [str(python), "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    site.addsitedir(subprocess.check_output(query, text=True).strip())  # after ours, so it only adds what we lack
    starts: dict[str, list[Any]] = defaultdict(list)
    steps: dict[str, list[Any]] = defaultdict(list)
    with reference_envs(task, len(seeds)) as envs:
        worlds = GymnasiumWorlds([Recorder(env, starts, steps) for env in envs], task)
        batches = [play(agent, task, worlds, seeds[i : i + len(envs)]) for i in range(0, len(seeds), len(envs))]
    recorded = {f"start.{key}": rows for key, rows in starts.items()} | {f"step.{key}": steps[key] for key in steps}
    table = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    return table | {key: np.array(rows) for key, rows in recorded.items()}


def kept(path: Path | None, compute: Callable[[], Table]) -> Table:
    """Return the table stored at `path`, after computing and storing it if there is none. Without a path, compute."""
    if path is None:
        return compute()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, allow_pickle=False, **compute())
    with np.load(path) as arrays:
        return dict(arrays)


def under(prefix: str, table: Table) -> Table:
    return {key.removeprefix(prefix): rows for key, rows in table.items() if key.startswith(prefix)}


def margin_of(values: np.ndarray) -> float:
    """Half the width of the 95% interval of a mean. Broken episodes are NaN, and are left out."""
    return float(Z * np.nanstd(values, ddof=1) / np.sqrt(np.isfinite(values).sum()))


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
    """As `check_policy`, for any agent. `identity` must change whenever the agent does."""
    assert agent.task
    task = get_task(agent.task)
    if task.visual:
        raise UsageError("the two simulators draw images differently: give a policy that sees states")
    seeds = [episode_seed(0, "eval", index) for index in range(episodes or EPISODES)]
    digest = hashlib.sha256(identity).hexdigest()[:12]
    path = folder and folder / f"{task.name}-{len(seeds)}-episodes-policy-{digest}.npz"
    theirs = kept(path, lambda: play_in_reference(agent, task, reference, seeds))
    worlds = simulated_worlds(agent, len(seeds), "mujoco")
    paired = play(agent, task, GivenStarts(worlds.env, under("start.", theirs)), seeds)
    unpaired = play(agent, task, worlds, seeds)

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
    passed.append(compare_steps(task.name, under("step.", theirs)))
    print()
    return all(passed)
