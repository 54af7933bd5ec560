"""Counting the images that leave a store, by the hashes of their ids."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from cosal_dask.store.index import Index

Hashes = NDArray[np.uint32]


def count_missing(before: Hashes, after: Hashes) -> int:
    """An id counts once for each group that it is in, and is not missing if it only moved."""
    ids, counts = np.unique(before, return_counts=True)
    after = np.sort(after)
    return int((counts - after.searchsorted(ids, "right") + after.searchsorted(ids)).clip(0).sum())


class Turnover:
    """The ids that a listing's changed groups had in `index`, and those that they have now."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._before, self._after = bytearray(), bytearray()

    def note(self, group: str, hashes: str) -> bool:
        """Returns whether the group loses any image. `hashes` are its `id_hashes`."""
        if not len(self._index.rows):
            return False
        before = self._stored(group)
        after = np.frombuffer(bytes.fromhex(hashes), ">u4").astype(np.uint32)
        self._before += before.tobytes()
        self._after += after.tobytes()
        return not set(after.tolist()).issuperset(before.tolist())

    def lost(self, gone: Iterable[str] = ()) -> int:
        """How many images would leave, if the groups `gone` went too."""
        before = [np.frombuffer(self._before, np.uint32), *map(self._stored, gone)]
        return count_missing(np.concatenate(before), np.frombuffer(self._after, np.uint32))

    def _stored(self, group: str) -> Hashes:
        span = self._index.span(group)
        if span.start == span.stop:
            return np.empty(0, np.uint32)
        hashes, starts = self._by_row
        return hashes[starts[span.start] : starts[span.stop]]

    @cached_property
    def _by_row(self) -> tuple[Hashes, NDArray[np.int64]]:
        hashes, rows = self._index.id_hashes()
        return hashes[np.argsort(rows)], np.r_[0, np.cumsum(self._index.rows["images"])]
