"""Which images of a batch speak for which, so that all its groups are worked on at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cosal_dask.kernels import Array
from cosal_dask.saliency.batch import Batch


@dataclass(frozen=True)
class Groups:
    """A row for each image, and a column for each image that it may consult."""

    references: Array  # (n, n) its group's references that show something; a row sums to 1, or 0
    others: Array  # (n, n) 1 for each of those but the image itself

    @classmethod
    def of(cls, batch: Batch, is_blank: Array) -> Self:
        to_device = batch.backend.to_device
        # In a huge group, an image may stand in its chunk and among the references.
        keys = batch.keys if isinstance(batch.keys, np.ndarray) else np.arange(len(batch.group))
        group, keys, speaks = map(to_device, (batch.group, keys, batch.is_reference))
        references = ((group[:, None] == group) & speaks & ~is_blank).astype(np.float32)
        shares = references / references.sum(1, keepdims=True).clip(1, None)
        return cls(shares, references * (keys[:, None] != keys))

    def mean(self, rows: Array) -> Array:
        return self.references @ rows
