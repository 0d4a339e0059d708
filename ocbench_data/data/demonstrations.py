"""An opened dataset, as a sequence of episodes."""

import itertools
import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ocbench_data.errors import DatasetError, UsageError
from ocbench_data.store.manifest import SPLITS, Manifest
from ocbench_data.store.reader import Reader

if TYPE_CHECKING:
    import datasets

DEFAULT_FOLDERS = ("data", "runs", "studies", "videos")
"""Where the commands write by default. A name under one of these is a folder, even if it is missing."""
BLOCK_BYTES = 2**24
"""About how much is decoded at once while iterating."""


class Demonstrations(Reader):
    """One split of a dataset, as `load_dataset` returns it: a sequence of episodes.

    `demos[i]` is an episode, and the tables `demos.episodes` and `demos.segments` describe them all.
    """

    source = "folder"
    """Where it came from: "folder", "hub", or "built" for a canonical dataset that was generated into the cache."""
    name: str
    """The name of its folder or its Hub repo."""

    def __init__(
        self,
        root: Path,
        split: str = "train",
        episodes: int | None = None,
        *,
        images: bool = True,
        manifest: Manifest | None = None,
    ) -> None:
        super().__init__(root, split, episodes, images=images, manifest=manifest)
        self.name, self._opened_with_images = root.resolve().name, images

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Return one episode as a dictionary of tensors.

        Each array has time as its first axis, and `final.KEY` is the row of `KEY` after the last action. A
        per-episode column of your own is a tensor without axes, or a string.
        """
        index = self._checked_index(index)
        return self._as_tensors(index, self.episode(index))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Yield the episodes in order. That is faster than indexing, because many are decoded at once."""
        block_steps = max(1, BLOCK_BYTES // sum(-(-f.row_bytes // f.interval) for f in self.features.values()))
        for indices in itertools.starmap(range, self.blocks(0, len(self), block_steps)):
            for index, arrays in zip(indices, self.read_episodes(indices, self.features), strict=True):
                # Copies, so that an episode which the caller keeps does not keep the whole block in memory.
                yield self._as_tensors(index, {key: rows.copy() for key, rows in arrays.items()})

    def __repr__(self) -> str:
        return f"<{len(self):,} {self.split} episodes of {self.task.name} in {self.root}>"

    def labels(self, index: int) -> dict[str, Any]:
        """Return an episode's `outcome`, `segments`, `seed`, `pace`, `mistake_probability` and `redraws`.

        `writer.add_episode(demos[i], **demos.labels(i))` copies an episode with all of them.
        """
        return dict(vars(self.read_labels([self._checked_index(index)])[0]))

    def add_column(
        self,
        name: str,
        values: Callable[[dict[str, Any]], Any] | Collection[Any] | Mapping[str, Collection[Any]],
        *,
        overwrite: bool = False,
    ) -> None:
        """Store a new column in the dataset's folder, for all the episodes of both splits.

        A generated dataset can no longer be extended by `ocb-gen` afterwards.

        Args:
            name: The column's name.
            values: A function that takes an episode, as `demos[i]` gives it, and returns its value. That is an array
                with a row per step, or one number, flag or string. In place of the function you can give
                `{"train": [...], "val": [...]}` with a value per episode, or if there is only one split, its list.
            overwrite: Replace a column of your own that has this name.
        """
        from ocbench_data.store.columns import add_column

        if self.source != "folder":
            raise DatasetError(
                f"{self.name} is in a shared cache: make a copy with demos.save, and add the column there"
            )
        manifest = Manifest.load(self.root)
        counts = {split: manifest.episodes(split) for split in filter(manifest.episodes, SPLITS)}
        by_split: dict[str, Iterable[Any]] = {}
        for split, count in counts.items():
            if callable(values):
                demos = Demonstrations(self.root, split, images=self._opened_with_images, manifest=manifest)
                by_split[split] = map(values, demos)
            else:
                given = values if isinstance(values, Mapping) else {self.split: values}
                by_split[split] = _in_episode_order(given.get(split), split, count)
        add_column(self.root, name, by_split, overwrite=overwrite)
        reopened = Demonstrations(self.root, self.split, len(self), images=self._opened_with_images)
        self.__dict__ = vars(reopened)  # this drops the cached tables too

    def save(self, path: str | os.PathLike[str], episodes: Collection[int] | None = None) -> "Demonstrations":
        """Copy episodes to a new dataset, and return it. Its `episodes` table says where each one came from.

        They keep their order and their split. A selection of the other split can be saved to the same folder.

        Args:
            path: The new dataset's folder.
            episodes: Indices, or a mask such as `demos.episodes["success"]`. Default: all that are open.
        """
        from ocbench_data.data.selection import episode_mask
        from ocbench_data.store.copying import Source, copy_episodes

        chosen = np.arange(len(self)) if episodes is None else np.flatnonzero(episode_mask(episodes, len(self)))
        root = Path(path).expanduser()
        copy_episodes([Source(self.name, self, chosen)], root)
        return Demonstrations(root, self.split)

    def to_datasets(self, *, images: bool | None = None) -> "datasets.Dataset":
        """Return the opened episodes as a Hugging Face `Dataset` with a row per step.

        It has `episode_index`, `frame_index`, every array, the episode's `success` and your per-episode columns. An
        array that is not recorded at every step is None in between, and final states are left out. The rows are
        memory-mapped from the cache of `datasets`, so they need not fit in memory.

        Args:
            images: Include the images and other camera data. Default: if the dataset is a visual one.
        """
        from ocbench_data.store.arrow import steps_dataset

        if images and not self.image_keys:
            raise DatasetError(f"{self.root} has no images, or was opened without them: add them with ocb-render")
        return steps_dataset(self, images=self.wants_images if images is None else images)

    def _as_tensors(self, index: int, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
        """Return an episode's arrays as tensors, with its per-episode columns added."""
        import torch

        episode: dict[str, Any] = {key: torch.from_numpy(rows) for key, rows in arrays.items()}
        for name, dtype in self.episode_columns.items():
            value = self.episode_table[name][index].as_py()
            episode[name] = value if dtype == "string" else torch.from_numpy(np.array(value, dtype))
        return episode

    def _checked_index(self, index: int) -> int:
        """Return an episode's index counted from the start, given one that may be counted from the end."""
        if isinstance(index, slice):
            raise UsageError("episodes differ in length, so index one at a time, or use load_dataset(episodes=N)")
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no episode {index}: the {self.split} split has {len(self)}")
        return operator.index(index) % len(self)


def _in_episode_order(values: Any, split: str, count: int) -> Iterable[Any]:
    """Return the values of a split's `count` episodes in stored order, even if they come from a sorted table."""
    import pandas as pd

    from ocbench_data.data.selection import require_episode_index

    if not isinstance(values, Collection) or isinstance(values, str) or len(values) != count:
        raise UsageError(
            f"a column needs a value for each of the dataset's {count:,} {split} episodes: "
            'give a function of an episode, or {"train": [...], "val": [...]}'
        )
    if not isinstance(values, pd.Series):
        return values
    require_episode_index(values)
    if set(values.index) != set(range(count)):
        raise UsageError(f"the index of this column must hold each of the {split} episodes 0 to {count - 1} once")
    return values.sort_index().to_numpy()


def names_a_repo(source: str | os.PathLike[str]) -> bool:
    """Return whether a source reads as `owner/name` on the Hub, rather than as a folder on this machine."""
    if not isinstance(source, str) or source.count("/") != 1 or source[0] in "/.~" or source.endswith("/"):
        return False
    path = Path(source)
    if path.exists() or path.parts[0] in DEFAULT_FOLDERS:
        return False
    return path.parts[0] == "ocbench" or not path.parent.is_dir()
