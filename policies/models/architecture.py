"""The description of a policy that a checkpoint stores beside its weights. Importing this loads no torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ocbench_data.store.manifest import IMAGE_KEYS

ACTIONS = 7
"""The size of the benchmark's actions: six arm joints and the gripper."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """Everything but the weights that is needed to rebuild a policy and to run it as it was trained."""

    task: str
    """The id of the task that the policy was trained on."""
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
    """The length of a state observation, or 0 for a policy that sees only images."""
    stride: int = 1
    """The number of steps between the observations of a history."""
    encoder: str | None = None
    """The name of the timm model that encodes images, or None for a policy that sees none."""
    resolution: int = 224
    """The height and the width of an image [pixels]."""
    crop: bool = True
    """Whether training shifts images at random."""
    blind: bool = False
    """Whether every observation is replaced by zeros, for a baseline."""
    version: int = 2
    """Which networks the policy has: 2 for the authors', and 1 for those of release 0.2.0."""
    head_options: dict[str, Any] = field(default_factory=dict)
    """Settings of the head's own, as JSON values. Its `from_architecture` reads them."""

    @classmethod
    def from_stored(cls, fields: Mapping[str, Any]) -> "Architecture":
        """Return the architecture in a checkpoint's header. Release 0.2.0 stored no version."""
        return cls(**{"version": 1, **fields})

    @property
    def observation_shape(self) -> tuple[int, ...]:
        """The shape of one observation, without the axes of the batch and the history."""
        return (len(IMAGE_KEYS), self.resolution, self.resolution, 3) if self.encoder else (self.state_size,)
