"""The settings that a researcher may vary about the demonstrations. Importing this module loads no simulator."""

from dataclasses import dataclass

from ocbench_data.errors import UsageError, require_within

Range = tuple[float, float]
"""The low and the high end of a range."""


@dataclass(frozen=True, kw_only=True)
class Knobs:
    """How the scripted demonstrator moves and makes mistakes. The defaults give the paper's data."""

    pace: Range | None = None
    """The range from which each episode draws its time scale T, in seconds. Every motion lasts a multiple of T, so
    larger is slower. Default: 0.7 to 1.5, and half of that in lite tasks."""
    mistake_probability: float | Range | None = None
    """The chance of choosing a wrong subtask, or a range from which each episode draws that chance. Default: 0.1 in
    block, 0.2 in chamber, 0.002 in hanoi, and 0.2 to 1.0 in switch."""
    variety: float = 1.0
    """How widely motions are randomised, from 0 (always the same) to 2 (twice the paper's ranges)."""
    coverage: float = 1.0
    """The fraction of each range of start positions that is used, about its middle, from 0 to 1."""
    markovian: bool = False
    """Plan afresh at every step, so that an action depends only on the state and the subtask."""
    slip: float = 1.0
    """How far lite demonstrators miss when they put an object down, from 0 (not at all) to 2. At 1 they miss by as
    much as a carried object creeps across the fingers in the authors' simulator."""

    def __post_init__(self) -> None:
        if self.pace is not None:
            object.__setattr__(self, "pace", _checked_range("pace", self.pace, 0.1, 10))
        if self.mistake_probability is not None:
            low, high = _checked_range("mistake_probability", self.mistake_probability, 0, 1)
            object.__setattr__(self, "mistake_probability", low if low == high else (low, high))
        require_within("variety", self.variety, 0, 2)
        require_within("coverage", self.coverage, 0, 1)
        require_within("slip", self.slip, 0, 2)


def as_range(value: float | Range) -> Range:
    """Return a range as it is, and a number as the range that holds only that number."""
    return (value, value) if isinstance(value, int | float) else value


def _checked_range(name: str, value: float | Range, least: float, most: float) -> Range:
    """Return the knob `name` as two floats, or refuse it unless both lie between `least` and `most`, in order."""
    ends = as_range(value)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise UsageError(f"{name} must be two numbers with the smaller first, got {value}")
    for end in ends:
        require_within(name, end, least, most)
    return float(ends[0]), float(ends[1])
