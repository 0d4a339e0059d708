"""Opening a dataset by name: a folder, a Hub repo, or the canonical dataset of a task."""

import os
import warnings
from numbers import Integral
from pathlib import Path

from ocbench_data.canonical import canonical_task, obtain
from ocbench_data.data.demonstrations import Demonstrations, names_a_repo
from ocbench_data.errors import UsageError, require_within
from ocbench_data.store.manifest import SPLITS


def load_dataset(
    source: str | os.PathLike[str],
    split: str = "train",
    *,
    episodes: int | None = None,
    revision: str | None = None,
    images: bool = True,
) -> Demonstrations:
    """Open one split of a dataset. Only what is asked for is downloaded or built, into a cache that works offline.

    Args:
        source: A folder, a Hub repo such as `me/blocks`, or `ocbench/TASK`. The last is the task's canonical dataset,
            which is downloaded if the Hub has it, and otherwise built.
        split: "train" or "val".
        episodes: Open only the first so many.
        revision: A branch, tag or commit of a Hub repo. With one, nothing is ever built.
        images: False leaves the images out.
    """
    if isinstance(episodes, bool) or not isinstance(episodes, Integral | None):
        raise UsageError("episodes is a count here: to pick episodes by index or by mask, give them to ChunkDataset")
    if episodes is not None:
        require_within("episodes", episodes, 1)
    if split not in SPLITS:
        raise UsageError(f"unknown split {split!r}: choose {' or '.join(SPLITS)}")
    if revision is None and (task := canonical_task(source)):
        root, origin = obtain(task, split, episodes, images=images)
    elif names_a_repo(source):
        from ocbench_data.store.hub import download

        root, origin = download(str(source), split=split, episodes=episodes, revision=revision, images=images), "hub"
    elif revision is not None:
        raise UsageError(f"{source} is a folder, and only a Hub repo has revisions: leave revision out")
    else:
        root, origin = Path(source).expanduser(), "folder"
    demos = Demonstrations(root, split, episodes, images=images)
    demos.source = origin
    if origin != "built" and episodes is None and len(demos) < demos.manifest.planned.get(split, 0):
        warnings.warn(
            f"{source}: {demos.manifest.unfinished}. Repeat the command that made it, "
            f"or pass episodes={len(demos)} to use it as it is",
            stacklevel=2,
        )
    return demos
