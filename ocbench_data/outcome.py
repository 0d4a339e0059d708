"""How an episode stands. Kernels, environments and datasets share these codes."""

import enum


class Outcome(enum.IntEnum):
    """Every code after `RUNNING` ends the episode."""

    IDLE = 0
    """There is no episode in this world."""
    RUNNING = 1
    SUCCESS = 2
    FAILURE = 3
    """A rule was broken."""
    COMPLETE = 4
    """The task ran its fixed course, as bowling does."""
    TIMEOUT = 5
    """The step limit was reached. It is the only outcome that truncates rather than terminates."""
    UNHEALTHY = 6
    """An object left the scene. Datasets redraw such episodes."""
    BROKEN = 7
    """The physics diverged or overflowed. Datasets redraw such episodes."""
