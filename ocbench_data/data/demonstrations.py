"""Opening a dataset, from a folder or the Hub."""

import operator
import os
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from ocbench_data.errors import UsageError
from ocbench_data.store.reader import Reader

if TYPE_CHECKING:
    from torch import Tensor

DEFAULT_FOLDERS = ("data", "runs", "studies", "videos")
"""Where the commands write by default. A name under one of these is a folder, even if it is missing."""


class Demonstrations(Reader):
    """A sequence of episodes, with the tables `episodes` and `segments`."""

    def __getitem__(self, index: int) -> dict[str, "Tensor"]:
        """One episode: its arrays, time first, and its last state under `final.<key>`."""
        import torch

        if isinstance(index, slice):
            raise UsageError("episodes differ in length, so index one at a time, or use load_dataset(episodes=N)")
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no episode {index}: the {self.split} split has {len(self)}")
        return {key: torch.from_numpy(rows) for key, rows in self.episode(index % len(self)).items()}

    def __repr__(self) -> str:
        return f"<{len(self):,} {self.split} episodes of {self.task.name} in {self.root}>"


def names_a_repo(source: str | os.PathLike[str]) -> bool:
    """Whether a source reads as `owner/name` on the Hub rather than as a folder here."""
    if not isinstance(source, str) or source.count("/") != 1 or source[0] in "/.~" or source.endswith("/"):
        return False
    path = Path(source)
    if path.exists() or path.parts[0] in DEFAULT_FOLDERS:
        return False
    return path.parts[0] == "ocbench" or not path.parent.is_dir()


def load_dataset(
    source: str | os.PathLike[str],
    split: str = "train",
    *,
    episodes: int | None = None,
    revision: str | None = None,
    images: bool = True,
) -> Demonstrations:
    """Open the `train` or `val` split of a folder or a Hub repo.

    `episodes` keeps only the first so many, and `images=False` leaves the images out. From the Hub,
    only the files that are then needed are downloaded, at `revision`, into a cache that works offline.
    """
    if not isinstance(episodes, Integral | None):
        raise UsageError("episodes is a count here: to pick episodes by index or by mask, give them to ChunkDataset")
    if names_a_repo(source):
        from ocbench_data.store.hub import download

        root = download(str(source), split=split, episodes=episodes, revision=revision, images=images)
    elif revision is not None:
        raise UsageError(f"{source} is a folder, and only a Hub repo has revisions: leave revision out")
    else:
        root = Path(source).expanduser()
    return Demonstrations(root, split, episodes, images=images)
