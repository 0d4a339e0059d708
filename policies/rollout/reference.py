"""Environments of the authors' `ocbench` package, which is used if it is installed and is never a dependency."""

import contextlib
from collections.abc import Iterator

import gymnasium

from ocbench_data.errors import UsageError
from ocbench_data.tasks.registry import Task

MAX_ENVS = 16
"""They step one after another, so more of them only make the policy's batches larger. Each takes 0.4 s to build."""
RESOLUTION = 224
"""The only size at which the authors' package draws images [pixels]."""


@contextlib.contextmanager
def reference_envs(task: Task, episodes: int, resolution: int = RESOLUTION) -> Iterator[list[gymnasium.Env]]:
    """Make environments on the authors' CPU back end, and close them afterwards.

    Args:
        task: The task that they run.
        episodes: How many episodes will be played. No more environments than that are made.
        resolution: The size of image that the policy needs [pixels], if the task is visual.
    """
    try:
        from ocbench import make
    except ImportError as error:
        raise UsageError(f"the reference simulator needs the authors' package ({error}): pip install ocbench") from None
    if task.visual and resolution != RESOLUTION:
        raise UsageError(
            f"the reference draws images of {RESOLUTION} pixels, and the policy was trained on {resolution}: "
            f"train it on data generated with --resolution {RESOLUTION}"
        )
    name = task.name.replace(task.family, f"{task.family}-cpu", 1) + "-v0"
    with contextlib.ExitStack() as stack:
        try:
            envs = [stack.enter_context(make(name)) for _ in range(min(episodes, MAX_ENVS))]
        except gymnasium.error.UnregisteredEnv:
            raise UsageError(f"the authors' package has no {name}: leave --simulator out") from None
        yield envs
