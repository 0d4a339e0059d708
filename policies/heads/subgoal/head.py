"""The subgoal policy's head: it chains the four models, sums their losses, and gives the trainer its settings.

The selector chooses an object and a target pose. The grasp model says where to take hold of it, the motion model gives
the next waypoint, and the controller gives the joint actions. The package's docstring has the overview.
"""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ocbench_data.data.demonstrations import Demonstrations
from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import Task, get_task
from ocbench_policies.heads.subgoal.controller import Controller
from ocbench_policies.heads.subgoal.geometry import difference
from ocbench_policies.heads.subgoal.grasp import GraspModel
from ocbench_policies.heads.subgoal.labelling import CLOSURE_RATE, MOTOR_COLUMNS, SELECTOR_COLUMNS
from ocbench_policies.heads.subgoal.motion import MotionModel, Situation, clearance
from ocbench_policies.heads.subgoal.samples import SubgoalSamples
from ocbench_policies.heads.subgoal.selector import YAW_SYMMETRY, Selector, choices_of
from ocbench_policies.models.architecture import Architecture
from ocbench_policies.models.scene import Gripper, Scene, declared_labels

if TYPE_CHECKING:
    from ocbench_policies.training.config import RunConfig

DEFAULTS = {
    "steps": 3000,
    "batch_size": 192,
    "learning_rate": 6e-3,
    "schedule": "cosine",
    "width": 64,
    "depth": 4,
    "chunk_length": 1,
    "eval_every": 10_000,
    "eval_episodes": 200,
    "test_mse": False,
    "compile": False,  # compiling would take longer than the training
    "bf16": False,
}
"""The settings of a run that has no other flag. The networks are so small that both presets have the same."""
BASE_SECONDS, SECONDS_PER_CHOICE = 4000, 400
"""The default dataset lasts the first, plus the second for each subgoal that the selector can choose [s]."""
RANDOM_JAWS_PROBABILITY = 0.15
"""How often training shows a random closure and touch, where they should make no difference."""
SATURATED_JAWS = 1.3
"""Those random values are uniform up to this and then clipped to 1, which is their commonest value when squeezing."""
REQUIRED = {"history": 1, "features": "handcrafted", "blind": False, "action_space": "joint_delta"}
"""The settings of which the head supports only one value."""


class Head(nn.Module):
    """Chooses a subgoal from the state, and returns the actions that lead towards it.

    Args:
        task: The task, whose family must declare its objects and places as landmarks.
        chunk_length: The number of consecutive actions to predict.
        width: The width of the networks.
        depth: The depth of the two residual ones, in the selector and in the motion model.
    """

    columns = (*SELECTOR_COLUMNS, *MOTOR_COLUMNS)
    raw_actions = True

    def __init__(self, task: Task, chunk_length: int, width: int, depth: int) -> None:
        super().__init__()
        self.fps = task.fps
        self.scene = Scene(task)
        self.selector = Selector(self.scene, width, depth)
        self.grasp = GraspModel(self.scene.kind_count, width)
        self.motion = MotionModel(self.scene.kind_count, width, depth)
        self.controller = Controller(chunk_length, width)
        self.open_closure = nn.Parameter(torch.zeros(()))  # it stays 0, except that bowling pushes with narrowed jaws

    @classmethod
    def from_architecture(cls, architecture: Architecture, features: int) -> "Head":
        """Return a head with random weights. Its features are the state itself."""
        _require_supported(architecture)
        if architecture.encoder or len(architecture.task_names) != 1:
            raise UsageError("--policy subgoal needs the states of one task of the benchmark: choose another --policy")
        task = get_task(architecture.task_names[0])
        return cls(task, architecture.chunk_length, architecture.width, architecture.depth)

    @staticmethod
    def defaults(preset: str, task: Task) -> dict[str, Any]:
        """Return the values that replace the preset's."""
        seconds = BASE_SECONDS + SECONDS_PER_CHOICE * len(choices_of(declared_labels(task)))
        return DEFAULTS | {"dataset_episodes": math.ceil(seconds * task.fps / task.usual_length)}

    @staticmethod
    def check(task: Task, config: "RunConfig") -> None:
        """Refuse the flags that the head does not support, before any data are generated."""
        _require_supported(config)

    @staticmethod
    def training_samples(demos: Demonstrations, chunk_length: int, action_space: str) -> SubgoalSamples:
        """Return the labelled samples of a dataset."""
        return SubgoalSamples(demos, chunk_length)

    def subgoal(self, state: Tensor) -> tuple[list[str], Tensor]:
        """Return what the policy is trying to do in (batch, state size) states: objects' names and target poses."""
        poses, statuses = self.scene(state)
        chosen, target = self.selector.choose(poses, statuses, Gripper.observed_in(state))
        return [self.scene.names[index] for index in chosen.tolist()], target.detach()

    def act(self, state: Tensor) -> Tensor:
        """Return (batch, chunk length, 7) actions for (batch, state size) states."""
        (poses, statuses), gripper = self.scene(state), Gripper.observed_in(state)
        chosen, target = self.selector.choose(poses, statuses, gripper)
        pose, kind = poses[torch.arange(len(state), device=state.device), chosen], self.scene.kind[chosen]
        carrying, grasp = self.grasp.predict(gripper, pose, kind)
        to_target = difference(target, pose, math.tau / YAW_SYMMETRY)
        error = to_target.where(carrying[:, None], difference(grasp, gripper.pose))
        situation = Situation(error, carrying, kind, clearance(self.scene, poses, gripper, chosen))
        move, shut = self.motion.predict(gripper, situation)
        joints = self.controller(gripper, move)
        jaws = (self.open_closure.where(~shut, 1) - gripper.closure) * self.fps / CLOSURE_RATE
        return torch.cat([joints, jaws[:, None, None].expand(-1, joints.shape[1], 1)], -1)

    def loss(self, state: Tensor, chunk: Tensor, labels: Mapping[str, Tensor]) -> Tensor:
        """Return the sum of the models' losses on a batch of `SubgoalSamples`. They share no weights."""
        poses, statuses, robot, choice, target = (labels[name] for name in SELECTOR_COLUMNS)
        kind, carrying, shut = labels["kind"], labels["carrying"], labels["shut"]
        gripper = _with_random_jaws(Gripper.observed_in(state), ~carrying & (~shut | labels["is_fixture"]))
        situation = Situation(labels["error"], carrying, kind, labels["clearance"])
        return (
            self.selector.loss(poses, statuses, Gripper.observed_in(robot), choice, target)
            + self.grasp.loss(gripper, labels["pose"], kind, labels["grasp"], carrying)
            + self.motion.loss(gripper, situation, labels["waypoint.move"], labels["waypoint.tilt"], shut)
            + self.controller.loss(gripper, labels["actual_move"], chunk[..., :-1])
            + ((self.open_closure - labels["closure_command"]).abs() * ~shut).mean()
        )


def _with_random_jaws(gripper: Gripper, eligible: Tensor) -> Gripper:
    """Return a gripper whose jaws are random in some of the eligible rows.

    Otherwise the models would learn to keep the jaws as they are, and stall. Demonstrations seldom show jaws that have
    closed on nothing and must open again, or that are still open above a button and must shut. Rows in which an object
    is grasped or carried are not eligible, since there the jaws do tell what to do.
    """
    is_random = eligible & (torch.rand_like(gripper.closure) < RANDOM_JAWS_PROBABILITY)
    closure, touch = (
        (SATURATED_JAWS * torch.rand_like(real)).clamp(max=1).where(is_random, real)
        for real in (gripper.closure, gripper.touch)
    )
    return gripper._replace(closure=closure, touch=touch)


def _require_supported(settings: "Architecture | RunConfig") -> None:
    """Refuse settings that differ from `REQUIRED`."""
    for name, value in REQUIRED.items():
        if getattr(settings, name, value) != value:
            raise UsageError(f"--policy subgoal does not work with --{name.replace('_', '-')}: leave one out")
