"""The `ocb-eval` command, which scores trained policies and compares them. Its help is printed without torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from tyro.conf import Positional, arg

from ocbench_data.cli.command import command
from ocbench_data.errors import UsageError, require_within
from ocbench_policies.rollout.strategies import Control

MAX_VIDEOS = 100


@dataclass(frozen=True)
class Config:
    """Evaluate trained policies on start states that no dataset has. Several runs are compared on the same starts."""

    runs: Positional[Annotated[tuple[str, ...], arg(metavar="RUN", help_behavior_hint="")]]
    """Each is a run's folder, its policy.safetensors, or a Hub model repo. The others are compared with the first."""
    episodes: int = 500
    """How many episodes each run plays, on each task."""
    seed: int = 0
    """Chooses the start states and the policy's noise."""
    task: str | None = None
    """For runs trained on several tasks, the one to play. By default they play each in turn."""
    control: Control | None = None
    """How chunks are executed. By default, as in training."""
    simulator: Literal["ours", "reference"] = "ours"
    """reference is the CPU back end of the authors' `ocbench` package, which you must install."""
    env: str | None = None
    """The id of a Gymnasium environment to play in, such as gym_pusht:gym_pusht/PushT-v0. Imported data need one."""
    env_options: str = "{}"
    """A JSON object of keyword arguments with which to make that environment."""
    backend: Literal["auto", "mujoco", "warp"] = "auto"
    """The physics back end of our simulator. auto is warp on a GPU, and mujoco otherwise."""
    test_mse: bool = False
    """Also measure how far the policy's actions are from the oracle's, on the states that it reaches."""
    json: bool = False
    """Print the results as one JSON object."""
    csv: Path | None = None
    """Write a row per episode to this file."""
    videos: int = 0
    """Save videos of this many episodes, from the first on."""
    failure_videos: int = 0
    """Save videos of up to this many episodes that fail."""
    out: Path | None = None
    """The folder for the videos. By default it is the first of videos, videos-2 and so on that holds none."""
    overwrite: bool = False
    """Allow --csv and --out to replace earlier results."""

    def __post_init__(self) -> None:
        if not self.runs:
            raise UsageError("give the folder of a run of ocb-train, such as: ocb-eval runs/a")
        require_within("episodes", self.episodes, 1, 10**7)
        require_within("videos", self.videos, 0, min(self.episodes, MAX_VIDEOS))
        require_within("failure_videos", self.failure_videos, 0, MAX_VIDEOS)
        if self.env and self.simulator == "reference":
            raise UsageError("--env and --simulator each say where to play: leave one out")
        needs_ours = self.videos or self.failure_videos or self.test_mse or self.backend != "auto"
        if needs_ours and (self.env or self.simulator == "reference"):
            raise UsageError(
                "videos, --test-mse and --backend are for our simulator: "
                f"leave them or {'--env' if self.env else '--simulator'} out"
            )
        if self.env_arguments and not self.env:
            raise UsageError("--env-options needs the id of an environment: give it with --env")

    @property
    def env_arguments(self) -> dict[str, Any]:
        """The keyword arguments that `env_options` holds."""
        try:
            return {**json.loads(self.env_options)}
        except (ValueError, TypeError):
            example = '{"obs_type": "pixels"}'
            raise UsageError(f"--env-options takes a JSON object such as '{example}', got {self.env_options}") from None


@command(Config)
def main(config: Config) -> None:
    from ocbench_policies.eval_runs import evaluate_runs

    evaluate_runs(config)
