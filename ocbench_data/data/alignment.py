"""Giving the batches of different datasets one form, so that a mixture can join them."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import torch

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
        self._blanks = {}
        """For each padded key, one sample of zeros at the padded width."""
        for key, sizes in widths.items():
            rows = next(batch[key] for batch in examples if key in batch)
            self._blanks[key] = rows.new_zeros(*rows.shape[1:-1], max(sizes))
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

    def label(self, index: int, batch: Batch) -> Batch:
        """Return a batch of dataset `index` with its integers for text renumbered, and with `dataset_index`."""
        renumbered = {name: values[batch[name]] for name, values in self._new_values[index].items()}
        return batch | renumbered | {"dataset_index": torch.full((len(batch["action"]),), index, device=self._device)}

    def join(self, pieces: Sequence[Batch]) -> Batch:
        """Return labelled batches of any datasets as one, with a (batch, width) `KEY.mask` for each padded key."""
        joined = {key: torch.cat([piece[key] for piece in pieces]) for key in pieces[0] if key not in self._blanks}
        sizes = [len(piece["action"]) for piece in pieces]
        for key, blank in self._blanks.items():
            joined[key] = blank.new_zeros(sum(sizes), *blank.shape)
            for piece, rows in zip(pieces, joined[key].split(sizes), strict=True):
                if key in piece:
                    rows[..., : piece[key].shape[-1]] = piece[key]
        return joined | {name: masks.index_select(0, joined["dataset_index"]) for name, masks in self._masks.items()}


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
