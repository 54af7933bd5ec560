"""What the sources that hold their listing in an Arrow table share."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.compute as pc

SHARE_ROWS = 4096


def whole_groups(table: Any) -> Iterator[Any]:
    """A table that is sorted by group, in copies of a few thousand rows that split no group."""
    names, start = table["group"], 0
    changes: Any = np.flatnonzero(pc.not_equal(names[1:], names[:-1])) + 1 if len(table) > 1 else []
    ends = np.append(changes, len(table)).astype(int)
    while start < len(table):
        stop = int(ends[ends.searchsorted(min(start + SHARE_ROWS, len(table)))])
        # A mere slice would be pickled with all that it is a slice of.
        yield table.slice(start, stop - start).take(np.arange(stop - start))
        start = stop


def rows_of(table: Any) -> Iterator[tuple[Any, ...]]:
    for batch in table.to_batches(SHARE_ROWS):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


class Finder:
    """Rows by id, without a Python object for each."""

    def __init__(self, table: Any) -> None:
        self._table = table.combine_chunks()
        self._order = pc.sort_indices(self._table["id"]).to_numpy()

    def __call__(self, id: str) -> dict[str, Any] | None:
        ids = self._table["id"]
        place = bisect_left(self._order, id, key=lambda row: ids[int(row)].as_py())
        found = self._table.slice(self._order[place], 1).to_pylist() if place < len(ids) else []
        return found[0] if found and found[0]["id"] == id else None
