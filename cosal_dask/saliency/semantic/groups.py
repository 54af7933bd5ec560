"""Which images of a batch speak for which, so that all its groups are worked on at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Batch

PARTNERS = 12  # the most references that an image is matched with, patch by patch


@dataclass(frozen=True)
class Groups:
    """A row for each image, and a column for each image that it may consult."""

    references: Array  # (n, n) its group's references that show something; a row sums to 1, or 0
    others: Array  # (n, n) 1 for each of those but the image itself
    partners: Array  # (n, k) the rows of some references, spread over all
    partner_shares: Array  # (n, k) a row sums to 1, or 0

    @classmethod
    def of(cls, batch: Batch, is_blank: Array) -> Self:
        to_device = batch.backend.to_device
        # In a huge group, an image may stand in its chunk and among the references.
        keys = batch.keys if isinstance(batch.keys, np.ndarray) else np.arange(len(batch.group))
        group, keys, speaks = map(to_device, (batch.group, keys, batch.is_reference))
        references = ((group[:, None] == group) & speaks & ~is_blank).astype(np.float32)
        others = references * (keys[:, None] != keys)

        counts = batch.references[batch.group, None]
        turns, taken = np.arange(min(PARTNERS, counts.max())), counts.clip(max=PARTNERS)
        partners = to_device(batch.starts[batch.group, None] + turns % taken * counts // taken)
        rows = to_device(np.arange(len(counts))[:, None])
        usable = others[rows, partners] * to_device(turns < taken)
        return cls(_shares(references), others, partners, _shares(usable))

    @property
    def in_company(self) -> Array:
        """(n, 1): 1 for an image that has another to consult."""
        return self.others.max(1, keepdims=True)

    def mean(self, rows: Array) -> Array:
        return self.references @ rows


def _shares(flags: Array) -> Array:
    return flags / flags.sum(1, keepdims=True).clip(1, None)
