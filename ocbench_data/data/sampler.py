"""`Sampler`: decoded episodes with their labels and weights, ready to be served in any order."""

import functools
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from ocbench_data.data.batching import Gather, random_batches
from ocbench_data.data.episodes import STATE, Episodes, terminated_episodes
from ocbench_data.data.order import Shuffle
from ocbench_data.data.schema import Schema
from ocbench_data.data.spans import Spans
from ocbench_data.data.weights import Resampler
from ocbench_data.data.windows import Batch, SpanFacts, Windows

RESAMPLED_AT_ONCE = 2**16
"""A weighted pass picks its samples in pieces of this many, so that it starts at once and needs little memory."""


class Sampler:
    """Serves the samples of some spans. It keeps no reference to the dataset that they were decoded from.

    Args:
        demos: The dataset.
        schema: What a sample holds.
        arrays: The decoded arrays of the spans' episodes.
        spans: The samples.
        weighted: Whether to serve them by their weights, instead of once each.
    """

    def __init__(
        self, demos: Episodes, schema: Schema, arrays: Mapping[str, np.ndarray], spans: Spans, *, weighted: bool
    ) -> None:
        self.windows = Windows(schema.spec, arrays, spans, _span_facts(demos, schema, spans))
        labels = {name: schema.episode_values(name, spans.episode) for name in schema.episode_columns}
        labels |= _segment_labels(schema, self.windows)
        self.windows.labels = {name: torch.from_numpy(rows) for name, rows in labels.items()}
        self._resampler = Resampler(spans) if weighted else None

    def __len__(self) -> int:
        return len(self.windows)

    def passes(self, shuffles: Iterator[Shuffle], device: torch.device) -> Iterator[tuple[Gather, Tensor]]:
        """Yield what `in_batches` takes, for each of some shuffles. The data move to `device` if they fit well."""
        windows = self.windows.to_gpu_if_small(device)
        for slots, total, offset, chance in shuffles:
            gather = functools.partial(windows.gather, chance=chance)
            if self._resampler is None:
                yield gather, slots.to(windows.device)
                continue
            for piece in slots.split(RESAMPLED_AT_ONCE):
                samples = self._resampler.samples_at((piece.numpy() + offset) / total)
                yield gather, torch.from_numpy(samples).to(windows.device)

    def gather(self, slots: Tensor, generator: torch.Generator | None = None) -> Batch:
        """Return the samples with some indices. If they are weighted, index i gives a draw from the i-th stratum.

        Args:
            slots: Shape (batch,), on the CPU. Numbers from 0 up to the number of samples.
            generator: Draws the weighted samples and the random goals. Default: torch's global generator.
        """

        def uniform() -> Tensor:
            return torch.rand(len(slots), generator=generator, dtype=torch.float64, device="cpu")

        if self._resampler:
            slots = torch.from_numpy(self._resampler.samples_at(((slots + uniform()) / len(self)).numpy()))
        return self.windows.gather(slots, uniform() if self.windows.spec.goal == "future" else 0.0)

    def peek(self, batch_size: int, device: torch.device, finish: Callable[[Batch], Batch] = dict) -> Iterator[Batch]:
        """Return endless random batches that are the same on every call. `finish` is applied to each, on the CPU."""
        generator = torch.Generator("cpu").manual_seed(0)
        return random_batches(lambda slots: finish(self.gather(slots, generator)), len(self), batch_size, device)


def _span_facts(demos: Episodes, schema: Schema, spans: Spans) -> SpanFacts:
    """Look up the episode and the segment of each span."""
    length = last_state = demos.lengths[spans.episode]
    if STATE in demos.features and not (state := demos.features[STATE]).final:
        last_state = (length - 1) // state.interval * state.interval
    terminated = terminated_episodes(demos)[spans.episode] if schema.spec.n_step else False
    segment_stops = schema.labeler.segments["stop"].to_numpy() if schema.labeler else None
    return SpanFacts(
        episode_index=schema.episode_values("episode_index", spans.episode),
        length=length,
        last_state=last_state,
        terminal_step=np.where(terminated, length, -1),
        segment_stop=np.zeros_like(length) if segment_stops is None else np.append(segment_stops, 0)[spans.segment],
    )


def _segment_labels(schema: Schema, windows: Windows) -> dict[str, np.ndarray]:
    """Return the requested labels of each span's segment."""
    if schema.labeler is None:
        return {}
    segment = windows.spans.segment
    rows, spans = np.unique(segment, return_index=True)
    rows, spans = rows[rows >= 0], spans[rows >= 0]
    states = None
    if "sentence" in schema.segment_labels and STATE in windows.arrays:
        states = windows.states_at(spans, schema.labeler.segments["start"].to_numpy()[rows])
    labels = schema.labeler.labels(schema.segment_labels, rows, states)
    position = np.where(segment >= 0, np.searchsorted(rows, segment), -1)
    return {name: values[position] for name, values in labels.items()}
