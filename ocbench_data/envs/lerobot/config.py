"""Registers `--env.type=ocbench` with LeRobot. This is the only module of the package that imports LeRobot."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lerobot.envs.configs import EnvConfig

from ocbench_data.actions import get_action_space
from ocbench_data.envs.lerobot.env import task_names
from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import get_task


@EnvConfig.register_subclass("ocbench")
@dataclass
class OCBenchEnvConfig(EnvConfig):
    """The `--env.*` flags of an OCBench task. LeRobot shows the comment above each field as its help."""

    # A task's id, such as block-lite-single-task1 or visual-block-single-task1. Separate several with commas.
    task: str | None = None
    # The action space that the policy's dataset was exported in: joint_delta, joint_position or end_effector_pose.
    action_space: str = "joint_delta"
    # The side of a visual task's images, in pixels. It should be that of the exported videos.
    resolution: int = 224
    # Chooses the start states, as `ocb-eval --seed` does. LeRobot's own --seed does not change them.
    seed: int = 0
    # eval for start states that no dataset has, or train or val for those of a dataset generated with that seed.
    split: str = "eval"
    # The physics back end: auto, mujoco or warp.
    backend: str = "auto"
    # Where to simulate, such as cpu or cuda:0. By default, a GPU if there is one.
    device: str | None = None
    # How many episodes of a state-based task to draw for LeRobot's videos, which are black for the others.
    video_episodes: int = 10

    def __post_init__(self) -> None:
        if not self.task:
            raise UsageError("name the task, as in --env.task=block-lite-single-task1")
        get_action_space(self.action_space)  # refuses a wrong name now, and not after hours of training
        tasks = [get_task(name) for name in task_names(self.task)]
        self.fps = tasks[0].fps

    def sim_settings(self) -> dict[str, Any]:
        """Return the settings that make LeRobot build its environments with the `env.py` beside this file."""
        names = ("action_space", "resolution", "seed", "split", "backend", "device", "video_episodes")
        return {
            "type": "envhub",
            "task": self.task,
            "kwargs": {
                "hub_path": str(Path(__file__).parent),
                "trust_remote_code": True,  # the code is this package's own, and nothing is downloaded
                "make_env_kwargs": {name: getattr(self, name) for name in names},
            },
        }
