"""The `ocb-eval` command, which scores a trained policy."""

import contextlib
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tyro.conf import Positional

from ocbench_data import get_task
from ocbench_data.cli.command import command
from ocbench_data.errors import UsageError, require_within
from ocbench_policies.training.config import Control


@dataclass(frozen=True)
class Config:
    """Evaluate a trained policy in the simulator, on start states that no dataset has."""

    run: Positional[str]
    """A run's folder, its policy.safetensors, or a Hub model repo."""
    episodes: int = 500
    seed: int = 0
    control: Control | None = None
    """Default: as in training."""
    simulator: Literal["ours", "reference"] = "ours"
    """reference is the CPU back end of the authors' `ocbench` package, which you must install."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    test_mse: bool = False
    """Also compare the policy with the oracle on the states that it reaches."""
    json: bool = False
    """Print one JSON object."""
    videos: int = 0
    """Save MP4s of the first so many episodes."""
    out: Path = Path("videos")
    """The folder for the videos."""


@command(Config)
def main(config: Config) -> None:
    require_within("videos", config.videos, 0, min(config.episodes, 100))
    in_reference = config.simulator == "reference"
    if in_reference and (config.videos or config.test_mse or config.backend != "auto"):
        raise UsageError("--videos, --test-mse and --backend are for our simulator: leave them or --simulator out")
    import torch

    from ocbench_policies import evaluate, load_policy
    from ocbench_policies.rollout.reference import reference_envs
    from ocbench_policies.training.metrics import describe

    policy = load_policy(config.run, "cuda" if torch.cuda.is_available() else "cpu")
    task, film = get_task(policy.architecture.task), None
    if config.videos:
        from ocbench_data.view.video import VideoRecorder

        film = VideoRecorder(task, config.videos)
    resolution = policy.architecture.resolution
    with reference_envs(task, config.episodes, resolution) if in_reference else contextlib.nullcontext() as env:
        results = evaluate(
            policy,
            config.episodes,
            env=env,
            control=config.control,
            seed=config.seed,
            backend=config.backend,
            oracle=config.test_mse,
            watch=(lambda env: film.shoot(env.sim)) if film else None,
        )
    if film:
        film.save(config.out.expanduser())
        print(f"wrote the videos in {config.out}", file=sys.stderr)
    if config.json:
        print(json.dumps({"task": task.name, "simulator": config.simulator, **results}))
    else:
        print(f"{task.name}{' in the reference' * in_reference}, {config.episodes} episodes: {describe(results)}")
