"""The status of an episode. Kernels, environments and datasets share these codes."""

import enum


class Outcome(enum.IntEnum):
    """Whether an episode is running, or how it has ended. Every code above `RUNNING` ends the episode."""

    IDLE = 0
    """There is no episode in this world."""
    RUNNING = 1
    """The episode is under way."""
    SUCCESS = 2
    """The goal was reached."""
    FAILURE = 3
    """A rule of the task was broken."""
    COMPLETE = 4
    """The task ran its fixed course, as bowling does."""
    TIMEOUT = 5
    """The step limit was reached. It is the only outcome that truncates rather than terminates."""
    UNHEALTHY = 6
    """An object left the scene. Generation discards such an episode, and tries again with another seed."""
    BROKEN = 7
    """The physics diverged or overflowed. Generation discards such an episode, and tries again with another seed."""
