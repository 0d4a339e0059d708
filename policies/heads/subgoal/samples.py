"""The subgoal policy's training samples, cut from the segments of a stored dataset and held in memory.

A *segment* is the part of an episode that one subtask took. The policy has a *selector*, which chooses an object and
its target, and three *motor models*, which move the gripper there. They learn from different steps, so a sample pairs
two unrelated ones. `labelling.py` chooses the steps and describes each label.
"""

from collections.abc import Generator

import numpy as np
import torch
from torch import Tensor

from ocbench_data.data.batching import in_batches, random_batches, require_batch_fits
from ocbench_data.data.demonstrations import Demonstrations
from ocbench_data.data.order import SampleOrder
from ocbench_data.data.windows import STATE, Batch
from ocbench_data.errors import DatasetError
from ocbench_data.runtime.machine import usable_memory
from ocbench_data.tasks.registry import get_task
from ocbench_policies.heads.subgoal.hindsight import Segment
from ocbench_policies.heads.subgoal.labelling import Labeller
from ocbench_policies.models.scene import Scene

COPIES_IN_MEMORY = 6
"""Labelling takes about this many times the memory of the states."""


class SubgoalSamples:
    """Serves batches for the subgoal policy, as `ChunkDataset` does for other heads.

    A batch holds the motor step's `observation.state`, (batch, state size), and `action`, (batch, chunk length, 7), and
    a tensor for each name in `SELECTOR_COLUMNS` and `MOTOR_COLUMNS`.

    Args:
        demos: Episodes of a benchmark task, with a state at every step and with segments.
        chunk_length: The number of consecutive actions in a sample.

    Attributes:
        tables: All rows of the selector, and all rows of the motor models, each by column.
        sizes: The number of rows in each table.
    """

    def __init__(self, demos: Demonstrations, chunk_length: int) -> None:
        task = get_task(demos.task_id)
        scene = Scene(task)
        _require_usable(demos)
        segments = _read_segments(demos, scene, all_succeed=task.scored_by_return)
        states, actions = (torch.from_numpy(demos.read(key, 0, len(demos))).float() for key in (STATE, "action"))
        labeller = Labeller(scene, states, actions, segments, task.fps)
        self.tables = labeller.selector_table(), labeller.motor_table(chunk_length)
        self.sizes = [len(next(iter(table.values()))) for table in self.tables]
        if not all(self.sizes):
            raise DatasetError(
                "--policy subgoal needs subtasks that succeed and subtasks that are not mistakes, and the "
                f"{demos.split} split of {demos.root} lacks one or the other: give it more episodes or fewer mistakes"
            )

    def __len__(self) -> int:
        return max(self.sizes)

    def gather(self, samples: Tensor) -> Batch:
        """Return the samples with these indices. The shorter of the two tables repeats its rows."""
        batch: Batch = {}
        for table, size in zip(self.tables, self.sizes, strict=True):
            rows = samples * size // len(self)
            batch |= {name: column.index_select(0, rows) for name, column in table.items()}
        return batch

    def batches(
        self, batch_size: int, device: str | torch.device = "cpu", *, seed: int = 0, start: int = 0
    ) -> Generator[Batch, None, None]:
        """Yield this rank's endless shuffled batches, after skipping the first `start` of them."""
        order = SampleOrder.for_batches(batch_size, seed, start, rank=None, world_size=None)  # this process's own
        require_batch_fits(batch_size, sum(column[0].nbytes for table in self.tables for column in table.values()))
        passes = ((self.gather, epoch.slots) for epoch in order.epochs(len(self)))
        return in_batches(passes, batch_size, torch.device(device))

    def peek(self, batch_size: int, device: str | torch.device = "cpu") -> Generator[Batch, None, None]:
        """Yield random batches that are the same on every call and every rank."""
        return random_batches(self.gather, len(self), batch_size, torch.device(device))


def _require_usable(demos: Demonstrations) -> None:
    """Refuse a dataset that has no state at every step, or that is too large to label in memory."""
    if STATE not in demos.features or demos.features[STATE].interval != 1:
        raise DatasetError(
            f"--policy subgoal needs the state at every step, which {demos.root} lacks: "
            "generate data with ocb-gen, or choose another --policy"
        )
    needed = COPIES_IN_MEMORY * demos.features[STATE].row_bytes * int(demos.lengths.sum())
    if needed > usable_memory():
        raise DatasetError(
            f"--policy subgoal holds its samples in memory, and those of {demos.root} take {needed / 1e9:.0f} GB: "
            "pass --episodes, since a few hundred are enough"
        )


def _read_segments(demos: Demonstrations, scene: Scene, *, all_succeed: bool) -> list[Segment]:
    """Return a dataset's segments in order.

    Args:
        demos: The dataset.
        scene: The task's *landmarks*: its objects, and the places at which they can be put.
        all_succeed: Count every segment as a success. Bowling needs this, since it has a score and never succeeds.
    """
    rows = demos.table("segments").to_dict("records")
    if not rows:
        raise DatasetError(
            f"--policy subgoal trains on segment labels, and {demos.root} has none: "
            "generate data with ocb-gen, or choose another --policy"
        )
    offsets, segments = demos.offsets("action"), []
    for row in rows:
        _, object_index, target = scene.labels.encode(row)
        first, episode_stop = offsets[row["episode_index"] : row["episode_index"] + 2].tolist()
        segment = Segment(
            start=first + row["start"],
            stop=first + row["stop"],
            episode_stop=episode_stop,
            landmark=scene.names.index(scene.labels.objects[object_index]),
            target=np.array(target, np.float32),
            is_mistake=row["is_mistake"],
            succeeded=row["success"] or all_succeed,
        )
        segments.append(segment)
    return segments
