"""What a researcher may vary about the demonstrations."""

from dataclasses import dataclass

from ocbench_data.errors import UsageError, require_within

Range = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class Knobs:
    """How the scripted demonstrator moves and errs. The defaults are the paper's."""

    pace: Range | None = None
    """Range of the time scale T, drawn once per episode [s]; larger is slower. Default: 0.7 1.5, halved in lite."""
    mistake_probability: float | Range | None = None
    """Chance of a wrong subtask at each choice, or a range from which each episode draws it.
    Default: block 0.1, chamber 0.2, hanoi 0.002, switch 0.2 1.0."""
    variety: float = 1.0
    """How widely motions are randomised, from 0 (always the same) to 2 (twice the paper's ranges)."""
    coverage: float = 1.0
    """The share, about its middle, of each range of start positions that is used."""
    markovian: bool = False
    """Draw a fresh plan at every step, so that an action depends only on the state and the subtask."""
    slip: float = 1.0
    """How far lite demonstrators miss when they put an object down, from 0 (not at all) to 2. At 1 they miss by as
    much as a carried object creeps in the authors' simulator."""

    def __post_init__(self) -> None:
        if self.pace is not None:
            object.__setattr__(self, "pace", _checked_range("pace", self.pace, 0.1, 10))
        if self.mistake_probability is not None:
            chances = _checked_range("mistake_probability", self.mistake_probability, 0, 1)
            object.__setattr__(self, "mistake_probability", chances[0] if chances[0] == chances[1] else chances)
        require_within("variety", self.variety, 0, 2)
        require_within("coverage", self.coverage, 0, 1)
        require_within("slip", self.slip, 0, 2)


def as_range(value: float | Range) -> Range:
    return (value, value) if isinstance(value, int | float) else value


def _checked_range(name: str, value: float | Range, least: float, most: float) -> Range:
    ends = as_range(value)
    if len(ends) != 2 or ends[0] > ends[1]:
        raise UsageError(f"{name} must be two numbers with the smaller first, got {value}")
    for end in ends:
        require_within(name, end, least, most)
    return float(ends[0]), float(ends[1])
