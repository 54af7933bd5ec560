"""An image's nearest neighbours in the whole store."""

import numpy as np

from cosal_dask.errors import UsageError
from cosal_dask.retrieval.context import POOL, context_distances
from cosal_dask.retrieval.nearest import NONE, distances_in, rows_in
from cosal_dask.store.blocks import NotInStoreError
from cosal_dask.store.catalogue import Catalogue, Rowset
from cosal_dask.store.lists import derived_faults

__all__ = ["derived_faults", "neighbours"]


def neighbours(catalogue: Catalogue, id: str, k: int, context: bool) -> list[tuple[str, float]]:
    """With `context`, the nearest POOL (or `k`, if more) are ordered by `context_distances`."""
    if k < 0:
        raise UsageError(f"k must not be negative, and is {k}")
    count = max(k, POOL) if context else k

    def find(rowset: Rowset) -> list[tuple[str, float]]:
        own = rowset.rows_of([id])
        if own[0] == NONE:
            raise NotInStoreError(f"{catalogue.files.name} has no image {id!r}")
        keys = rowset.listed(int(own[0]), count)
        if keys is None:
            keys = rowset.nearest(rowset.table.take(own), count + 1)
            keys = keys[rows_in(keys) != own]
        rows, distances = rows_in(keys[:count]), distances_in(keys[:count])
        if context:
            distances = context_distances(rowset.table.take(own), rowset.table.take(rows))
        order = np.argsort(distances, kind="stable")[:k]
        return list(zip(rowset.ids_of(rows[order]), distances[order].tolist(), strict=True))

    return catalogue.read(find)
