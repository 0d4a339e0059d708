"""Cutting samples out of episodes that lie back to back in flat tensors, on any device.

A sample is a window on its episode: some observations up to its step t, and a chunk of actions from t on.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocbench_data.errors import require_within

Batch = dict[str, Tensor]
"""Samples by key, stacked along the first axis."""

STATE, FINAL_STATE = "observation.state", "final.observation.state"
MAX_WINDOW = 10_000
"""The longest chunk, history or delay [steps]."""
GPU_MEMORY_SHARE = 1 / 3
"""Data move to a GPU only if they take less than this share of its free memory."""


@dataclass(frozen=True)
class WindowSpec:
    """Which steps of its episode a sample at step t holds."""

    chunk_length: int
    """The number of actions, from t on."""
    history: int = 1
    """The number of observations."""
    delay: int = 0
    """The newest observation is that of step t - delay."""
    transitions: bool = False
    """Whether it also holds the chunk's rewards and the observation after the chunk."""
    stride: int = 1
    """Steps between samples, and between the observations of a history."""
    state_interval: int = 1
    """Steps between the stored rows of the state."""

    def __post_init__(self) -> None:
        for name, least in (("chunk_length", 1), ("history", 1), ("delay", 0)):
            require_within(name, getattr(self, name), least, MAX_WINDOW)

    def observed_steps(self, step: Tensor) -> Tensor:
        """Return the (batch, history) steps that samples observe, oldest first. Some may be negative."""
        return step[:, None] - (self.delay + self.stride * torch.arange(self.history - 1, -1, -1, device=step.device))

    def drop_single_history(self, observations: Tensor) -> Tensor:
        """Return (batch, history, ...) observations as they are served: without that axis if the history is 1."""
        return observations if self.history > 1 else observations[:, 0]

    def sample_bytes(self, state_size: int) -> int:
        """Return about how large a sample without images is, given the number of entries in a state."""
        action_bytes, index_bytes = 33, 16  # an action with its reward and padding flag; the episode and the step
        return self.history * 4 * state_size * (1 + self.transitions) + self.chunk_length * action_bytes + index_bytes


class Spans(NamedTuple):
    """Runs of consecutive samples, sorted by episode and step. Each field has shape (spans,)."""

    episode: np.ndarray
    """The index of the episode that the span lies in."""
    start: np.ndarray
    """The step of its first sample."""
    samples: np.ndarray
    """How many samples it has."""
    stop: np.ndarray
    """The step at which its chunks are cut off: the episode's end, or the next step that is not selected."""

    def take(self, rows: np.ndarray) -> "Spans":
        """Return the spans that some indices or a mask choose."""
        return Spans(*(field[rows] for field in self))


@dataclass(frozen=True)
class Windows:
    """The samples of some spans, numbered from 0 in order, with the decoded arrays that they are cut from."""

    spec: WindowSpec
    columns: dict[str, Tensor]
    """By key, the rows of the spans' episodes and of no others, back to back."""
    ends: Tensor
    """Shape (spans,). The number of the sample after each span's last."""
    table: Tensor
    """Shape (spans, 7). Columns: step offset, episode index, position among the loaded episodes, episode length, the
    span's `stop`, first action row, first state row. Sample i starts at step `offset + i * stride`."""

    @classmethod
    def over(cls, spec: WindowSpec, columns: Mapping[str, np.ndarray], spans: Spans, lengths: np.ndarray) -> "Windows":
        """Return the windows of `spans`, given the arrays of their episodes and the steps of each of those episodes."""
        _, position = np.unique(spans.episode, return_inverse=True)
        state_rows = -(-lengths // spec.state_interval)
        ends = spans.samples.cumsum()
        table = [
            spans.start - (ends - spans.samples) * spec.stride,
            spans.episode,
            position,
            lengths[position],
            spans.stop,
            (lengths.cumsum() - lengths)[position],
            (state_rows.cumsum() - state_rows)[position],
        ]
        tensors = {key: torch.from_numpy(rows) for key, rows in columns.items()}
        return cls(spec, tensors, torch.from_numpy(ends), torch.from_numpy(np.stack(table, axis=1)))

    def __len__(self) -> int:
        return int(self.ends[-1])

    @property
    def device(self) -> torch.device:
        """The device that holds the data. `gather` needs its indices there too."""
        return self.ends.device

    def to_gpu_if_small(self, device: torch.device) -> "Windows":
        """Return a copy on `device` if that is a GPU with plenty of room, or else these windows themselves."""
        size = sum(column.nbytes for column in self.columns.values())
        if device.type != "cuda" or size > GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
            return self
        columns = {key: column.to(device) for key, column in self.columns.items()}
        return replace(self, columns=columns, ends=self.ends.to(device), table=self.table.to(device))

    def gather(self, samples: Tensor) -> Batch:
        """Return these samples. Before an episode and from a span's `stop`, the nearest row is repeated as padding."""
        spec = self.spec
        span = torch.searchsorted(self.ends, samples, right=True)
        offset, episode, position, length, stop, first_row, first_state = self.table.index_select(0, span).unbind(1)
        step = offset + samples * spec.stride
        batch = {"episode_index": episode, "frame_index": step}

        first, last = first_row + step, first_row + stop - 1
        ahead = torch.arange(spec.chunk_length, device=samples.device, dtype=torch.int32)
        batch |= {"action": self._chunks("action", first, last), "action_is_pad": ahead > (last - first).int()[:, None]}

        seen = spec.observed_steps(step)
        if STATE in self.columns:
            states = self._take(STATE, first_state[:, None] + seen.clamp(min=0) // spec.state_interval)
            batch[STATE] = spec.drop_single_history(states)
        if spec.history > 1 or spec.delay:
            batch["observation_is_pad"] = spec.drop_single_history(seen < 0)

        if spec.transitions:
            later = torch.minimum(seen + spec.chunk_length, stop[:, None])
            states = self._take(STATE, first_state[:, None] + torch.minimum(later.clamp(min=0), length[:, None] - 1))
            final_states = self._take(FINAL_STATE, position[:, None])
            states = torch.where((later >= length[:, None])[..., None], final_states, states)
            last_of_chunk = torch.minimum(first + spec.chunk_length - 1, last)
            done, truncated = self._take("next.done", last_of_chunk), self._take("next.truncated", last_of_chunk)
            batch |= {
                f"next.{STATE}": spec.drop_single_history(states),
                "next.reward": self._chunks("next.reward", first, last) * ~batch["action_is_pad"],
                "next.done": done,
                "next.truncated": truncated,
                "mask": (truncated | ~done).float(),
            }
        return batch

    def _chunks(self, key: str, first: Tensor, last: Tensor) -> Tensor:
        """Return (batch, chunk_length, ...) rows from each row `first` on. Beyond row `last`, that one repeats."""
        column, size = self.columns[key], self.spec.chunk_length

        def row_by_row(first: Tensor, last: Tensor) -> Tensor:
            rows = first[:, None] + torch.arange(size, device=first.device)
            return self._take(key, torch.minimum(rows, last[:, None]))

        if column.is_cuda or len(column) < size:
            return row_by_row(first, last)
        # On a CPU it is quicker to copy each chunk in one piece, and then redo the few that pass their last row.
        all_chunks = column.flatten().unfold(0, size * column.stride(0), column.stride(0)).numpy()
        chunks = all_chunks[first.clamp(max=len(all_chunks) - 1).numpy()]
        cut = (last - first < size - 1).nonzero()[:, 0]
        copied = torch.from_numpy(chunks).view(-1, size, *column.shape[1:])
        return copied.index_copy_(0, cut, row_by_row(first[cut], last[cut]))

    def _take(self, key: str, rows: Tensor) -> Tensor:
        """Return a column's rows at indices of any shape."""
        return self.columns[key].index_select(0, rows.flatten()).unflatten(0, rows.shape)
