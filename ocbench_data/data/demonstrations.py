"""An opened dataset, as a sequence of episodes."""

import operator
import os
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

    source: str
    """Where it came from: "folder", "hub", or "built" for a canonical dataset that was generated into the cache."""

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
