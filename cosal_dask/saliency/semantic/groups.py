"""Sums over each group's references, for many groups at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cosal_dask.saliency.batch import Batch


@dataclass(frozen=True)
class Groups:
    """Each image's references, in r slots. Their number is capped, so all of this is linear."""

    slots: Tensor  # (n, r) rows of the batch
    references: Tensor  # (n, r) 1 where the slot holds a reference with something to show
    others: Tensor  # (n, r) the same, but 0 for the image itself

    @classmethod
    def of(cls, batch: Batch, is_blank: Tensor) -> Self:
        ranks, counts = np.arange(batch.references.max()), batch.references[batch.group, None]
        rows = np.asarray(batch.starts[batch.group, None] + ranks % counts, np.int64)
        # In a huge group, an image may stand in its chunk and among the references.
        keys = batch.keys if isinstance(batch.keys, np.ndarray) else np.arange(len(rows))
        slots, filled, other = (
            torch.as_tensor(array, device=is_blank.device)
            for array in (rows, ranks < counts, keys[rows] != keys[:, None])
        )
        references = (filled & ~is_blank[slots]).float()
        return cls(slots, references, references * other)

    def total(self, rows: Tensor, weights: Tensor) -> Tensor:
        """For each image, the sum of `rows` (n, d) over its slots, under `weights` (n, r)."""
        return functional.embedding_bag(self.slots, rows, mode="sum", per_sample_weights=weights)

    def mean(self, rows: Tensor) -> Tensor:
        return self.total(rows, self.references / self.references.sum(1, True).clamp(min=1))
