"""Cutting samples out of episodes that lie back to back in flat tensors, on any device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import require_within

Batch = dict[str, Tensor]
STATE, FINAL_STATE = "observation.state", "final.observation.state"
LONGEST_WINDOW = 10_000


@dataclass(frozen=True)
class WindowSpec:
    """What a sample at step t holds."""

    chunk_length: int
    history: int = 1
    delay: int = 0
    transitions: bool = False
    stride: int = 1
    """Steps between samples, and between the observations of a history."""
    state_interval: int = 1
    """Steps between the stored rows of the state."""

    def __post_init__(self) -> None:
        for name, least in (("chunk_length", 1), ("history", 1), ("delay", 0)):
            require_within(name, getattr(self, name), least, LONGEST_WINDOW)

    def observed_steps(self, step: Tensor) -> Tensor:
        """Return the (batch, history) steps that samples look at, oldest first. Some may be negative."""
        return step[:, None] - (self.delay + self.stride * torch.arange(self.history - 1, -1, -1, device=step.device))

    def sample_bytes(self, state_size: int, image_bytes: int = 0) -> int:
        """Return about how large a sample is, given the entries of a state and the bytes of one step's images."""
        return self.history * (4 * state_size * (1 + self.transitions) + image_bytes) + self.chunk_length * 33 + 16


class Spans(NamedTuple):
    """Runs of samples: `samples` of them from step `start` of an episode. Sorted by episode."""

    episode: np.ndarray
    start: np.ndarray
    samples: np.ndarray
    stop: np.ndarray
    """The step at which the span's chunks are cut off: the episode's end, or the next step that is not selected."""


@dataclass(frozen=True)
class Windows:
    """The samples of some spans. `columns` holds the rows of their episodes, and of no others."""

    shape: WindowSpec
    columns: dict[str, Tensor]
    ends: Tensor
    """Per span, the number of the sample after its last."""
    table: Tensor
    """Shape (spans, 7). Columns: step offset, episode index, position among the loaded episodes, episode length, the
    span's `stop`, first action row, first state row. Sample i starts at step `offset + i * stride`."""

    @classmethod
    def over(cls, shape: WindowSpec, columns: Mapping[str, np.ndarray], spans: Spans, steps: np.ndarray) -> "Windows":
        """`steps` holds the lengths of the episodes in `columns`."""
        _, rank = np.unique(spans.episode, return_inverse=True)
        states = -(-steps // shape.state_interval)
        ends = spans.samples.cumsum()
        origin = spans.start - (ends - spans.samples) * shape.stride
        table = [
            origin,
            spans.episode,
            rank,
            steps[rank],
            spans.stop,
            (steps.cumsum() - steps)[rank],
            (states.cumsum() - states)[rank],
        ]
        tensors = {key: torch.from_numpy(rows) for key, rows in columns.items()}
        return cls(shape, tensors, torch.from_numpy(ends), torch.from_numpy(np.stack(table, axis=1)))

    def __len__(self) -> int:
        return int(self.ends[-1])

    def near(self, device: torch.device) -> "Windows":
        """On the GPU, if that leaves most of it free."""
        if (
            device.type != "cuda"
            or 3 * sum(c.nbytes for c in self.columns.values()) > torch.cuda.mem_get_info(device)[0]
        ):
            return self
        columns = {key: column.to(device) for key, column in self.columns.items()}
        return replace(self, columns=columns, ends=self.ends.to(device), table=self.table.to(device))

    def gather(self, samples: Tensor) -> Batch:
        """Return these samples. Before an episode and from a span's `stop`, the nearest row is repeated as padding."""
        shape = self.shape
        span = torch.searchsorted(self.ends, samples, right=True)
        origin, episode, rank, length, stop, first_step, first_state = self.table.index_select(0, span).unbind(1)
        step = origin + samples * shape.stride
        batch = {"episode_index": episode, "frame_index": step}

        first, last = first_step + step, first_step + stop - 1
        ahead = torch.arange(shape.chunk_length, device=samples.device, dtype=torch.int32)
        batch |= {"action": self._chunks("action", first, last), "action_is_pad": ahead > (last - first).int()[:, None]}

        seen = shape.observed_steps(step)
        if STATE in self.columns:
            states = self._take(STATE, first_state[:, None] + seen.clamp(min=0) // shape.state_interval)
            batch[STATE] = states if shape.history > 1 else states[:, 0]
        if shape.history > 1 or shape.delay:
            batch["observation_is_pad"] = seen < 0 if shape.history > 1 else seen[:, 0] < 0

        if shape.transitions:
            later = torch.minimum(seen + shape.chunk_length, stop[:, None])
            states = self._take(STATE, first_state[:, None] + torch.minimum(later.clamp(min=0), length[:, None] - 1))
            states = torch.where((later >= length[:, None])[..., None], self._take(FINAL_STATE, rank[:, None]), states)
            done, truncated = (
                self._take(key, torch.minimum(first + shape.chunk_length - 1, last))
                for key in ("next.done", "next.truncated")
            )
            batch |= {
                f"next.{STATE}": states if shape.history > 1 else states[:, 0],
                "next.reward": self._chunks("next.reward", first, last) * ~batch["action_is_pad"],
                "next.done": done,
                "next.truncated": truncated,
                "mask": (truncated | ~done).float(),
            }
        return batch

    def _chunks(self, key: str, first: Tensor, last: Tensor) -> Tensor:
        """A chunk's worth of rows from each `first`, going no further than its `last`."""
        column, size = self.columns[key], self.shape.chunk_length

        def row_by_row(first: Tensor, last: Tensor) -> Tensor:
            return self._take(
                key, torch.minimum(first[:, None] + torch.arange(size, device=first.device), last[:, None])
            )

        if column.is_cuda or len(column) < size:
            return row_by_row(first, last)
        # On a CPU it is quicker to copy each chunk in one piece, and then mend the few that run past their episode.
        runs = column.flatten().unfold(0, size * column.stride(0), column.stride(0)).numpy()
        chunks = torch.from_numpy(runs[first.clamp(max=len(runs) - 1).numpy()]).view(-1, size, *column.shape[1:])
        cut = (last - first < size - 1).nonzero()[:, 0]
        return chunks.index_copy_(0, cut, row_by_row(first[cut], last[cut]))

    def _take(self, key: str, rows: Tensor) -> Tensor:
        return self.columns[key].index_select(0, rows.flatten()).unflatten(0, rows.shape)
