"""Opening a dataset by name: a folder, a Hub repo, or the canonical dataset of a task."""

import os
import warnings
from numbers import Integral
from pathlib import Path

from ocbench_data.canonical import canonical_task, obtain
from ocbench_data.data.demonstrations import Demonstrations, names_a_repo
from ocbench_data.errors import UsageError, require_within
from ocbench_data.store.manifest import Manifest, require_split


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
        episodes: How many episodes to open, from the first on. Default: all.
        revision: A branch, tag or commit of a Hub repo. With one, nothing is ever built.
        images: False leaves out the images and other camera data.

    Returns:
        The episodes, as a sequence, with the tables `episodes` and `segments`.
    """
    if isinstance(episodes, bool) or not isinstance(episodes, Integral | None):
        raise UsageError("episodes is a count here: to pick episodes by index or by mask, give them to ChunkDataset")
    if episodes is not None:
        require_within("episodes", episodes, 1)
    require_split(split)
    if revision is None and (task := canonical_task(source)):
        root, manifest, origin = obtain(task, split, episodes, images=images)
    elif names_a_repo(source):
        from ocbench_data.store.hub import download

        root, manifest, origin = download(str(source), split=split, episodes=episodes, revision=revision, images=images)
    elif revision is not None:
        raise UsageError(f"{source} is a folder, and only a Hub repo has revisions: leave revision out")
    else:
        root = Path(source).expanduser()
        manifest, origin = Manifest.load(root), "folder"
    demos = Demonstrations(root, split, episodes, images=images, manifest=manifest)
    if origin != "folder":
        demos.source, demos.name = origin, str(source)
    if origin != "built" and episodes is None and len(demos) < manifest.planned.get(split, 0):
        warnings.warn(
            f"{source}: {manifest.unfinished}. Repeat the command that made it, "
            f"or pass episodes={len(demos)} to use it as it is",
            stacklevel=2,
        )
    return demos
