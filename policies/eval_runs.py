"""The work of `ocb-eval`: load the runs, play each on each task, save the files asked for, and print the results."""

import contextlib
import itertools
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import gymnasium
import pandas as pd
import torch

from ocbench_data import get_task
from ocbench_data.errors import UsageError
from ocbench_data.store.files import write_atomically
from ocbench_policies.models.checks import task_index_of
from ocbench_policies.models.policy import Policy
from ocbench_policies.rollout.comparison import compare
from ocbench_policies.rollout.evaluation import Evaluation, evaluate_episodes
from ocbench_policies.rollout.reference import MAX_ENVS, reference_envs
from ocbench_policies.rollout.videos import VideoSelection
from ocbench_policies.training.checkpoint import load_policy
from ocbench_policies.training.metrics import describe

if TYPE_CHECKING:
    from ocbench_policies.eval import Config

VIDEO_PATTERNS = ("episode-*.mp4", "failure-*.mp4")


class Job(NamedTuple):
    """One run, to be played on one task."""

    run: str
    """The run as the user named it."""
    policy: Policy
    task: str | None
    """None for a policy of another robot."""
    subfolder: Path
    """Where its videos go, within the folder for all videos."""


def evaluate_runs(config: "Config") -> None:
    """Carry out the command. Whatever can be refused is refused before the first episode is played."""
    jobs = _plan(config)
    csv = config.csv and config.csv.expanduser()
    if csv:
        if csv.is_dir() or (csv.exists() and not config.overwrite):
            raise UsageError(f"{csv} already exists: choose another --csv, or pass --overwrite to replace a file")
        csv.parent.mkdir(parents=True, exist_ok=True)
    folder = _video_folder(config, jobs) if config.videos or config.failure_videos else None

    results: list[tuple[Job, Evaluation]] = []
    for job in jobs:
        results.append((job, evaluation := _play(job, config, folder)))
        if not config.json:
            run = f"{job.run} on " if len(config.runs) > 1 else ""
            place = f"{config.env or job.task}{' in the reference' if config.simulator == 'reference' else ''}"
            print(f"{run}{place}, {config.episodes} episodes: {describe(evaluation.scores)}", flush=True)
    if csv:
        tables = {(job.run, evaluation.task or config.env): evaluation.episodes for job, evaluation in results}
        table = pd.concat(tables, names=["run", "task"]).droplevel(-1)
        write_atomically(csv, table.to_csv().encode())

    comparisons = list(_comparisons(results))
    if config.json:
        simulator = config.env or config.simulator
        rows = [{"run": job.run, "task": job.task, "simulator": simulator, **result.scores} for job, result in results]
        print(json.dumps(rows[0] if len(rows) == 1 else {"results": rows, "comparisons": comparisons}))
    else:
        for comparison in comparisons:
            print(_describe_comparison(comparison))


def _plan(config: "Config") -> list[Job]:
    """Load the runs, and return a job for each of their tasks. Runs that share no task cannot be compared."""
    if len(set(config.runs)) < len(config.runs):
        raise UsageError("a run is named twice: give each once")
    jobs = []
    for number, run in enumerate(config.runs, 1):
        policy = load_policy(run, "cuda" if torch.cuda.is_available() else "cpu")
        tasks: tuple[str | None, ...] = policy.architecture.task_names or (None,)
        if config.task or config.env:
            task_index_of(config.task, policy.architecture)  # refuses a task that the policy does not know
            tasks = (get_task(config.task).name,) if config.task else tasks
        if tasks == (None,) and not config.env:
            raise UsageError(f"{run} was trained on data of another robot: name a Gymnasium environment with --env")
        for task in tasks:
            if config.failure_videos and task and get_task(task).scored_by_return:
                raise UsageError(f"{task} has a score, and no failures: use --videos in place of --failure-videos")
            subfolder = Path(f"run-{number}" if len(config.runs) > 1 else "", task if task and len(tasks) > 1 else "")
            jobs.append(Job(run, policy, task, subfolder))
    first_starts = {_starts_of(job) for job in jobs if job.run == config.runs[0]}
    for run in config.runs[1:]:
        if not any(_starts_of(job) in first_starts for job in jobs if job.run == run):
            raise UsageError(f"{run} shares no task with {config.runs[0]}, so they do not compare: evaluate it alone")
    return jobs


def _starts_of(job: Job) -> str:
    """Return a name that two jobs share if they play from the same start states."""
    return (job.task or "").removeprefix("visual-")


def _video_folder(config: "Config", jobs: list[Job]) -> Path:
    """Return the folder for the videos. It holds no earlier ones, unless the user allows them to be replaced."""

    def has_videos(folder: Path) -> bool:
        return any(any((folder / job.subfolder).glob(pattern)) for job in jobs for pattern in VIDEO_PATTERNS)

    if config.out is None:
        names = itertools.chain(["videos"], (f"videos-{number}" for number in itertools.count(2)))
        folder = next(Path(name) for name in names if config.overwrite or not has_videos(Path(name)))
    elif has_videos(folder := config.out.expanduser()) and not config.overwrite:
        raise UsageError(f"{folder} already holds videos: choose another --out, or pass --overwrite")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _play(job: Job, config: "Config", folder: Path | None) -> Evaluation:
    """Evaluate one job, and save its videos under `folder` if there is one."""
    videos = None
    if folder:
        own = folder / job.subfolder
        first = [own / f"episode-{index}.mp4" for index in range(config.videos)]
        videos = VideoSelection(first, config.failure_videos, own)
    with _environments(job, config) as env:
        evaluation = evaluate_episodes(
            job.policy,
            config.episodes,
            task=job.task,
            env=env,
            control=config.control,
            seed=config.seed,
            backend=config.backend,
            oracle=config.test_mse,
            videos=videos,
        )
    if videos:
        print(f"videos written in {own}: {len(videos.written)}", file=sys.stderr)
    return evaluation


@contextlib.contextmanager
def _environments(job: Job, config: "Config") -> Iterator[list[gymnasium.Env] | None]:
    """Make the Gymnasium environments that a job plays in, and close them afterwards. Our simulator needs none."""
    architecture = job.policy.architecture
    with contextlib.ExitStack() as stack:
        if config.env:
            count = min(config.episodes, MAX_ENVS)
            try:
                envs = [stack.enter_context(gymnasium.make(config.env, **config.env_arguments)) for _ in range(count)]
            except (gymnasium.error.Error, ImportError, TypeError) as error:
                raise UsageError(
                    f"cannot make {config.env} ({error}): check --env-options, and name its package as PACKAGE:ID"
                ) from error
            yield envs
        elif config.simulator == "reference":
            assert job.task
            task = get_task(job.task)
            yield stack.enter_context(
                reference_envs(task, config.episodes, architecture.resolution, architecture.action_space)
            )
        else:
            yield None


def _comparisons(results: list[tuple[Job, Evaluation]]) -> Iterator[dict[str, Any]]:
    """Compare each later run with the first, on each task that they share."""
    first_run = results[0][0].run
    baselines = {_starts_of(job): evaluation for job, evaluation in results if job.run == first_run}
    for job, evaluation in results:
        if job.run != first_run and (baseline := baselines.get(_starts_of(job))):
            yield {"run": job.run, "baseline": first_run, "task": job.task, **compare(baseline, evaluation)}


def _describe_comparison(comparison: dict[str, Any]) -> str:
    """Return a comparison as one line of text."""

    def figure(name: str) -> str:
        low, high = comparison.get(f"{name}_low"), comparison.get(f"{name}_high")
        return f"{comparison[name]:+.3f}" + ("" if low is None else f" ({low:+.3f} to {high:+.3f})")

    words = [f"score {figure('difference')}"]
    if "subgoals_difference" in comparison:
        words.append(f"subgoals {figure('subgoals_difference')}")
    words.append("better on {wins} and worse on {losses} of {pairs} starts".format(**comparison))
    task = f" on {comparison['task']}" if comparison["task"] else ""
    return f"{comparison['run']} minus {comparison['baseline']}{task}: {', '.join(words)}"
