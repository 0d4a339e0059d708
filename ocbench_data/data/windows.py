"""Cutting samples out of episodes that lie back to back in flat tensors, on any device.

A sample is a window on its episode: some observations up to its step t, a chunk of actions from t on, and labels.
"""

import copy
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ocbench_data.data.episodes import STATE
from ocbench_data.data.spans import Spans
from ocbench_data.data.spec import RETURNS, WindowSpec

Batch = dict[str, Tensor]
"""Samples by key, stacked along the first axis."""

GPU_MEMORY_SHARE = 1 / 3
"""Data move to a GPU only if they take less than this share of its free memory."""
GOLDEN_RATIO = (5**0.5 - 1) / 2
"""The fractional parts of its multiples are spread more evenly over [0, 1) than those of any other number."""
ROUNDING_ERROR = 1e-12
"""The difference of two returns is taken to be 0 if it is smaller than this share of them."""


class SpanFacts(NamedTuple):
    """What `Windows` must know of each span besides its fields. Each is an array of shape (spans,)."""

    episode_index: np.ndarray
    """The number by which samples name its episode."""
    length: np.ndarray
    """The number of steps in its episode."""
    last_state: np.ndarray
    """The step of its episode's last recorded state, which is `length` if the state after the last action is known."""
    terminal_step: np.ndarray
    """The step at which the task ended its episode, which is `length`, or -1 if the episode was cut short."""
    segment_stop: np.ndarray
    """The step after its segment's last, or 0 if it is in no segment."""


class Windows:
    """The samples of some spans, numbered from 0 in order, with the decoded arrays that they are cut from.

    Args:
        spec: What a sample holds.
        arrays: For each of `spec.arrays`, the rows of the spans' episodes and of no others, back to back.
        spans: The samples.
        facts: More about each span.
    """

    def __init__(self, spec: WindowSpec, arrays: Mapping[str, np.ndarray], spans: Spans, facts: SpanFacts) -> None:
        self.spec, self.spans = spec, spans
        self.arrays = {key: torch.from_numpy(rows) for key, rows in arrays.items()}
        self.labels: dict[str, Tensor] = {}
        """The columns that are constant within a span, each with a row per span. The caller adds them."""
        ends = spans.samples.cumsum()
        self._ends = torch.from_numpy(ends)
        """The number of the sample after each span's last."""

        # Sample i starts at step `offset + i * stride`. Arrays with equal row counts share a column of first rows.
        fields = {"offset": spans.start - (ends - spans.samples) * spec.stride, "stop": spans.stop, **facts._asdict()}
        self._first_row = {key: f"first row {a.interval} {a.with_final}" for key, a in spec.arrays.items()}
        _, first_spans, position = np.unique(spans.episode, return_index=True, return_inverse=True)
        for key, array in spec.arrays.items():
            counts = array.row_counts(facts.length[first_spans])
            fields[self._first_row[key]] = (counts.cumsum() - counts)[position]
        self._field_names = tuple(fields)
        self._fields = torch.from_numpy(np.stack(list(fields.values()), axis=1))
        """Shape (spans, fields). One table, so that a batch needs one lookup for all of them."""

    def __len__(self) -> int:
        return int(self._ends[-1])

    @property
    def device(self) -> torch.device:
        """The device that holds the data. `gather` needs its indices there too."""
        return self._ends.device

    def to_gpu_if_small(self, device: torch.device) -> "Windows":
        """Return a copy on `device` if that is a GPU with plenty of room, or else these windows themselves."""
        size = sum(rows.nbytes for rows in self.arrays.values())
        if device.type != "cuda" or size > GPU_MEMORY_SHARE * torch.cuda.mem_get_info(device)[0]:
            return self
        moved = copy.copy(self)
        moved.arrays = {key: rows.to(device) for key, rows in self.arrays.items()}
        moved.labels = {name: rows.to(device) for name, rows in self.labels.items()}
        moved._ends, moved._fields = self._ends.to(device), self._fields.to(device)
        return moved

    def states_at(self, spans: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """Return the state that was last recorded at one step of each of some spans' episodes."""
        first_rows = self._fields.numpy()[spans, self._field_names.index(self._first_row[STATE])]
        return self.arrays[STATE].numpy()[first_rows + steps // self.spec.arrays[STATE].interval]

    def gather(self, samples: Tensor, chance: float | Tensor = 0.0) -> Batch:
        """Return some samples. Before an episode and from a span's `stop`, the nearest row is repeated as padding.

        Args:
            samples: Shape (batch,). Their indices.
            chance: A random number in [0, 1), or one for each sample. It decides goals that are drawn at random.
        """
        spec = self.spec
        span = torch.searchsorted(self._ends, samples, right=True)
        at = dict(zip(self._field_names, self._fields.index_select(0, span).unbind(1), strict=True))
        step = at["offset"].add(samples, alpha=spec.stride)
        steps_left = at["stop"] - step
        batch = {"episode_index": at["episode_index"], "frame_index": step}

        for key in spec.chunks:
            batch[key] = _widened(self._chunks(key, at, step, steps_left))
        ahead = torch.arange(spec.chunk_length, device=samples.device, dtype=torch.int32)
        batch["action_is_pad"] = ahead >= steps_left.int()[:, None]

        seen = spec.observed_steps(step)
        batch |= self._observations("", at, seen)
        if spec.history > 1 or spec.delay:
            batch["observation_is_pad"] = seen < 0

        for name, key in spec.rows.items():
            rows = self._rows(key, at, step)
            batch[name] = rows.float() if key == RETURNS else _widened(rows)
        for name, rows in self.labels.items():
            batch[name] = rows.index_select(0, span)
        if spec.steps_to_segment_end:
            batch["steps_to_segment_end"] = (at["segment_stop"] - step).clamp_(min=0)
        if spec.goal is not None:
            goal_step = self._goal_steps(at, step, samples, chance)
            batch |= {"goal": self._rows(STATE, at, goal_step), "steps_to_goal": goal_step - step}
        if spec.transitions:
            batch |= self._transitions(at, step, steps_left, batch["action_is_pad"])
        if spec.n_step is not None:
            batch |= self._n_step_transitions(at, step, steps_left.clamp(max=spec.n_step))
        return batch

    # In the methods below, `at` holds the fields of each sample's span, and `step` each sample's step t.

    def _observations(self, prefix: str, at: Batch, steps: Tensor) -> Batch:
        """Return each observation at some steps, under `prefix` + its key. Steps before the first give the first."""
        if self.spec.history > 1 or self.spec.delay:
            steps = steps.clamp(min=0)
        return {prefix + key: _widened(self._rows(key, at, steps)) for key in self.spec.observations}

    def _transitions(self, at: Batch, step: Tensor, steps_left: Tensor, is_pad: Tensor) -> Batch:
        """Return what each chunk led to: its rewards, the next observations, and whether to bootstrap from those."""
        spec = self.spec
        later = step + steps_left.clamp(max=spec.chunk_length)
        batch = self._observations("next.", at, spec.observed_steps(later))
        if "next.reward" in self.arrays:
            batch["next.reward"] = self._chunks("next.reward", at, step, steps_left) * ~is_pad
        done, truncated = self._rows("next.done", at, later - 1), self._rows("next.truncated", at, later - 1)
        return batch | {"next.done": done, "next.truncated": truncated, "mask": (truncated | ~done).float()}

    def _n_step_transitions(self, at: Batch, step: Tensor, steps: Tensor) -> Batch:
        """Return the discounted rewards of the next `steps` steps, the observations after them, and their discount."""
        later = step + steps
        discount = torch.pow(self.spec.discount, steps.double())
        later_returns = discount * self._rows(RETURNS, at, later)
        reward = self._rows(RETURNS, at, step) - later_returns
        reward.masked_fill_(reward.abs() < ROUNDING_ERROR * later_returns.abs(), 0.0)
        return {
            "n_step.reward": reward.float(),
            "n_step.discount": discount.float().masked_fill_(later == at["terminal_step"], 0.0),
            "n_step.steps": steps,
            **self._observations("n_step.", at, self.spec.observed_steps(later)),
        }

    def _goal_steps(self, at: Batch, step: Tensor, samples: Tensor, chance: float | Tensor) -> Tensor:
        """Return the step of each sample's goal: the first recorded state from the wanted step on, or the last."""
        goal, last = self.spec.goal, at["last_state"]
        if goal == "future":  # each sample gets its own uniform number, which changes with `chance`
            fraction = samples.double().mul_(GOLDEN_RATIO).add_(chance).frac_()
            wanted = fraction.mul_(last - step).long().add_(step).add_(1)
        elif goal == "segment":
            wanted = torch.where(at["segment_stop"] > 0, at["segment_stop"], last)
        else:
            wanted = last if goal is None or goal == "final" else step + goal
        if (interval := self.spec.arrays[STATE].interval) > 1:
            wanted = (wanted + interval - 1) // interval * interval
        return torch.minimum(wanted, last)

    def _rows(self, key: str, at: Batch, steps: Tensor) -> Tensor:
        """Return an array's rows at steps of shape (batch,) or (batch, n). An episode's length gives its final row."""
        if (interval := self.spec.arrays[key].interval) > 1:
            steps = (steps + interval - 1) // interval
        return _take(self.arrays[key], _aligned(at[self._first_row[key]], steps) + steps)

    def _chunks(self, key: str, at: Batch, step: Tensor, steps_left: Tensor) -> Tensor:
        """Return (batch, chunk_length, ...) rows from `step` on. After `steps_left` rows, the last one repeats."""
        array, size = self.arrays[key], self.spec.chunk_length
        first = at[self._first_row[key]] + step

        def row_by_row(first: Tensor, steps_left: Tensor) -> Tensor:
            ahead = torch.minimum(torch.arange(size, device=first.device), steps_left[:, None] - 1)
            return _take(array, first[:, None] + ahead)

        if array.is_cuda or len(array) < size:
            return row_by_row(first, steps_left)
        # On a CPU it is quicker to copy each chunk in one piece, and then redo the few that run too far.
        all_chunks = array.flatten().unfold(0, size * array.stride(0), array.stride(0)).numpy()
        chunks = torch.from_numpy(all_chunks[first.clamp(max=len(all_chunks) - 1).numpy()])
        cut = (steps_left < size).nonzero()[:, 0]
        return chunks.view(-1, size, *array.shape[1:]).index_copy_(0, cut, row_by_row(first[cut], steps_left[cut]))


def _take(array: Tensor, rows: Tensor) -> Tensor:
    """Return an array's rows at indices of any shape."""
    if array.ndim > 1 and not array.is_cuda:  # NumPy is quicker at copying rows that are not in the CPU's cache
        return torch.from_numpy(array.numpy().take(rows.numpy(), axis=0))
    if rows.ndim == 1:
        return array.index_select(0, rows)
    return array.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def _aligned(values: Tensor, steps: Tensor) -> Tensor:
    """Return (batch,) values in a shape that broadcasts with steps of shape (batch,) or (batch, history)."""
    return values if steps.ndim == 1 else values[:, None]


def _widened(values: Tensor) -> Tensor:
    """Return integers as int64, which torch's losses and embeddings take, and floats and flags as they are."""
    return values if values.is_floating_point() or values.dtype == torch.bool else values.long()
