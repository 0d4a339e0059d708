"""Finding the `TimeLimit` wrapper that `gymnasium.make` has put around an environment.

A single environment needs it for two reasons. `make(id, max_episode_steps=n)` gives `n` to the wrapper alone, while the
simulator truncates episodes too, and must not do so earlier. And going back to a saved state must set the wrapper's
count of steps back.

Gymnasium has no public way to do this. An environment gets no link to its wrappers, and registering a wrapper of our
own outside `TimeLimit` would make `make_vec` refuse our vector environment. So the wrappers are looked up on the call
stack, once, while their `reset` calls ours. This module also holds every use of `TimeLimit`'s private attributes.
"""

import inspect
from typing import Any

import gymnasium
from gymnasium.wrappers import OrderEnforcing, TimeLimit

NO_LIMIT = -1
"""The `max_episode_steps` with which episodes are never truncated."""


class TimeLimitLink:
    """An environment's access to the limit that `gymnasium.make` gave it. `wrapper` is None if it gave it none."""

    def __init__(self, wrapper: TimeLimit | None) -> None:
        self._wrapper: Any = wrapper

    @classmethod
    def find(cls, env: gymnasium.Env) -> "TimeLimitLink | None":
        """Return the link of an environment, from within its `reset`, or None if not called through `make`'s wrappers.

        `make` puts its `TimeLimit` directly around its `OrderEnforcing`, which tells it from one that the user added.
        """
        wrappers = _wrappers_calling_reset(env)
        inner = next((wrapper for wrapper in wrappers if isinstance(wrapper, OrderEnforcing)), None)
        if inner is None:
            return None
        limits = (wrapper for wrapper in wrappers if isinstance(wrapper, TimeLimit) and wrapper.env is inner)
        return cls(next(limits, None))

    @property
    def max_episode_steps(self) -> int:
        """The limit, or `NO_LIMIT`."""
        return NO_LIMIT if self._wrapper is None else self._wrapper._max_episode_steps

    def set_elapsed_steps(self, steps: int) -> None:
        """Make the wrapper count on from this step of the episode."""
        if self._wrapper is not None:
            self._wrapper._elapsed_steps = steps


def _wrappers_calling_reset(env: gymnasium.Env) -> list[gymnasium.Wrapper]:
    """Return the wrappers of `env` whose `reset` is on the call stack, innermost first."""
    wrappers, frame = [], inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "reset":
            caller = frame.f_locals.get("self")
            if isinstance(caller, gymnasium.Wrapper) and caller.unwrapped is env:
                wrappers.append(caller)
    return wrappers
