"""Giving the batches of different datasets one form, so that a mixture can join them."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn.functional import pad

from ocbench_data.data.labels import indices_in
from ocbench_data.data.windows import Batch
from ocbench_data.errors import UsageError

Vocabulary = Mapping[str, Sequence[str]]
"""For each column whose integers stand for text, the text of each value."""


class Aligner:
    """Pads the keys whose last axis differs between datasets, and renumbers the integers that stand for text.

    Args:
        examples: A batch of each dataset, on the device that the batches to come will be on.
        vocabularies: The vocabulary of each dataset.
        joined: The mixture's vocabulary, which has all their texts.
    """

    def __init__(self, examples: Sequence[Batch], vocabularies: Sequence[Vocabulary], joined: Vocabulary) -> None:
        self._device = device = examples[0]["action"].device
        widths = _differing_widths(examples)
        self._blanks = {
            key: next(batch[key] for batch in examples if key in batch)[0, ..., :0].clone() for key in widths
        }
        """For each padded key, a sample of width 0, which stands in where a dataset lacks the key."""
        self._padded_widths = {key: max(sizes) for key, sizes in widths.items()}
        self._masks = {
            f"{key}.mask": torch.from_numpy(np.arange(max(sizes)) < np.array(sizes)[:, None]).to(device)
            for key, sizes in widths.items()
        }
        """For each padded key, a (datasets, width) table that is True at the real entries."""
        self._new_values = [
            {
                name: torch.from_numpy(np.append(indices_in(joined[name], texts), -1)).to(device)
                for name, texts in vocabulary.items()
            }
            for vocabulary in vocabularies
        ]
        """For each dataset and column, the joined value of each own value. The last entry keeps -1, for "none"."""

    def align(self, index: int, batch: Batch) -> Batch:
        """Return a batch of dataset `index` padded, renumbered, and with `dataset_index`."""
        batch = batch | {name: values[batch[name]] for name, values in self._new_values[index].items()}
        size = len(batch["action"])
        for key, width in self._padded_widths.items():
            if key not in batch:
                batch[key] = self._blanks[key].new_zeros(size, *self._blanks[key].shape[:-1], width)
            elif missing := width - batch[key].shape[-1]:
                batch[key] = pad(batch[key], (0, missing))
        return batch | {"dataset_index": torch.full((size,), index, device=self._device)}

    def add_masks(self, batch: Batch) -> Batch:
        """Return aligned samples of any datasets with a (batch, width) `KEY.mask` for each key that is padded."""
        return batch | {name: masks.index_select(0, batch["dataset_index"]) for name, masks in self._masks.items()}


def _differing_widths(examples: Sequence[Batch]) -> dict[str, list[int]]:
    """Return the keys whose last axis differs between batches, with its size in each. Refuse any other difference."""
    widths = {}
    for key in dict.fromkeys(itertools.chain(*examples)):
        forms = [(batch[key].dtype, *batch[key].shape[1:]) for batch in examples if key in batch]
        if len(forms) == len(examples) and len(set(forms)) == 1:
            continue
        if min(map(len, forms)) < 2 or len({form[:-1] for form in forms}) > 1:
            raise UsageError(
                f"cannot mix datasets whose {key} differs in more than the size of its last axis: "
                f"its types and shapes are {forms}"
            )
        widths[key] = [batch[key].shape[-1] if key in batch else 0 for batch in examples]
    return widths
