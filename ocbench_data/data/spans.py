"""Sets of steps, kept as runs of consecutive steps so that their size does not grow with the episodes' length."""

from typing import NamedTuple

import numpy as np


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
    segment: np.ndarray
    """The row of the segments table that it lies in. It is -1 outside any segment, and if segments are not used."""
    weight: np.ndarray
    """How often each of its samples is served, relative to others."""

    @property
    def is_weighted(self) -> bool:
        """Whether any sample has a weight other than 1."""
        return bool((self.weight != 1).any())

    def take(self, rows: np.ndarray) -> "Spans":
        """Return the spans that some indices or a mask choose."""
        return Spans(*(field[rows] for field in self))


class StepRanges(NamedTuple):
    """Sorted ranges of steps that do not overlap. Steps are numbered through the whole dataset, not by episode."""

    begin: np.ndarray
    """The first step of each range."""
    end: np.ndarray
    """The step after the last of each range."""

    @classmethod
    def where(cls, mask: np.ndarray) -> "StepRanges":
        """Return the longest ranges of steps at which a mask is True."""
        changes = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls(changes[::2], changes[1::2])

    def take(self, rows: np.ndarray) -> "StepRanges":
        """Return the ranges that some indices or a mask choose."""
        return StepRanges(self.begin[rows], self.end[rows])

    def find(self, steps: np.ndarray) -> np.ndarray:
        """Return the index of the range that holds each step, or -1 if none does."""
        index = np.searchsorted(self.begin, steps, side="right") - 1
        return np.where(steps < np.append(self.end, 0)[index], index, -1)

    def joined(self) -> "StepRanges":
        """Return the same steps, with ranges that touch each other merged."""
        gaps = self.begin[1:] != self.end[:-1]
        count = len(self.begin)
        return StepRanges(self.begin[np.r_[True, gaps][:count]], self.end[np.r_[gaps, True][:count]])

    def cut_by(self, other: "StepRanges") -> "StepRanges":
        """Return the same steps, with each range split wherever a range of `other` begins or ends."""
        points = np.unique(np.concatenate([*self, *other]))
        pieces = StepRanges(points[:-1], points[1:])
        return pieces.take(self.find(pieces.begin) >= 0)

    def intersect(self, other: "StepRanges") -> "StepRanges":
        """Return the steps that are in both."""
        pieces = self.cut_by(other)
        return pieces.take(other.find(pieces.begin) >= 0)
