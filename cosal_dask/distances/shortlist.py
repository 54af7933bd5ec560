"""Shortlists from a FAISS index, for collections too large to compare in full.

The index keeps 96 bytes of each vector: its leading principal components, in inverted lists, as
4-bit codes. How hard to search is measured on the collection itself, against exact neighbours.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosal_dask.distances.nearest import (
    Flags,
    Keys,
    Rows,
    VectorTable,
    distances_in,
    exact_nearest,
    smallest,
)
from cosal_dask.distances.vectors import Vectors
from cosal_dask.kernels import load_backend

COMPONENTS = 192
SAMPLES_PER_CELL = 40
TRIAL_QUERIES = 256
RECALL = 0.995
_ROWS_AT_ONCE = 16_384


@dataclass(frozen=True)
class Effort:
    """To find `count` neighbours, take a shortlist of `length` from the `probes` nearest cells."""

    count: int
    length: int
    probes: int
    recall: float = 0  # as measured


class Shortlister:
    def __init__(self, index: Any, effort: Effort) -> None:
        self._index, self.effort = index, effort

    @classmethod
    def build(cls, table: VectorTable, live: Flags, count: int) -> "Shortlister":
        """An index of `table`, set to find RECALL of each live row's nearest `count`."""
        faiss, rows = _faiss(), np.flatnonzero(live)
        shuffled = np.random.default_rng(0).permutation(rows)
        cells = max(min(int(2 * len(rows) ** 0.5), len(rows) // SAMPLES_PER_CELL), 1)
        length = table.segments[0].shape[1]
        components = min(COMPONENTS, length)
        projection = faiss.PCAMatrix(length, components, 0, True)
        projection.train(table.take(shuffled[:_ROWS_AT_ONCE]).astype(np.float32))
        inverted = faiss.index_factory(components, f"IVF{cells},PQ{components}x4fs")
        sample = _in_floats(table, np.sort(shuffled[: SAMPLES_PER_CELL * cells]))
        inverted.train(np.concatenate([projection.apply(floats) for floats in sample]))
        built = cls(faiss.IndexPreTransform(projection, inverted), Effort(count, 2 * count, 8))
        built.extend(table)
        built._calibrate(table, live, table.take(shuffled[-TRIAL_QUERIES:]), cells)
        return built

    @classmethod
    def from_bytes(cls, content: NDArray[np.uint8], effort: Effort) -> "Shortlister":
        return cls(_faiss().deserialize_index(content), effort)

    def to_bytes(self) -> NDArray[np.uint8]:
        return np.asarray(_faiss().serialize_index(self._index))

    def extend(self, table: VectorTable) -> None:
        """Add the new rows. Dead ones stay: FAISS garbles what is added after a removal."""
        for floats in _in_floats(table, np.arange(self._index.ntotal, len(table))):
            self._index.add(floats)

    def shortlist(self, live: Flags, queries: Vectors, count: int, longer: int = 1) -> Rows:
        """Live rows among which each query's nearest `count` should be, padded with NONE."""
        scale = max(count / self.effort.count, 1)
        wanted = _faiss().IDSelectorBitmap(np.packbits(live, bitorder="little"))
        options = _faiss().SearchParametersIVF(sel=wanted, nprobe=round(scale * self.effort.probes))
        length = min(round(scale * longer * self.effort.length), max(self._index.ntotal, 1))
        with _one_thread():
            found = self._index.search(queries.astype(np.float32), length, params=options)
        return np.asarray(found[1])

    def nearest(self, table: VectorTable, live: Flags, queries: Vectors, count: int) -> Keys:
        return smallest(table.scored(queries, self.shortlist(live, queries, count)), count)

    def _calibrate(self, table: VectorTable, live: Flags, queries: Vectors, cells: int) -> None:
        """Search more cells or a longer shortlist, whichever gains more, until it is enough."""
        count = self.effort.count
        truth = exact_nearest(load_backend("cpu"), table, live, queries, count)
        radius = distances_in(truth[:, -1:])  # so that ties count as found

        def tried(**changes: int) -> Effort:
            effort = replace(self.effort, **changes)
            found = Shortlister(self._index, effort).nearest(table, live, queries, count)
            return replace(effort, recall=float(np.mean(distances_in(found) <= radius)))

        self.effort, longest = tried(), min(int(live.sum()), 256 * count)
        while self.effort.recall < RECALL:
            probes, length = self.effort.probes, self.effort.length
            wider = [tried(probes=min(probes * 3 // 2, cells))] if probes < cells else []
            longer = [tried(length=min(length * 3 // 2, longest))] if length < longest else []
            if not wider + longer:
                return
            self.effort = max(wider + longer, key=lambda effort: effort.recall)


def _in_floats(table: VectorTable, rows: Rows) -> Iterator[NDArray[np.float32]]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        yield table.take(rows[start : start + _ROWS_AT_ONCE]).astype(np.float32)


def _faiss() -> Any:
    return import_module("faiss")  # most stores never need it, and it is slow to import


@contextmanager
def _one_thread() -> Iterator[None]:
    """Callers run many searches at once. OpenMP keeps this setting for each thread."""
    faiss = _faiss()
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)
