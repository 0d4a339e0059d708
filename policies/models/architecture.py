"""The description of a policy that a checkpoint stores beside its weights. Importing this loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ocbench_data.actions import get_action_space
from ocbench_data.errors import UsageError
from ocbench_data.store.schema import IMAGE_KEYS

ACTIONS = 7
"""The size of the benchmark's actions: six arm joints and the gripper."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything but the weights that is needed to rebuild a policy and to run it as it was trained."""

    task: str | None
    """The id of the task that the policy was trained on, or the first of several. None for data of another robot."""
    head: str
    """The name of its head, such as `flow`."""
    width: int
    """The number of units in each hidden layer of the head."""
    depth: int
    """The number of hidden layers in each network of the head."""
    chunk_length: int
    """How many consecutive actions one prediction holds."""
    history: int = 1
    """How many of the latest observations the policy sees."""
    control: str = "open-loop"
    """The control strategy with which its chunks are executed by default."""
    state_size: int = 0
    """The length of a state observation, the longest if there are several tasks. It is 0 if the policy sees none."""
    stride: int = 1
    """The number of steps between the observations of a history."""
    encoder: str | None = None
    """The name of the timm model that encodes images, or None for a policy that sees none."""
    resolution: int = 224
    """The height and the width of the benchmark's images [pixels]."""
    crop: bool = True
    """Whether training shifts images at random."""
    blind: bool = False
    """Whether every observation is replaced by zeros, for a baseline."""
    version: int = 2
    """Which networks the policy has: 2 for the authors', and 1 for those of release 0.2.0."""
    head_options: dict[str, Any] = field(default_factory=dict)
    """Settings of the head's own, as JSON values. Its `from_architecture` reads them."""
    features: str = "handcrafted"
    """The choice of `--features`. With `relative`, the head also sees each object's offset from the gripper."""
    action_space: str | None = "joint_delta"
    """The name of the space that its actions are in. None for another robot, whose actions have no known range."""
    action_size: int = ACTIONS
    """The length of one action."""
    tasks: tuple[str, ...] = ()
    """For a policy trained on a mixture, the task of each dataset in it. Otherwise empty."""
    state_keys: dict[str, int] = field(default_factory=dict)
    """For another robot: the key and length of each vector that it observes. Joined in order, they are its state."""
    cameras: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """For another robot: the key of each camera, with the (height, width, channels) of its images."""

    def __post_init__(self) -> None:
        # JSON turns tuples into lists.
        object.__setattr__(self, "tasks", tuple(self.tasks))
        object.__setattr__(self, "cameras", {key: tuple(shape) for key, shape in self.cameras.items()})
        if self.action_space and self.action_size != (size := get_action_space(self.action_space).size):
            raise UsageError(f"{self.action_space} actions have {size} entries: give action_size={size}")
        if self.features == "relative" and (len(self.task_names) != 1 or self.encoder):
            raise UsageError("relative features need the states of one task of the benchmark: choose other --features")

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "Architecture":
        """Return the architecture in a checkpoint's header. Release 0.2.0 stored no version."""
        return cls(**{"version": 1, **fields})

    @property
    def task_names(self) -> tuple[str, ...]:
        """The distinct tasks that the policy was trained on. If there are several, it is told which one it is doing."""
        return tuple(dict.fromkeys(self.tasks or ([self.task] if self.task else [])))

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one state, or of the benchmark's stacked images, without the axes of batch and history."""
        return (len(IMAGE_KEYS), self.resolution, self.resolution, 3) if self.encoder else (self.state_size,)
